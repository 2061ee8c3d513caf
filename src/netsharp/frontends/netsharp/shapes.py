"""Shape inference, which settles `auto` sizes, connects the layers and finds their parameters.

It runs once without data, to check whatever it can, and again when the data's sizes are known.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, Diagnostic, Report
from netsharp.frontends.netsharp.bundles import (
    Biases,
    Connection,
    Convolution,
    Dense,
    Pooling,
    Weighted,
    WeightLayout,
)
from netsharp.frontends.netsharp.filters import check_filter_limits
from netsharp.frontends.netsharp.limits import MAX_EDGES, MAX_WEIGHTS
from netsharp.frontends.netsharp.semantics import (
    Bundle,
    CheckedLayer,
    GivenValues,
    Layers,
    Slot,
    reaching_output,
    warn_of_unused_layers,
    with_role,
)
from netsharp.frontends.netsharp.shares import Tie
from netsharp.frontends.netsharp.sparse import sparse_connection
from netsharp.frontends.netsharp.windows import Windows, place_windows
from netsharp.graph import Shape
from netsharp.wording import counted


@dataclass(frozen=True)
class DataSizes:
    """The counts that the data gives. Where one is None, the script's own size stands."""

    features: int | None
    classes: int | None
    targets: int | None

    def __post_init__(self) -> None:
        if self.classes is not None and self.targets is not None:
            raise NetsharpError("give `classes` for classification or `targets` for regression, not both")
        for what, count in vars(self).items():
            if count is not None and count < 1:
                raise NetsharpError(f"the number of {what} must be at least 1, but is {count}")


@dataclass(frozen=True)
class Parameter:
    """The weights of a bundle or the biases of a layer, with any values that the script gives."""

    slot: Slot
    """The slot that it is named after, among those that share it."""
    suffix: str
    store: WeightLayout
    given: GivenValues | None
    description: str

    def name_of(self, part: str) -> str:
        return f"{self.slot.layer}.{part}{self.suffix}"


@dataclass(frozen=True, eq=False)
class Plan:
    """A script with its shapes inferred, which is all that lowering needs."""

    layers: Layers
    shapes: Mapping[str, Shape]
    windows: Mapping[Slot, Windows]
    connections: Mapping[Slot, Connection]
    parameters: Mapping[Slot, Parameter]
    is_regression: bool
    warnings: tuple[Diagnostic, ...]

    @property
    def computed_layers(self) -> list[CheckedLayer]:
        """The hidden layers that reach the output, each after its sources, and then the output."""
        reaching = reaching_output(self.layers)
        hidden = [layer for layer in with_role(self.layers, "hidden") if layer.name.text in reaching]
        return hidden + with_role(self.layers, "output")

    def function_of(self, layer: CheckedLayer) -> str:
        """Returns the layer's activation function, or the default for its kind."""
        if layer.function:
            return layer.function
        if layer.role != "output":
            return "sigmoid" if any(bundle.has_weights for bundle in layer.bundles) else "linear"
        if self.is_regression:
            return "linear"
        return "softmax" if prod(self.shapes[layer.name.text]) > 1 else "sigmoid"


def infer_shapes(layers: Layers, ties: Sequence[Tie], data: DataSizes | None, report: Report) -> Plan:
    """Raises every error in the report. Without `data`, whatever depends on it is left out."""
    shapes = {name: layer.shape for name, layer in layers.items() if layer.shape}
    if data:
        shapes |= _infer_input(layers, data, report)
    shapes, windows = _place_all_windows(layers, shapes, report)
    if data:
        shapes |= _infer_output(layers, shapes, data, report)
    _check_softmax_output(layers, shapes, report)
    connections = _connect(layers, shapes, windows, report)
    parameters = _parameters(layers, ties, shapes, connections, report)
    report.raise_errors()
    warn_of_unused_layers(layers, report)
    return Plan(
        layers, shapes, windows, connections, parameters, bool(data and data.targets), tuple(report.warnings)
    )


def _infer_input(layers: Layers, sizes: DataSizes, report: Report) -> dict[str, Shape]:
    """Returns the shape of an `auto` input, and checks the written ones against the data."""
    inputs, features = with_role(layers, "input"), sizes.features
    automatic = next((layer for layer in inputs if layer.shape is None), None)
    if features is None:
        if automatic:
            _report_needs_data(automatic, "features", report)
        return {}
    written = [prod(layer.shape) for layer in inputs if layer.shape]
    total = sum(written)
    nodes = f"{' + '.join(f'{count:,}' for count in written)} = " * (1 < len(written) <= 8) + counted(
        total, "node"
    )
    data = f"the data has {counted(features, 'feature')}"
    if automatic and features > total:
        return {automatic.name.text: (features - total,)}
    if automatic:
        message = (
            f"no features are left for `{automatic.name.text}`: the other inputs have {nodes}, and {data}"
        )
        report.error(Code.DATA_MISMATCH, message, automatic.declaration.size_span)
    elif total != features:
        last = inputs[-1]
        subject = f"the input `{last.name.text}` has" if len(inputs) == 1 else "the inputs have"
        help = "write `auto` as the size to take it from the data"
        report.error(Code.DATA_MISMATCH, f"{subject} {nodes}, but {data}", last.declaration.size_span, help)
    return {}


