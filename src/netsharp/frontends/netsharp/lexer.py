"""Text to tokens."""

import re
import unicodedata
from typing import Any, NamedTuple

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report, Span, explain_stray
from netsharp.frontends.netsharp import literals
from netsharp.frontends.netsharp.limits import MAX_NAME_LENGTH, MAX_TOKENS

DECLARATION_KEYWORDS = ("const", "input", "hidden", "output", "share")
RESERVED = frozenset([*DECLARATION_KEYWORDS, "from", "auto", "true", "false", "not", "and", "or"])
"""The other keywords are names, except in the places where they mean something."""

_SPACE = re.compile(r"[\s\u200b\u2060\ufeff]*")  # web pages leave the zero-width ones in copied text
_REST_OF_LINE = r"[^\n\x85\u2028\u2029]*"
_TOKEN = re.compile(
    rf"""
      (?P<name> @?[^\W\d] )
    | (?P<number> 0[xX]\w*+ | \.?[0-9] [\w.]*+ (?:(?<=[0-9][eE]) [+-][0-9] [\w.]*+)? )
    | (?P<line_comment> //{_REST_OF_LINE} )
    | (?P<block_comment> /\* )
    | (?P<html_escape> =?&(?:lt|gt|amp|quot|nbsp); )
    | (?P<symbol> => | == | != | <= | >= | <> | && | \|\| | [-+*/%^!?:<>=;,(){{}}\[\]] )
    | (?P<string> @?" )
    | (?P<hash_comment> \#{_REST_OF_LINE} )
    | (?P<stray> . )
    """,
    re.VERBOSE | re.DOTALL,
)
# Takes everything beyond ASCII, because \w leaves out the combining marks that many alphabets need.
_NAME = re.compile(rf"(?:\w|[^\x00-\x7f]){{1,{MAX_NAME_LENGTH + 1}}}")
_STRING_PART = re.compile(r'[^"\\\n]*+(?:(?P<close>")|\\.)')
_VERBATIM_PART = re.compile(r'[^"]*+(?:""|(?P<close>"))')


class Token(NamedTuple):
    kind: str
    """name, keyword, symbol, number, numbers (a run of them in a tuple), string, invalid or end."""
    text: str
    """As written, so `@all` never passes for the keyword `all`."""
    span: Span
    value: Any = None
    """A name, a literal's value, or for an invalid token the message and any help."""


def tokenise(report: Report) -> tuple[list[Token], list[Span]]:
    """The tokens, of which the last is "end", and the places of the `//` comments."""
    lexer = _Lexer(report)
    lexer.run()
    return lexer.tokens, lexer.comments


class _Lexer:
    def __init__(self, report: Report) -> None:
        self.tokens: list[Token] = []
        self.comments: list[Span] = []
        self._report = report
        self._text = report.source.text
        self._steps = 0
        self._seen_hash = False

    def run(self) -> None:
        position = 0
        while space := _SPACE.match(self._text, position):
            if space.end() == len(self._text):
                break
            self._count_step(space.end())
            position = self._number_run(space.end()) or self._token(space.end())
        # Errors at the end point just after the last token, and not at the blank lines that follow it.
        end = self.tokens[-1].span.end if self.tokens else 0
        self.tokens.append(Token("end", "", Span(end, end)))

    def _count_step(self, position: int) -> None:
        self._steps += 1
        if self._steps > MAX_TOKENS:
            message = f"the script is longer than the limit of {MAX_TOKENS:,} tokens"
            help = "long tuples are exempt where their items are plain decimal numbers"
            self._report.fatal(Code.LIMIT, message, Span(position, position + 1), help)

    def _number_run(self, start: int) -> int | None:
        follows_item = self.tokens and self.tokens[-1].text in ("[", ",")
        run = literals.NUMBER_RUN.match(self._text, start) if follows_item else None
        if not run:
            return None
        first = run[0][: run[0].index(",")]
        self.tokens.append(Token("numbers", first, Span(*run.span()), literals.number_run_value(run[0])))
        return run.end()

    def _token(self, start: int) -> int:
        """Read one token or comment, and give the position after it."""
        match = _TOKEN.match(self._text, start)
        assert match
        span = Span(*match.span())
        match match.lastgroup:
            case "symbol":
                return self._add("symbol", span)
            case "name":
                return self._name(start)
            case "number":
                return self._literal("number", span)
            case "string":
                return self._literal("string", Span(start, self._string_end(span)))
            case "line_comment":
                self.comments.append(span)
            case "block_comment":
                return self._block_comment_end(span)
            case "hash_comment":
                self._hash_comment(start)
            case _:
                return self._stray(span)
        return span.end

    def _add(self, kind: str, span: Span, value: Any = None) -> int:
        self.tokens.append(Token(kind, self._text[span.start : span.end], span, value))
        return span.end

    def _name(self, start: int) -> int:
        escaped = self._text[start] == "@"
        candidate = _NAME.match(self._text, start + escaped)
        assert candidate
        word = candidate[0]
        if not word.isidentifier():
            word = word[: next(n for n in range(len(word)) if not word[: n + 1].isidentifier())]
        if not word:
            return self._stray(Span(start, start + 1))
        span = Span(start, start + escaped + len(word))
        if len(word) > MAX_NAME_LENGTH:
            message = f"this name is longer than the limit of {MAX_NAME_LENGTH} characters"
            self._report.fatal(Code.LIMIT, message, span)
        kind = "keyword" if word in RESERVED and not escaped else "name"
        return self._add(kind, span, unicodedata.normalize("NFC", word))

    def _literal(self, kind: str, span: Span) -> int:
        text = self._text[span.start : span.end]
        try:
            value = literals.number_value(text) if kind == "number" else literals.string_value(text)
        except literals.BadLiteral as problem:
            return self._add("invalid", span, problem.args)
        return self._add(kind, span, value)

    def _string_end(self, opening: Span) -> int:
        pattern = _VERBATIM_PART if self._text[opening.start] == "@" else _STRING_PART
        position = opening.end
        while (part := pattern.match(self._text, position)) and not part["close"]:
            self._count_step(position)
            position = part.end()
        if not part:
            help = 'end it with a straight `"`; only a string that starts with `@"` may span lines'
            self._report.fatal(Code.BAD_TEXT, "this string is never closed", opening, help)
        return part.end()

    def _block_comment_end(self, opening: Span) -> int:
        close = self._text.find("*/", opening.end)
        if close < 0:
            self._report.fatal(Code.BAD_TEXT, "this comment is never closed", opening, "end it with `*/`")
        return close + 2

    def _hash_comment(self, start: int) -> None:
        """Using `#` is one mistake however many lines do it."""
        if not self._seen_hash:
            message, help = "`#` does not start a comment in Net#", "write `//`, here and on any later lines"
            self._report.error(Code.BAD_TEXT, message, Span(start, start + 1), help)
        self._seen_hash = True

    def _stray(self, span: Span) -> int:
        text = self._text[span.start : span.end]
        if text in ("\0", "\ufffd"):
            self._report.fatal(Code.BAD_TEXT, "the script is not UTF-8 text", span, "save it as UTF-8")
        return self._add("invalid", span, _explain_stray(text))


def _explain_stray(text: str) -> tuple[str, str | None]:
    if len(text) > 1:
        return f"`{text}` holds an HTML escape", "copy the script as the page shows it, with `<`, `>` and `&`"
    return explain_stray(text, "Net#")
