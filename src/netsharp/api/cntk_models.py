"""Opens a CNTK model with the options of `netsharp import`, which say what its file leaves out.

Each option may be a value, or the text that would be typed for it.
"""

import os
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.api.interface import is_path
from netsharp.errors import NetsharpError, Option
from netsharp.model import Model
from netsharp.model.conventions import Conventions
from netsharp.options import Importing, Label, Settings, picked
from netsharp.wording import quoted

_LABELS = Option("labels")
_MOST_LABEL_CHARACTERS = 10_000_000
_NUMBER = re.compile(r"[-+]?(?:\d{1,30}/\d{1,30}|(?:\d{1,30}\.?|\d{0,30}\.\d{1,30})(?:[eE][-+]?\d{1,2})?)")
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def import_model(path: Path, output: int | str | None, options: Mapping[str, Any]) -> Model:
    from netsharp.cntk.conversion import as_model
    from netsharp.cntk.files import load_model

    if options.get("sizes") is not None:
        raise NetsharpError(Option("sizes"), f" is for ONNX files, and {path} is not one")
    conventions = conventions_in(options)
    return as_model(load_model(path, output=output), conventions, str(path))


def conventions_in(options: Mapping[str, Any]) -> Conventions:
    given = picked(Importing, options)
    return Conventions(
        given.channels,
        _number(given.scale, "scale") if isinstance(given.scale, str) else given.scale,
        0 if given.mean is None else _mean(given.mean),
        () if given.labels is None else _labels(given.labels),
        picked(Settings, options).task,
        given.softmax,
    )


def _number(text: str, option: str) -> float:
    if not _NUMBER.fullmatch(text.strip()) or re.search(r"/0+$", text.strip()):
        raise NetsharpError(Option(option), f" needs a number such as 0.5 or 1/255, not {quoted(text)}")
    return float(Fraction(text))


def _mean(given: Any) -> Any:
    """Take numbers, numbers between commas, or CNTK's file of the mean photo."""
    if not is_path(given):
        try:
            return np.array(given, float)
        except (TypeError, ValueError):
            raise NetsharpError(Option("mean"), f" must be numbers or a path, not {given!r:.60}") from None
    if os.path.isfile(text := os.fspath(given)) or text.lower().endswith(".xml"):  # noqa: PTH113
        from netsharp.cntk.io.transforms import mean

        return mean(text).pixels
    return [_number(part, "mean") for part in text.split(",")]


def _labels(given: Any) -> list[Label]:
    """Take a list of names, names between commas, or a file with a name on each line."""
    if not is_path(given):
        return list(np.array(list(given)).tolist())  # all of one plain type, as a model file needs
    if os.path.isfile(text := os.fspath(given)):  # noqa: PTH113
        names = _lines(Path(text))
    elif "," in text:
        names = [" ".join(text.splitlines())]
    else:
        raise NetsharpError(
            _LABELS, f" needs names between commas, or a file; there is no file {quoted(text)}"
        )
    names = [name.strip() for name in (names[0].split(",") if len(names) == 1 else names)]
    if "" in names:
        raise NetsharpError(_LABELS, f" has no name for class {names.index(''):,}, counting from 0")
    return [int(name) for name in names] if all(map(WHOLE_NUMBER.fullmatch, names)) else list(names)


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_LABEL_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise NetsharpError(f"{path} is not UTF-8 text; save it as that") from None
    if len(text) > _MOST_LABEL_CHARACTERS:
        raise NetsharpError(f"{path} has more than {_MOST_LABEL_CHARACTERS:,} characters; check ", _LABELS)
    return text.rstrip().split("\n")
