"""Joining layers whose shapes are known. What depends on an unknown shape is left out."""

from collections.abc import Mapping
from math import prod

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp.filters import check_filter_limits
from netsharp.frontends.netsharp.geometry import Windows
from netsharp.frontends.netsharp.layers import Bundle, CheckedLayer
from netsharp.frontends.netsharp.limits import MAX_EDGES
from netsharp.frontends.netsharp.sharing import Slot
from netsharp.frontends.netsharp.structure import Layers
from netsharp.frontends.netsharp.window_attributes import place_windows
from netsharp.frontends.netsharp.wiring import Convolution, Full, Pooling, Wiring, filtered
from netsharp.graph import Shape
from netsharp.wording import counted


def follow_windows(
    layers: Layers, known: Mapping[str, Shape], report: Report
) -> tuple[dict[str, Shape], dict[Slot, Windows]]:
    """The shapes, now with those of `auto` window layers, and each window bundle's windows."""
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


def wire(
    layers: Layers, shapes: Mapping[str, Shape], windows: Mapping[Slot, Windows], report: Report
) -> dict[Slot, Wiring]:
    joined = [
        (Slot(name, position), bundle, shapes[bundle.source], shapes[name])
        for name, layer in layers.items()
        for position, bundle in enumerate(layer.bundles)
        if name in shapes and bundle.source in shapes
    ]
    check_filter_limits([(b.filter, source, to) for _, b, source, to in joined if b.filter], report)
    wirings: dict[Slot, Wiring] = {}
    window_edges = 0
    for slot, bundle, source, destination in joined:
        if bundle.kind == "all":
            wirings[slot] = Full(prod(source), prod(destination))
        elif bundle.filter and (edges := bundle.filter.edges(source, destination, report)):
            wirings[slot] = filtered(edges)
        elif bundle.attributes and slot in windows:
            if bundle.kind == "convolve":
                wirings[slot] = Convolution(windows[slot])
            else:
                wirings[slot] = Pooling(bundle.kind, windows[slot], bundle.attributes)
            window_edges += wirings[slot].edges
            if window_edges > MAX_EDGES:
                message = f"the windows so far have {window_edges:,} cells, over the limit of {MAX_EDGES:,}"
                report.fatal(Code.LIMIT, message, bundle.declaration.kind_span)
    return wirings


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
