"""What a function keeps in Python from one call to the next. A compiled call runs no Python.

A cache or a log does no harm. A counter, a queue or a generator would be frozen, so those are refused.
"""

import random
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode

from netsharp.frontends.torch.program import UnsupportedError, calling_line
from netsharp.frontends.torch.substitutes import is_exports_own_call
from netsharp.nn.snapshot import Snapshot
from netsharp.nn.tracing import found, mapped

_SYMBOLS = torch.SymInt | torch.SymFloat | torch.SymBool
_MEMO: Any = type(cache(id))
_CASTS = ("to", "type_as")
_RANDOM = ("rand", "normal_", "uniform_", "bernoulli", "multinomial")
_UNKNOWN = re.compile(r"\bz?uf?\d+\b|0x\w+")
"""An export gives a new symbol to each `item()`, and an object's address tells nothing."""
_ADVICE = "which a compiled call would not; keep it in a buffer of a fixed shape, or pass it as an input"


class PythonState(Snapshot):
    """The Python values that a function can reach, as they are now."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._containers: list[tuple[Any, Any]] = []
        """Lists, queues and dicts, each with a copy."""
        self._generators: list[Any] = [random, np.random]
        self._memos: list[tuple[Any, int]] = []
        """Functions under `functools.cache`, each with its count of misses."""
        self._has_iterator = False
        super().__init__(function)
        tables = [(vars(x), x._parameters, x._buffers, x._modules) for x in self.torch_modules]
        self._attributes = [(table, table.copy()) for table in chain.from_iterable(tables)]
        self._named = [(namespace, name, namespace[name]) for namespace, name in self._variables]
        self._enclosed = [(cell, cell.cell_contents) for cell in self._cells]
        self._draws = list(map(_state_of, self._generators))

    def _watch(self, value: Any) -> Iterable[Any]:
        if isinstance(value, list | deque | dict):
            self._containers.append((value, value.copy()))
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._generators += [] if isinstance(value, random.SystemRandom) else [value]
        elif isinstance(value, _MEMO):
            self._memos.append((value, value.cache_info().misses))
        self._has_iterator |= isinstance(value, Iterator | deque)
        return super()._watch(value)

    def may_have_changed(self) -> bool:
        are_longer = any(len(x) != len(old) for x, old in self._containers + self._attributes)
        return self._has_iterator or are_longer or not self.is_current()

    def refuse_draws(self) -> None:
        for generator, before in zip(self._generators, self._draws, strict=True):
            if _state_of(generator) != before:
                name = "Python's random" if hasattr(generator, "getstate") else "numpy.random"
                raise UnsupportedError(
                    f"the code draws from {name}, and a compiled call would repeat one draw; use torch.rand, "
                    "with torch.where in place of `if`"
                )

    def refuse_counters(self) -> None:
        """A count may decide something many calls later, so it is refused even if it has no effect yet."""
        changes = [(f"`{name}`", old, namespace.get(name)) for namespace, name, old in self._named]
        changes += [("a variable outside the function", old, x.cell_contents) for x, old in self._enclosed]
        for now, before in self._containers:
            if isinstance(now, dict):
                changes += [(f"the item {key!r}", old, now.get(key)) for key, old in before.items()]
        for name, old, new in changes:
            if type(old) is type(new) and type(old) in (int, float) and repr(old) != repr(new):
                raise UnsupportedError(f"each call changes {name}, {_ADVICE}")

    def restore(self) -> None:
        """Puts the modules' attributes back, and takes the export's stand-ins out of anything else."""
        for attributes, old in self._attributes:
            attributes.clear()
            attributes.update(old)
        for container, old in self._containers:
            if _has_stand_in(dict(container) if isinstance(container, dict) else list(container)):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(old)
        for namespace, name, old in self._named:
            if isinstance(namespace, dict) and _has_stand_in(namespace.get(name)):
                namespace[name] = old
        for memo, misses in self._memos:
            if memo.cache_info().misses != misses:
                memo.cache_clear()
        for cell, old in self._enclosed:
            if _has_stand_in(cell.cell_contents):
                cell.cell_contents = old


def _state_of(generator: Any) -> str:
    if hasattr(generator, "getstate"):
        return repr(generator.getstate())
    is_new = isinstance(generator, np.random.Generator)
    return repr(generator.bit_generator.state if is_new else generator.get_state(legacy=False))


def _has_stand_in(value: Any) -> bool:
    return any(isinstance(x, _SYMBOLS) or is_fake(x) for x in found(value, torch.Tensor | _SYMBOLS))


@contextmanager
def assigned_buffers_copied(module: torch.nn.Module) -> Iterator[None]:
    """Turns `self.buffer = new` into a write to the old buffer, since an export records only those."""
    before = [(part._buffers, name, x) for part in module.modules() for name, x in part._buffers.items()]
    yield
    assigned = [
        (buffers, name, old, new.detach().clone())
        for buffers, name, old in before
        if (new := buffers.get(name)) is not old and old is not None and new is not None
        if str(new.shape) == str(old.shape) and new.dtype == old.dtype  # any other is a cache, or is refused
    ]
    for buffers, name, old, new in assigned:
        old.detach().copy_(new)
        buffers[name] = old


def refuse_carried_state(function: Callable[..., Any], arguments: Any, module: torch.nn.Module) -> None:
    """Calls a function twice. The second call may leave out only what fills a cache of constants."""
    first, second = _Call(), _Call()
    first.record(function, arguments, module)
    between = PythonState(function)
    second.record(function, arguments, module)
    between.refuse_counters()

    pending = iter(first.uses)
    lines = [use.line for use in second.uses if not any(second.repeats(use, x) for x in pending)]
    lines += first.varying_lines() - second.varying_lines()
    if lines or first.writes != second.writes:
        raise UnsupportedError(
            f"{next(filter(None, lines), 'the code')} depends on what an earlier call left, {_ADVICE}"
        )


class _Use(NamedTuple):
    """One use of a function of PyTorch's."""

    text: str
    """Its name and arguments, with shapes for the tensors."""
    tensors: list[torch.Tensor]
    varies: bool
    """Whether its result comes from the inputs or from random numbers."""
    line: str


