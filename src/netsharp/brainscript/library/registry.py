"""How a Python function becomes a built-in function of BrainScript.

Its annotations say what each argument must be. Keyword-only parameters are the optional ones, and get their
names in camelCase. A parameter named `context` gets the network's `BuildContext`, and one of the type
`Thunk` gets its argument unevaluated.
"""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import netsharp.cntk as C
from netsharp.brainscript import limits
from netsharp.brainscript.language.values import (
    ArrayValue,
    Budget,
    Callee,
    Thunk,
    Value,
    describe,
    items_of,
    show_shape,
)
from netsharp.brainscript.network import Network
from netsharp.brainscript.places import Place
from netsharp.cntk.core.functions import as_variable
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, Mistake, ScriptError, did_you_mean, listed
from netsharp.graph import Shape

Sizes = Annotated[Shape, "sizes of at least 1"]
OpenSizes = Annotated[Shape, "sizes, of which any may be 0"]
Flags = tuple[bool, ...]
Nodes = list[C.Variable]

_LARGEST = 2**31 - 1


def _whole(value: Value, low: int = -_LARGEST) -> int | None:
    return (
        int(value) if isinstance(value, float) and value.is_integer() and low <= value <= _LARGEST else None
    )


def _node(value: Value) -> C.Variable | None:
    if isinstance(value, float | bool) and abs(value) < 3.4e38:
        return as_variable(float(value))
    return value if isinstance(value, C.Variable) else None


def _only(kind: type) -> Callable[[Value], Any]:
    return lambda value: value if isinstance(value, kind) else None


def _reversed(convert: Callable[[Value], Any]) -> Callable[[Value], tuple[Any, ...] | None]:
    def convert_all(value: Value) -> tuple[Any, ...] | None:
        items = [convert(item) for item in items_of(value)]
        return None if None in items or not 0 < len(items) <= limits.MAX_DIMENSIONS else tuple(items[::-1])

    return convert_all


def _nodes(value: Value) -> list[Any] | None:
    nodes = [_node(item) for item in items_of(value)]
    return None if None in nodes or not nodes else nodes


_SUCH_AS = f"up to {limits.MAX_DIMENSIONS} whole numbers from {{}} to {_LARGEST:,}, such as `3` or `(3:3)`"
CONVERSIONS: dict[Any, tuple[str, Callable[[Value], Any]]] = {
    Value: ("", lambda value: value),
    float: (
        "a finite number",
        lambda value: value if isinstance(value, float) and abs(value) < 3.4e38 else None,
    ),
    int: (f"a whole number up to {_LARGEST:,}", _whole),
    bool: ("`true` or `false`", _only(bool)),
    str: ("a string", _only(str)),
    Callee: ("a function", _only(Callee)),
    C.Variable: ("a node", _node),
    Nodes: ("an array of nodes", _nodes),
    Flags: ("`true`, `false` or an array of them", _reversed(_only(bool))),
    Sizes: (_SUCH_AS.format(1), _reversed(lambda value: _whole(value, 1))),
    OpenSizes: (_SUCH_AS.format(0), _reversed(lambda value: _whole(value, 0))),
}
"""For each annotation, its name in errors and a function that converts a value or gives None."""
CONVERSIONS |= {kind | None: CONVERSIONS[kind] for kind in (int, float, Callee, C.Variable, Sizes)}


Implementation = TypeVar("Implementation", bound=Callable[..., Value])

BUILTINS: dict[str, Callable[..., Value]] = {}
TAGS = ("feature", "label", "criterion", "evaluation", "output")
_COST = 5
"""A call of the library takes about as long as this many steps of the evaluator."""


@dataclass
class BuildContext:
    """What the built-in functions record about a network for training, beyond its graph."""

    place: Place
    """Where the network's builder is in the config."""
    dropout_rate: C.Constant | None = None
    """The constant that holds the rate, or None if the rate is always 0."""
    text: str = ""
    """A text for the digest, which is equal for equal networks in every release."""
    files: list[Path] = field(default_factory=list)
    """The files that starting weights came from."""
    has_dropout: bool = False
    unregularised: set[C.Variable] = field(default_factory=set)
    multipliers: dict[C.Variable, float] = field(default_factory=dict)
    """The factor on each parameter's learning rate."""
    statistics: list[tuple[C.Constant, C.Variable, bool]] = field(default_factory=list)
    """Each constant that takes a node's mean over the data, or with True its inverse deviation."""
    tagged: dict[str, list[C.Variable]] = field(default_factory=dict)
    places: dict[C.Variable, Place] = field(default_factory=dict)
    """Where each node was made."""
    operations: int = 0
    has_sequences: bool = False
    """Whether inputs are sequences. In CNTK all are, but most networks run faster without."""
    axes: int = 0
    awaited: list[Thunk] = field(default_factory=list)
    """The values that delays have had to wait for."""
    planned: Mapping[Path, Network] = field(default_factory=dict)
    """The models that earlier commands will save."""
    trains: bool = False
    loaded: set[C.Variable] = field(default_factory=set)

    def require_sequences(self) -> None:
        if not self.has_sequences:
            raise NeedsSequences

    def spend_nodes(self, count: int) -> None:
        self.operations += count
        if self.operations > limits.MAX_OPERATIONS:
            raise Mistake(
                Code.LIMIT, f"the network has more than the limit of {limits.MAX_OPERATIONS:,} nodes"
            )


class NeedsSequences(Exception):
    """The network must be built again, with sequences as its inputs."""


