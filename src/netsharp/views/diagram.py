"""A network as a box for each layer, and those as SVG, from its inputs at the top to its output."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from statistics import fmean
from typing import TypeAlias
from xml.etree.ElementTree import Element

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script, without_weights
from netsharp.frontends.netsharp.semantics import Slot, with_role
from netsharp.frontends.netsharp.shapes import DataSizes, Plan
from netsharp.graph import Shape
from netsharp.graph.network import Network
from netsharp.model import Model, Schema
from netsharp.training.problem.one_hot import Expansion
from netsharp.views.charts import COLOURS
from netsharp.views.markup import as_xml, tag
from netsharp.wording import counted


@dataclass(frozen=True)
class Box:
    """A layer as the diagram shows it. Sizes that depend on data that is not yet known are None."""

    name: str
    shape: Shape | None
    function: str | None
    parameters: int | None
    sources: Mapping[str, str]
    """The layers that feed it, each with the kind of its connection, or "" if that is not known."""


def sketch_of_network(network: Network) -> list[Box]:
    return [
        Box(layer.name, layer.shape, layer.activation, layer.parameters, dict.fromkeys(layer.sources, ""))
        for layer in network.layers
    ]


def sketch_of_plan(plan: Plan) -> list[Box]:
    """The boxes of a Net# script's layers, in an order in which each follows those that feed it."""
    inputs = [layer.name.text for layer in with_role(plan.layers, "input")]
    boxes = [Box(name, plan.shapes.get(name), None, 0, {}) for name in inputs]
    counted: set[Slot] = set()
    for layer in plan.computed_layers:
        name, bundles = layer.name.text, list(enumerate(layer.bundles))
        slots = [Slot(name, at) for at, bundle in bundles if bundle.has_weights]
        slots += [Slot(name)] * layer.has_biases
        parameters = None
        if all(slot in plan.parameters for slot in slots):
            sizes = {plan.parameters[slot].slot: plan.parameters[slot].store.count for slot in slots}
            parameters = sum(size for slot, size in sizes.items() if slot not in counted)
            counted.update(sizes)
        sources: dict[str, str] = {}
        for at, bundle in bundles:
            kind = bundle.kind + _window(plan, Slot(name, at))
            sources[bundle.source] = (
                f"{sources[bundle.source]} + {kind}" if bundle.source in sources else kind
            )
        function = plan.function_of(layer) if name in plan.shapes else layer.function
        boxes.append(Box(name, plan.shapes.get(name), function, parameters, sources))
    return boxes


def sketch_of_script(script: Script, sizes: Mapping[str, int | None] | None = None) -> list[Box]:
    """The boxes of a script. `sizes` may give the data's "features", "classes" and "targets"."""
    return sketch_of_plan(plan_of(script, sizes))


def sketch_of_model(model: Model) -> list[Box] | None:
    """The boxes of a model's Net# script, or None if it has no script that is valid without its weights."""
    with suppress(NetsharpError):
        if model.source:
            return sketch_of_script(parse_script(without_weights(model.source)), input_sizes(model.schema))
    return None


def input_sizes(schema: Schema) -> dict[str, int]:
    """The sizes of a model's data as its script sees them, with a feature for each category."""
    return {**schema.sizes, "features": Expansion(schema.columns, schema.feature_count).width}


def plan_of(script: Script, sizes: Mapping[str, int | None] | None) -> Plan:
    return script.plan(DataSizes(*map(sizes.get, ("features", "classes", "targets"))) if sizes else None)


def _dimensions(shape: Shape) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in shape)


def _window(plan: Plan, slot: Slot) -> str:
    """The size of a bundle's kernel along the dimensions that it slides in, or "" if it has none."""
    dimensions = plan.windows[slot].dimensions if slot in plan.windows else ()
    kernel = tuple(d.kernel for d in dimensions if d.count > 1 and d.kernel > 1)
    return f" {_dimensions(kernel)}" if prod(kernel) > 1 else ""


