"""Semantic analysis: the checks of each layer, and of how layers are joined.

They evaluate sizes and attributes, and need no data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netsharp.frontends.diagnostics import Code, Report, Span, did_you_mean, listed
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.filters import Filter, check_filter
from netsharp.frontends.netsharp.limits import MAX_BUNDLES, MAX_LAYERS, MAX_SHARED_ITEMS
from netsharp.frontends.netsharp.names import MissingNames, by_name, dependency_order
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES, Binding, Declarations, Name, Role
from netsharp.frontends.netsharp.values import as_numbers, as_shape
from netsharp.frontends.netsharp.windows import Attributes, evaluate_attributes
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
    """The filter of a `where` bundle, unless it has an error."""
    attributes: Attributes | None
    """The attributes of a bundle with windows, unless they have an error."""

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
    """A layer whose size and attributes have been evaluated."""

    declaration: syntax.LayerDeclaration
    shape: Shape | None
    """The shape, or None if it depends on the data or on windows, or has an error."""
    function: str | None
    """The activation function, if the script names one."""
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
        shape = constants.evaluate(declaration.size, as_shape)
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
    numbers = constants.evaluate(attribute.value, as_numbers)
    return None if numbers is None else GivenValues(numbers, attribute.value.span)


Layers = Mapping[str, CheckedLayer]
"""The layers by name: the inputs as they were declared, then every other layer after its sources."""


def check_layers(tree: Declarations, report: Report, missing: MissingNames) -> Layers:
    _check_counts(tree, report)
    constants = Constants(tree.constants, report, missing)
    layers = by_name([check_layer(layer, constants, report) for layer in tree.layers], "layer", report)
    _check_sources(layers, report, missing)
    _check_inputs(tree, layers, report, missing)
    _check_output(tree, layers, report, missing)
    inputs_first = sorted(layers.values(), key=lambda layer: layer.role != "input")
    sources = {
        # A bundle from the output has been reported, and would be again as a cycle.
        layer.name.text: [b.declaration.source for b in layer.bundles if not _is_output(layers, b.source)]
        for layer in inputs_first
    }
    return {name: layers[name] for name in dependency_order(sources, report, "is fed by")}


def with_role(layers: Layers, role: Role) -> list[CheckedLayer]:
    return [layer for layer in layers.values() if layer.role == role]


def reaching_output(layers: Layers) -> set[str]:
    """Returns the names of the output and of every layer that it depends on."""
    reaching: set[str] = set()
    for name, layer in reversed(list(layers.items())):
        if layer.role == "output" or name in reaching:
            reaching.update([name], (bundle.source for bundle in layer.bundles))
    return reaching


def warn_of_unused_layers(layers: Layers, report: Report) -> None:
    reaching = reaching_output(layers)
    for name, layer in layers.items():
        if name not in reaching:
            effect = "its features are ignored" if layer.role == "input" else "it is left out"
            message = f"`{name}` does not reach the output, so {effect}"
            report.warn(
                Code.UNUSED_LAYER, message, layer.name.span, f"to use it, add `from {name} all;` to a layer"
            )


def _is_output(layers: Layers, name: str) -> bool:
    return name in layers and layers[name].role == "output"


def _check_counts(tree: Declarations, report: Report) -> None:
    layers = [layer.name.span for layer in tree.layers]
    bundles = [bundle.source.span for layer in tree.layers for bundle in layer.bundles]
    shared = [item.span for share in tree.shares for item in share]
    for what, spans, limit in [
        ("layers", layers, MAX_LAYERS),
        ("bundles", bundles, MAX_BUNDLES),
        ("shared items", shared, MAX_SHARED_ITEMS),
    ]:
        if len(spans) > limit:
            message = f"the script has {len(spans):,} {what}, over the limit of {limit:,}"
            report.fatal(Code.LIMIT, message, spans[limit])


def _check_sources(layers: Layers, report: Report, missing: MissingNames) -> None:
    has_one_output = len(with_role(layers, "output")) == 1  # otherwise that is the mistake
    possible_sources = {name: layer for name, layer in layers.items() if layer.role != "output"}
    for layer in layers.values():
        for bundle in layer.bundles:
            source = bundle.declaration.source
            if source.text not in layers:
                missing.layer(source, possible_sources)
            elif has_one_output and _is_output(layers, source.text):
                report.error(Code.STRUCTURE, f"the output `{source.text}` cannot feed a layer", source.span)


def _check_inputs(tree: Declarations, layers: Layers, report: Report, missing: MissingNames) -> None:
    # Where there are layers but no input, a source is unknown or in a cycle, and that error says it better.
    if not tree.layers:
        missing.role("input", Span(0, 0), "a whole script is `input X auto; output Y auto from X all;`")
    automatic = [layer for layer in with_role(layers, "input") if layer.declaration.size is None]
    for layer in automatic[1:]:
        help = f"`{automatic[0].name.text}` already takes the features that the other inputs leave"
        report.error(Code.SIZE, "only one input can be `auto`", layer.declaration.size_span, help)


def _check_output(tree: Declarations, layers: Layers, report: Report, missing: MissingNames) -> None:
    if tree.layers and all(layer.role != "output" for layer in tree.layers):
        last = tree.layers[-1].name
        missing.role("output", last.span, f"add one, as in `output Result auto from {last.text} all;`")
    outputs = with_role(layers, "output")
    for layer in outputs[1:]:
        note = f"`{outputs[0].name.text}` on line {report.source.line_of(outputs[0].name.span)} is the first"
        message = f"`{layer.name.text}` is a second output layer"
        report.error(
            Code.STRUCTURE, message, layer.name.span, "a script has one; the others are `hidden`", [note]
        )


class Slot(NamedTuple):
    """A place for parameters: the weights of a layer's bundle, or with no bundle the layer's biases."""

    layer: str
    bundle: int | None = None
