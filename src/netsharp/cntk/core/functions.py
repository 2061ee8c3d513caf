"""Operations and the functions that they make, with the ways to compose and copy functions.

A `Function` is one application of an `Operation` to variables, and stands for all that it depends on.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import update_wrapper
from numbers import Real
from typing import Any, ClassVar

from netsharp import graph as g
from netsharp.cntk.arguments import as_array
from netsharp.cntk.core.rules import stand_in
from netsharp.cntk.errors import call_error, refuse_sequences
from netsharp.cntk.variables import (
    UNKNOWN_SHAPE,
    Constant,
    Parameter,
    Signature,
    Stored,
    TensorType,
    Variable,
    input_of_type,
    only_match,
    placeholder,
    walk,
)
from netsharp.errors import ShapeError, users_line
from netsharp.forking import cached_property
from netsharp.graph import BATCH, Node

_COMBINE = "Combine"


class Function(Variable):
    """An operation applied to variables. It is also the variable that stands for its own output.

    As a decorator, it calls a Python function once, on placeholders, and stands for the result.
    """

    is_output = needs_gradient = True

    operation: Operation
    attributes: Mapping[str, Any]
    op_name: str
    origin: str
    """The file and line of the user's call that made it."""
    declared: tuple[Variable, ...] | None = None
    """The arguments in their declared order, if it was made from a Python function or a chain."""
    takes: tuple[Variable, ...] = ()
    """For the output of a named layer, the variables that the layer was applied to."""
    executables: dict[Any, Any]
    """The compiled programs that evaluate this function, by the outputs or gradients that they give."""

    # These need the modules above this one, so `cntk/methods.py` attaches them.
    eval: ClassVar[Callable[..., Any]]
    grad: ClassVar[Callable[..., Any]]
    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]
    to_torch: ClassVar[Callable[..., Any]]
    find_by_name: ClassVar[Callable[..., Variable | None]]
    find_all_with_name: ClassVar[Callable[..., list[Variable]]]
    train: ClassVar[Callable[..., Any]]
    test: ClassVar[Callable[..., Any]]
    save: ClassVar[Callable[..., None]]
    restore: ClassVar[Callable[..., None]]
    load: ClassVar[staticmethod[..., Function]]
    _repr_svg_: ClassVar[Callable[..., str | None]]

    def __init__(self, python_function: Callable[..., Any]) -> None:
        self._become(trace(python_function))

    @staticmethod
    def of(
        operation: Operation,
        inputs: Sequence[Variable],
        attributes: Mapping[str, Any],
        name: str = "",
        op_name: str = "",
        origin: str = "",
    ) -> Function:
        """Apply an operation. Shapes are checked now, or else once the placeholders have been replaced."""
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
        """A function that has these outputs and computes nothing itself."""
        return Function.of(alias, outputs, {}, name, _COMBINE)

    def _infer_shape(self) -> None:
        try:
            self.operation.infer(*self.inputs, **self.attributes)
            if all(x.has_shape for x in self.inputs):
                node = self.subgraph()
                self.shape, self.has_batch_axis = node.shape[1:], node.shape[0] == BATCH
        except ShapeError as error:
            made = "" if users_line() == self.origin else f" (made at {self.origin})"
            given = ", ".join(f"{x.name} {x.shape}".strip() for x in self.inputs)
            raise call_error(f"{self.op_name}{made} cannot take {given}: {error.fault}", ShapeError) from None

    def lower(self, operands: Sequence[Node], stream: int) -> Node:
        """Apply the operation's rule to graph nodes. `stream` selects the random numbers that it draws."""
        extra = {"stream": stream} if self.operation.is_random else {}
        return self.operation.rule(*operands, **{**self.attributes, **extra})

    def subgraph(self) -> Node:
        """The graph of this one operation, with a leaf in the place of each operand."""
        return self.lower([stand_in(x) for x in self.inputs], stream=0)

    def _become(self, other: Function) -> None:
        """Turn this object into the other function, for the methods that change a function in place."""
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
        """The variables that a call's arguments stand for, in order."""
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

    def __getattr__(self, name: str) -> Any:
        """Find the nearest variable of this name, as in `model.hidden.W`."""
        if name.startswith("_") or (found := _find_nearest(self, name)) is None:
            raise AttributeError(f"the function has no attribute, layer or parameter named {name!r}")
        return _NamedLayer(found) if isinstance(found, Function) and found.takes else found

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
        """Pair a call's arguments with the variables of the signature."""
        values = [y for x in arguments for y in (x.outputs if isinstance(x, Variable) else [x])]
        signature = self.signature
        rest = signature[len(values) :]
        if len(values) > len(signature) or sorted(named) != sorted(x.name for x in rest):
            wanted = ", ".join(x.name or x.uid for x in signature)
            raise call_error(
                f"the function takes ({wanted}), but was given {len(values) + len(named)} "
                + (f"arguments, among them {', '.join(named)}" if named else "arguments")
            )
        return dict(zip(signature, values, strict=False)) | {x: named[x.name] for x in rest}

    def __rshift__(self, then: Any) -> Function:
        return chain([self, then])

    def __rrshift__(self, first: Any) -> Function:
        return self(first) if isinstance(first, Variable) else chain([first, self])

    def __lshift__(self, first: Any) -> Function:
        return self.__rrshift__(first)

    def clone(self, method: Any, substitutions: Mapping[Variable, Any] | None = None) -> Function:
        """Copy the function. `method` says what becomes of the weights: "share", "clone" or "freeze"."""
        return _clone(self, method, substitutions or {})

    def replace_placeholders(self, substitutions: Mapping[Variable, Any]) -> Function:
        """Replace placeholders in this function itself, rather than in a copy."""
        if self in walk(map(as_variable, substitutions.values())):
            refuse_sequences("a function that feeds itself")
        self._become(self.clone("share", substitutions))
        return self

    def replace_placeholder(self, substitution: Any) -> Function:
        return self.replace_placeholders(self.argument_map(substitution))

    def update_signature(self, *types: Any, **named: Any) -> None:
        """Give the placeholders their shapes, which makes them inputs."""
        given = self.argument_map(*types, **named)
        self.replace_placeholders({x: input_of_type(kind, x.name) for x, kind in given.items()})

    @staticmethod
    def with_signature(*types: Any, **named: Any) -> Callable[[Callable[..., Any]], Function]:
        return lambda python_function: Function(Signature(*types, **named)(python_function))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, _flattened(self)

    def __repr__(self) -> str:
        def shown(x: Variable) -> str:
            return f"Tensor[{','.join(map(str, x.shape)) if x.has_shape else '?'}]"

        takes = ", ".join(f"{x.name}: {shown(x)}" if x.name else shown(x) for x in self.signature)
        title = f"{self.name}: {self.op_name}" if self.name else self.op_name
        return f"{title}({takes}) -> {', '.join(map(shown, self.outputs))}"