def builtin(*names: str) -> Callable[[Implementation], Implementation]:
    """A decorator that adds a function to the library under these names."""

    def register(implementation: Implementation) -> Implementation:
        BUILTINS.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def with_options_of(other: Callable[..., Value]) -> Callable[[Implementation], Implementation]:
    """Declare that a function's `**options` are the other function's keyword-only parameters."""

    def declare(function: Implementation) -> Implementation:
        *own, _ = inspect.signature(function).parameters.values()
        options = [x for x in inspect.signature(other).parameters.values() if x.kind is x.KEYWORD_ONLY]
        vars(function)["__signature__"] = inspect.Signature([*own, *options])
        return function

    return declare


@builtin("IsNone", "BS.Constants.IsNone")
def is_none(x: Value) -> bool:
    return isinstance(x, ArrayValue) and not x.thunks


def one_of(text: str, choices: Sequence[str], what: str) -> str:
    if text not in choices:
        help = did_you_mean(text, choices) or f"it may be {listed(choices, 'or')}"
        raise Mistake(Code.UNSUPPORTED, f"`{text:.40}` is not supported for `{what}`", help)
    return text


def _camel_case(name: str) -> str:
    return re.sub("_(cpu|.)", lambda match: match[1].upper(), name)


class Builtin(Callee):
    """A Python function as BrainScript calls it. Any function that it returns is wrapped too."""

    def __init__(
        self, name: str, function: Callable[..., Value], context: BuildContext, budget: Budget, place: Place
    ) -> None:
        parameters = dict(inspect.signature(function).parameters)
        self._function, self._context = function, context
        self._takes_context = parameters.pop("context", None) is not None
        self._parameters = {_camel_case(key): parameter for key, parameter in parameters.items()}
        named = [key for key, x in self._parameters.items() if x.kind is x.KEYWORD_ONLY]
        super().__init__(
            name, [key for key in self._parameters if key not in named], [*named, "tag"], budget, place
        )

    def run(self, positional: Sequence[Thunk], named: Mapping[str, Thunk], place: Place) -> Value:
        self.budget.spend(_COST, place)
        given = dict(zip(self.positional, positional, strict=True)) | dict(named)
        tag = self._converted("tag", str, given.pop("tag")) if "tag" in given else ""
        arguments: dict[str, Any] = {}
        for key, thunk in given.items():
            parameter = self._parameters[key]
            if parameter.annotation is Thunk:
                arguments[parameter.name] = thunk
            elif not (parameter.default is None and is_none(thunk.get())):
                arguments[parameter.name] = self._converted(key, parameter.annotation, thunk)
        if self._takes_context:
            arguments["context"] = self._context
        try:
            result = self._function(**arguments)
            if isinstance(result, C.Variable):
                self._record(result, tag, place)
        except Mistake as error:
            self.budget.fail(error.code, error.message, place, error.help)
        except ScriptError:
            raise
        except NetsharpError as error:
            self.budget.fail(Code.SIZE, self._reworded(error, list(arguments.values())), place)
        if inspect.isfunction(result):
            return Builtin(self.name, result, self._context, self.budget, place)
        return result

    def _record(self, node: C.Variable, tag: str, place: Place) -> None:
        context = self._context
        if node not in context.places:
            context.places[node] = place
            context.spend_nodes(max(1, len(node.inputs) // 2))
        if tag:
            group = one_of("evaluation" if tag == "eval" else tag, TAGS, "tag")
            context.tagged.setdefault(group, []).append(node)
        if isinstance(node, C.Function) and not node.has_shape and not node.placeholders:
            raise Mistake(Code.SIZE, "a parameter's size of 0 cannot be inferred here", "write the size out")
        check_size(node.shape, limits.MAX_NODE_VALUES if node.has_batch_axis else limits.MAX_WEIGHTS)

    def _reworded(self, error: NetsharpError, arguments: list[Any]) -> str:
        """Reword an error of the layers API, which lists a shape's axes the other way round."""
        reason = reversed_shapes(re.sub(r"^.*? cannot take .*?\): ", "", error.fault))
        nodes = [x for value in arguments for x in (value if isinstance(value, list) else [value])]
        shapes = " and ".join(show_shape(x.shape) for x in nodes[:5] if isinstance(x, C.Variable))
        return f"`{self.name}` cannot take {shapes}: {reason}" if shapes else reason

    def _converted(self, key: str, kind: Any, thunk: Thunk) -> Any:
        wanted, convert = CONVERSIONS[kind]
        value = thunk.get()
        if kind in (Sizes, OpenSizes, Flags, Nodes) and isinstance(value, ArrayValue):
            self.budget.spend(len(value.thunks), thunk.place)
        if (converted := convert(value)) is None:
            help = None
            if isinstance(value, Callee) and kind is C.Variable:
                help = "apply it to its input, as in `DenseLayer {10} (x)`"
            message = f"`{key}` of `{self.name}` must be {wanted}, not {describe(value)}"
            self.budget.fail(Code.TYPE, message, thunk.place, help)
        return converted


def reversed_shapes(text: str) -> str:
    """Write the shapes in a message of the layers API in BrainScript's way."""
    return re.sub(
        r"\((-?\d+(?:, -?\d+)*),?\)", lambda match: show_shape(tuple(map(int, match[1].split(",")))), text
    )


def check_size(shape: Shape, most: int) -> None:
    if len(shape) > limits.MAX_DIMENSIONS:
        raise Mistake(Code.LIMIT, f"this has {len(shape)} axes, and the limit is {limits.MAX_DIMENSIONS}")
    if abs(math.prod(shape)) > most:
        raise Mistake(Code.LIMIT, f"{show_shape(shape)} is more than the limit of {most:,} values")
