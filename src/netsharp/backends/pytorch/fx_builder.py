"""Writing a PyTorch FX graph. Arithmetic on a `Value` adds to the graph and computes nothing."""

import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeAlias

import torch
from torch import fx

from netsharp.graph import BATCH, Array, DType, Node

Value: TypeAlias = Any
"""An `fx.Proxy`, which stands in wherever PyTorch takes a tensor or a size."""

DTYPES: dict[str, torch.dtype] = {dtype: getattr(torch, dtype) for dtype in DType}


class FxBuilder:
    """Writes one FX module, whose inputs have these names."""

    def __init__(self, inputs: Sequence[str], is_nested: bool = False) -> None:
        """A nested module's first input is a list that starts with the `context` of the outer one."""
        self._root, self._graph = torch.nn.Module(), fx.Graph()
        self._tracer = fx.proxy.GraphAppendingTracer(self._graph)
        self.inputs: dict[str, Value] = {
            name: self._tracer.create_proxy("placeholder", argument, (), {})
            for name, argument in zip(inputs, _argument_names(inputs), strict=True)
        }
        first = self.inputs[inputs[0]]
        self._first: Value = first[0] if is_nested else first
        self._rows: Value = self._first.size(0)
        self._suffixes = count()
        self._dtypes: dict[str, Any] = dict(DTYPES)
        self.context: list[Value] = [self._first]
        """The tensors that tell the batch's size, the device and perhaps the precision."""

    def nested(self, inputs: Sequence[str]) -> "FxBuilder":
        inner = FxBuilder(inputs, is_nested=True)
        if len(self.context) > 1:
            inner.follow_precision_of(inner.inputs[inputs[0]][1])
        return inner

    def dtype(self, name: str) -> Any:
        return self._dtypes[name]

    def follow_precision_of(self, tensor: Value) -> None:
        """Gives real numbers this tensor's type from here on, so that they follow `double()`."""
        self._dtypes["float32"] = tensor.dtype
        self.context.append(tensor)

    def checked(self, name: str, leaf: Node) -> Value:
        """An input in the module's own type. One of another shape is refused, since it might broadcast."""
        x: Value = self.inputs[name]
        sizes = leaf.shape[1:]
        wanted = f"the input must have the shape [{', '.join(['rows', *map(str, sizes)])}]"
        self.call(torch._assert, x.dim() == len(leaf.shape), wanted)
        for axis, size in enumerate(sizes, 1):
            self.call(torch._assert, x.size(axis) == size, wanted)
        return x.to(self.dtype(leaf.dtype))

    def shape(self, shape: Sequence[int]) -> list[Value]:
        return [self._rows if size == BATCH else self._rows * -size if size < 0 else size for size in shape]

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Value:
        """Adds a call to a function that would not accept proxies itself."""
        return self._tracer.create_proxy("call_function", function, arguments, options)

    def number(self, number: float, dtype: str) -> Value:
        exact = number if dtype == "float32" else bool(number) if dtype == "bool" else int(number)
        return self._first.new_full((), exact, dtype=self.dtype(dtype))

    def table(self, array: Array) -> Value:
        return self.held("table", torch.tensor(array))

    def arange(self, size: int) -> Value:
        """The int64 numbers from 0 to below a size, which may be that of the batch."""
        return self.call(torch.arange, *self.shape([size]), device=self._first.device)

    def held(self, name: str, tensor: torch.Tensor | torch.nn.Module) -> Value:
        """Keeps a tensor or a submodule in the module, under an attribute that is safe to appear in code."""
        stem = attribute = re.sub(r"^(?![a-zA-Z])", "n", re.sub(r"[^a-zA-Z0-9]+", "_", name))
        # Keywords have no underscore.
        while "_" not in attribute or hasattr(self._root, attribute) or hasattr(fx.GraphModule, attribute):
            attribute = f"{stem}_{next(self._suffixes)}"
        if isinstance(tensor, torch.nn.Parameter | torch.nn.Module):
            setattr(self._root, attribute, tensor)
        else:
            self._root.register_buffer(attribute, tensor)
        return self._tracer.create_proxy("get_attr", attribute, (), {})

    def module(self, result: Value | Sequence[Value] | dict[str, Value]) -> fx.GraphModule:
        self._graph.output(self._tracer.create_arg(result))
        return fx.GraphModule(self._root, self._graph, "Network")


def _argument_names(inputs: Sequence[str]) -> Sequence[str]:
    """Several inputs keep their own names, if FX finds them all safe to appear in code."""
    if len(inputs) == 1:
        return ["x"]
    trial = fx.Graph()
    are_safe = all(name.isidentifier() and trial.placeholder(name).name == name != "self" for name in inputs)
    return inputs if are_safe else [f"x{number}" for number in range(len(inputs))]