_WIDTH, _HEIGHT, _BESIDE, _BELOW, _MARGIN = 300, 54, 20, 36, 16
_LANE = 22
"""The room for an edge that passes layers by."""
_MOST_LANES = 8
_LETTER_WIDTH = 6
_FOOT = 30
_NAME_LETTERS, _DETAIL_LETTERS = 18, 27
_FONTS = "Inter, system-ui, 'Segoe UI', Helvetica, Arial, sans-serif"


Corner: TypeAlias = tuple[float, float]


def diagram_file(boxes: Sequence[Box]) -> str:
    """The diagram as an SVG file. It has a white background, since a viewer's may be dark."""
    svg = diagram(boxes)
    svg.attrib |= {"xmlns": "http://www.w3.org/2000/svg", "color": "#1b1c22"}
    svg.insert(
        0, tag("rect", x=svg.attrib["viewBox"].split()[0], width="100%", height="100%", rx=12, fill="#fff")
    )
    return as_xml(svg)


def diagram(boxes: Sequence[Box]) -> Element:
    """The diagram as an element of a page, whose text colour it takes."""
    corners = _corners(boxes)
    half = max(x for x, _ in corners.values()) + _WIDTH
    edges: list[Element] = []
    lanes, reach = {-1: 0, 1: 0}, {-1: half, 1: half}
    for box in boxes:
        for source, kind in box.sources.items():
            start, end = corners[source], corners[box.name]
            if end[1] - start[1] == _HEIGHT + _BELOW:
                edges.append(_step(start, end, kind))
                continue
            side = -1 if start[0] + _WIDTH / 2 < 0 else 1
            lane = half + _LANE * (1 + lanes[side] % _MOST_LANES)
            edges.append(_skip(start, end, side, side * lane, kind))
            lanes[side] += 1
            reach[side] = max(reach[side], lane + _LETTER_WIDTH * min(len(kind), _NAME_LETTERS))

    width = round(reach[-1] + reach[1] + 2 * _MARGIN)
    height = round(max(y for _, y in corners.values()) + _HEIGHT + _FOOT + _MARGIN)
    counts = [box.parameters for box in boxes if box.parameters is not None]
    is_known = len(counts) == len(boxes)
    total = f"{counted(sum(counts), 'weight')} in all" if is_known else "auto sizes need data"
    return tag(
        "svg.diagram",
        tag("title", f"{', '.join(box.name for box in boxes)}; {total}"),
        edges,
        (_layer(box, *corners[box.name], box is boxes[-1]) for box in boxes),
        _text(total, 0, height - _MARGIN - 2, 12, "middle"),
        viewBox=f"{-reach[-1] - _MARGIN:.0f} 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        font_family=_FONTS,
        fill="currentColor",
    )


def _corners(boxes: Sequence[Box]) -> dict[str, Corner]:
    """Place each box a level below its lowest source, and near its sources. Levels are centred on x = 0."""
    depths: dict[str, int] = {}
    levels: defaultdict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        depths[box.name] = max((1 + depths[source] for source in box.sources), default=0)
        levels[depths[box.name]].append(box)
    corners: dict[str, Corner] = {}
    for depth, level in sorted(levels.items()):
        level.sort(key=lambda box: fmean([corners[source][0] for source in box.sources] or [0]))
        for at, box in enumerate(level):
            x = (at - len(level) / 2) * (_WIDTH + _BESIDE) + _BESIDE / 2
            corners[box.name] = x, _MARGIN + depth * (_HEIGHT + _BELOW)
    return corners


