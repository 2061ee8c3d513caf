"""`netsharp import`, which makes a model file of a CNTK model."""

import os
import re
from fractions import Fraction
from pathlib import Path
from typing import Any

from netsharp.api.outputs import checked_model_output
from netsharp.cli.terminal import messages, plain, show_notes
from netsharp.cntk.conversion import Conventions, as_model
from netsharp.cntk.files import load_model
from netsharp.errors import NetsharpError
from netsharp.model import Label, Task
from netsharp.options import Channels
from netsharp.views.models import what_it_gives, what_it_takes
from netsharp.wording import quoted

_MOST_LABEL_CHARACTERS = 10_000_000
_NUMBER = re.compile(r"[-+]?(?:\d{1,30}/\d{1,30}|(?:\d{1,30}\.?|\d{0,30}\.\d{1,30})(?:[eE][-+]?\d{1,2})?)")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def run_import(
    old: Path,
    output: Path,
    node: str | None,
    channels: Channels | None,
    scale: str | None,
    mean: str | None,
    labels: str | None,
    task: Task | None,
    softmax: bool,
) -> None:
    target = checked_model_output(output, [old, mean, labels])
    conventions = Conventions(
        channels,
        None if scale is None else _number(scale, "--scale"),
        0 if mean is None else _mean(mean),
        () if labels is None else _labels(labels),
        task,
        softmax,
    )
    chosen = int(node) if node and _WHOLE_NUMBER.fullmatch(node) else node
    model = as_model(load_model(old, output=chosen), conventions, str(old))
    model.save(target)
    show_notes(model.notes, old.name)
    takes, gives = what_it_takes(model.schema), what_it_gives(model.schema)
    messages().print(plain(f"Wrote {output}. It takes {takes}, and gives {gives}"))


def _is_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113


def _number(text: str, option: str) -> float:
    if not _NUMBER.fullmatch(text.strip()) or re.search(r"/0+$", text.strip()):
        raise NetsharpError(f"{option} needs a number such as 0.5 or 1/255, not {quoted(text)}")
    return float(Fraction(text))


def _mean(text: str) -> Any:
    if _is_file(text) or text.lower().endswith(".xml"):
        from netsharp.cntk.io.transforms import mean

        return mean(text).pixels
    return [_number(part, "--mean") for part in text.split(",")]


def _labels(text: str) -> list[Label]:
    """Read names between commas, or a file with a name on each line."""
    if _is_file(text):
        names = _lines(Path(text))
    elif "," in text:
        names = [" ".join(text.splitlines())]
    else:
        raise NetsharpError(
            f"--labels needs names between commas, or a file; there is no file {quoted(text)}"
        )
    if len(names) == 1:
        names = names[0].split(",")
    names = [name.strip() for name in names]
    if not names or "" in names:
        raise NetsharpError(f"--labels has no name for class {[*names, ''].index(''):,}, counting from 0")
    return [int(name) for name in names] if all(map(_WHOLE_NUMBER.fullmatch, names)) else list(names)


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_LABEL_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise NetsharpError(f"{path} is not UTF-8 text; save it as that") from None
    if len(text) > _MOST_LABEL_CHARACTERS:
        raise NetsharpError(f"{path} has more than {_MOST_LABEL_CHARACTERS:,} characters; check --labels")
    return text.rstrip().split("\n")
