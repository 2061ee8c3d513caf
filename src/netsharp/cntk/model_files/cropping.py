"""The saved operation Crop. Without offsets, it keeps the part that lies over its second operand."""

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.function import Function
from netsharp.cntk.lowering import on_stand_ins
from netsharp.cntk.model_files.blocks import holding
from netsharp.cntk.model_files.steps import Fields
from netsharp.cntk.variables import Variable, walk
from netsharp.graph import Array
from netsharp.graph.node import require

Placing = tuple[Array, Array]
"""Across and down, cell n of one value lies over cell `scale * n + offset` of another."""

MOST_CROPS = 32
"""Without offsets, since each looks through all that comes before it."""
_MOST_ANCESTORS = 3000
_UNMOVED = np.ones(2), np.zeros(2)
_AXES = [-1, -2]


def crop(attributes: Fields, x: Variable, like: Variable, *equals: Variable) -> Variable:
    """`equals` may be an ancestor of each, which count as lying over each other."""
    require(min(len(x.shape), len(like.shape)) >= 2 and len(equals) in (0, 2), "it needs two images")
    with np.errstate(all="ignore"):
        offsets = given_offsets(attributes) or _offsets(x, like, equals)
    require(len(offsets) == 2 and min(offsets) >= 0, f"it cannot start at {offsets}")
    ends = [offset + like.shape[axis] for offset, axis in zip(offsets, _AXES, strict=True)]
    return ops.slice(x, _AXES, offsets, ends)


def given_offsets(attributes: Fields) -> list[int]:
    return attributes.per_axis("offset", int, default=[])


def _offsets(x: Variable, like: Variable, equals: tuple[Variable, ...]) -> list[int]:
    own, other = _over_ancestors(x), _over_ancestors(like)
    pairs = [*((y, y) for y in other), *([equals] if equals else [])]
    shared = [(own[a], other[b]) for a, b in pairs if a in own and b in other]
    require(bool(shared), "its operands don't come from one image")
    (scale, offset), (other_scale, other_offset) = shared[0]
    cells = (other_offset - offset) / scale
    require(np.allclose(scale / other_scale, 1) and np.isfinite(cells).all(), "its operands differ in scale")
    return [int(round(count, 6)) for count in cells.tolist()]


def _over_ancestors(x: Variable) -> dict[Variable, Placing]:
    """The nearest first."""
    placings, ancestors = {x: _UNMOVED}, walk([x])
    require(len(ancestors) <= _MOST_ANCESTORS, f"more than {_MOST_ANCESTORS:,} nodes come before it")
    for y in reversed(ancestors):
        if isinstance(y, Function) and y in placings:
            (scale, offset), (step, shift) = placings[y], _over_operand(y)
            followed = {ops.unpooling: y.inputs[:1], holding: y.inputs[-1:]}
            for image in followed.get(y.operation, y.inputs):
                if image.has_batch_axis:
                    placings.setdefault(image, (step * scale, step * offset + shift))
    return placings


def _over_operand(y: Function) -> Placing:
    if y.operation is ops.slice:
        starts = dict(zip(y.attributes["axis"], y.attributes["begin_index"], strict=True))
        return np.ones(2), np.array([starts.get(axis, 0) for axis in _AXES])
    is_inverse = y.operation in (ops.convolution_transpose, ops.unpooling)
    if not (is_inverse or y.operation in (ops.convolution, ops.pooling)):
        return _UNMOVED
    windows = max((getattr(node.op, "slides", ()) for node in g.walk([on_stand_ins(y)])), key=len)
    slides = [g.Slide(1, 1), *windows][:-3:-1]
    strides = np.array([slide.stride for slide in slides], float)
    centres = np.array([slide.first + (slide.kernel - 1) // 2 for slide in slides])
    return (1 / strides, -centres / strides) if is_inverse else (strides, centres)