class _NamedLayer(Function):
    """What `model.hidden` gives. It equals the layer's output, but a call applies that layer alone."""

    __slots__ = ("_output",)

    def __init__(self, output: Function) -> None:
        self._output, self.__dict__ = output, vars(output)

    def __eq__(self, other: object) -> bool:
        return self._output == other

    def __hash__(self) -> int:
        return hash(self._output)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return self._output.outputs

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not any(isinstance(x, Variable) for x in (*arguments, *named.values())):
            return self._output(*arguments, **named)
        own = {x: placeholder(name=x.name) for x in self.takes}
        layer = self._output.clone("share", own)
        layer.declared = tuple(own.values())
        return layer(*arguments, **named)


def _weights_first(x: Variable) -> Sequence[Variable]:
    """The operands in the order that `parameters` follows. CNTK lists a product's right operand first."""
    return (
        x.inputs[::-1] if isinstance(x, Function) and x.op_name in ("Times", "TransposeTimes") else x.inputs
    )


def _find_nearest(function: Function, name: str) -> Variable | None:
    """Search breadth first, so that a name near the output hides the same name further in."""
    level: list[Variable] = [function]
    seen = set(level)
    while level and not any(x.name == name for x in level):
        level = list(dict.fromkeys(y for x in level for y in x.inputs if y not in seen))
        seen.update(level)
    return only_match([x for x in level if x.name == name], name)


Rule = Callable[..., Node]


