"""The lexer, which splits text into tokens, expands variables, and puts included files in their places."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from netsharp.brainscript.limits import MAX_TOKENS
from netsharp.brainscript.places import Files, Place, fail
from netsharp.frontends.diagnostics import Code, explain_stray

COMMENT = r"\#.*|//.*|/\*(?s:.*?)\*/"
STRING = r""""[^"\n]*+"|'[^'\n]*+'|"[-+.0-9eE\s]*+"|'[-+.0-9eE\s]*+'"""
"""Only a table of numbers may span lines, so a missing quote is found where it is."""
KEYWORDS = frozenset(["if", "then", "else", "with", "new", "array", "include", "true", "false"])

_TOKEN = re.compile(
    rf"""
      (?P<space> [\s\u200b\ufeff]++ | {COMMENT} )
    | (?P<unclosed> /\* )
    | (?P<string> {STRING} )
    | (?P<variable> \w*+ (?:\$[\w.-]++\$ \w*+)++ )
    | (?P<number> (?:[0-9]++(?:\.(?![.*])[0-9]*+)? | \.[0-9]++) (?:[eE][+-]?[0-9]++)? (?!\w) )
    | (?P<name> [^\W0-9]\w*+ )
    | (?P<symbol> \[\| | \|\] | \.\. | \.\* | \*\* | => | [=!<>]= | && | \|\|(?!\]) | >> | <<
        | [-+*/%!<>=:;,.(){{}}\[\]] )
    | (?P<stray> \w++ | . )
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    """This is "name", "number", "string" or "end", or else the keyword or the symbol itself."""
    text: str
    """The token as it was written, but for a string without its quotes."""
    place: Place
    starts_line: bool = False


def tokenise(text: Place, expand: Callable[[str, Place], str], files: Files) -> list[Token]:
    """List the tokens of a network. The last one is of the kind "end"."""
    tokens: list[Token] = []

    def add(body: Place) -> None:
        found = _tokens(body.source.text, body, expand)
        for token in found:
            if token.kind == "include":
                name = next(found, token)
                if name.kind != "string":
                    fail(Code.SYNTAX, "expected a file's name in quotes after `include`", name.place)
                add(files.include(name.text, name.place))
                continue
            tokens.append(token)
            if len(tokens) > MAX_TOKENS:
                fail(
                    Code.LIMIT, f"the network is longer than the limit of {MAX_TOKENS:,} tokens", token.place
                )

    add(text)
    return [*tokens, Token("end", "", text.part(text.end, text.end), True)]


def _tokens(text: str, body: Place, expand: Callable[[str, Place], str] | None) -> Iterator[Token]:
    """Without `expand`, the text is what a variable gave, and `body` is where that variable stands."""
    starts_line = expand is not None
    for match in _TOKEN.finditer(text, body.start, body.end) if expand else _TOKEN.finditer(text):
        kind, word, place = str(match.lastgroup), match[0], body.part(*match.span()) if expand else body
        if kind == "space":
            starts_line |= "\n" in word
            continue
        if kind == "variable" and expand:
            for position, token in enumerate(_tokens(expand(word, place), place, None)):
                yield token if position else token._replace(starts_line=starts_line)
        elif kind == "string":
            yield Token(kind, expand(word[1:-1], place) if expand else word[1:-1], place, starts_line)
        elif kind in ("symbol", "name", "number"):
            yield Token(word if kind == "symbol" or word in KEYWORDS else kind, word, place, starts_line)
        else:
            _refuse(word, place)
        starts_line = False


def _refuse(word: str, place: Place) -> None:
    if word in ("/*", '"', "'"):
        fail(Code.BAD_TEXT, f"this {'comment' if word == '/*' else 'string'} is never closed", place)
    if word[0].isdecimal():
        fail(Code.BAD_TEXT, "this is neither a number nor a name", place, "write a number such as `2.5e-3`")
    if word[0] == "$":
        fail(Code.BAD_TEXT, "this `$` starts no variable", place, "a variable is written `$name$`")
    message, help = explain_stray(word[0], "BrainScript")
    fail(Code.BAD_TEXT, message, place, help)
