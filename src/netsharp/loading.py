"""`netsharp.load`: a model from a file, or a pretrained one by its name."""

import os
from contextlib import suppress
from pathlib import Path

from netsharp.backends.devices import check_device
from netsharp.errors import NetsharpError
from netsharp.model import Model
from netsharp.model import load as load_file
from netsharp.model.file import SavedFunction, is_from_cntk
from netsharp.options import CPU
from netsharp.views.showing import show_models_as_diagrams

PRETRAINED = "resnet18"


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    output: int | str | None = None,
    device: str = CPU,
) -> Model:
    """Open a model file, a Net# script with all its weights, or a CNTK model. None can run code of its own.

    "resnet18", where no file has that name, is ImageNet's classifier; `weights` is then a folder to take it
    from. `threads` is the most that predictions may use; by default, all that the process has.
    `output` chooses among a CNTK model's outputs by its place from 0, or names any node of it.
    """
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise NetsharpError(f"threads must be a whole number, 1 or more, not {threads!r}")
    check_device(device)
    if os.fspath(path) == PRETRAINED and not Path(path).is_file():
        from netsharp.training.recipes.photos import imagenet_model

        model = imagenet_model(Path(weights) if weights else None, threads)
    elif weights:
        raise NetsharpError(f"weights are for the model {PRETRAINED}; {os.fspath(path)} has its own")
    else:
        model = _from_file(Path(path), output)
    model.predictor.threads, model.predictor.device = threads, device
    show_models_as_diagrams()
    return model


def _from_file(path: Path, output: int | str | None) -> Model:
    if output is None and not is_from_cntk(path):
        with suppress(SavedFunction):
            return load_file(path)
    from netsharp.cntk.files import load_model
    from netsharp.cntk.importing import as_model

    return as_model(load_model(path, output=output), title=str(path))
