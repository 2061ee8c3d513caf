"""What PyTorch keeps in `torch.nn.utils`."""

from typing import Any, NoReturn

from netsharp.errors import NetsharpError
from netsharp.nn.utils import rnn as rnn


def clip_grad_norm_(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> NoReturn:
    raise NetsharpError(
        f"gradients are compiled into the step; use ns.Trainer(..., max_grad_norm={max_norm})"
    )
