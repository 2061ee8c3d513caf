"""The saved operation Crop. Without offsets, it keeps the part that lies over its second operand."""

from fractions import Fraction

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.function import Function
from netsharp.cntk.lowering import on_stand_ins
from netsharp.cntk.model_files.steps import Fields
from netsharp.cntk.variables import Variable, walk
from netsharp.graph.convolution import ImageGradient
from netsharp.graph.node import require

Placing = tuple[Fraction, Fraction]
"""Along one axis, cell n of one value lies over cell `scale * n + offset` of another."""

_UNMOVED = Fraction(1), Fraction(0)
_AXES = (-1, -2)


def crop(attributes: Fields, x: Variable, like: Variable, *equals: Variable) -> Variable:
    """`equals` may be an ancestor of each, which count as lying over each other."""
    require(min(len(x.shape), len(like.shape)) >= 2 and len(equals) in (0, 2), "it needs two images")
    offsets = attributes.per_axis("offset", int, default=[])
    offsets = offsets or [_offset(x, like, equals, axis) for axis in _AXES]
    require(len(offsets) == 2 and min(offsets) >= 0, f"it cannot start at {offsets}")
    ends = [offset + like.shape[axis] for offset, axis in zip(offsets, _AXES, strict=True)]
    return ops.slice(x, list(_AXES), offsets, ends)


def _offset(x: Variable, like: Variable, equals: tuple[Variable, ...], axis: int) -> int:
    own, other = _over_ancestors(x, axis), _over_ancestors(like, axis)
    shared = [(own[y], other[y]) for y in other if y in own]
    shared += (
        [(own[equals[0]], other[equals[1]])] if equals and equals[0] in own and equals[1] in other else []
    )
    require(bool(shared), "its operands don't come from one image")
    (scale, offset), (other_scale, other_offset) = shared[0]
    require(scale == other_scale, "its operands have different resolutions")
    return int((other_offset - offset) / scale)


def _over_ancestors(x: Variable, axis: int) -> dict[Variable, Placing]:
    """The nearest first."""
    placings = {x: _UNMOVED}
    for y in reversed(walk([x])):
        if isinstance(y, Function) and y in placings:
            (scale, offset), (step, shift) = placings[y], _over_operand(y, axis)
            images = y.inputs[:1] if y.op_name == "Unpooling" else y.inputs
            for image in images:
                if image.has_batch_axis:
                    placings.setdefault(image, (step * scale, step * offset + shift))
    return placings


def _over_operand(y: Function, axis: int) -> Placing:
    if y.operation is ops.slice:
        starts = dict(zip(y.attributes["axis"], y.attributes["begin_index"], strict=True))
        return Fraction(1), Fraction(starts.get(axis, 0))
    for node in g.walk([on_stand_ins(y)]):
        if len(slides := getattr(node.op, "slides", ())) >= -axis:
            slide = slides[axis]
            stride, centre = Fraction(slide.stride), Fraction(slide.first + (slide.kernel - 1) // 2)
            is_inverse = isinstance(node.op, ImageGradient) or y.op_name == "Unpooling"
            return (1 / stride, -centre / stride) if is_inverse else (stride, centre)
    return _UNMOVED
