"""The parser's place among the tokens, and how it reports a syntax error and finds its feet again."""

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report, Span, did_you_mean
from netsharp.frontends.netsharp.comments import CODE, LOST_LINE_BREAK, find_in_comments
from netsharp.frontends.netsharp.lexer import DECLARATION_KEYWORDS, Token, tokenise
from netsharp.frontends.netsharp.syntax import Name

Item = TypeVar("Item")


class Abandoned(Exception):
    """The construct being parsed has an error, which has been reported."""


class Cursor:
    def __init__(self, report: Report) -> None:
        self.report = report
        self._tokens, self.comments = tokenise(report)
        self._position = 0
        self._declaration_start = 0
        self.unread_words: set[str] = set()
        self.failures = 0
        self._failures_before_declaration = 0

    @property
    def token(self) -> Token:
        return self._tokens[self._position]

    @property
    def previous(self) -> Token:
        return self._tokens[max(0, self._position - 1)]

    @property
    def following(self) -> Token:
        return self._tokens[min(self._position + 1, len(self._tokens) - 1)]

    def advance(self) -> Token:
        token = self.token
        self._position += token.kind != "end"
        return token

    def at(self, *texts: str) -> bool:
        return self.token.text in texts

    def take(self, text: str) -> Token | None:
        return self.advance() if self.token.text == text else None

    def expect(self, text: str, help: str | None = None) -> Token:
        return self.take(text) or self.expected(f"`{text}`", help, spellings=[text])

    def span_from(self, first: Span) -> Span:
        return first.through(self.previous.span)

    def name(self, what: str) -> Name:
        token = self.token
        if token.kind == "keyword" and not self._starts_line():
            self.expected(what, f"`{token.text}` is a keyword; as a name it is written `@{token.text}`")
        if token.kind != "name":
            self.expected(what)
        return Name(self.advance().span, token.value)

    def semicolon(self) -> None:
        """Expect `;`. Where it was plainly forgotten, report that and read on."""
        if self.take(";"):
            return
        starts_item = self.token.kind == "name" and self._starts_line()
        if not (starts_item or self.at("}", "from", *DECLARATION_KEYWORDS) or self.token.kind == "end"):
            self.expected("`;`")
        end = self.previous.span.end
        self._report_syntax(f"expected `;` after `{_shortened(self.previous.text)}`", Span(end, end))

    def expected(self, what: str, help: str | None = None, spellings: Sequence[str] = ()) -> NoReturn:
        token = self.token
        if token.kind == "invalid":
            self.report.error(Code.BAD_TEXT, token.value[0], token.span, *token.value[1:])
            raise Abandoned
        found = "the end of the script" if token.kind == "end" else f"`{_shortened(token.text)}`"
        suggestion = did_you_mean(token.text, spellings) if token.kind == "name" else None
        self.fail(f"expected {what}, found {found}", token.span, suggestion or help)

    def fail(self, message: str, span: Span, help: str | None = None) -> NoReturn:
        self._report_syntax(message, span, help)
        raise Abandoned

    def declaration(self, parse: Callable[[], None]) -> None:
        """Parse one declaration. After an error, move on to the next."""
        start = self._declaration_start = self._position
        self._failures_before_declaration = self.failures
        try:
            parse()
        except Abandoned:
            self.failures += 1
            self._position = max(self._position, start + 1)
        if self._declaration_failed():
            while not self._at_next_declaration():
                self.advance()
            words = self._tokens[start : self._position]
            self.unread_words.update(word.value if word.kind == "name" else word.text for word in words)

    def block(self, parse_item: Callable[[], Item]) -> list[Item]:
        """Parse `{ item item ... }`. After an error, move on to the next item."""
        opening = self.expect("{")
        items = []
        while not self.take("}"):
            if self._at_next_declaration():
                if self._declaration_failed():
                    raise Abandoned  # skipping the earlier error may have taken the `}` along
                line = self.report.source.line_of(opening.span)
                self.expected("`}`", f"the `{{` on line {line} is never closed")
            if self.take(";"):
                continue
            try:
                items.append(parse_item())
            except Abandoned:
                self.failures += 1
                self._skip_item()
        return items

    def _skip_item(self) -> None:
        depth = 0
        while not self._at_next_declaration() and not (depth == 0 and self.at("}")):
            text = self.advance().text
            depth += (text == "{") - (text == "}")
            if depth == 0 and text in (";", "}"):
                return

    def _declaration_failed(self) -> bool:
        return self.failures > self._failures_before_declaration

    def _at_next_declaration(self) -> bool:
        """A keyword in the middle of a statement is more likely a misused name than a new declaration."""
        if self.at(*DECLARATION_KEYWORDS):
            return self.previous.text in (";", "}") or self._starts_line()
        return self.token.kind == "end"

    def _starts_line(self) -> bool:
        return self.report.source.text.find("\n", self.previous.span.end, self.token.span.start) >= 0

    def _report_syntax(self, message: str, span: Span, help: str | None = None) -> None:
        source = self.report.source
        start = self._tokens[self._declaration_start - 1].span.end if self._declaration_start else 0
        end = len(source.text) if self.token.kind == "end" else self.token.span.start
        nearby = (comment for comment in self.comments if start <= comment.start < end)
        notes = []
        if found := find_in_comments(source, nearby, CODE):
            notes.append(f"the `//` comment on line {source.line_of(found[0])} has code inside it")
            notes.append(LOST_LINE_BREAK)
        self.report.error(Code.SYNTAX, message, span, help, notes)


def _shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:37]}..."
