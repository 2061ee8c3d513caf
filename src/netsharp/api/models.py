"""`ns.load` opens a model, and `ns.info` says what one takes, gives and holds."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from netsharp.api.interface import Listener, is_path, takes_options
from netsharp.backends.devices import check_device
from netsharp.errors import NetsharpError, Option
from netsharp.model import Model
from netsharp.model import load as load_file
from netsharp.model.file import SavedFunction, is_from_cntk, is_from_torch, is_onnx, tree_format
from netsharp.options import CPU, IMPORT_OPTIONS, OPTIONS, FilePath, given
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
    """The name of its weights on Hugging Face."""


_RESNET = ReadyMade(
    "resnet18",
    "Names what is in a photo, from ImageNet's 1,000 classes",
    46_807_446,
    "Apache-2.0",
    "timm/resnet18.a1_in1k",
)
READY_MADE = (_RESNET,)


@takes_options(IMPORT_OPTIONS)
def load(
    path: FilePath,
    threads: int | None = None,
    *,
    weights: FilePath | None = None,
    output: int | str | None = None,
    device: str = CPU,
    **options: Any,
) -> Model:
    """Open a model file, a Net# script with weights, or a file of ONNX, PyTorch, LightGBM, XGBoost or CNTK.

    None of them runs code.
    "resnet18", where no file has that name, is ImageNet's classifier; `weights` is then a folder to take it
    from. `threads` is the most that predictions may use; by default, all that the process has.
    `output` chooses among a CNTK or ONNX model's outputs by its place from 0, or names any node of it.
    The other options are for such a model too, and are those of `netsharp import`.
    """
    OPTIONS["threads"].check(threads)
    check_device(device)
    if not is_path(path):
        raise NetsharpError(f"expected a model or the path of one, not {path!r:.60}")
    if os.fspath(path) == _RESNET.name and not Path(path).is_file():
        from netsharp.training.recipes.photos import imagenet_model

        model = _without_options(imagenet_model(Path(weights) if weights else None, threads), path, options)
    elif weights:
        raise NetsharpError(f"weights are for the model {_RESNET.name}; {os.fspath(path)} has its own")
    else:
        model = _from_file(Path(path), output, options)
    model.predictor.threads, model.predictor.device = threads, device
    show_models_as_diagrams()
    return model


def opened(model: Any, options: Mapping[str, Any] = {}, listener: Listener | None = None) -> Model:
    """The model of a result or a fitted estimator, or that in a file, whose notes the listener is told."""
    for held in (model, getattr(model, "model", None), getattr(model, "model_", None)):
        if isinstance(held, Model):
            return held
    loaded = load(
        model, **{name: options[name] for name in ("threads", "weights", "device") if name in options}
    )
    if listener:
        listener.noted(loaded.notes, Path(model).name)
    return loaded


def info(model: Any = None) -> dict[str, Any]:
    """Describe what a model takes, gives and holds, as `netsharp info --json` does.

    Without a model, it lists the ready-made ones, with their sizes and licences.
    """
    if model is None:
        return {"models": list(map(asdict, READY_MADE))}
    from netsharp.views.models import describe_model

    return describe_model(opened(model))


def _from_file(path: Path, output: int | str | None, options: Mapping[str, Any]) -> Model:
    if form := tree_format(path):
        from netsharp.api.tree_models import import_trees

        return import_trees(path, form, output, options)
    if is_onnx(path):
        from netsharp.api.onnx_models import import_onnx

        return import_onnx(path, output, options)
    if is_from_torch(path):
        from netsharp.api.torch_models import import_archive

        if output is not None:
            raise NetsharpError(f"an output is chosen only of CNTK's models, and {path} is not one")
        return _without_options(import_archive(path), path, options)
    if output is None and not is_from_cntk(path):
        with suppress(SavedFunction):
            return _without_options(load_file(path), path, options)
    from netsharp.api.cntk_models import import_model

    return import_model(path, output, options)


def _without_options(model: Model, path: FilePath, options: Mapping[str, Any]) -> Model:
    for spec in given(options):
        kind = "ONNX files" if spec.name == "sizes" else "CNTK's models"
        raise NetsharpError(Option(spec.name), f" is for {kind}, and {os.fspath(path)} is not one")
    return model
