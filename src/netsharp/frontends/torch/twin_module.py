"""One of PyTorch's modules as a module of `netsharp.nn`, so that all that trains ours takes it too."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from netsharp import nn
from netsharp.frontends.torch.capture import Twins, capture, in_mode, refuse_unready
from netsharp.graph.node import batch_axes, with_rows
from netsharp.nn.context import TRACER, setting
from netsharp.nn.tracing import found, mapped


class TwinModule(nn.Module):
    """It can only be traced. Its tensors are twins of the module's, which it never changes."""

    def __init__(self, module: torch.nn.Module, twins: Twins | None = None) -> None:
        refuse_unready(module)
        self.original, self._twins = module, Twins() if twins is None else twins
        self.forward = module.forward
        """For those who read its signature."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tracer, module = TRACER.get(), self.original
        with in_mode(module, tracer.training if tracer else None):
            return self.call(lambda args, kwargs: module(*args, **kwargs), (args, kwargs))

    def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], tensors: Iterable[torch.Tensor] = ()
    ) -> Any:
        """Traces any function of PyTorch's tensors, which may use other modules and these parameters.

        Arguments without a batch axis are captured for their very shapes.
        """
        learns = getattr(TRACER.get(), "training", None) is not False
        is_exact = not any(batch_axes(x.node.shape) for x in found(arguments, nn.Tensor))
        examples = mapped(lambda x: np.empty(with_rows(x.node.shape, 0), x.dtype), arguments, nn.Tensor)
        with setting(TRACER, None):
            traced = capture(function, examples, self._twins, tensors, for_training=learns, is_exact=is_exact)
        return traced(*arguments)

    def named_tensors(self) -> Iterator[tuple[str, nn.Tensor]]:
        return iter(self._twins.named(self.original))

    def named_modules(self) -> Iterator[tuple[str, Any]]:
        yield from self.original.named_modules()

    @property
    def _training(self) -> bool:  # type: ignore[override]
        return self.original.training

    def __deepcopy__(self, memo: Any) -> "TwinModule":
        """Tracing leaves the module as it is, so new twins are copy enough."""
        return TwinModule(self.original)
