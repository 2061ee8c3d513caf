"""Makes Typer's parameters of the options that options.py declares, and lists them in groups in --help."""

import os
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from netsharp.options import COMMON, GROUPS, OPTIONS, ColumnNames, OptionSpec

_Command = Callable[..., None]


def with_options(names: Iterable[str], helps: Mapping[str, str] = {}) -> Callable[[_Command], _Command]:
    """Put these options in the place of a command's `**options`. `helps` replaces the help of some."""

    def extend(command: _Command) -> _Command:
        *own, _ = signature(command).parameters.values()
        more = [_parameter(OPTIONS[name], helps.get(name, OPTIONS[name].help)) for name in names]
        own = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in own]
        first = [parameter for parameter in own if parameter.default is Parameter.empty]
        vars(command)["__signature__"] = Signature([*first, *more, *own[len(first) :]])
        return command

    return extend


def _parameter(spec: OptionSpec, help: str) -> Parameter:
    flag, kind = spec.name.replace("_", "-"), spec.types[0]
    flags = [f"--{flag}/--no-{flag}" if kind is bool and spec.default is not False else f"--{flag}"]
    if os.PathLike[str] in spec.types:
        kind = Path
    option = typer.Option(
        *flags,
        *["-o"] * (spec.name == "output"),
        help=help,
        metavar=spec.metavar or {int: "N", float: "X"}.get(kind),
        show_default=False,
        min=(0 if spec.rule[0](0) else 1) if kind is int and spec.rule else None,
        callback=_limit_reading_threads if spec.name == "threads" else None,
    )
    annotation: Any = (list[str] if kind == ColumnNames else kind) | None
    default = None if kind == ColumnNames else spec.default
    return Parameter(
        spec.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[annotation, option]
    )


def _limit_reading_threads(threads: int | None) -> int | None:
    if threads:  # Polars looks at this when it is imported
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))
    return threads


class GroupedCommand(TyperCommand):
    """A command whose help lists its options under headings. Typer has those only in its slow, rich help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", *GROUPS)}
        for parameter in self.get_params(ctx):
            spec = OPTIONS.get(parameter.name or "")
            heading = (
                "Arguments" if parameter.param_type_name == "argument" else spec.group if spec else COMMON
            )
            if record := parameter.get_help_record(ctx):
                sections[heading].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
