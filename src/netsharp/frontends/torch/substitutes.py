"""Stands in, during an export, for what it cannot follow: `.data`, packed sequences, and looks at values.

A packed sequence stays padded, as `nn`'s do, and its lengths reach the recurrent layer through a marker.
"""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules.transformer import _detect_is_causal_mask
from torch.nn.utils.rnn import pack_padded_sequence
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from netsharp.nn.tracing import found, mapped

_LIBRARY: Any = torch.library.Library("netsharp", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define("with_lengths(Tensor x, Tensor lengths) -> Tensor")
_LIBRARY.impl("with_lengths", lambda x, lengths: x.clone(), "CompositeImplicitAutograd")
_LIBRARY.define("set_data_(Tensor(a!) x, Tensor new) -> Tensor(a!)")
_LIBRARY.impl("set_data_", lambda x, new: x.copy_(new), "CompositeImplicitAutograd")

_TENSOR: Any = torch.Tensor
_RECURRENT: Any = torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu
_UNKNOWN = torch.Tensor | torch.SymInt | torch.SymFloat | torch.Generator
_READS = ("item", "tolist", "__bool__", "__int__", "__index__", "__float__")


class Substitutes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._padded: dict[torch.Tensor, torch.Tensor] = {}
        """For the `data` of each packed sequence, its values as [batch, time, ...]."""
        self._steps: dict[torch.Tensor, int] = {}
        """For the `batch_sizes` of each, which here are its lengths, the padded length."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        x = args[0] if args and isinstance(args[0], torch.Tensor) else None
        if func == _TENSOR.data.__get__:
            return args[0].detach()
        if func == _TENSOR.data.__set__:
            with torch.no_grad():
                return torch.ops.netsharp.set_data_(args[0], args[1].detach())
        if func is _TENSOR.__bool__ and _is_inside(_detect_is_causal_mask):
            return False  # A transformer then applies its mask as it would any other.
        if func is torch.nn.functional.gaussian_nll_loss:
            with patch.object(torch, "any", lambda _: False):  # It checks that no variance is negative.
                return func(*args, **kwargs or {})
        if func is torch.sort and _is_inside(pack_padded_sequence):  # The rows need no order here.
            return x, torch.arange(args[0].shape[0])
        if func in (torch.empty_like, _TENSOR.scatter_) and _is_inside(pack_padded_sequence):
            return x  # That order is its own inverse.
        if func is torch._pack_padded_sequence:
            padded, lengths = args[0] if args[2] else args[0].transpose(0, 1), args[1].clone()
            self._steps[lengths] = padded.shape[1]
            return self._packed(padded), lengths
        if x in self._steps and func in (_TENSOR.__getitem__, _TENSOR.size):
            return self._steps[x] if func is _TENSOR.size else x.shape[0]
        if x in self._padded and func in _RECURRENT:
            y, *state = func(torch.ops.netsharp.with_lengths(self._padded[x], args[1]), *args[2:], True)
            return self._packed(y), *state
        if x in self._padded and func is torch._pad_packed_sequence:
            return self._unpacked(self._padded[x], *args[1:])
        result = func(*args, **kwargs or {})
        if self._padded.keys() & found([args, kwargs], torch.Tensor) and found(result, torch.Tensor):
            raise ValueError(
                "a packed sequence's `data` has a size that depends on the lengths; unpack it first"
            )
        return result

    def _packed(self, padded: torch.Tensor) -> torch.Tensor:
        self._padded[data := padded.flatten(0, 1)] = padded
        return data

    @staticmethod
    def _unpacked(x: torch.Tensor, lengths: torch.Tensor, batch_first: bool, fill: float, steps: int) -> Any:
        x = torch.nn.functional.pad(x, [0, 0] * (x.ndim - 2) + [0, steps - x.shape[1]])
        is_padding = torch.arange(steps) >= lengths.unsqueeze(1)
        x = x.masked_fill(is_padding.view(-1, steps, *[1] * (x.ndim - 2)), fill)
        return x if batch_first else x.transpose(0, 1), lengths.clone()


class Constants(TorchFunctionMode):
    """Lets Python read a tensor that the code made of plain numbers, as in `torch.arange(2, 4).tolist()`.

    An export's tensors have no values, so each such tensor gets a real one beside it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._real: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def _is_known(self, x: Any) -> bool:
        """It is not, once something of unknown value has been written to it."""
        return id(x) in self._real and x._version == self._real[id(x)][1]._version

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = args, kwargs or {}
        is_users = func.__name__ != "__get__" and not is_exports_own_call()
        if not (is_users and all(map(self._is_known, found(call, _UNKNOWN)))):
            return func(*call[0], **call[1])
        real_args, real_kwargs = mapped(lambda x: self._real[id(x)][1], call, torch.Tensor)
        if func.__name__ in _READS:
            with _outside_the_export():
                return func(*real_args, **real_kwargs)
        made = found(result := func(*call[0], **call[1]), torch.Tensor)
        if made or func.__name__ == "__setitem__":
            with _outside_the_export():
                before, real = torch.get_rng_state(), found(func(*real_args, **real_kwargs), torch.Tensor)
                is_random = not before.equal(torch.get_rng_state())
                torch.set_rng_state(before)
            if is_random:
                self._real.clear()  # It may have been drawn in place, into any view.
            else:
                self._real |= {id(x): (x, y) for x, y in zip(made, real, strict=True)}
        return result


def is_exports_own_call() -> bool:
    """If a call passes by the modes, as `torch.Tensor(2, 3)` does, they see the export find its shape."""
    return torch._C._meta_in_tls_dispatch_include()


@contextmanager
def _outside_the_export() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _is_inside(function: Any) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))