class _Call(TorchFunctionMode):
    """A record of one call of the user's function."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: list[_Use] = []
        self.writes: list[int] = []
        """How often it wrote to each buffer."""
        self._made: dict[int, torch.Tensor] = {}
        self._varying: set[int] = set()

    def record(self, function: Callable[..., Any], arguments: Any, module: torch.nn.Module) -> None:
        arguments = mapped(torch.clone, arguments, torch.Tensor)
        self._made = {id(x): x for x in found(arguments, torch.Tensor)}
        self._varying = set(self._made)
        versions = [(x, x._version) for x in module.buffers()]
        with self, assigned_buffers_copied(module):
            function(*arguments)
        self.writes = [x._version - before for x, before in versions]

    def repeats(self, use: _Use, earlier: _Use) -> bool:
        """Whether a use is like one of an earlier call, and reads the same tensors from outside this call."""
        pairs = zip(use.tensors, earlier.tensors, strict=True)
        return use.text == earlier.text and all(x is y or id(x) in self._made for x, y in pairs)

    def varying_lines(self) -> Counter[str]:
        return Counter(use.line for use in self.uses if use.varies)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.__name__
        results = found(result, torch.Tensor)
        if is_exports_own_call() or not (results or name in ("__setitem__", "__set__")):
            return result
        given = found([args, kwargs], torch.Tensor)
        # Some functions take only a shape or a type from a tensor.
        count = 0 if name.startswith("new_") or name.endswith("_like") else 1 if name in _CASTS else None
        varies = any(id(x) in self._varying for x in given[:count]) or any(word in name for word in _RANDOM)
        made = {id(x): x for x in results if not any(x is y for y in given)}
        self._made |= made
        self._varying |= made.keys() if varies else set()
        shapes = mapped(lambda x: x.shape, [args, kwargs], torch.Tensor)
        self.uses.append(_Use(name + _UNKNOWN.sub("", str(shapes)), given, varies, calling_line()))
        return result
