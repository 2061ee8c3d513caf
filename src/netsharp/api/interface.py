"""What the API's functions share: their keywords, and a listener that is told how their work goes."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from netsharp.errors import Message, NetsharpError, Option, Wording, warn
from netsharp.options import OPTIONS, by_group, check_keywords

if TYPE_CHECKING:  # predicting needs none of training
    from netsharp.data import Dataset
    from netsharp.data.photos import Photos
    from netsharp.training import Observer, Outline

_P = ParamSpec("_P")
_R = TypeVar("_R")


def takes_options(
    names: Collection[str], helps: Mapping[str, str] = {}
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Make these options a function's `**options`: `help` lists them, and other keywords are refused."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        whole, doc = signature(function), function.__doc__ or ""
        *own, _ = whole.parameters.values()
        options = []
        for group, specs in by_group(names).items():
            options += [Parameter(x.name, Parameter.KEYWORD_ONLY, default=x.default) for x in specs]
            doc += f"\n    {group}:\n"
            for spec in specs:
                choices = f" ({' | '.join(spec.choices)})" if spec.choices else ""
                doc += f"        {spec.name}{choices}: {helps.get(spec.name, spec.help)}\n"

        @wraps(function)
        def checked(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            check_keywords(keywords, [*names, *(x.name for x in own)], function.__name__)
            for name in keywords.keys() & names:
                if keywords[name] is None:  # it stands for the default
                    del keywords[name]
                else:
                    OPTIONS[name].check(keywords[name])
            return function(*arguments, **keywords)

        vars(checked)["__signature__"], checked.__doc__ = whole.replace(parameters=own + options), doc
        return checked

    return decorate


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def refuse_options_of_files(options: Mapping[str, Any]) -> None:
    """Refuse, for data in memory, the options that only a file can need."""
    for name in ("separator", "header", "sheet", "encoding"):
        if options.get(name) is not None:
            raise NetsharpError(Option(name), " is for files, but the data is in memory; leave it out")


def located(notes: Iterable[str], origin: str | None) -> list[str]:
    """The notes, each after the name of the file that it is about. Data in memory has no such name."""
    return [note if origin in (None, "X") else Message(f"{origin}: ", note) for note in notes]


class Listener:
    """Is told how the work goes. This one warns of notes and draws a notebook's chart; a command's prints."""

    wording: Wording = str
    """How a report names options."""

    def noted(self, notes: Iterable[str], origin: str | None = None) -> None:
        """There are things that the user should know, perhaps about the file `origin`."""
        for note in located(notes, origin):
            warn(note)

    def planned(self, notes: Iterable[str]) -> None:
        """Training is about to start, and its plan has these notes."""
        self.noted(notes)

    def wrote(self, sentence: str) -> None:
        """A file has been written."""

    def explaining(self, what: str) -> None:
        """Reasons are about to be found for this."""

    def busy(self, activity: str) -> AbstractContextManager[object]:
        """Surrounds a step whose progress is not known."""
        return nullcontext()

    def reading(self, source: Any) -> AbstractContextManager[object]:
        return self.busy(f"Reading {Path(source).name}") if is_path(source) else nullcontext()

    def decoding(self) -> AbstractContextManager[Callable[[int, int], None]]:
        """Surrounds the decoding of photos, and gives a function to call with (done, total)."""
        return nullcontext(lambda done, total: None)

    def training(self, data: Dataset | Photos) -> AbstractContextManager[Observer | None]:
        """Surrounds training, and may give an observer of it."""
        from netsharp.views.progress import live_progress

        return live_progress()

    def comparing(self, data: Dataset | Photos, test: Dataset | Photos | None, outline: Outline) -> None:
        """A comparison is about to start."""
