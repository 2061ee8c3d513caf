"""Curves, bars and scatter plots that need no script and no style sheet.

Places are percentages, so a chart fills any width while its text keeps its size and the page's colour.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING, TypeAlias
from xml.etree.ElementTree import Element

import numpy as np

from netsharp.data.schema import Column
from netsharp.graph import Array
from netsharp.options import Task
from netsharp.views.markup import Child, tag

if TYPE_CHECKING:  # explaining a model needs none of training
    from netsharp.training import Epoch

Point: TypeAlias = tuple[float, float]

COLOURS = ("#6366f1", "#e8833a", "#12a594", "#d6409f", "#8e9a1f", "#3b9ede")
"""Each of these stands out on white and on black."""
SCORE_TITLES = {"classify": "Validation accuracy", "regress": "Validation RMSE"}
_MOST_POINTS = 400
_MOST_DOTS = 1500
_TICKS = 5
_SKIPPED_PART = 20


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    step: float
    is_share: bool = False
    column: Column | None = None

    @staticmethod
    def around(low: float, high: float, is_share: bool = False, least_step: float = 0) -> "_Axis":
        """An axis that covers this range, and starts and ends on round numbers."""
        rough = max((high - low) / _TICKS, least_step, abs(high) * 1e-6) if high > low else abs(high) / 10
        unit = 10 ** math.floor(math.log10(rough or 1))
        step = max(next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough), least_step)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return _Axis(min(first, last - 1) * step, last * step, step, is_share)

    def percent(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)

    def ticks(self) -> Iterable[tuple[float, str]]:
        """Each tick's place and text."""
        for count in range(
            math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9) + 1
        ):
            value = count * self.step
            yield self.percent(value), f"{100 * value:.6g}%" if self.is_share else self._text(value)

    def _text(self, value: float) -> str:
        if self.column:
            return self.column.spelled(value, "{:.6g}".format)
        size, suffix = (1e6, "M") if self.step >= 5e5 else (1e3, "k") if self.step >= 1e4 else (1, "")
        return f"{value / size:,.7g}{suffix}" if value else "0"


def curves(histories: Mapping[str, Sequence["Epoch"]], task: Task, epochs: int = 0) -> Element:
    """The loss beside the validation score, with a line for each history, out of `epochs` planned."""
    last = max(2, epochs, *map(len, histories.values()))
    across = _Axis(1, last, _Axis.around(0, last, least_step=1).step)
    losses = {name: [epoch.loss for epoch in history] for name, history in histories.items()}
    scores = {
        name: [epoch.validation_score for epoch in history if epoch.validation_score is not None]
        for name, history in histories.items()
    }
    charts = [_lines("Training loss", losses, across, from_zero=True)]
    if any(scores.values()) or not any(losses.values()):
        charts.append(_lines(SCORE_TITLES[task], scores, across, is_share=task == "classify"))
    legend = _legend(list(histories)) if len(histories) > 1 else None
    return side_by_side(charts, legend)


def scatter(actual: Array, predicted: Array) -> Element:
    chosen = _evenly(actual.size, _MOST_DOTS)
    actual, predicted = actual.reshape(-1)[chosen], predicted.reshape(-1)[chosen]
    axis = _Axis.around(float(min(actual.min(), predicted.min())), float(max(actual.max(), predicted.max())))
    dots = (
        tag("circle", cx=f"{axis.percent(x):.2f}%", cy=f"{100 - axis.percent(y):.2f}%", r=2.5)
        for x, y in zip(actual.tolist(), predicted.tolist(), strict=True)
    )
    marks = [
        _diagonal(),
        tag("g", dots, fill=COLOURS[0], fill_opacity=0.6 if len(chosen) < _MOST_DOTS / 4 else 0.3),
    ]
    return _chart("Predicted", "Actual", axis, axis, marks, 300)


def graph(
    title: str,
    below: str,
    lines: Mapping[str, Sequence[Point]],
    shares: tuple[bool, bool],
    dots: Sequence[Point] = (),
    ranges: Sequence[tuple[float, float]] = (),
    is_whole: bool = False,
    column: Column | None = None,
    reach: Sequence[float] = (),
) -> Element:
    """Lines and dots. `shares` says which axes show percentages, and with `is_whole` both go from 0 to 1.

    Dots with `ranges` get bars and a diagonal to be read against. A `column` spells the ticks below.
    The upright axis also covers the values of `reach`.
    """
    points = [(0, 0), (1, 1)] if is_whole else [point for line in lines.values() for point in line]
    points += [(points[0][0], y) for y in reach]
    across, up = (
        _Axis.around(min(x), max(x), is_share)
        for x, is_share in zip(zip(*points, strict=True), shares, strict=True)
    )
    if column:
        across = replace(across, column=column, step=across.step * (2 if column.kind == "date" else 1))
    marks: list[Child] = [_paths(lines, across, up), _diagonal() if ranges else None]
    for (x, _), (low, high) in zip(dots, ranges, strict=False):
        ends = {"y1": f"{100 - up.percent(low):.2f}%", "y2": f"{100 - up.percent(high):.2f}%"}
        place = f"{across.percent(x):.2f}%"
        marks.append(tag("line", x1=place, x2=place, stroke=COLOURS[0], stroke_width=2, opacity=0.45, **ends))
    marks += [_dot(point, across, up, COLOURS[1 if lines else 0]) for point in dots]
    chart = _chart(title, below, across, up, marks, 240 if is_whole else 150)
    chart.extend([_legend(list(lines))] * (len(lines) > 1))
    return chart


