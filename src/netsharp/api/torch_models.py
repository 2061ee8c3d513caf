"""Makes a model of a PyTorch module, or of a .pt2 file. The model itself needs no PyTorch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import check_device, is_from_torch
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, warn
from netsharp.frontends.torch import interpreter
from netsharp.frontends.torch.archive import read_archive
from netsharp.frontends.torch.program import UnsupportedError
from netsharp.model import Model
from netsharp.model.graph_file import check_sizes
from netsharp.model.tensors import as_tensors
from netsharp.nn.tensors import as_dtype
from netsharp.nn.tracing import Tracer, named_outputs
from netsharp.options import CPU, OPTIONS
from netsharp.views.notebook import show_models_as_diagrams

_ANY_BATCH = (
    "; it was exported for one size of batch, which may be why, so try torch.export.export with "
    "dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}], one such dict for each input"
)


def from_torch(module: Any, example: Any, threads: int | None = None, *, device: str = CPU) -> Model:
    """Make a model of a PyTorch module in evaluation mode, with a copy of its present weights.

    `example` is a batch of any size: a tensor or an array, a tuple of them, or a dict for `forward`'s
    keywords. Only its shapes and types matter.
    """
    OPTIONS["threads"].check(threads)
    check_device(device)
    if not is_from_torch(module, "nn.Module"):
        raise NetsharpError(f"expected a torch.nn.Module, not {module!r:.60}")
    from netsharp.frontends.torch.capture import Twins, capture, in_mode

    arrays, twins = as_tensors(example, origin="the example"), Twins()
    if not all(isinstance(x, np.ndarray) for x in arrays.values()):
        raise NetsharpError(
            "the example's rows differ in length; pad them to the length that the model takes"
        )

    def call(*batches: Any) -> Any:
        return (
            module(**dict(zip(arrays, batches, strict=True)))
            if isinstance(example, Mapping)
            else module(*batches)
        )

    with in_mode(module, training=False):
        captured = capture(call, list(arrays.values()), twins, for_training=False)
    model = _model(captured, [TensorSpec.of(name, x) for name, x in arrays.items()], twins.named(module))
    model.predictor.threads, model.predictor.device = threads, device
    show_models_as_diagrams()
    return model


def import_archive(path: Path) -> Model:
    archive = read_archive(path)
    weights = {name: tensor for name, (_, tensor) in archive.weights.items()}
    specs = [
        TensorSpec(name.name, x.sizes[1:], as_dtype(x.graph_dtype)) for name, x in archive.inputs.items()
    ]

    def call(*batches: nn.Tensor) -> Any:
        return interpreter.run(archive.program, weights | dict(zip(archive.inputs, batches, strict=True)))

    try:
        model = _model(call, specs, [(key, x) for key, x in archive.weights.values() if x is not None])
    except NetsharpError as error:
        reason = error.reason if isinstance(error, UnsupportedError) else str(error)
        may_help = archive.program.is_static and ("batch" in reason or "rows" in reason)
        raise NetsharpError(f"{path}: {reason}{_ANY_BATCH * may_help}") from None
    for axis in archive.fixed_axes:
        warn(f"{path.name}: only the batch can vary, so {axis}")
    return model


def _model(
    call: Callable[..., Any], specs: Sequence[TensorSpec], named: Iterable[tuple[str, nn.Tensor]]
) -> Model:
    tracer = Tracer(named)
    outputs = dict(named_outputs(tracer.trace(call, *(spec.node() for spec in specs))))
    if not outputs:
        raise NetsharpError("the module must return a tensor, or a tuple, list or dict of tensors")
    for buffer in g.for_training(list(outputs.values()))[1]:
        raise NetsharpError(
            f"each call changes the buffer {g.name_of(buffer)}, but a model keeps nothing between calls"
        )
    arrays = tracer.arrays()
    check_sizes(list(outputs.values()), max((x.size for x in arrays.values()), default=0))
    return Model.from_graph(outputs, arrays, specs)
