"""From options, as the command line and the studio name them, to what is wanted from a file."""

from collections.abc import Mapping
from typing import Any

from netsharp.data.columns import Columns
from netsharp.data.kinds import Kind

_CHARACTERS = {"point": ".", "comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}


def columns_for(options: Mapping[str, Any], labelled: bool = True) -> Columns:
    kinds: tuple[Kind, ...] = ("number", "category", "date")
    return Columns(
        options.get("label"),
        tuple(options.get("ignore") or ()),
        labelled,
        keep=tuple(options.get("keep") or ()),
        split_by=options.get("split_by"),
        kinds=tuple((name, kind) for kind in kinds for name in options.get(kind) or ()),
        decimal_mark=_CHARACTERS.get(options["decimal"]),
        date_order=options["date_order"],
        separator=_CHARACTERS.get(options["separator"]),
        header=options["header"],
        sheet=options["sheet"],
    )
