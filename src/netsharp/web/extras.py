"""What a request's query may ask for beside the predictions: `?interval=0.9` and `?explain=3`."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from netsharp.errors import NetsharpError, reword
from netsharp.model import Model, Schema
from netsharp.model.reasons import require_reasons
from netsharp.options import OPTIONS
from netsharp.web.refusals import Refusal
from netsharp.wording import quoted

MOST_EXPLAINED_ROWS, MOST_EXPLAINED_PHOTOS = 1000, 16
"""Reasons take a thousand predictions or so for each."""


class Extras(NamedTuple):
    interval: float | None = None
    explain: int = 0

    def most_rows(self, schema: Schema) -> int:
        return (
            (MOST_EXPLAINED_PHOTOS if schema.image else MOST_EXPLAINED_ROWS) if self.explain else sys.maxsize
        )


NO_EXTRAS = Extras()


def extras_in(query: bytes, model: Model) -> Extras:
    """Other keys, such as a proxy's, are ignored."""
    found: dict[str, Any] = {}
    for name, text in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name not in Extras._fields:
            continue
        spec = OPTIONS[name]
        try:
            spec.check(found.setdefault(name, spec.types[0](text)))
        except ValueError:
            raise Refusal(
                422, name, f"{name}: expected {spec.rule and spec.rule[1]}, not {quoted(text)}"
            ) from None
        try:
            model.bounds_at(found[name]) if name == "interval" else require_reasons(model.schema)
        except NetsharpError as error:
            raise Refusal(422, name, f"{name}: {reword(str(error), str)}") from None
    return Extras(**found)


def possible_extras(model: Model) -> dict[str, dict[str, Any]]:
    """The JSON Schema of each that the model can give."""
    possible: dict[str, dict[str, Any]] = {}
    if model.bounds:
        possible["interval"] = {"type": "number", "minimum": 0.005, "maximum": model.bounds.highest_level}
    with suppress(NetsharpError):
        require_reasons(model.schema)
        possible["explain"] = {"type": "integer", "minimum": 1}
    return possible
