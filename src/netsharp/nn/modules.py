"""`Module`, the base of every layer and network, and the modules that hold others."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from textwrap import indent
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.nn.context import TRACER
from netsharp.nn.execution import call_on_arrays
from netsharp.nn.tensors import Parameter, Tensor, as_array, unshared
from netsharp.nn.tracing import Tracer, found, mapped

__all__ = ["Module", "ModuleDict", "ModuleList", "ParameterList", "Sequential"]


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """A function of tensors, `forward`, with the parameters and other modules that are its attributes."""

    _training = True
    _buffers: Mapping[str, bool] = {}
    """The attributes that are buffers, and whether each is part of the state dict."""
    _shown: tuple[str, ...] = ()
    """The attributes that `repr` shows."""

    if TYPE_CHECKING:
        forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Inside another module's `forward` this takes and gives tensors, and elsewhere NumPy arrays."""
        if not hasattr(self, "forward"):
            raise NetsharpError(f"{type(self).__name__} has no `forward` method, so it cannot be called")
        tracer = TRACER.get()
        if not isinstance(tracer, Tracer):
            return call_on_arrays(self, args, kwargs)
        tracer.open_calls.append(self)
        result = self.forward(*args, **kwargs)
        tracer.open_calls.pop()
        return result

    def trace_modes(self, tracer: Tracer, *inputs: Node, **named: Node) -> Any:
        """Trace it for training and for prediction, and give one graph that holds both.

        While the module is in training mode, any part of it that is not, such as a frozen norm, stays so.
        """

        def traced(training: bool | None) -> Any:
            return tracer.trace(lambda args, kwargs: self(*args, **kwargs), inputs, named, training=training)

        training, predicting = iter(found(traced(None if self._training else True), Node)), traced(False)
        return mapped(lambda node: g.when_training(next(training), node), predicting, Node)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if value is None or value is old:
            pass
        elif isinstance(old, Parameter) and not isinstance(value, Parameter):
            raise NetsharpError(f"{name} is a parameter; assign an nn.Parameter, or use {name}.copy_(values)")
        elif name in self._buffers and TRACER.get() is not None:
            raise NetsharpError(f"`forward` cannot replace the buffer {name}; use self.{name}.copy_(values)")
        elif name in self._buffers:
            value = unshared(value)
        object.__setattr__(self, name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a stored tensor that is saved with the parameters, but which no optimiser changes."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        if not (module is None or isinstance(module, Module)):
            raise NetsharpError(f"{module!r:.60} is not a module of netsharp.nn")
        if not name or "." in name or hasattr(type(self), name):
            raise NetsharpError(f"{name!r} cannot be the name of a module in a {type(self).__name__}")
        setattr(self, name, module)

    def _members(self, kind: type) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, kind)}

    def _tree(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """Every module with the prefix of its keys. One that is shared comes once for each of its names."""
        yield prefix, self
        for name, child in self._members(Module).items():
            yield from child._tree(f"{prefix}{name}.")

    def _own_parameters(self) -> dict[str, Any]:
        return self._members(Parameter)

    def _own_buffers(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._buffers if getattr(self, name) is not None}

    def _named(self, own: Callable[[Module], Mapping[str, Any]], recurse: bool = True) -> dict[str, Any]:
        modules = self._tree() if recurse else [("", self)]
        return {prefix + name: value for prefix, module in modules for name, value in own(module).items()}

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once_each(self._members(Module))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        return _once_each({prefix[:-1]: module for prefix, module in self._tree()})

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        return _once_each(self._named(Module._own_parameters, recurse))

    def named_buffers(self, *, recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _once_each(self._named(Module._own_buffers, recurse))

    def named_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """The parameters and the buffers."""
        return _once_each(self._named(lambda module: module._own_parameters() | module._own_buffers()))

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call a function on every module inside this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def _own_state(self) -> dict[str, Tensor]:
        saved = {name: buffer for name, buffer in self._own_buffers().items() if self._buffers[name]}
        return self._own_parameters() | saved

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and the persistent buffers, under PyTorch's keys."""
        return {key: tensor.numpy().copy() for key, tensor in self._named(Module._own_state).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Take arrays or PyTorch's tensors. If they do not fit, nothing is changed."""
        own = self._named(Module._own_state)
        arrays = {key: as_array(state_dict[key]) for key in own if key in state_dict}
        # Weights from early versions of PyTorch lack batch norm's counter, and it loads them all the same.
        missing = [key for key in own if key not in arrays and not key.endswith("num_batches_tracked")]
        keys = IncompatibleKeys(missing, [x for x in state_dict if x not in own])
        faults = [
            f"{key} is {list(array.shape)}, but the module's is {list(own[key].shape)}"
            for key, array in arrays.items()
            if array.shape != own[key].shape
        ]
        for kind, names in zip(("missing", "unexpected"), keys, strict=True):
            faults += [f"{kind} keys: {', '.join(map(str, names))}"] if strict and names else []
        if faults:
            raise NetsharpError(f"the state dict does not fit {type(self).__name__}: {'; '.join(faults)}")
        for key, array in arrays.items():
            own[key].copy_(array)
        return keys

    @property
    def training(self) -> bool:
        tracer = TRACER.get()
        return self._training if tracer is None or tracer.training is None else tracer.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> NoReturn:
        raise NetsharpError("gradients are compiled into the step; use ns.Trainer(module, loss, optimizer)")

    def to(self, device: str) -> Self:
        if device != Tensor.device:
            raise NetsharpError(f"a module is not moved to {device!r}; choose the device in ns.Trainer")
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._members(Module).items()]
        inside = "\n".join(filter(None, [self.extra_repr(), *children]))
        return f"{type(self).__name__}(" + (f"\n{indent(inside, '  ')}\n)" if children else f"{inside})")


def _once_each(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named.items():
        first.setdefault(id(value), (name, value))
    return iter(first.values())


class _List(Module):
    """A module whose members are numbered."""

    _kind: type = Module

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self.extend(items or ())

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def append(self, item: Any) -> Self:
        taken = [int(name) + 1 for name in self._members(self._kind) if name.isdecimal()]
        self._put(str(max([len(self), *taken])), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend

    def __len__(self) -> int:
        return len(self._members(self._kind))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members(self._kind).values())

    def __getitem__(self, index: int | slice) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._members(self._kind))[operator.index(index)], item)


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List):
    _kind = Parameter

    def _put(self, name: str, item: Any) -> None:
        setattr(self, name, item if isinstance(item, Parameter) else Parameter(item))


