"""Noticing that Python values which a traced function reads have changed, so that it must be traced again.

A graph holds such values as constants: a layer's dropout rate, a module's mode, or the weight of a loss's
term in a variable outside it. Comparing them takes a few microseconds, where tracing takes milliseconds.
"""

import dis
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from netsharp.backends.devices import is_from_torch
from netsharp.nn.modules import Module
from netsharp.nn.tensors import Tensor

_MOST_ITEMS = 1000
"""A longer list or dict is data, and not a setting."""
_TORCH_MEMBERS = (
    *("_parameters", "_buffers", "_modules"),
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
)
_CONVERSIONS = {"item", "tolist", "float", "int", "bool", "math"}
_LIBRARIES = {"netsharp", "numpy", "pandas", "polars", "scipy", "sklearn", "torch"}


class Snapshot:
    """The values that some functions, modules and containers can reach by name.

    It follows closures, global variables, lists, dicts, and the attributes that the user's code names.
    It looks inside arrays only if they are small.
    """

    def __init__(self, *roots: Any) -> None:
        self._collections: list[Iterable[Any]] = []
        """Lists, and live views of dicts."""
        self._variables: list[tuple[Mapping[str, Any], str]] = []
        self._cells: list[Any] = []
        self._contents: list[tuple[Callable[[], object], object]] = []
        """Ways to read an array, each with what it gave."""
        self._attribute_names = {"forward", "__call__"}
        self._namespaces: list[Mapping[str, Any]] = []
        self.is_complete = True
        """Whether it met no large array or long list, which it doesn't look into."""
        self.torch_modules: list[Any] = []
        self.torch_tensors: list[Any] = []
        self._results, self._reads_numbers = set[int](), False

        seen, pending = dict[int, Any](), list(roots)
        named = set[tuple[int, str]]()
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending.extend(self._watch(value))
            # Code that is found later may name more attributes of the objects that were found before.
            for namespace in () if pending else self._namespaces:
                for name in self._attribute_names.intersection(namespace):
                    if (id(namespace), name) not in named:
                        named.add((id(namespace), name))
                        self._variables.append((namespace, name))
                        pending.append(namespace[name])
        # Most of PyTorch's tables of hooks are empty, and testing for that is quicker than reading them.
        self._empty = [x for x in self._collections if not x]
        self._collections = [x for x in self._collections if x]
        self._owners: list[Any] = [owner for owner, _ in self._variables]
        self._names = [name for _, name in self._variables]
        self._values = self._read()

    def is_current(self) -> bool:
        try:
            now, then = self._read(), self._values
        except (KeyError, ValueError):  # a variable has been deleted
            return False
        if len(now) != len(then) or any(self._empty):
            return False
        if self._contents and any(read() != old for read, old in self._contents):
            return False
        return all(map(operator.is_, now, then)) or all(
            _is_same(a, b) or (id(b) in self._results and is_from_torch(a, "Tensor"))
            for a, b in zip(now, then, strict=True)
        )

    def sort_torch_tensors(self, has_values: Callable[[Any], bool], is_state: Callable[[Any], bool]) -> None:
        """Decides about PyTorch's tensors that are not state of the graph.

        One of a single number may have been read with `item`, and is then a constant. Any other is a result
        that some call left behind, and the next may replace it.
        """
        unread = [
            x for x in self._values if is_from_torch(x, "Tensor") and not (has_values(x) and is_state(x))
        ]
        named = set(map(id, self.torch_tensors)) if self._reads_numbers else set()
        numbers = [x for x in unread if id(x) in named and has_values(x) and x.numel() == 1 and x.is_leaf]
        self._contents += [(x.item, x.item()) for x in numbers if not x.isnan()]
        self._results = set(map(id, unread)) - set(map(id, numbers))

    def _read(self) -> list[Any]:
        return [
            *chain.from_iterable(self._collections),
            *map(operator.getitem, self._owners, self._names),
            *[cell.cell_contents for cell in self._cells],
        ]

    def _watch(self, value: Any) -> Iterable[Any]:
        """Starts to watch what is directly inside a value, and returns what to look into next."""
        match value:
            case FunctionType():
                return list(self._watch_function(value))
            case property():
                return (value.fget,)
            case staticmethod() | classmethod():
                return (value.__func__,)
            case MethodType():
                return value.__func__, value.__self__
            case partial():
                return value.func, value.args, value.keywords
            case list() | tuple() | dict() if len(value) <= _MOST_ITEMS:
                self._collections.append(items := value.values() if isinstance(value, dict) else value)
                return items
            case np.ndarray() if value.size <= _MOST_ITEMS:
                self._contents.append((value.tobytes, value.tobytes()))
            case list() | tuple() | dict() | np.ndarray():
                self.is_complete = False
            case _ if is_from_torch(value, "Tensor"):
                self.torch_tensors.append(value)
            case _ if is_from_torch(value, "nn.Module"):
                return self._watch_torch_module(value)
            case Module():
                self._collections.append(vars(value).values())
                self._namespaces.append(vars(value))
                return type(value), *value.children()
            case type() if not _is_from_library(value):
                self._namespaces.append(vars(value))
                return value.__bases__
            case ModuleType():
                self._namespaces.append(vars(value))
            case _ if hasattr(value, "__dict__") and not isinstance(value, type | Tensor):
                self._collections.append(vars(value).keys())  # a new attribute may hide its class's
                self._namespaces.append(vars(value))
                return (type(value),)
        return ()

    def _watch_torch_module(self, module: Any) -> Iterable[Any]:
        """PyTorch's own private attributes are caches, which calls and `torch.export` replace."""
        self.torch_modules.append(module)
        own = vars(module)
        self._namespaces.append(own)
        self._variables += [(own, name) for name in own if name[0] != "_"]
        members = [own[name].values() for name in _TORCH_MEMBERS]
        self._collections += members
        return type(module), *chain.from_iterable(members)

    def _watch_function(self, function: FunctionType) -> Iterator[Any]:
        # A library's decorator holds the user's function in its closure, so that is followed in any case.
        global_names, attribute_names = (
            (set(), set()) if _is_from_library(function) else _names_in(function.__code__)
        )
        self._attribute_names |= attribute_names
        self._reads_numbers |= not _CONVERSIONS.isdisjoint(global_names | attribute_names)
        for name in global_names & function.__globals__.keys():
            self._variables.append((function.__globals__, name))
            yield function.__globals__[name]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
                self._cells.append(cell)
        yield from function.__defaults__ or ()


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The global variables and the attributes that some code reads, with the functions inside it."""
    global_names, attribute_names = set[str](), set[str]()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            global_names.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attribute_names.add(instruction.argval)
        elif isinstance(instruction.argval, CodeType):
            inner_globals, inner_attributes = _names_in(instruction.argval)
            global_names |= inner_globals
            attribute_names |= inner_attributes
    return global_names, attribute_names


def _is_from_library(value: FunctionType | type) -> bool:
    """A library's own variables are caches and the like, and hold none of the user's settings."""
    package = str(value.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package in _LIBRARIES


def _is_same(now: Any, then: Any) -> bool:
    """A traced tensor that `forward` left on its module is a result, and no later trace can read it."""
    if isinstance(now, Tensor) and isinstance(then, Tensor):
        return now is then or not (now.is_stored or then.is_stored)
    return now is then or (type(now) is type(then) and isinstance(now, int | float | str) and now == then)
