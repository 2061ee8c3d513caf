"""`netsharp.load`: a model from a file, or a pretrained one by its name."""

import os
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.model import Model
from netsharp.model import load as load_file

PRETRAINED = "resnet18"


def load(
    path: str | os.PathLike[str], threads: int | None = None, *, weights: str | os.PathLike[str] | None = None
) -> Model:
    """Open a model file, or a Net# script with all its weights. Neither can run code of its own.

    "resnet18", where no file has that name, is ImageNet's classifier; `weights` is then a folder to take it
    from. `threads` is the most that predictions may use; by default, all that the process has.
    """
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise NetsharpError(f"threads must be a whole number, 1 or more, not {threads!r}")
    if os.fspath(path) == PRETRAINED and not Path(path).is_file():
        from netsharp.training.photos import imagenet_model

        return imagenet_model(Path(weights) if weights else None, threads)
    if weights:
        raise NetsharpError(f"weights are for the model {PRETRAINED}; {os.fspath(path)} has its own")
    return load_file(Path(path), threads)
