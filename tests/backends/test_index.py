"""Simplified index expressions keep their value."""

from hypothesis import given
from hypothesis import strategies as st

from netsharp.backends.native.ir.index import Axis, Index

AXES = [Axis("a", 7), Axis("b", 4), Axis("lane", 16)]
factors = st.sampled_from([1, 2, 3, 16, 20, 48, 64])
points = st.tuples(*(st.integers(0, axis.extent - 1) for axis in AXES))


@given(st.tuples(*[factors | factors.map(int.__neg__)] * 3), st.integers(-70, 70), factors, factors, points)
def test_division_twice_over_agrees_with_python(scales, offset, first, second, point):
    index = Index(offset, dict(zip(AXES, scales, strict=True)))
    number = offset + sum(scale * position for scale, position in zip(scales, point, strict=True))
    for part, wanted_part in zip(divmod(index, first), divmod(number, first), strict=True):
        for result, wanted in zip(divmod(part, second), divmod(wanted_part, second), strict=True):
            assert result.substituted(lambda axis: Index(point[AXES.index(axis)])) == Index(wanted)
            assert result.lowest <= wanted <= result.highest


def test_lanes_stay_side_by_side_through_a_division():
    a, _, lane = AXES
    panel, column = divmod(Index.of(a) * 16 + Index.of(lane), 64)
    assert lane not in panel.axes()
    assert column.terms[lane] == 1
    assert lane not in column.without(lane).axes()