def _infer_output(
    layers: Layers, shapes: Mapping[str, Shape], sizes: DataSizes, report: Report
) -> dict[str, Shape]:
    """Returns the shape of an `auto` output, or checks the written one against the data."""
    (output,), classes, targets = with_role(layers, "output"), sizes.classes, sizes.targets
    shape = shapes.get(output.name.text)
    if shape is None and output.declaration.has_windows:
        return {}  # an error has been reported
    if classes is not None:
        fitting, data = [classes], counted(classes, "class")
        if classes == 2 and output.function != "softmax":
            fitting.insert(0, 1)
    elif targets is not None:
        fitting, data = [targets], f"{counted(targets, 'target')} to predict"
    else:
        if shape is None:
            _report_needs_data(output, "classes or targets", report)
        return {}
    if shape is None:
        return {output.name.text: (fitting[0],)}
    if prod(shape) not in fitting:
        nodes = counted(prod(shape), "node")
        message = f"the output `{output.name.text}` has {nodes}, but the data has {data}"
        help = f"write `[{fitting[0]}]`, or `auto` to take the size from the data"
        if output.declaration.has_windows:
            help = f"change its windows to give {counted(fitting[0], 'node')}, or end with an `all` layer"
        report.error(Code.DATA_MISMATCH, message, output.declaration.size_span, help)
    return {}


def _report_needs_data(layer: CheckedLayer, what: str, report: Report) -> None:
    message = f"the size of `{layer.name.text}` is `auto`, so it depends on the data"
    help = f"give the data's number of {what}, or write the size in the script"
    report.error(Code.NEEDS_DATA, message, layer.declaration.size_span, help)


def _check_softmax_output(layers: Layers, shapes: Mapping[str, Shape], report: Report) -> None:
    for layer in with_role(layers, "output"):
        name, function = layer.name.text, layer.declaration.function
        if function and layer.function == "softmax" and name in shapes and prod(shapes[name]) == 1:
            help = "use `sigmoid` for two classes, or `linear` for regression"
            report.error(Code.SIZE, "`softmax` over one node always gives 1", function.span, help)


def _place_all_windows(
    layers: Layers, known: Mapping[str, Shape], report: Report
) -> tuple[dict[str, Shape], dict[Slot, Windows]]:
    """Returns the shapes, with those that windows decide added, and the windows of each bundle."""
    shapes, placed = dict(known), {}
    for name, layer in layers.items():
        for position, bundle in enumerate(layer.bundles):
            if bundle.attributes is None:
                continue
            windows = place_windows(bundle.declaration, bundle.attributes, shapes.get(bundle.source), report)
            if windows is None:
                continue
            if layer.takes_shape_from_windows:
                shapes.setdefault(name, windows.shape)
            if name in shapes and prod(shapes[name]) != windows.nodes:
                # Which of the two is wrong is unknown, so later layers are checked against neither.
                _report_misfit(layer, shapes.pop(name), bundle, windows, report)
                break
            placed[Slot(name, position)] = windows
    return shapes, placed


def _report_misfit(
    layer: CheckedLayer, shape: Shape, bundle: Bundle, windows: Windows, report: Report
) -> None:
    name, automatic = layer.name.text, layer.takes_shape_from_windows
    other = f"the first windows of `{name}` give" if automatic else f"`{name}` declares"
    given = f"{list(windows.shape)}, {counted(windows.nodes, 'node')}"
    notes = [f"dimension {number}: {d.arithmetic}" for number, d in enumerate(windows.dimensions)]
    if any(d.padding and d.kernel == d.size > 1 for d in windows.dimensions[:1]):
        notes.append("dimension 0 is padded too; if it holds channels, start `Padding`'s tuple with `false`")
    help = f"write `{list(windows.shape)}` or `auto` as the size of `{name}`, or change the windows"
    report.error(
        Code.SIZE,
        f"these windows give {given}, but {other} {prod(shape):,}",
        bundle.declaration.kind_span,
        "every bundle of a layer must give the same number of nodes" if automatic else help,
        notes,
    )


