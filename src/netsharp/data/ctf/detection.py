"""Telling CNTK Text Format from a table whose columns have pipes between them."""

import codecs
import re

SNIFFED_BYTES = 65_536

_START = re.compile(rb"\s*+(?P<id>[0-9]*+)[ \t]*+\|(?P<name>[^\s|]++)(?P<value>[ \t]++[-+.0-9])?")
_FIELD = re.compile(rb"\|([^\s|0-9][^\s|]*+)[ \t]++[-+.0-9][-+.0-9eE:]*+(?![^\s|])")


def is_ctf(start: bytes) -> bool:
    first = _START.match(start := start.removeprefix(codecs.BOM_UTF8))
    if not first:
        return False
    if first["name"].startswith(b"#") or (first["value"] and not first["id"]):
        return True
    # A table may have "7|Route 66" too, but not on most lines.
    lines = [set(_FIELD.findall(line)) for line in start.splitlines()[:20] if line.strip()]
    return any(2 * sum(name in line for line in lines) > len(lines) for name in set().union(*lines))
