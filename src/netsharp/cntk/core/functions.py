"""Operations and the functions that they make, with the ways to compose and copy functions.

A `Function` is one application of an `Operation` to variables, and stands for all that it depends on.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import update_wrapper
from math import prod
from numbers import Real
from typing import Any, ClassVar, cast
from weakref import WeakKeyDictionary, WeakSet

from netsharp import graph as g
from netsharp.cntk.arguments import FreeDimension, as_array
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.recurrence import components, is_delay, is_loop
from netsharp.cntk.core.rules import TRIAL_SIZE, stand_in
from netsharp.cntk.core.sequences import Lowered, Padded, at_each_step
from netsharp.cntk.errors import call_error, refuse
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
    temporary_shapes,
    walk,
)
from netsharp.errors import ShapeError, users_line
from netsharp.forking import cached_property
from netsharp.graph import BATCH, Node, Shape
from netsharp.graph.node import require

_COMBINE = "Combine"
_users: WeakKeyDictionary[Variable, WeakSet[Function]] = WeakKeyDictionary()
"""The functions that take each variable, which must learn of it when a loop is closed."""


class Function(Variable):
    """An operation applied to variables. It is also the variable that stands for its own output.

    As a decorator, it calls a Python function once, on placeholders, and stands for the result.
    """

    is_output = needs_gradient = True

    operation: Operation
    attributes: Mapping[str, Any]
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
    set_attribute: ClassVar[Callable[..., None]]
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
        self._register()
        self._infer_shape()
        return self

    @staticmethod
    def combining(outputs: Sequence[Variable], name: str = "") -> Function:
        """A function that has these outputs and computes nothing itself."""
        return Function.of(alias, outputs, {}, name, _COMBINE)

    def _register(self) -> None:
        for x in self.inputs:
            if x.is_output or x.is_placeholder:
                _users.setdefault(x, WeakSet()).add(self)

    def _infer_shape(self) -> None:
        if len(self.outputs) > 1 or not all(map(_is_ready, self.inputs)):
            return
        try:
            self._infer()
        except ShapeError as error:
            if self.operation.is_over_sequences and self.placeholders:  # they may yet become sequences
                self.shape = UNKNOWN_SHAPE
                return
            made = "" if users_line() == self.origin else f" (made at {self.origin})"
            given = ", ".join(f"{x.name} {x.shape}".strip() for x in self.inputs)
            raise call_error(f"{self.op_name}{made} cannot take {given}: {error.fault}", ShapeError) from None

    def _infer(self) -> None:
        self.operation.infer(*self.inputs, **self.attributes)
        if not all(x.has_shape for x in self.inputs):
            return
        result = self._tried(TRIAL_SIZE)
        shape, is_batched = _sample_of(result), isinstance(result, Padded) or result.shape[0] == BATCH
        if self.operation.is_over_sequences or any(FreeDimension in x.shape for x in self.inputs):
            others = _sample_of(self._tried(2 * TRIAL_SIZE))
            shape = tuple(a if a == b else FreeDimension for a, b in zip(shape, others, strict=True))
        has_steps = isinstance(result, Padded) if self.operation.is_over_sequences else is_batched
        self.sequence_axis = self.operation.axis(*self.inputs, **self.attributes) if has_steps else None
        self.shape, self.has_batch_axis = shape, is_batched

    def lower(self, operands: Sequence[Lowered], stream: int) -> Lowered:
        """Apply the operation's rule to graph nodes. `stream` selects the random numbers that it draws."""
        operation = self.operation
        attributes = {**self.attributes, "stream": stream} if operation.is_random else self.attributes
        if operation.is_over_sequences:
            for x, kind in zip(operands, operation.kinds, strict=True):
                require(
                    kind != "Padded" or isinstance(x, Padded), "it needs a sequence.input_variable's steps"
                )
                require(kind != "Node" or isinstance(x, Node), "an operand is a sequence already")
        elif any(isinstance(x, Padded) for x in operands):
            return at_each_step(lambda nodes: operation.rule(*nodes, **attributes), operands)
        return operation.rule(*operands, **attributes)

    def _tried(self, size: int) -> Lowered:
        """The result for leaves as the operands. Only operations over sequences see those as sequences."""
        operands: list[Lowered] = []
        for x in self.inputs:
            operands.append(node := stand_in(x, size))
            if x.sequence_axis and self.operation.is_over_sequences:
                values = g.batch_input(x.uid, (size, *node.shape[1:]))
                operands[-1] = Padded(values, g.batch_input(f"{x.uid} lengths", (), "int32"))
        return self.lower(operands, stream=0)

    def subgraph(self) -> Node:
        """The graph of this one operation, with a leaf in the place of each operand."""
        result = self._tried(TRIAL_SIZE)
        return result.values if isinstance(result, Padded) else result

    def _become(self, other: Function) -> None:
        """Turn this object into the other function, for the methods that change a function in place."""
        self.__dict__ = vars(other) | {"executables": {}}
        self._register()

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
        """Applied to variables it gives a function with the same weights; to data, the result or a tuple."""
        given = self.argument_map(*arguments, **named)
        if any(isinstance(value, Variable) for value in given.values()):
            return self.clone("share", given)
        results = self.eval(given)
        return tuple(results[x] for x in self.outputs) if isinstance(results, dict) else results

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
        """Replace placeholders in this function itself. A value that depends on them closes a loop."""
        sources = {old: as_variable(value) for old, value in substitutions.items()}
        if set(self.placeholders).isdisjoint(walk(sources.values())):
            self._become(self.clone("share", sources))
        else:
            close_loops(sources)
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
            tensor = f"Tensor[{','.join(map(str, x.shape)) if x.has_shape else '?'}]"
            return f"Sequence[{tensor}]" if x.sequence_axis else tensor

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