class Operation:
    """One of CNTK's operations, defined by a rule that builds its value from graph nodes.

    It is called like its rule, with an optional `name`, and gives a `Function`. The rule's `Node` parameters
    are the operands, which may be variables, arrays or numbers. The others are attributes.
    """

    __qualname__: str

    def __init__(self, op_name: str, rule: Rule) -> None:
        update_wrapper(self, rule)
        self.op_name, self.rule = op_name, rule
        self.infer: Callable[..., None] = _infer_by_broadcasting
        """Gives parameters the sizes that they left open, from the other operands and the attributes."""
        self._signature = inspect.signature(rule)
        self.is_random = "stream" in self._signature.parameters
        """Whether the rule takes a `stream`, which gives each use its own random numbers."""

    def inferring(self, infer: Callable[..., None]) -> None:
        """A decorator that replaces `infer`."""
        self.infer = infer

    def __call__(self, *arguments: Any, name: str = "", **options: Any) -> Function:
        if arguments and isinstance(arguments[-1], str):
            arguments, name = arguments[:-1], arguments[-1]
        try:
            bound = self._signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{self.__qualname__}(): {error}") from None
        bound.apply_defaults()
        operands: list[Any] = []
        attributes = {}
        for key, value in bound.arguments.items():
            declared = self._signature.parameters[key]
            if declared.annotation not in (Node, "Node"):
                attributes[key] = value
            else:
                operands += value if declared.kind is declared.VAR_POSITIONAL else [value]
        return Function.of(self, [as_variable(operand) for operand in operands], attributes, name)

    def __reduce__(self) -> str:
        return self.__qualname__


def operation(op_name: str) -> Callable[[Rule], Operation]:
    """A decorator that makes a rule into an operation. `op_name` is the operation's name in CNTK."""
    return lambda rule: Operation(op_name, rule)


def _infer_by_broadcasting(*operands: Variable, **attributes: Any) -> None:
    """Give each open size of a parameter the size of the same axis in the operand of highest rank."""
    known = max((x.shape for x in operands if x.has_shape), key=len, default=())
    for x in operands:
        if isinstance(x, Stored) and len(known) >= len(x.shape):
            others = known[len(known) - len(x.shape) :]
            x.infer_shape(
                tuple(other if size < 0 else size for size, other in zip(x.shape, others, strict=True))
            )


@operation("Number")
def number(value: float) -> Node:
    return g.reshape(g.constant(value), (1,))


@operation("NoOp")
def alias(x: Node) -> Node:
    return x


def as_variable(value: Any) -> Variable:
    """Convert an operand to a variable with a single output."""
    if not isinstance(value, Variable):
        if isinstance(value, Real):
            return number(float(value))
        return Constant(as_array(value, "an operand that is not a variable"))
    if len(value.outputs) != 1:
        raise call_error(f"an operand has {len(value.outputs)} outputs; choose one of .outputs", ShapeError)
    return value.outputs[0]


def trace(python_function: Callable[..., Any]) -> Function:
    """Call a Python function on placeholders or typed inputs. Parameters that have defaults keep them."""
    declared = inspect.signature(python_function, eval_str=True).parameters.values()
    arguments = tuple(
        input_of_type(x.annotation, x.name)
        if isinstance(x.annotation, TensorType | tuple | int) or x.annotation is float
        else placeholder(name=x.name)
        for x in declared
        if x.default is x.empty and x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)
    )
    function = block(python_function(*arguments), getattr(python_function, "__name__", "Function"))
    function.declared = arguments
    return function


def combine(*operands: Any, name: str = "") -> Function:
    """Make one function with the outputs of several."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not operands or not all(isinstance(x, Variable) for x in operands):
        raise call_error(f"expected variables or functions, not {operands!r:.80}")
    return Function.combining([output for x in operands for output in x.outputs], name)


def block(result: Any, op_name: str, name: str = "") -> Function:
    """Mark a result as the output of a layer of the kind `op_name`."""
    together = combine(result, name=name)
    if len(together.outputs) > 1:
        return together
    return as_layer(Function.of(alias, together.outputs, {}, name, op_name))


def as_layer(function: Function) -> Function:
    """Record where a named layer begins, so that it can be taken out of a network and applied again."""
    function.takes = function.placeholders if function.name else ()
    return function


def chain(steps: Sequence[Any], name: str = "") -> Function:
    """Compose steps so that each takes the outputs of the one before. A tuple's steps run side by side."""
    first = steps[0] if steps else None
    if isinstance(first, Function):
        arguments, result, steps = first.signature, first, steps[1:]
    else:
        arguments = (placeholder(name="x"),)
        result = combine(arguments)
    for step in steps:
        result = _apply_step(result, step)
    function = block(result, "Sequential", name)
    function.declared = arguments
    return function