def bars(lines: Sequence[tuple[str, float, str]]) -> Element:
    """A name, a bar and a text for each value. The bars start at 0, unless all values are below it."""
    values = [value for _, value, _ in lines]
    low = 0 if max(values, default=0) >= 0 else 1.1 * min(values)
    span, cells = max(values, default=0) - low or 1, []
    for name, value, text in lines:
        width = f"width:{100 * max(0, value - low) / span:.1f}%"
        bar = tag("div", style=f"{width};height:12px;border-radius:3px;background:{COLOURS[0]}")
        cells += [tag("span", name), tag("div", bar), tag("span", text, style="text-align:right;opacity:.75")]
    layout = (
        "display:grid;grid-template-columns:fit-content(40%) 1fr max-content;gap:5px 12px;align-items:center"
    )
    return tag("div", cells, style=f"{layout};font-size:13px;font-variant-numeric:tabular-nums")


def side_by_side(*charts: Child) -> Element:
    return tag("div.curves", charts, style="display:flex;flex-wrap:wrap;gap:8px 28px")


def _lines(
    title: str,
    series: Mapping[str, Sequence[float]],
    across: _Axis,
    from_zero: bool = False,
    is_share: bool = False,
) -> Element:
    # The first epochs are left off the scale, or they would flatten the differences between the rest.
    values = [value for line in series.values() for value in line[len(line) // _SKIPPED_PART :]] or [0, 1]
    up = _Axis.around(min(0, *values) if from_zero else min(values), max(values), is_share)
    lines = {
        name: [(at + 1, line[at]) for at in _evenly(len(line)).tolist()] for name, line in series.items()
    }
    ends = [
        _dot(line[-1], across, up, colour) for line, colour in zip(lines.values(), cycle(COLOURS)) if line
    ]
    return _chart(title, "Epoch", across, up, [_paths(lines, across, up), *ends[::-1]], 170)


def _paths(lines: Mapping[str, Sequence[Point]], across: _Axis, up: _Axis) -> Element:
    paths = []
    for (name, line), colour in zip(lines.items(), cycle(COLOURS)):
        points = " ".join(f"{across.percent(x):.2f},{100 - up.percent(y):.2f}" for x, y in line)
        paths.append(
            tag(
                "polyline",
                tag("title", name),
                points=points,
                stroke=colour,
                vector_effect="non-scaling-stroke",
            )
        )
    drawn = tag("g", paths[::-1], fill="none", stroke_width=2, stroke_linejoin="round")
    return tag("svg", drawn, y="-2%", height="104%", viewBox="0 -2 100 104", preserveAspectRatio="none")


def _dot(point: Point, across: _Axis, up: _Axis, colour: str) -> Element:
    x, y = across.percent(point[0]), 100 - up.percent(point[1])
    return tag("circle", cx=f"{x:.2f}%", cy=f"{y:.2f}%", r=3.5, fill=colour)


def _diagonal() -> Element:
    return tag(
        "line", x1=0, y1="100%", x2="100%", y2=0, stroke="currentColor", opacity=0.5, stroke_dasharray="4"
    )


def _chart(title: str, below: str, across: _Axis, up: _Axis, marks: Child, height: int) -> Element:
    rules, texts = [], [tag("text", below, x="50%", y="100%", dy=36, text_anchor="middle")]
    for place, text in up.ticks():
        y = f"{100 - place:.2f}%"
        rules.append(tag("line", x1=0, x2="100%", y1=y, y2=y))
        texts.append(tag("text", text, x=-8, y=y, dy=4, text_anchor="end"))
    for place, text in across.ticks():
        texts.append(tag("text", text, x=f"{place:.2f}%", y="100%", dy=18, text_anchor="middle"))
    plot = tag(
        "svg",
        tag("g", rules, stroke="currentColor", opacity=0.12),
        tag("g", texts, fill="currentColor", opacity=0.7, font_size=11),
        marks,
        width="100%",
        height=height,
        role="img",
        aria_label=f"{title} against {below.lower()}" if below else f"The answer against {title}",
        style="display:block;overflow:visible",
    )
    return tag(
        "figure",
        tag("figcaption", title, style="font-size:13px;font-weight:600"),
        tag("div", plot, style="padding:16px 14px 42px 46px"),
        style="flex:1 1 280px;min-width:0;margin:0",
    )


def _legend(names: Sequence[str]) -> Element:
    entries = (
        tag("span", tag("span", "● ", style=f"color:{COLOURS[number % len(COLOURS)]}"), name)
        for number, name in enumerate(names)
    )
    return tag("div", entries, style="flex:100%;display:flex;flex-wrap:wrap;gap:4px 20px;font-size:13px")


def _evenly(count: int, most: int = _MOST_POINTS) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
