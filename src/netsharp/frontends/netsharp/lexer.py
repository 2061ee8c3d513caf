"""The lexer, which turns a script's text into tokens.

It also searches `//` comments for code, because a copied script that loses its line breaks has its
declarations swallowed by them.
"""

import math
import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from netsharp.frontends.diagnostics import Code, Mistake, Report, Source, Span, explain_stray
from netsharp.frontends.netsharp.limits import INTEGERS, MAX_NAME_LENGTH, MAX_TOKENS
from netsharp.graph import Array

_INTEGER = re.compile(r"(?:0x(?P<hex>[0-9a-f]+)|(?P<decimal>[0-9]+))(?:ul?|lu?)?", re.IGNORECASE)
_REAL = re.compile(r"((?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)[fd]?", re.IGNORECASE)

# At most 15 digits before the point, so that an integer passes through float64 unchanged.
_PLAIN = r"-?(?:[0-9]{1,15}(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][+-]?[0-9]{1,3})?[fFdD]?"
# The upper bound keeps the regular expression's backtracking stack small.
_NUMBER_RUN = re.compile(rf"{_PLAIN}(?:\s*+,\s*+{_PLAIN}){{3,4095}}(?=\s*+[,\]])", re.ASCII)
"""Matches neighbouring plain numbers of a tuple as one token, since trained weights come by the million."""
_WITHOUT_SUFFIXES = str.maketrans("", "", "fFdD")

_ESCAPE = re.compile(r"\\(?:(x[0-9a-fA-F]{1,4}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_ESCAPED = dict(zip("'\"\\0abfnrtv", "'\"\\\0\a\b\f\n\r\t\v", strict=True))

DECLARATION_KEYWORDS = ("const", "input", "hidden", "output", "share")
RESERVED = frozenset([*DECLARATION_KEYWORDS, "from", "auto", "true", "false", "not", "and", "or"])
"""The words that cannot be names. Other keywords are special only where they mean something."""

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

LOST_LINE_BREAK = (
    "a `//` comment runs to the end of its line; "
    "if the script lost its line breaks when it was copied, put one back after each comment"
)
_SEARCHED_CHARACTERS = 100_000  # bounds the search in a script of millions of numbers on one line

_WORD = r"@?\w{1,255}+"
_KIND = r"(?:all|where|convolve|max|mean|response)\b"
_SIZE = rf"(?:\s*+\[[^;]{{1,200}}?\]|\s++{_WORD})"
_AFTER_LAYER_NAME = rf"{_SIZE}(?:\s*+;|(?:\s*+{_WORD})?\s*+(?:\{{|from\s++{_WORD}\s++{_KIND}))"
CODE_PATTERN = rf"\bfrom\s++{_WORD}\s++{_KIND}|\b{_WORD}\s*+=[^;=]{{1,200}};|[{{}}]"
"""Matches text that is likely to be code, and unlikely to be prose."""


class Token(NamedTuple):
    kind: str
    """One of name, keyword, symbol, number, numbers (a run of them in a tuple), string, invalid and end."""
    text: str
    """The text as it was written, so that `@all` never passes for the keyword `all`."""
    span: Span
    value: Any = None
    """A name, a literal's value, or for an invalid token the message and any help."""


def tokenise(report: Report) -> tuple[list[Token], list[Span]]:
    """Returns the tokens, of which the last is "end", and the places of the `//` comments."""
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
        run = _NUMBER_RUN.match(self._text, start) if follows_item else None
        if not run:
            return None
        first = run[0][: run[0].index(",")]
        self.tokens.append(Token("numbers", first, Span(*run.span()), _number_run_value(run[0])))
        return run.end()

    def _token(self, start: int) -> int:
        """Reads one token or comment, and returns the position after it."""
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
            value = _number_value(text) if kind == "number" else _string_value(text)
        except Mistake as problem:
            return self._add("invalid", span, (problem.message, problem.help))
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
        """Reports only the first `#`, since it is one mistake however many lines make it."""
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


def _number_value(text: str) -> int | float:
    if len(text) > 400:
        raise Mistake(Code.BAD_TEXT, "this number has too many digits")
    if integer := _INTEGER.fullmatch(text):
        value = int(integer["hex"], 16) if integer["hex"] else int(integer["decimal"])
        if value not in INTEGERS:
            raise Mistake(Code.BAD_TEXT, "this integer does not fit in 64 bits")
        return value
    if real := _REAL.fullmatch(text):
        if math.isinf(float(real[1])):
            raise Mistake(Code.BAD_TEXT, "this number is too large for a real")
        return float(real[1])
    message = f"`{text}` is not a number"
    if re.fullmatch(r"[0-9]+\.", text):
        raise Mistake(Code.BAD_TEXT, message, f"a dot needs a digit after it: `{text}0`")
    if re.fullmatch(r"[0-9]+(x[0-9]+)+", text):
        raise Mistake(Code.BAD_TEXT, message, f"commas separate dimensions: `{text.replace('x', ', ')}`")
    raise Mistake(Code.BAD_TEXT, message)


def _number_run_value(text: str) -> Array:
    """Returns the numbers of a run, as int64 if all are integers and otherwise as float64."""
    numbers = np.fromstring(text.translate(_WITHOUT_SUFFIXES), sep=",")
    return numbers if re.search("[.eEfFdD]", text) else numbers.astype(np.int64)


def _string_value(text: str) -> str:
    if text.startswith("@"):
        return text[2:-1].replace('""', '"')
    return _ESCAPE.sub(_unescape, text[1:-1])


def _unescape(escape: re.Match[str]) -> str:
    code, letter = escape.groups()
    if code and int(code[1:], 16) <= sys.maxunicode:
        return chr(int(code[1:], 16))
    if letter in _ESCAPED:
        return _ESCAPED[letter]
    raise Mistake(Code.BAD_TEXT, f"`{escape[0]}` is not an escape", "a backslash is written `\\\\`")


def role_pattern(role: str) -> str:
    """Returns a pattern for the declaration of any layer with this role."""
    # No \b in front: where line breaks were dropped, the keyword is glued to the comment's last word.
    return rf"{role}(?:\s++{_WORD}(?={_AFTER_LAYER_NAME})|(?=\s*+\{{))"


def layer_pattern(name: str) -> str:
    return rf"\b{re.escape(name)}(?={_AFTER_LAYER_NAME})"


def constant_pattern(name: str) -> str:
    return rf"\b{re.escape(name)}(?=\s*+=[^;=]{{1,200}};)"


def find_in_comments(source: Source, comments: Iterable[Span], pattern: str) -> tuple[Span, Span] | None:
    """Returns the first comment that holds the pattern, and the place of the match."""
    search = re.compile(pattern).search
    allowance = _SEARCHED_CHARACTERS
    for comment in comments:
        if match := search(source.text, comment.start, min(comment.end, comment.start + allowance)):
            return comment, Span(*match.span())
        allowance -= comment.end - comment.start
        if allowance <= 0:
            break
    return None