def _apply_step(before: Function, step: Any) -> Function:
    if isinstance(step, tuple):
        return combine([_apply_step(before, branch) for branch in step])
    if isinstance(step, list):
        step = chain(step)
    if not callable(step):
        raise call_error(f"{step!r:.80} is not a layer or a function")
    result = step(*before.outputs)
    return combine(result if isinstance(result, Variable | tuple) else as_variable(result))


class CloneMethod(StrEnum):
    share = "share"
    clone = "clone"
    freeze = "freeze"


def _clone(function: Function, method: Any, substitutions: Mapping[Variable, Any]) -> Function:
    if method not in list(CloneMethod):
        raise call_error(f'the method must be "share", "clone" or "freeze", not {method!r}')
    if not all(isinstance(old, Variable) for old in substitutions):
        raise call_error("only variables can be substituted; check what find_by_name gave")
    new = {as_variable(old): as_variable(value) for old, value in substitutions.items()}
    for old, value in new.items():
        if not old.is_output and old.has_shape and value.has_shape and old.shape != value.shape:
            raise call_error(f"{old} cannot be replaced by a value of shape {value.shape}", ShapeError)
    replaced = set(new)
    for x in walk([function], lambda x: () if x in replaced else x.inputs):
        if x in replaced:
            continue
        if isinstance(x, Function):
            inputs = tuple(new[operand] for operand in x.inputs)
            unchanged = inputs == x.inputs and x is not function
            new[x] = copy = x if unchanged else Function.of(x.operation, inputs, *_metadata(x))
            if all(y in new for y in x.takes):
                copy.takes = tuple(new[y] for y in x.takes)
        elif isinstance(x, Stored) and method != CloneMethod.share:
            new[x] = Constant(x.current(), name=x.name) if method == CloneMethod.freeze else x.copied()
        else:
            new[x] = x
    result = new[function]
    if function in replaced or not isinstance(result, Function):
        return Function.combining([result])
    if function.declared:
        declared = tuple(new.get(x, x) for x in function.declared)
        if all(x.is_input or x.is_placeholder for x in declared) and set(result.arguments) <= set(declared):
            result.declared = tuple(dict.fromkeys(declared))
    return result


def _metadata(function: Function) -> tuple[Mapping[str, Any], str, str, str]:
    """What `Function.of` takes after the operands."""
    return function.attributes, function.name, function.op_name, function.origin


def _flattened(function: Function) -> tuple[list[Any], tuple[Variable, ...] | None]:
    """The function as a flat list, because pickle would recurse once for each layer of a deep network."""
    place = {x: index for index, x in enumerate(walk([function]))}
    steps = [
        (x.operation, [place[y] for y in x.inputs], [place[y] for y in x.takes if y in place], _metadata(x))
        if isinstance(x, Function)
        else x
        for x in place
    ]
    return steps, function.declared


def _rebuilt(steps: Sequence[Any], declared: tuple[Variable, ...] | None) -> Function:
    made: list[Any] = []
    for step in steps:
        if isinstance(step, Variable):
            made.append(step)
        else:
            operation, places, takes, metadata = step
            made.append(Function.of(operation, [made[place] for place in places], *metadata))
            made[-1].takes = tuple(made[place] for place in takes)
    function: Function = made[-1]
    function.declared = declared
    return function


def final_operation(output: Variable, op_names: Container[str]) -> Function | None:
    """The operation that gives the output, ignoring aliases and reshapes, if it has one of these names."""
    last = output
    while isinstance(last, Function) and last.op_name not in op_names and is_identity(last):
        last = last.inputs[-1]
    return last if isinstance(last, Function) and last.op_name in op_names else None


def is_identity(function: Function) -> bool:
    """Whether it only passes on or reshapes its last operand.

    This looks at the graph and not at the operation, so it works for loaded functions too.
    """
    node = function.subgraph()
    while isinstance(node.op, g.layout.Reshape):
        node = node.operands[0]
    return isinstance(node.op, g.leaves.Input) and g.name_of(node) == function.inputs[-1].uid


def as_variables(given: Any) -> tuple[Variable, ...]:
    """The outputs of one variable, or of several."""
    return tuple(y for x in ([given] if isinstance(given, Variable) else given) for y in x.outputs)
