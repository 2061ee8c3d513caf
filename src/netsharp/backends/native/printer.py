"""Loop nests and schedules as text, and the switch that prints a program's forms as it is compiled.

With `NETSHARP_DUMP=graph,loops`, say, those forms go to standard error.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import ParamSpec

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.index import Atom, Axis, Division, Index
from netsharp.backends.native.ir.nests import (
    Apply,
    Buffer,
    Expr,
    Inside,
    Load,
    Lookup,
    Nest,
    Number,
    Position,
    Time,
)
from netsharp.backends.native.ir.stages import Schedule, Stage
from netsharp.backends.native.request import DUMP_VARIABLE
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.errors import NetsharpError
from netsharp.graph.printer import show_name, show_number
from netsharp.llvm.target import Target

FORMS = ("graph", "primitives", "loops", "schedule", "llvm", "assembly")
"""What can be printed, in the order in which it is made."""

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"less": "<", "less_equal": "<=", "equal": "==", "shift_right": ">>"}
_Arguments = ParamSpec("_Arguments")


def dump(
    form: str, show: Callable[_Arguments, str], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> None:
    """Prints what `show` makes of the arguments, if this form was asked for."""
    wanted = os.environ.get(DUMP_VARIABLE, "").replace(",", " ").split()
    if unknown := [name for name in wanted if name not in FORMS]:
        raise NetsharpError(f"{DUMP_VARIABLE} must list some of {', '.join(FORMS)}, not {unknown[0]!r:.60}")
    if form in wanted:
        print(f"== {form} ==\n{show(*args, **kwargs)}\n", file=sys.stderr)


def show_loops(nests: Sequence[Nest]) -> str:
    """Each nest as a loop over its axes. Indices are in the order in which the axes lie in memory."""
    names, lines = _buffer_names(nests), []
    for number, nest in enumerate(nests, 1):
        steps = f"{_steps(nest.loop)}, " if nest.loop else ""
        lines.append(f"nest {number}: {steps}{_loops(nest.axes) if nest.axes else 'once'}")
        lines += [f"    {line}" for line in _Body(nest, names).lines]
    return "\n".join(lines)


def show_schedule(schedule: Schedule, memory: MemoryPlan, target: Target) -> str:
    """How each nest of `show_loops` runs, in the order of running, and then where each buffer lies."""
    names = _buffer_names(schedule.nests, memory.slots)
    lines = [
        f"parts: {schedule.parts}, lanes: {target.lanes}, cycles for a batch: about {schedule.cycles:.0f}"
    ]

    def add(title: str, stages: Iterable[Stage]) -> None:
        lines.append(title)
        for stage in stages:
            written = ", ".join(dict.fromkeys(names[place.buffer] for place in stage.nest.writes()))
            how = "; ".join(_choices(stage, names, schedule.parts, target)) or "scalar"
            lines.append(f"    {_origin(stage.nest, schedule.nests)} -> {written}: {how}")

    if schedule.preparation:
        add("when the state is set:", schedule.preparation)
    for segment in schedule.segments:
        is_first = segment is schedule.segments[0]
        title = "for each batch" if is_first else "after a barrier" if schedule.parts > 1 else "then"
        for number, phase in enumerate(segment.phases):
            steps = f", {_steps(segment.loop)}" if segment.loop else ""
            add(f"after a barrier{' in the step' * bool(steps)}:" if number else f"{title}{steps}:", phase)
        lines += ["a barrier ends the step"] * segment.waits_for_step
    lines += ["a barrier ends the batch"] * schedule.waits_at_end
    lines.append("bytes of memory: " + ", ".join(f"{size} {arena}" for arena, size in memory.sizes.items()))
    for buffer, slot in memory.slots.items():
        layout, facts = slot.layout, [f"{buffer.dtype}{list(buffer.shape)} at {slot.arena} + {slot.offset}"]
        facts += [f"axes in the order {list(layout.order)}"] * (list(layout.order) != sorted(layout.order))
        facts += [f"padded to {list(layout.padded)}"] * (layout.padded != buffer.shape)
        facts += [f"packed in panels of {layout.panels.width}"] if layout.panels else []
        lines.append(f"    {names[buffer]}: {', '.join(facts)}")
    return "\n".join(lines)


def _origin(nest: Nest, nests: Sequence[Nest]) -> str:
    """Names a stage's nest, which may be one half of a nest whose reduction is split between threads."""
    for number, whole in enumerate(nests, 1):
        if nest.stores is whole.stores:
            return f"nest {number}" if nest is whole else f"nest {number} (total)"
        if nest.reduction and nest.reduction is whole.reduction:
            return f"nest {number} (partial sums)"
    raise AssertionError("every stage comes from a nest")