class Sequential(_List):
    """Calls its modules in turn. They are numbered, unless they are given as one dict."""

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        super().__init__(() if is_named else modules)
        for name, module in modules[0].items() if is_named else ():
            self.add_module(name, module)

    def __getitem__(self, index: int | slice) -> Any:
        members = list(self._members(Module).items())
        return Sequential(dict(members[index])) if isinstance(index, slice) else members[index][1]

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(Module):
    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(modules or {})

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    __setitem__ = Module.add_module

    def __getitem__(self, name: str) -> Any:
        return self._members(Module)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._members(Module))

    def keys(self) -> Iterable[str]:
        return self._members(Module).keys()

    def values(self) -> Iterable[Any]:
        return self._members(Module).values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members(Module).items()


class FunctionModule(Module):
    """A module that calls `function`. It takes, and keeps as attributes, that function's settings."""

    function: ClassVar[Callable[..., Tensor]]
    operands: ClassVar[int] = 1
    """How many of the function's first arguments are given to `forward`, and so are not settings."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        parameters = list(inspect.signature(type(self).function).parameters.values())[self.operands :]
        try:
            settings = inspect.Signature(parameters).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        settings.apply_defaults()
        self._shown = tuple(settings.arguments)
        for name, value in settings.arguments.items():
            if hasattr(value, "__array__") and np.ndim(value):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *inputs: Tensor) -> Tensor:
        return type(self).function(*inputs, **{name: getattr(self, name) for name in self._shown})
