"""The scanner that finds keys and values. A value runs to a line end or a `;` outside its brackets."""

import re
from collections.abc import Iterator

from netsharp.brainscript.language.lexer import COMMENT, STRING
from netsharp.brainscript.limits import MAX_NESTING
from netsharp.brainscript.places import Place, fail
from netsharp.frontends.diagnostics import Code
from netsharp.wording import shortened

NETWORK_KEYS = ("BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")
"""The values of these keys are in the network language, which has other comments."""

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_NETWORK = re.compile(rf"(?i:{'|'.join(NETWORK_KEYS)})")
_OUTER_MARK = re.compile(
    rf"""(?P<comment> (?<![^\s;{{\[])\#.* ) | (?P<string> "[^"\n]*+" | (?<!\w)'[^'\n]*+' )
    | (?P<network> {_NETWORK.pattern}[ \t]*+=\s*+ ) | [][(){{}}";:\n]""",
    re.VERBOSE,
)
_INNER_MARK = re.compile(rf"""(?P<comment>{COMMENT})|(?P<string>{STRING})|[][(){{}}"']|/\*""")
_BLANK = re.compile(r"(?:[\s\u200b\ufeff]++|#.*)*+")
_BETWEEN_SETTINGS = re.compile(r"(?:[\s;\u200b\ufeff]++|#.*)*+")
_KEY = re.compile(r"(?P<key>[\w.-]++)[^\S\n]*+(?P<equals>=[^\S\n]*+)?")


def settings_in(body: Place) -> Iterator[tuple[Place, Place]]:
    """Yield the place of each key and that of its value."""
    text, position = body.source.text, body.start
    while (position := _after(_BETWEEN_SETTINGS, body, position)) < body.end:
        start = _KEY.match(text, position, body.end)
        if not start or not start["equals"]:
            _refuse_start(body.part(position, start.end("key") if start else position + 1), body.end)
        assert start
        following = _after(_BLANK, body, start.end())
        first = following if text.startswith(tuple(_CLOSERS), following, body.end) else start.end()
        position = _end_of_value(body.part(first, body.end), ";\n#", bool(_NETWORK.fullmatch(start["key"])))
        yield body.part(*start.span("key")), body.part(first, first + len(text[first:position].rstrip()))


def _refuse_start(place: Place, end: int) -> None:
    found, rest = shortened(place.text), place.source.text[place.start : end]
    if rest.startswith(("//", "/*")):
        fail(Code.BAD_TEXT, "outside the network, only `#` starts a comment", place, "write `#`")
    if found in _CLOSERS.values():
        fail(Code.SYNTAX, f"this `{found}` closes nothing", place, "remove it, or open its block")
    if _KEY.match(found):
        example = f'{found} = "file.cntk"' if found == "include" else f"{found} = value"
        fail(Code.SYNTAX, f"expected `=` after `{found}`", place, f"a setting is written `{example}`")
    fail(Code.SYNTAX, f"expected a setting, found `{found}`", place, "a setting is written `key = value`")


def inside(value: Place, openers: str) -> Place | None:
    """The text between a value's brackets, or None if it doesn't start with one of `openers`."""
    if not value.text.startswith(tuple(openers)):
        return None
    closed = _end_of_value(value, "", False)
    if closed < value.end:
        extra = value.part(_after(_BLANK, value, closed), value.end)
        fail(
            Code.SYNTAX, "expected the end of the setting", extra, "start a new line, or put `;` before this"
        )
    return value.part(value.start + 1, value.end - 1)


def items_in(value: Place) -> Iterator[Place]:
    """Yield the items of a list such as `({ .. } : { .. })`."""
    body = inside(value, "(") or value
    position = body.start
    while (position := _after(_BLANK, body, position)) < body.end:
        item = body.part(position, _end_of_value(body.part(position, body.end), ":\n#", False))
        yield item.part(item.start, item.start + len(item.text.rstrip()))
        position = _after(_BLANK, body, item.end)
        position += body.source.text.startswith(":", position)


def _after(pattern: re.Pattern[str], within: Place, position: int) -> int:
    match = pattern.match(within.source.text, position, within.end)
    assert match
    return match.end()


def _end_of_value(rest: Place, stops: str, is_network: bool) -> int:
    """Find the first of `stops` outside brackets. Without any, find the end of the first brackets."""
    opened: list[Place] = []
    network_depth, position = 0 if is_network else None, rest.start
    while True:
        in_network = network_depth is not None and len(opened) > network_depth
        mark = (_INNER_MARK if in_network else _OUTER_MARK).search(rest.source.text, position, rest.end)
        if not mark:
            break
        place, sign, position = rest.part(*mark.span()), mark[0][0], mark.end()
        if mark.lastgroup == "network":
            network_depth = len(opened)
        elif not opened and sign in stops:
            return mark.start()
        elif mark.lastgroup or sign == ":":
            continue
        elif sign in _CLOSERS:
            opened.append(place)
            if len(opened) > MAX_NESTING:
                fail(Code.LIMIT, f"brackets nest deeper than the limit of {MAX_NESTING}", place)
        elif sign in _CLOSERS.values():
            _close(opened, place)
            if not opened and not stops:
                return position
        elif sign in ";\n":
            network_depth = None
        else:
            kind, closer = ("comment", "*/") if sign == "/" else ("string", sign)
            fail(Code.BAD_TEXT, f"this {kind} is never closed", place, f"end it with a straight `{closer}`")
    if opened:
        opener = opened[-1].text
        fail(
            Code.SYNTAX, f"this `{opener}` is never closed", opened[-1], f"a `{_CLOSERS[opener]}` is missing"
        )
    return rest.end


def _close(opened: list[Place], closer: Place) -> None:
    if not opened:
        fail(Code.SYNTAX, f"this `{closer.text}` closes nothing", closer, "remove it, or open its block")
    opener = opened.pop()
    if closer.text != (wanted := _CLOSERS[opener.text]):
        message = f"this `{opener.text}` is never closed"
        fail(
            Code.SYNTAX, message, opener, f"add `{wanted}`", [f"the `{closer.text}` at {closer} comes first"]
        )
