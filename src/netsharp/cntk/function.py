"""A function: an operation on variables, together with all that it depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

from netsharp.cntk import evaluation, lowering
from netsharp.cntk.execution import Executable
from netsharp.cntk.logging import graph
from netsharp.cntk.mistakes import refuse_sequences, users_line
from netsharp.cntk.operations import Operation, alias, as_variable
from netsharp.cntk.stored import Constant, Parameter, Stored
from netsharp.cntk.variables import UNKNOWN_SHAPE, Variable, walk
from netsharp.errors import NetsharpError, ShapeError
from netsharp.forking import cached_property
from netsharp.graph import BATCH

_COMBINE = "Combine"


class Function(Variable):
    """It is also the variable that stands for its own output.

    As a decorator, it calls a Python function once, on placeholders, and stands for the result.
    """

    is_output = needs_gradient = True

    operation: Operation
    attributes: Mapping[str, Any]
    op_name: str
    origin: str
    """The line of the user's that made it."""
    declared: tuple[Variable, ...] | None = None
    """The arguments in the order of a Python function's."""
    executables: dict[Any, Executable]

    def __init__(self, python_function: Callable[..., Any]) -> None:
        from netsharp.cntk.composing import traced  # it is built on this class

        self._become(traced(python_function))

    @staticmethod
    def of(
        operation: Operation,
        inputs: Sequence[Variable],
        attributes: Mapping[str, Any],
        name: str = "",
        op_name: str = "",
        origin: str = "",
    ) -> Function:
        """Shapes are checked here, unless they wait for a placeholder."""
        self = object.__new__(Function)
        Variable.__init__(self, UNKNOWN_SHAPE, True, name)
        self.operation, self.inputs, self.attributes = operation, tuple(inputs), attributes
        self.op_name, self.origin = op_name or operation.op_name, origin or users_line()
        self.executables = {}
        if len(self.outputs) == 1 and all(x.has_shape or isinstance(x, Stored) for x in inputs):
            self._infer_shape()
        return self

    @staticmethod
    def combining(outputs: Sequence[Variable], name: str = "") -> Function:
        return Function.of(alias, outputs, {}, name, _COMBINE)

    def _infer_shape(self) -> None:
        try:
            self.operation.infer(*self.inputs, **self.attributes)
            if all(x.has_shape for x in self.inputs):
                node = lowering.on_stand_ins(self)
                self.shape, self.has_batch_axis = node.shape[1:], node.shape[0] == BATCH
        except ShapeError as error:
            here = users_line()
            made = "" if here == self.origin else f" (made at {self.origin})"
            given = ", ".join(f"{x.name} {x.shape}".strip() for x in self.inputs)
            reason = str(error).removeprefix(f"{here}: ")
            raise ShapeError(f"{here}: {self.op_name}{made} cannot take {given}: {reason}") from None

    def _become(self, other: Function) -> None:
        self.__dict__ = vars(other) | {"executables": {}}

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return self.inputs if self.op_name == _COMBINE else (self,)

    @property
    def output(self) -> Variable:
        return as_variable(self)

    @property
    def owner(self) -> Function:
        return self

    root_function = owner

    @cached_property
    def arguments(self) -> tuple[Variable, ...]:
        return tuple(x for x in walk([self]) if x.is_input or x.is_placeholder)

    @property
    def signature(self) -> tuple[Variable, ...]:
        """What a call takes, in order."""
        return self.declared or self.placeholders or self.arguments

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        return tuple(x for x in self.arguments if x.is_placeholder)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(x for x in walk([self], _weights_first) if isinstance(x, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(x for x in walk([self], _weights_first) if isinstance(x, Constant))

    eval, grad = evaluation.evaluate, evaluation.gradients
    forward, backward = evaluation.forward, evaluation.backward
    to_torch = evaluation.to_torch
    find_by_name, find_all_with_name = graph.find_by_name, graph.find_all_with_name

    def __getattr__(self, name: str) -> Any:
        """The nearest variable of this name, as in `model.hidden.W`."""
        if name.startswith("_") or (found := graph.find_nearest(self, name)) is None:
            raise AttributeError(f"the function has no attribute, layer or parameter named {name!r}")
        return found

    def __getitem__(self, index: Any) -> Any:
        return self.outputs[index] if len(self.outputs) > 1 else Variable.__getitem__(self, index)

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.outputs)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Applied to variables it gives a function with the same weights; applied to data, the result."""
        given = self.argument_map(*arguments, **named)
        if any(isinstance(value, Variable) for value in given.values()):
            return self.clone("share", given)
        return self.eval(given)

    def argument_map(self, *arguments: Any, **named: Any) -> dict[Variable, Any]:
        values = [y for x in arguments for y in (x.outputs if isinstance(x, Variable) else [x])]
        signature = self.signature
        rest = signature[len(values) :]
        if len(values) > len(signature) or sorted(named) != sorted(x.name for x in rest):
            wanted = ", ".join(x.name or x.uid for x in signature)
            raise NetsharpError(
                f"{users_line()}: the function takes ({wanted}), but was given {len(values) + len(named)} "
                + (f"arguments, among them {', '.join(named)}" if named else "arguments")
            )
        return dict(zip(signature, values, strict=False)) | {x: named[x.name] for x in rest}

    def __rshift__(self, then: Any) -> Function:
        from netsharp.cntk.composing import chained

        return chained([self, then])

    def __rrshift__(self, first: Any) -> Function:
        from netsharp.cntk.composing import chained

        return self(first) if isinstance(first, Variable) else chained([first, self])

    def __lshift__(self, first: Any) -> Function:
        return self.__rrshift__(first)

    def clone(self, method: Any, substitutions: Mapping[Variable, Any] | None = None) -> Function:
        """`method` says what becomes of the weights: "share", "clone" or "freeze"."""
        from netsharp.cntk.cloning import cloned

        return cloned(self, method, substitutions or {})

    def replace_placeholders(self, substitutions: Mapping[Variable, Any]) -> Function:
        """Changes this function."""
        if self in walk(map(as_variable, substitutions.values())):
            refuse_sequences("a function that feeds itself")
        self._become(self.clone("share", substitutions))
        return self

    def replace_placeholder(self, substitution: Any) -> Function:
        return self.replace_placeholders(self.argument_map(substitution))

    def update_signature(self, *types: Any, **named: Any) -> None:
        """Give the placeholders their shapes, which makes them inputs."""
        from netsharp.cntk.composing import input_of_type

        given = self.argument_map(*types, **named)
        self.replace_placeholders({x: input_of_type(kind, x.name) for x, kind in given.items()})

    @staticmethod
    def with_signature(*types: Any, **named: Any) -> Callable[[Callable[..., Any]], Function]:
        from netsharp.cntk.composing import Signature

        return lambda python_function: Function(Signature(*types, **named)(python_function))

    def train(self, minibatch_source: Any, *arguments: Any, **options: Any) -> Any:
        """Train a criterion on arrays. See `train.sessions.train`."""
        from netsharp.cntk.train.sessions import train

        return train(self, minibatch_source, *arguments, **options)

    def test(self, minibatch_source: Any, *arguments: Any, **options: Any) -> Any:
        from netsharp.cntk.train.sessions import test

        return test(self, minibatch_source, *arguments, **options)

    def save(self, filename: str | PathLike[str], format: Any = None) -> None:
        from netsharp.cntk.files import check_format, save

        check_format(format)
        save(self, filename)

    def restore(self, filename: str | PathLike[str]) -> None:
        """Take the weights from a file of the same network."""
        from netsharp.cntk.files import restore

        restore(self, filename)

    @staticmethod
    def load(model: str | PathLike[str], device: Any = None) -> Function:
        from netsharp.cntk.files import load_model

        return load_model(model)

    def __reduce__(self) -> tuple[Any, ...]:
        from netsharp.cntk.cloning import flattened, rebuilt

        return rebuilt, flattened(self)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        from netsharp.cntk.sketching import sketch_of_function
        from netsharp.views.diagram import diagram_file

        boxes = sketch_of_function(self)
        return diagram_file(boxes) if len(boxes) > 1 else None

    def __repr__(self) -> str:
        def shown(x: Variable) -> str:
            return f"Tensor[{','.join(map(str, x.shape)) if x.has_shape else '?'}]"

        takes = ", ".join(f"{x.name}: {shown(x)}" if x.name else shown(x) for x in self.signature)
        title = f"{self.name}: {self.op_name}" if self.name else self.op_name
        return f"{title}({takes}) -> {', '.join(map(shown, self.outputs))}"


def _weights_first(x: Variable) -> Sequence[Variable]:
    """CNTK keeps a product's operands the other way round, which shows in the order of `parameters`."""
    return (
        x.inputs[::-1] if isinstance(x, Function) and x.op_name in ("Times", "TransposeTimes") else x.inputs
    )
