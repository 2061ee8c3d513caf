"""The checks on how layers are joined."""

from collections.abc import Mapping

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report, Span
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.layers import CheckedLayer, check_layer
from netsharp.frontends.netsharp.limits import MAX_BUNDLES, MAX_LAYERS, MAX_SHARED_ITEMS
from netsharp.frontends.netsharp.names import MissingNames, by_name
from netsharp.frontends.netsharp.ordering import dependency_order
from netsharp.frontends.netsharp.syntax import Declarations, Role

Layers = Mapping[str, CheckedLayer]
"""By name: the inputs as they were declared, then every other layer after its sources."""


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
    """The names of the output and of every layer that it depends on."""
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
