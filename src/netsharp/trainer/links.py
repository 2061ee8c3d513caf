"""Keeping PyTorch's tensors in step with their twins, without copying them at every step.

While a twin may be newer, its tensor is *guarded*: it has a subclass whose `__torch_function__` fetches the
values at the first use, and puts the class back. An unguarded tensor may have been written to, so it is
compared with its twin before the next step.

A guard cannot see a use through another tensor on the same memory, such as those of a `state_dict()` that the
user has kept. So a tensor that has such an alias is copied both ways at every step, for as long as it has.
"""

from collections.abc import Callable, Container
from functools import cache
from typing import Any

import torch

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.nn.context import TRACER, setting
from netsharp.nn.tensors import as_array

_LINK = "_netsharp_link"
_LARGE, _SAMPLE = 1 << 16, 256
"""A frozen table of more values is compared only in a sample, unless PyTorch has counted a write to it."""
_unguarded: Any = torch._C.DisableTorchFunction
_NEEDS_NO_VALUES = {
    *(
        getattr(torch.Tensor, x).__get__
        for x in ("shape", "ndim", "dtype", "device", "grad", "requires_grad")
    ),
    *(torch.Tensor.size, torch.Tensor.numel, torch.Tensor.dim),
}


class Link:
    """One of PyTorch's tensors, and the twin that a compiled step reads and writes."""

    def __init__(self, links: "Links", tensor: torch.Tensor, twin: nn.Tensor) -> None:
        self.tensor, self.twin, self._links = tensor, twin, links
        self._agreed = twin.numpy()
        """The twin's array when the two were last equal. A write to the twin replaces that array."""
        self._own: Any = None
        """While it is guarded: a plain tensor on its memory."""
        self._memory: Array | None = None
        """The same as an array, unless it is on a GPU. PyTorch's copies wake threads, which slow ours."""
        self._is_hidden = False

    # Ctrl-C may stop `guard` and `unguard` at any line. In this order, either can safely run again.

    def guard(self, will_change: bool) -> None:
        """Starts to guard the tensor."""
        tensor = self.tensor
        own = tensor.detach()  # any other guard ends here
        memory = own.numpy() if own.is_cpu and tensor.dtype != torch.bfloat16 else None
        self._class, self._version, self._own, self._memory = type(tensor), -1, own, memory
        if self.is_aliased():
            self._links.aliased[self] = None
        vars(tensor)[_LINK] = self
        tensor.__class__ = _guarded(self._class)
        if will_change and self not in self._links.aliased and own.is_floating_point():
            # `torch.tensor(x)` and a few other constructors pass by a guard. They must not get old values.
            self._is_hidden = True
            with _unguarded():
                tensor.data = own.new_full((), torch.nan).expand(own.shape)
        del self._links.unguarded[self]

    def is_aliased(self) -> bool:
        known = 3 + (self._memory is not None)  # the tensor, `_own`, the storage's object and `_memory`
        return bool(torch._C._storage_Use_Count(self._own.untyped_storage()._cdata) > known)

    def unguard(self) -> None:
        """Brings the tensor up to date, and hands it to the user. Any thread may call this."""
        with self._links.lock(), setting(TRACER, None), _unguarded():
            self.fetch()
            if self._own is not None:
                self._links.unguarded[self] = None
                self._links.aliased.pop(self, None)
                if self._is_hidden:
                    self.tensor.data, self._is_hidden = self._own, False
                self.tensor.__class__, self._own, self._memory = self._class, None, None
                del vars(self.tensor)[_LINK]

    def fetch(self) -> None:
        """Copies the twin's values to the tensor, if they are newer."""
        if (array := self.twin.numpy()) is self._agreed:
            return
        if self._memory is not None:
            self._memory[...] = array
            torch._C._increment_version([self._own])  # so that autograd refuses a graph of the old values
        else:
            (self.tensor if self._own is None else self._own).detach().copy_(torch.tensor(array))
        self._agreed = array

    def edited_values(self) -> Array | None:
        """The tensor's values, if the user has changed them."""
        values = self._memory
        if values is None:
            values = as_array(self.tensor if self._own is None else self._own)
        return None if values.shape == self._agreed.shape and (values == self._agreed).all() else values

    def _agrees_in_a_sample(self) -> bool:
        """PyTorch does not count a write through NumPy, or through a `.data` that the user has kept."""
        sample = slice(None, None, self._agreed.size // _SAMPLE | 1)
        return self._memory is None or bool((self._memory.flat[sample] == self._agreed.flat[sample]).all())

    def send(self) -> None:
        """Copies the tensor's values to the twin, if the user has changed them."""
        if self._own is not None and self._agreed.size > _LARGE and not self.twin.requires_grad:
            seen, self._version = self._version, 0 if self._own.is_inference() else self._own._version
            if seen == self._version and self._agrees_in_a_sample():
                return
        if (values := self.edited_values()) is not None:
            self._links.changes += values.shape != self._agreed.shape
            self.twin.store(as_array(values).astype(self.twin.numpy().dtype, copy=False))
            self._agreed = self.twin.numpy()


class Links:
    """The links of one module or optimiser. A step spends time only on those that the user has touched."""

    def __init__(self, lock: Callable[[], Any]) -> None:
        self.lock = lock
        self.changes = 0
        """It grows when a tensor changes in more than its values."""
        self.unguarded: dict[Link, None] = {}
        self.aliased: dict[Link, None] = {}
        self._all: dict[int, Link] = {}

    def add(self, tensor: torch.Tensor, twin: nn.Tensor) -> bool:
        """Links the two, and tells whether the tensor had another twin."""
        if (link := self._all.get(id(tensor))) is None:
            self._all[id(tensor)] = link = Link(self, tensor, twin)
            self.unguarded[link] = None
        is_replaced, link.twin = link.twin is not twin, twin
        return is_replaced

    def send(self) -> None:
        """Gives the twins whatever the user has changed."""
        for link in self.aliased:
            link.send()
        for link in list(self.unguarded):
            link.send()
            tensor = link.tensor
            if isinstance(link.twin, nn.Parameter):
                link.twin.requires_grad = tensor.requires_grad
            if tensor.requires_grad and tensor.dtype != torch.float32:
                raise NetsharpError(
                    f"a parameter is {tensor.dtype}, but netsharp trains in float32; call module.float()"
                )
            if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
                raise NetsharpError(
                    f"a parameter of shape {list(tensor.shape)} has a hook on its gradient, which a compiled "
                    "step cannot call; remove it, and to clip the gradients give the trainer max_grad_norm"
                )

    def guard(self, changing: Container[nn.Tensor]) -> None:
        for link in list(self.unguarded):
            link.guard(link.twin in changing)

    def fetch(self, everything: bool) -> None:
        """Brings up to date the tensors that have aliases, or else all, which ends the guards."""
        for link in list(self._all.values() if everything else self.aliased):
            if everything or not link.is_aliased():
                link.unguard()
            else:
                link.fetch()


class _Guard:
    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _NEEDS_NO_VALUES:
            with _unguarded():
                return function(*args, **kwargs or {})
        _unguard([args, kwargs])
        return function(*args, **kwargs or {})

    # PyTorch's own versions of these three would show the guard's class.

    def __deepcopy__(self, memo: Any) -> Any:
        return _unguard(self).__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unguard(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(_unguard(self))


def _unguard(value: Any) -> Any:
    """Ends the guards on a tensor, or on those in any nest of arguments."""
    if isinstance(value, _Guard) and (link := vars(value).get(_LINK)):
        link.unguard()
    elif isinstance(value, slice):
        _unguard([value.start, value.stop, value.step])
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _unguard(part)
    return value


@cache
def _guarded(kind: type) -> Any:
    return type(kind)(kind.__name__, (_Guard, kind), {})