def _is_ready(x: Variable) -> bool:
    """Whether a function of x can infer its shape. Weights may take theirs from it."""
    return x.has_shape or isinstance(x, Stored)


def _sample_of(value: Lowered) -> Shape:
    return value.sample if isinstance(value, Padded) else value.shape[1:]


def close_loops(sources: Mapping[Variable, Variable]) -> None:
    """Replace placeholders, in every function that takes them, by variables that may depend on them."""
    if odd := next((x for x in sources if not x.is_placeholder), None):
        raise call_error(f"{odd} is not a placeholder")
    changed = {x: None for x in walk(sources, lambda x: list(_users.get(x, ()))) if isinstance(x, Function)}
    for x in changed:
        x.inputs, x.takes = (tuple(sources.get(y, y) for y in own) for own in (x.inputs, x.takes))
        x.declared = tuple(y for y in x.declared or () if y not in sources) or None
        x.shape, x.executables = UNKNOWN_SHAPE, {}
        vars(x).pop("arguments", None)
        x._register()
    for part in components(changed, lambda x: [y for y in x.inputs if y in changed]):
        members = [x for x in part if isinstance(x, Function)]
        if is_loop(part):
            _infer_loop(members)
        else:
            members[0]._infer_shape()


def _infer_loop(members: Sequence[Function]) -> None:
    """Find the shapes in a loop: guess those of its states, infer the rest, and check that they agree."""
    inside, delays = set(members), [x for x in members if is_delay(x)]
    body = members[len(delays) :]
    if len({x.op_name for x in delays}) > 1:
        raise call_error("a loop cannot have both past and future values")
    if odd := next((x for x in body if x.operation.is_over_sequences), None):
        refuse(f"{odd.op_name} (made at {odd.origin}) inside a recurrence", "it needs the whole sequence")
    if not all(y in inside or _is_ready(y) for x in members for y in x.inputs):
        return
    _guess_states(delays, body)
    assumed = [x.shape for x in delays]
    for x in (*body, *delays):
        x._infer_shape()
    if not all(x.has_shape for x in members):
        for x in members:
            x.shape = UNKNOWN_SHAPE
    elif assumed != [x.shape for x in delays]:
        raise call_error("a recurrence's state must have the same shape at every step", ShapeError)


def _guess_states(delays: Sequence[Function], body: Sequence[Function]) -> None:
    """Run the shapes round a loop until they settle. States start as single numbers, which broadcast."""
    for x in delays:
        initial = x.inputs[1].shape
        x.shape, x.has_batch_axis, x.sequence_axis = initial if prod(initial) > 1 else (), True, None
    for _ in range(2 * len(delays) + 2):  # each round carries a shape through one more delay
        before = [(x.shape, x.sequence_axis) for x in delays]
        with temporary_shapes():  # weights must not keep sizes that came from a guess
            for x in body:
                _guess_shape(x)
        for x in delays:
            x.shape, x.sequence_axis = x.inputs[0].shape, x.inputs[0].sequence_axis
        if before == [(x.shape, x.sequence_axis) for x in delays]:
            return


def _guess_shape(x: Function) -> None:
    x.shape = UNKNOWN_SHAPE
    with suppress(ShapeError):
        x._infer()
    if not x.has_shape:
        x.shape = x.operation.guess(*x.inputs, **x.attributes)
        x.sequence_axis = next((y.sequence_axis for y in x.inputs if y.sequence_axis), None)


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
_KINDS = {Node: "Node", Padded: "Padded", Lowered: "Lowered"}


OPERATIONS: dict[str, Operation] = {}
"""Every operation by its key. Files may hold a key and attributes, so a rule's names must never change."""


