"""The syntax tree. Every node knows the text that it came from."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct, field

from netsharp.frontends.diagnostics import Span
from netsharp.graph import Array

Role: TypeAlias = Literal["input", "hidden", "output"]


class Expression(Struct, frozen=True):
    span: Span

    @property
    def parts(self) -> tuple["Expression", ...]:
        return ()


class Scalar(Expression, frozen=True):
    value: bool | int | float


class String(Expression, frozen=True):
    text: str


class NumberRun(Expression, frozen=True):
    """Many neighbouring items of a tuple, which the lexer read at once."""

    numbers: Array


class Folded(Expression, frozen=True):
    """A part of a filter's condition that is the same for every pair of nodes."""

    value: bool | int | float | Array


class Name(Expression, frozen=True):
    text: str


class Compound(Expression, frozen=True):
    operands: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.operands


class Tuple(Compound, frozen=True):
    """`[a, b, c]`"""


class Index(Compound, frozen=True):
    """`a[b]`"""


class Conditional(Compound, frozen=True):
    """`a ? b : c`"""


class Call(Compound, frozen=True):
    function: Name


class Prefix(Compound, frozen=True):
    operator: str


class Chain(Compound, frozen=True):
    """Operands joined by operators of one precedence. It is flat, so a long sum needs no deep recursion."""

    operators: tuple[str, ...]


def names_in(expression: Expression) -> Iterator[Name]:
    if isinstance(expression, Name):
        yield expression
    for part in expression.parts:
        yield from names_in(part)


class Binding(Struct, frozen=True):
    """`name = value;`, as a constant or an attribute."""

    name: Name
    value: Expression


class Predicate(Struct, frozen=True):
    """`(source, destination) => condition`"""

    source: Name
    destination: Name
    condition: Expression
    span: Span


class BundleDeclaration(Struct, frozen=True):
    source: Name
    kind: str
    """One of the keys of BUNDLE_ATTRIBUTES."""
    kind_span: Span
    predicate: Predicate | None
    attributes: tuple[Binding, ...]

    @property
    def has_windows(self) -> bool:
        return "KernelShape" in BUNDLE_ATTRIBUTES[self.kind]


_WINDOW = ("InputShape", "KernelShape", "Stride", "Padding", "LowerPad", "UpperPad")
BUNDLE_ATTRIBUTES = {
    "all": ("Weights",),
    "where": ("Weights",),
    "convolve": (*_WINDOW, "Sharing", "MapCount", "Weights"),
    "max pool": _WINDOW,
    "mean pool": _WINDOW,
    "response norm": (*_WINDOW, "Alpha", "Beta", "Offset", "AvgOverFullKernel"),
}
"""The kinds of bundle, and the attributes that each takes."""


class LayerDeclaration(Struct, frozen=True):
    role: Role
    name: Name
    size: Expression | None
    """The size as it was written, or None for `auto`."""
    size_span: Span
    function: Name | None = None
    bundles: tuple[BundleDeclaration, ...] = ()
    attributes: tuple[Binding, ...] = ()

    @property
    def has_windows(self) -> bool:
        return any(bundle.has_windows for bundle in self.bundles)


class ShareItem(Struct, frozen=True):
    form: Literal["layer", "bundle", "biases"]
    """These are written `A`, `Source => A` and `1 => A`."""
    layer: Name
    source: Name | None
    span: Span


class Declarations(Struct):
    """A whole script, with groups flattened."""

    comments: list[Span]
    """The places of the `//` comments."""
    constants: list[Binding] = field(default_factory=list)
    layers: list[LayerDeclaration] = field(default_factory=list)
    shares: list[tuple[ShareItem, ...]] = field(default_factory=list)
    unread_words: set[str] = field(default_factory=set)
    """The words in text that a syntax error spoiled. Any of them may have been declared there."""
