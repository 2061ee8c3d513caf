"""Layers with their sizes and attributes evaluated, and the checks that concern one layer at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report, Span, did_you_mean, listed
from netsharp.frontends.netsharp import syntax, values
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.filters import Filter, check_filter
from netsharp.frontends.netsharp.names import by_name
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES, Binding, Name
from netsharp.frontends.netsharp.window_attributes import Attributes, evaluate_attributes
from netsharp.graph import ACTIVATIONS, Array, Shape

_AUTO_HIDDEN_NODES = 100
_NAMES_ELSEWHERE = {"relu": "rlinear", "softplus": "srlinear", "identity": "linear", "logistic": "sigmoid"}
_HELP_FOR_MISPLACED = {
    "Weights": "`Weights` goes in the braces of an `all`, `where` or `convolve` bundle",
    "Biases": "`Biases` goes in the layer's braces, beside its bundles",
}


class GivenValues(NamedTuple):
    """The value of a `Weights` or `Biases` attribute."""

    numbers: Array
    span: Span


@dataclass(frozen=True)
class Bundle:
    declaration: syntax.BundleDeclaration
    weights: GivenValues | None
    filter: Filter | None
    """That of a `where` bundle, unless it has an error."""
    attributes: Attributes | None
    """Those of a window bundle, unless they have an error."""

    @property
    def source(self) -> str:
        return self.declaration.source.text

    @property
    def kind(self) -> str:
        return self.declaration.kind

    @property
    def has_weights(self) -> bool:
        return "Weights" in BUNDLE_ATTRIBUTES[self.kind]


@dataclass(frozen=True)
class CheckedLayer:
    declaration: syntax.LayerDeclaration
    shape: Shape | None
    """None if it waits for the data or its windows, or has an error."""
    function: str | None
    """As written."""
    bundles: tuple[Bundle, ...]
    biases: GivenValues | None

    @property
    def name(self) -> Name:
        return self.declaration.name

    @property
    def role(self) -> syntax.Role:
        return self.declaration.role

    @property
    def has_biases(self) -> bool:
        return not all(bundle.declaration.has_windows for bundle in self.bundles)

    @property
    def takes_shape_from_windows(self) -> bool:
        return self.declaration.size is None and self.declaration.has_windows


def check_layer(declaration: syntax.LayerDeclaration, constants: Constants, report: Report) -> CheckedLayer:
    name = declaration.name
    if declaration.size is not None:
        shape = constants.evaluate(declaration.size, values.as_shape)
    else:
        shape = (
            (_AUTO_HIDDEN_NODES,) if declaration.role == "hidden" and not declaration.has_windows else None
        )
    attributes = _attributes(declaration.attributes, ["Biases"], "a layer", report)
    biases = _given_values(attributes.get("Biases"), constants)
    bundles = tuple(_check_bundle(bundle, constants, report) for bundle in declaration.bundles)
    layer = CheckedLayer(declaration, shape, _function(declaration.function, report), bundles, biases)
    if declaration.role != "input" and not bundles:
        help = "give it a bundle, as in `from Source all;`"
        report.error(Code.STRUCTURE, f"nothing feeds `{name.text}`", name.span, help)
    elif biases and not layer.has_biases:
        help = "only a layer with an `all` or a `where` bundle has them"
        report.error(Code.ATTRIBUTE, f"`{name.text}` has no biases", attributes["Biases"].name.span, help)
    return layer


def _check_bundle(declaration: syntax.BundleDeclaration, constants: Constants, report: Report) -> Bundle:
    kind = declaration.kind
    attributes = _attributes(declaration.attributes, BUNDLE_ATTRIBUTES[kind], f"`{kind}`", report)
    return Bundle(
        declaration,
        _given_values(attributes.get("Weights"), constants),
        check_filter(declaration.predicate, constants, report) if declaration.predicate else None,
        evaluate_attributes(declaration, attributes, constants, report) if declaration.has_windows else None,
    )


def _function(name: Name | None, report: Report) -> str | None:
    if name is None or name.text in ACTIVATIONS:
        return name.text if name else None
    if known := _NAMES_ELSEWHERE.get(name.text.lower()):
        help = f"Net# calls it `{known}`"
    else:
        help = did_you_mean(name.text, ACTIVATIONS) or f"there are {listed(ACTIVATIONS)}"
    report.error(Code.UNKNOWN_FUNCTION, f"no activation function is named `{name.text}`", name.span, help)
    return None


def _attributes(
    bindings: Sequence[Binding], allowed: Sequence[str], owner: str, report: Report
) -> Mapping[str, Binding]:
    attributes = by_name(bindings, "attribute", report)
    for name, binding in attributes.items():
        if name not in allowed:
            help = (
                _HELP_FOR_MISPLACED.get(name) or did_you_mean(name, allowed) or f"it takes {listed(allowed)}"
            )
            report.error(Code.ATTRIBUTE, f"{owner} has no attribute `{name}`", binding.name.span, help)
    return {name: binding for name, binding in attributes.items() if name in allowed}


def _given_values(attribute: Binding | None, constants: Constants) -> GivenValues | None:
    if attribute is None:
        return None
    numbers = constants.evaluate(attribute.value, values.as_numbers)
    return None if numbers is None else GivenValues(numbers, attribute.value.span)
