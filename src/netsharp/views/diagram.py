"""Draws the boxes of a network's layers as SVG, from its inputs at the top to its output."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from statistics import fmean
from typing import TypeAlias
from xml.etree.ElementTree import Element

from netsharp.views.charts import COLOURS
from netsharp.views.layers import Box, dimensions_text
from netsharp.views.markup import as_xml, tag
from netsharp.wording import counted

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
    detail = " · ".join(filter(None, (dimensions_text(box.shape) if box.shape else "auto", function)))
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
            _cut(box.name, _NAME_LETTERS + 6 * (not weights), keep_end="." in box.name),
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


def _cut(text: str, letters: int, keep_end: bool = False) -> str:
    """The end tells more of a module's path, such as `encoder.layers.0.linear1`."""
    if len(text) <= letters:
        return text
    return "…" + text[1 - letters :] if keep_end else text[: letters - 1] + "…"
