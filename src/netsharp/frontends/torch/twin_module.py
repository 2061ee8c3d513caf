"""One of PyTorch's modules as a module of `netsharp.nn`, so that all that trains ours takes it too."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.torch.capture import Twins, capture
from netsharp.nn.context import TRACER, setting
from netsharp.nn.tracing import mapped


class TwinModule(nn.Module):
    """It can only be traced. Its tensors are twins of the module's, which it never changes."""

    def __init__(self, module: torch.nn.Module, twins: Twins | None = None) -> None:
        for part in module.modules():
            if isinstance(part, torch.jit.ScriptModule):
                raise NetsharpError("a TorchScript module cannot be captured; pass the one it was made from")
            if any(map(torch.nn.parameter.is_lazy, part.parameters(recurse=False))):
                raise NetsharpError(
                    f"{type(part).__name__} has no weights yet; call the module on a batch first"
                )
        self.original, self._twins = module, Twins() if twins is None else twins
        self.forward = module.forward
        """For those who read its signature."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tracer, module = TRACER.get(), self.original
        modes = {part: part.training for part in module.modules()}
        try:
            if tracer and tracer.training is not None:
                module.train(tracer.training)
            return self.call(lambda args, kwargs: module(*args, **kwargs), (args, kwargs), [module])
        finally:
            for part, mode in modes.items():
                part.training = mode

    def call(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        modules: list[torch.nn.Module],
        tensors: Iterable[torch.Tensor] = (),
    ) -> Any:
        """Traces any function of PyTorch's tensors, which may use these modules and loose parameters."""
        learns = getattr(TRACER.get(), "training", None) is not False
        examples = mapped(lambda x: np.zeros((0, *x.node.shape[1:]), x.dtype), arguments, nn.Tensor)
        with setting(TRACER, None):
            traced = capture(function, examples, self._twins, modules, tensors, for_training=learns)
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
