"""A step through `torch.compile`, or as it is where that fails."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

_OPTIONS: dict[str, Any] = {
    # Otherwise the compiler times several orders for each sum, and keeps the one that happened to win.
    "deterministic": True,
    # Triton's usual quotient is approximate, so the floor of a whole one could be one too small.
    "eager_numerics.division_rounding": True,
}


class FusedStep:
    """Triton needs a C compiler, Python's headers and a recent GPU. Only trying it tells if all are there."""

    def __init__(self, module: torch.nn.Module, is_ragged: bool) -> None:
        self._module = module
        self._step: Callable[..., list[torch.Tensor]] = torch.compile(
            module, fullgraph=True, dynamic=is_ragged, options=_OPTIONS
        )

    def __call__(self, *batch: torch.Tensor) -> list[torch.Tensor]:
        try:
            return self._step(*batch)
        except (TorchDynamoException, FailOnRecompileLimitHit) as error:  # raised before any of it runs
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            warnings.warn(f"torch.compile failed, so training is slower: {cause:.300}", stacklevel=1)
            self._step = self._module
            return self(*batch)