class Operation:
    """One of CNTK's operations, defined by a rule that builds its value from graph nodes.

    It is called like its rule, with an optional `name`, and gives a `Function`. The rule's `Node` parameters
    are the operands, which may be variables, arrays or numbers. The others are attributes.

    It applies to each step of a sequence, unless the rule takes or gives whole sequences as `Padded`.
    """

    __qualname__: str

    def __init__(self, op_name: str, rule: Rule) -> None:
        update_wrapper(self, rule)
        self.op_name, self.rule, self.key = op_name, rule, f"{op_name} {rule.__name__}"
        OPERATIONS[self.key] = self
        self.infer: Callable[..., None] = _infer_by_broadcasting
        """Gives parameters the sizes that they left open, from the other operands and the attributes."""
        self.axis: Callable[..., Axis | None] = _common_axis
        """Gives the result's sequence axis, from the operands and the attributes."""
        self.guess: Callable[..., Shape] = lambda *operands, **attributes: ()
        """Gives what it can of the result's shape, while an operand in a loop still has the wrong one."""
        self._signature = inspect.signature(rule, eval_str=True)
        annotations = [x.annotation for x in self._signature.parameters.values()]
        self.kinds = [_KINDS[x] for x in annotations if x in _KINDS]
        self.is_over_sequences = Padded in (*annotations, self._signature.return_annotation)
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
            if declared.annotation not in _KINDS:
                attributes[key] = value
            else:
                operands += value if declared.kind is declared.VAR_POSITIONAL else [value]
        return Function.of(self, [as_variable(operand) for operand in operands], attributes, name)

    def __reduce__(self) -> str:
        return self.__qualname__


def operation(op_name: str) -> Callable[[Callable[..., Lowered]], Operation]:
    """A decorator that makes a rule into an operation. `op_name` is the operation's name in CNTK."""
    return lambda rule: Operation(op_name, cast(Rule, rule))


def _common_axis(*operands: Variable, **attributes: Any) -> Axis | None:
    axes = list(dict.fromkeys(x.sequence_axis for x in operands if x.sequence_axis))
    advice = "if their lengths are equal, use reconcile_dynamic_axes"
    require(len(axes) <= 1, f"they are sequences along {' and '.join(x.name for x in axes)}; {advice}")
    return axes[0] if axes else None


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


def layer_of(result: Any, arguments: Sequence[Variable], op_name: str, name: str) -> Function:
    """A layer that takes these placeholders in this order, whatever else its result depends on."""
    function = block(result, op_name, name)
    function.declared = tuple(arguments)
    return as_layer(function)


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
        shares = [combine(x) for x in before.outputs] * (len(step) if len(before.outputs) == 1 else 1)
        if len(shares) != len(step):
            raise call_error(f"a tuple of {len(step)} layers cannot take {len(shares)} outputs")
        return combine([_apply_step(x, branch) for x, branch in zip(shares, step, strict=True)])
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
    pending: dict[Variable, Variable] = {}
    for part in components([function], lambda x: () if x in replaced else x.inputs):
        x = part[0]
        if x in replaced:
            continue
        if isinstance(x, Stored) and method != CloneMethod.share:
            new[x] = Constant(x.current(), name=x.name) if method == CloneMethod.freeze else x.copied()
            continue
        stays = function not in part and all(new.get(y, y) is y for x in part for y in x.inputs)
        for x in part:
            new[x] = x if stays or not isinstance(x, Function) else _copy(x, new, pending)
    close_loops({stand_in: new[x] for x, stand_in in pending.items()})
    result = new[function]
    if function in replaced or not isinstance(result, Function):
        return Function.combining([result])
    if function.declared:
        declared = tuple(new.get(x, x) for x in function.declared)
        if all(x.is_input or x.is_placeholder for x in declared) and set(result.arguments) <= set(declared):
            result.declared = tuple(dict.fromkeys(declared))
    return result


def _copy(x: Function, new: Mapping[Variable, Variable], pending: dict[Variable, Variable]) -> Function:
    """The function with new operands. Those that a loop makes later get placeholders, in `pending`."""
    inputs = [new[y] if y in new else pending.setdefault(y, placeholder()) for y in x.inputs]
    copy = Function.of(x.operation, inputs, *_metadata(x))
    if all(y in new for y in x.takes):
        copy.takes = tuple(new[y] for y in x.takes)
    return copy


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


class MadeInOrder:
    """Variables that are being rebuilt from a list, in which a loop's members refer to later ones."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self._pending: dict[int, Variable] = {}

    def add(self, x: Variable) -> None:
        self.variables.append(x)

    def at(self, places: Sequence[int]) -> tuple[Variable, ...]:
        count = len(self.variables)
        return tuple(
            self.variables[at] if at < count else self._pending.setdefault(at, placeholder()) for at in places
        )

    def close(self) -> None:
        close_loops({x: self.variables[at] for at, x in self._pending.items()})


def _rebuilt(steps: Sequence[Any], declared: tuple[Variable, ...] | None) -> Function:
    made = MadeInOrder()
    for step in steps:
        if isinstance(step, Variable):
            made.add(step)
        else:
            operation, places, takes, metadata = step
            function = Function.of(operation, made.at(places), *metadata)
            function.takes = made.at(takes)
            made.add(function)
    made.close()
    function = cast(Function, made.variables[-1])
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