def _choices(stage: Stage, names: dict[Buffer, str], parts: int, target: Target) -> Iterator[str]:
    if stage.horizontal_axis:
        yield f"reduce in vectors along {stage.horizontal_axis.name}"
    if stage.vector_axis:
        yield f"vectorise {stage.vector_axis.name}"
    rows = cost_model.tile_rows(stage, stage.vectors, target.registers)
    if rows > 1 or stage.vectors > 1:
        along = f", rows along {stage.row_axis.name}" if stage.row_axis and rows > 1 else ""
        yield f"{'transpose ' * stage.transposes}tile {rows} x {stage.vectors * stage.lanes}{along}"
    if stage.skip:
        yield f"skip the zeros of {names[stage.skip.load.buffer]} along {stage.skip.axis.name}"
    if stage.split:
        yield f"split {stage.split.axis.name} into {stage.split.parts} x {stage.split.share}"
    elif parts > 1:
        yield "repeat in every part" if stage.replicated else "first part only"
    if stage.chunks:
        yield f"block the rows {stage.chunks.rows} at a time"
    if stage.lookahead:
        yield f"prefetch the next batch of {names[stage.lookahead.load.buffer]}"


def _steps(loop: Time) -> str:
    return f"at each time < {loop.extent}{' in reverse' * loop.reverse}"


def _loops(axes: Sequence[Axis]) -> str:
    ranges = (f"{a.name} < rows (up to {a.extent})" if a.is_batch else f"{a.name} < {a.extent}" for a in axes)
    return f"for {', '.join(ranges)}"


def _buffer_names(nests: Sequence[Nest], others: Iterable[Buffer] = ()) -> dict[Buffer, str]:
    """Buffers that have no name of their own are numbered as they are first written."""
    buffers = dict.fromkeys([*(x.buffer for nest in nests for x in nest.reads() + nest.writes()), *others])
    numbers = count()
    return {buffer: show_name(buffer.name) if buffer.name else f"t{next(numbers)}" for buffer in buffers}


class _Body:
    """The statements of a nest. An expression that is used twice gets a variable."""

    def __init__(self, nest: Nest, names: dict[Buffer, str]) -> None:
        self.lines: list[str] = []
        self._names, self._variables = names, dict[Expr, str]()
        self._uses = Counter(part for expr in {*nest.term(), *nest.epilogue()} for part in expr.parts())
        self._uses.update(store.value for store in nest.stores)
        if reduction := nest.reduction:
            term = self._text(reduction.term)
            reducer = reduction.reducer
            step = f"total += {term}" if reducer == "add" else f"total = {reducer}(total, {term})"
            self.lines = [_loops(reduction.axes), *(f"    {line}" for line in (*self.lines, step))]
        for store in nest.stores:
            place, value = self._text(store.place), self._text(store.value)
            self.lines.append(f"{place} {'+=' if nest.scatters else '='} {value}")

    def _text(self, expr: Expr, is_operand: bool = False) -> str:
        if expr in self._variables:
            return self._variables[expr]
        text = self._formula(expr)
        if isinstance(expr, Apply) and self._uses[expr] > 1:
            name = self._variables[expr] = f"v{len(self._variables)}"
            self.lines.append(f"{name} = {text}")
            return name
        return f"({text})" if is_operand and isinstance(expr, Apply) and expr.function in _OPERATORS else text

    def _formula(self, expr: Expr) -> str:
        match expr:
            case Number(_, number):
                return show_number(number)
            case Position(_, [index]):
                return f"index({self._index(index)})"
            case Inside(_, indices, sizes):
                tests = (f"0 <= {self._index(at)} < {size}" for at, size in zip(indices, sizes, strict=True))
                return f"({' and '.join(tests)})"
            case Load(_, indices, buffer):
                return self._names[buffer] + f"[{', '.join(map(self._index, indices))}]" * bool(indices)
            case Apply(_, function, operands) if function in _OPERATORS:
                return f" {_OPERATORS[function]} ".join(self._text(x, is_operand=True) for x in operands)
            case Apply(dtype, function, operands):
                return f"{dtype if function == 'cast' else function}({', '.join(map(self._text, operands))})"
        return "total"

    def _index(self, index: Index) -> str:
        terms = [self._atom(atom) + f"*{factor}" * (factor != 1) for atom, factor in index.terms.items()]
        return " + ".join(terms + [str(index.offset)] * bool(index.offset or not terms)).replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Division):
            dividend = self._index(atom.dividend)
            dividend = f"({dividend})" if len(atom.dividend.terms) > 1 or atom.dividend.offset else dividend
            return f"({dividend} {'%' if atom.is_remainder else '//'} {atom.divisor})"
        if isinstance(atom, Lookup):
            return f"clamp({self._text(atom.position)})"
        return atom.name if isinstance(atom, Axis) else "time"