def _connect(
    layers: Layers, shapes: Mapping[str, Shape], windows: Mapping[Slot, Windows], report: Report
) -> dict[Slot, Connection]:
    """Makes the connection of each bundle whose two shapes are known."""
    joined = [
        (Slot(name, position), bundle, shapes[bundle.source], shapes[name])
        for name, layer in layers.items()
        for position, bundle in enumerate(layer.bundles)
        if name in shapes and bundle.source in shapes
    ]
    check_filter_limits([(b.filter, source, to) for _, b, source, to in joined if b.filter], report)
    connections: dict[Slot, Connection] = {}
    window_edges = 0
    for slot, bundle, source, destination in joined:
        if bundle.kind == "all":
            connections[slot] = Dense(prod(source), prod(destination))
        elif bundle.filter and (edges := bundle.filter.edges(source, destination, report)):
            connections[slot] = sparse_connection(edges)
        elif bundle.attributes and slot in windows:
            if bundle.kind == "convolve":
                connections[slot] = Convolution(windows[slot])
            else:
                connections[slot] = Pooling(bundle.kind, windows[slot], bundle.attributes)
            window_edges += connections[slot].edges
            if window_edges > MAX_EDGES:
                message = f"the windows so far have {window_edges:,} cells, over the limit of {MAX_EDGES:,}"
                report.fatal(Code.LIMIT, message, bundle.declaration.kind_span)
    return connections


def _parameters(
    layers: Layers,
    ties: Sequence[Tie],
    shapes: Mapping[str, Shape],
    connections: Mapping[Slot, Connection],
    report: Report,
) -> dict[Slot, Parameter]:
    """Returns the parameter in each slot whose shapes are known. Tied slots get the same one."""
    parameters: dict[Slot, Parameter] = {}
    total = 0
    for parameter in _unshared(layers, shapes, connections):
        slot = parameter.slot
        total += sum(prod(part.shape) for part in parameter.store.parts.values())
        if total > MAX_WEIGHTS:
            message = (
                f"`{slot.layer}` brings the network to {total:,} weights, over the limit of {MAX_WEIGHTS:,}"
            )
            report.fatal(Code.LIMIT, message, layers[slot.layer].declaration.size_span)
        parameters[slot] = (
            parameter if _has_right_count(parameter, report) else replace(parameter, given=None)
        )
    return _merge_tied(parameters, ties, report)


def _unshared(
    layers: Layers, shapes: Mapping[str, Shape], connections: Mapping[Slot, Connection]
) -> Iterator[Parameter]:
    for name, layer in layers.items():
        for position, bundle in enumerate(layer.bundles):
            slot = Slot(name, position)
            if isinstance(connection := connections.get(slot), Weighted):
                suffix = f".{position}" if len(layer.bundles) > 1 else ""
                description = f"`{bundle.source} => {name}` {_described(connection)}"
                yield Parameter(slot, suffix, connection, bundle.weights, description)
        if layer.has_biases and name in shapes:
            nodes = prod(shapes[name])
            yield Parameter(
                Slot(name), "", Biases(nodes), layer.biases, f"`{name}` has {counted(nodes, 'node')}"
            )


def _described(connection: Connection) -> str:
    if isinstance(connection, Dense):
        return f"joins {counted(connection.sources, 'node')} to {connection.destinations:,}"
    if isinstance(connection, Convolution):
        windows = connection.windows
        return (
            f"has {counted(connection.kernels, 'kernel')} of {windows.cells:,} + 1 (the bias) "
            f"from {list(windows.input_shape)} to {list(windows.shape)}"
        )
    return f"keeps {counted(connection.edges, 'edge')}"


def _has_right_count(parameter: Parameter, report: Report) -> bool:
    given, needed = parameter.given, parameter.store.count
    if given is None or len(given.numbers) == needed:
        return True
    wanted = counted(needed, "bias" if parameter.slot.bundle is None else "weight")
    message = f"{parameter.description} and needs {wanted}, but this tuple has {len(given.numbers):,}"
    report.error(Code.VALUE_COUNT, message, given.span)
    return False


def _merge_tied(
    parameters: Mapping[Slot, Parameter], ties: Sequence[Tie], report: Report
) -> dict[Slot, Parameter]:
    """Merges by union-find. A group's parameter is kept at its leader, with any member's given values."""
    merged = dict(parameters)
    leaders = {slot: slot for slot in parameters}

    def leader(slot: Slot) -> Slot:
        while leaders[slot] != slot:
            leaders[slot] = leaders[leaders[slot]]
            slot = leaders[slot]
        return slot

    for tie in ties:
        for first, other in tie.pairs:
            if first not in leaders or other not in leaders or leader(first) == leader(other):
                continue
            kept, joining = merged[leader(first)], merged[leader(other)]
            if kept.store != joining.store:
                notes = [parameters[first].description, parameters[other].description]
                same = "sizes" if isinstance(kept.store, Dense | Biases) else "sizes and the same edges"
                report.error(
                    Code.SHARING, f"shared parameters must have the same {same}", tie.span, notes=notes
                )
                break
            if kept.given and joining.given and not np.array_equal(kept.given.numbers, joining.given.numbers):
                lines = [report.source.line_of(given.span) for given in (kept.given, joining.given)]
                message = "shared parameters are given different values, on lines {} and {}".format(*lines)
                report.error(
                    Code.SHARING, message, tie.span, "give values to one of them, and all will have them"
                )
                break
            merged[leader(first)] = replace(kept, given=kept.given or joining.given)
            leaders[leader(other)] = leader(first)
    return {slot: merged[leader(slot)] for slot in parameters}
