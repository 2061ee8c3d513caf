"""Tiles that compare a few rows with many. The many are packed into strips of [column, row], a tile wide."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from netsharp.llvm.builder import REAL
from netsharp.llvm.intrinsics import transposed
from netsharp.llvm.routines.language import Code, Memory, Term
from netsharp.llvm.target import Target

Form: TypeAlias = Literal["product", "euclidean", "manhattan"]

TILE_ROWS = 6
TERMS: dict[Form, Callable[[Term, Term], Term]] = {
    "product": lambda a, b: a * b,
    "euclidean": lambda a, b: (a - b) * (a - b),
    "manhattan": lambda a, b: abs(a - b),
}
"""What each column adds to the sum for two rows."""


def strip_width(target: Target) -> int:
    """The number of rows in a strip, such that a tile's sums take three quarters of the registers."""
    return target.lanes * target.registers // 8


def tile(
    code: Code, rows: Sequence[Memory], strip: Memory, depth: Term, form: Form, start: Term
) -> list[Term]:
    """Gives, for each of `rows`, its sums with the rows of the strip. `start` is as wide as the strip."""
    with code.scope():
        sums = [code.variable(start) for _ in rows]
        with code.loop(depth) as column:
            others = strip.vector(column * start.lanes, start.lanes)
            for total, row in zip(sums, rows, strict=True):
                total.add(TERMS[form](row[column], others))
    return [total.now for total in sums]


def pack(
    code: Code, row: Callable[[Term], Memory], depth: Term, strip: Memory, centre: Memory | None
) -> None:
    """Fills a strip with `row(0)`, `row(1)` and so on, less the centre."""
    width, lanes = strip_width(code.target), code.lanes
    with code.loop(width, step=lanes) as first:
        rows = [row(first + lane) for lane in range(lanes)]

        def transpose(at: Term, read: Callable[[Memory], Term]) -> None:
            offset = read(centre) if centre else 0
            square = transposed(code.f, [(read(source).to(REAL) - offset).value for source in rows])
            for lane, column in enumerate(square):
                with code.when(at + lane < depth):
                    strip[(at + lane) * width + first] = Term(code.f, column)

        code.along(depth, lanes, transpose)
