"""The options that say how a table is to be read."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from netsharp.options import DateOrder, DecimalName, SeparatorName

if TYPE_CHECKING:
    from netsharp.data import Columns


def _repeated(meaning: str) -> Any:
    return Option(metavar="COLUMN", help=f"{meaning}; may be repeated.")


Label = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="The column with the answers, by name or position; repeat it for several numbers.",
    ),
]
Ignore = Annotated[list[str] | None, _repeated("Leave a column out")]
Keep = Annotated[list[str] | None, _repeated("Copy a column, such as an ID, to the output")]
Number = Annotated[list[str] | None, _repeated("Read a column as numbers, and any words as missing")]
Category = Annotated[
    list[str] | None, _repeated("Read a column as categories, or take every label for a class")
]
Date = Annotated[list[str] | None, _repeated("Read a column as dates, and any words as missing")]
SplitBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Validate on whole groups of this column, or its latest dates.")
]
_FORMAT = {
    "separator": Annotated[SeparatorName | None, Option(help="What stands between a text file's columns.")],
    "header": Annotated[bool | None, Option(help="Whether the table's first row names its columns.")],
    "decimal": Annotated[
        DecimalName | None, Option(help="The decimal mark, where the numbers don't show it.")
    ],
    "date_order": Annotated[
        DateOrder | None, Option(help="The order of day, month and year, as in 01/02/2024.")
    ],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or position.")],
    "encoding": Annotated[
        str | None,
        Option(metavar="NAME", help="A text file's encoding, such as cp1252 or utf-16, if not UTF-8."),
    ],
}


def with_format(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options for a file's format in the place of a command's `**file_format`.

    Typer has no groups of options: it knows only what a signature lists.
    """
    *own, _ = signature(command).parameters.values()
    more = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=x) for name, x in _FORMAT.items()
    ]
    vars(command)["__signature__"] = Signature([*own, *more])
    return command


def columns_from(options: Mapping[str, Any], labelled: bool = True) -> "Columns":
    """From whichever of these options a command has."""
    from netsharp.data.columns import columns_for

    return columns_for(options, labelled)
