"""`ns.load` and `ns.info`: opening a model, and saying what it takes, gives and holds."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from netsharp.backends.devices import check_device
from netsharp.errors import NetsharpError
from netsharp.model import Model
from netsharp.model import load as load_file
from netsharp.model.file import SavedFunction, is_from_cntk
from netsharp.options import CPU, OPTIONS, FilePath
from netsharp.views.notebook import show_models_as_diagrams


@dataclass(frozen=True)
class ReadyMade:
    """A pretrained model that `load` knows by name."""

    name: str
    purpose: str
    bytes: int
    """The size of the download."""
    licence: str
    weights: str
    """Its publisher's name for it on Hugging Face."""


_RESNET = ReadyMade(
    "resnet18",
    "Names what is in a photo, from ImageNet's 1,000 classes",
    46_807_446,
    "Apache-2.0",
    "timm/resnet18.a1_in1k",
)
READY_MADE = (_RESNET,)


def load(
    path: FilePath,
    threads: int | None = None,
    *,
    weights: FilePath | None = None,
    output: int | str | None = None,
    device: str = CPU,
) -> Model:
    """Open a model file, a Net# script with all its weights, or a CNTK model. None can run code of its own.

    "resnet18", where no file has that name, is ImageNet's classifier; `weights` is then a folder to take it
    from. `threads` is the most that predictions may use; by default, all that the process has.
    `output` chooses among a CNTK model's outputs by its place from 0, or names any node of it.
    """
    OPTIONS["threads"].check(threads)
    check_device(device)
    if os.fspath(path) == _RESNET.name and not Path(path).is_file():
        from netsharp.training.recipes.photos import imagenet_model

        model = imagenet_model(Path(weights) if weights else None, threads)
    elif weights:
        raise NetsharpError(f"weights are for the model {_RESNET.name}; {os.fspath(path)} has its own")
    else:
        model = _from_file(Path(path), output)
    model.predictor.threads, model.predictor.device = threads, device
    show_models_as_diagrams()
    return model


def info(model: Model | FilePath | None = None) -> dict[str, Any]:
    """Describe what a model takes, gives and holds, as `netsharp info --json` does.

    Without a model, it lists the ready-made ones, with their sizes and licences.
    """
    if model is None:
        return {"models": list(map(asdict, READY_MADE))}
    from netsharp.views.models import describe_model

    return describe_model(model if isinstance(model, Model) else load(model))


def _from_file(path: Path, output: int | str | None) -> Model:
    if output is None and not is_from_cntk(path):
        with suppress(SavedFunction):
            return load_file(path)
    from netsharp.cntk.conversion import as_model
    from netsharp.cntk.files import load_model

    return as_model(load_model(path, output=output), title=str(path))
