"""Finding code that a `//` comment has swallowed, as happens when a copied script loses its line breaks."""

import re
from collections.abc import Iterable

from netsharp.frontends.diagnostics import Source, Span

LOST_LINE_BREAK = (
    "a `//` comment runs to the end of its line; "
    "if the script lost its line breaks when it was copied, put one back after each comment"
)
_SEARCHED_CHARACTERS = 100_000  # bounds the search in a script of millions of numbers on one line

_NAME = r"@?\w{1,255}+"
_KIND = r"(?:all|where|convolve|max|mean|response)\b"
_SIZE = rf"(?:\s*+\[[^;]{{1,200}}?\]|\s++{_NAME})"
_AFTER_LAYER_NAME = rf"{_SIZE}(?:\s*+;|(?:\s*+{_NAME})?\s*+(?:\{{|from\s++{_NAME}\s++{_KIND}))"
CODE = rf"\bfrom\s++{_NAME}\s++{_KIND}|\b{_NAME}\s*+=[^;=]{{1,200}};|[{{}}]"
"""What prose is unlikely to hold."""


def role_pattern(role: str) -> str:
    # No \b in front: where line breaks were dropped, the keyword is glued to the comment's last word.
    return rf"{role}(?:\s++{_NAME}(?={_AFTER_LAYER_NAME})|(?=\s*+\{{))"


def layer_pattern(name: str) -> str:
    return rf"\b{re.escape(name)}(?={_AFTER_LAYER_NAME})"


def constant_pattern(name: str) -> str:
    return rf"\b{re.escape(name)}(?=\s*+=[^;=]{{1,200}};)"


def find_in_comments(source: Source, comments: Iterable[Span], pattern: str) -> tuple[Span, Span] | None:
    """The first comment that holds the pattern, and the place of the match."""
    search = re.compile(pattern).search
    allowance = _SEARCHED_CHARACTERS
    for comment in comments:
        if match := search(source.text, comment.start, min(comment.end, comment.start + allowance)):
            return comment, Span(*match.span())
        allowance -= comment.end - comment.start
        if allowance <= 0:
            break
    return None