def _layer(box: Box, x: float, y: float, is_output: bool) -> Element:
    colour = COLOURS[2 if not box.sources else 1 if is_output else 0]
    has_weights = box.parameters != 0
    function = (
        "input" if not box.sources else box.function if has_weights or box.function != "linear" else None
    )
    detail = " · ".join(filter(None, (_dimensions(box.shape) if box.shape else "auto", function)))
    weights = [
        tag("text", f"{box.parameters:,}", x=_WIDTH - 14, y=23, font_size=13, text_anchor="end"),
        _text("weights", _WIDTH - 14, 40, 11, "end"),
    ] if box.parameters else None  # fmt: skip
    return tag(
        "g",
        tag("title", f"{box.name}: {detail}"),
        tag(
            "rect",
            width=_WIDTH,
            height=_HEIGHT,
            rx=10,
            fill=colour,
            fill_opacity=0.1 if has_weights or not box.sources else 0.03,
            stroke=colour,
            stroke_opacity=0.5,
        ),
        tag("g", _glyph(box), fill=colour, stroke=colour, transform="translate(14 13)"),
        tag(
            "text",
            _cut(box.name, _NAME_LETTERS + 6 * (not weights)),
            x=56,
            y=23,
            font_size=14,
            font_weight=600,
        ),
        _text(_cut(detail, _DETAIL_LETTERS), 56, 40, 12),
        weights,
        transform=f"translate({x:.0f} {y:.0f})",
    )


def _glyph(box: Box) -> Iterator[Element]:
    """The layer's icon, 28 pixels square: a stack of maps, or a cluster of nodes."""
    shape = box.shape or (9,)
    if len(shape) > 1:
        maps = min(3, prod(shape[:-2]))
        for at in range(maps):
            shift = 4 * at + 2 * (3 - maps)
            yield tag("rect", x=shift, y=8 - shift, width=20, height=20, rx=3, fill_opacity=0.3)
    else:
        side = 1 if shape[0] == 1 else 2 if shape[0] <= 16 else 3
        for at in range(min(shape[0], side * side)):
            x, y = (14 + 10 * (place - (side - 1) / 2) for place in divmod(at, side))
            yield tag("circle", cx=x, cy=y, r=3.5, fill_opacity=0.3)


def _step(source: Corner, target: Corner, kind: str) -> Element:
    """An edge to the next level. It slants, so that several edges meet a box at places of their own."""
    slant = max(-0.4 * _WIDTH, min(0.4 * _WIDTH, (target[0] - source[0]) / 2))
    x1, y1 = source[0] + _WIDTH / 2 + slant, source[1] + _HEIGHT
    x2, y2 = target[0] + _WIDTH / 2 - slant, target[1] - 2
    middle = (y1 + y2) / 2
    path = (
        f"M{x1:.0f} {y1:.0f}C{x1:.0f} {middle:.0f} {x2:.0f} {middle - 6:.0f} {x2:.0f} {y2:.0f}m-4-5l4 5 4-5"
    )
    return tag(
        "g",
        _line(path),
        _text(
            _cut(kind, _DETAIL_LETTERS),
            x2 + (-10 if slant < 0 else 10),
            middle + 4,
            11,
            "end" if slant < 0 else None,
        ),
    )


def _skip(source: Corner, target: Corner, side: int, lane: float, kind: str) -> Element:
    """An edge that passes layers by. It runs through the gaps between levels, so it crosses no box.

    `side` is -1 for a lane on the left, and 1 for one on the right.
    """
    shift, bend = _WIDTH / 2 + side * (_WIDTH / 2 - 16), 10 * side
    x1, y1, x2, y2 = source[0] + shift, source[1] + _HEIGHT, target[0] + shift, target[1] - 2
    path = (
        f"M{x1:.0f} {y1:.0f} q0 10 {bend} 10 H{lane - bend:.0f} q{bend} 0 {bend} 10 V{y2 - 24:.0f} "
        f"q0 10 {-bend} 10 H{x2 + bend:.0f} q{-bend} 0 {-bend} 10 v4 m-4 -5 l4 5 4 -5"
    )
    label = _text(
        _cut(kind, _NAME_LETTERS), lane + 8 * side, y1 + _BELOW + 8, 11, "end" if side < 0 else None
    )
    return tag("g", _line(path), label)


def _line(path: str) -> Element:
    return tag("path", d=path, fill="none", stroke="currentColor", stroke_width=1.3, opacity=0.45)


def _text(text: str, x: float, y: float, size: int, anchor: str | None = None) -> Element:
    return tag("text", text, x=x, y=y, font_size=size, text_anchor=anchor, opacity=0.72)


def _cut(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"
