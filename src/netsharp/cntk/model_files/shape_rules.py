"""The rules for saved operations that name axes."""

from collections.abc import Callable, Sequence
from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.axis import Axis
from netsharp.cntk.errors import NO_SEQUENCES
from netsharp.cntk.model_files.saved_graph import (
    ALL_AXES,
    ALL_STATIC_AXES,
    END_OF_AXES,
    MOST_AXES,
    Fields,
    unsupported,
)
from netsharp.cntk.ops.legacy import with_rank
from netsharp.cntk.variables import InferredDimension, Variable
from netsharp.graph.node import require

_MOST_PIECES = 2000
"""Reversing or mirroring an axis, and choosing its largest values, add nodes for each place."""
_NAMED_AXES = {
    ALL_STATIC_AXES: Axis.all_static_axes(),
    ALL_AXES: Axis.all_axes(),
    "batch": Axis.default_batch_axis(),
}
_REDUCTIONS: dict[str, Callable[..., Variable]] = {
    **dict.fromkeys(("Sum", "Plus"), ops.reduce_sum),
    "Mean": ops.reduce_mean,
    "Max": ops.reduce_max,
    "Min": ops.reduce_min,
    "Prod": ops.reduce_prod,
    "LogSum": ops.reduce_log_sum_exp,
    "Argmax": ops.argmax,
    "Argmin": ops.argmin,
}


def _axis(saved: int | str) -> Any:
    if saved == "sequence":
        unsupported("an operation along a sequence", NO_SEQUENCES)
    if saved in _NAMED_AXES:
        return _NAMED_AXES[saved]
    require(isinstance(saved, int) and abs(saved) < MOST_AXES, f"there is no axis {saved!r:.20}")
    return -1 - int(saved)


def _axes(attributes: Fields, key: str = "axis") -> list[Any]:
    return list(map(_axis, _listed(attributes, key, int, str)))


def _listed(attributes: Fields, key: str, *kinds: type, default: Any = None) -> list[Any]:
    return attributes.per_axis(f"{key}Vec" if f"{key}Vec" in attributes else key, *kinds, default=default)


def _with_axes(x: Variable, axes: Sequence[Any]) -> Variable:
    """Give x enough axes for all of these."""
    return with_rank(x, max((-axis for axis in axes if isinstance(axis, int)), default=0))


def require_few(pieces: int, what: str) -> None:
    if pieces > _MOST_PIECES:
        unsupported(f"{what} of more than {_MOST_PIECES:,} places")


def _reshape(attributes: Fields, x: Variable) -> Variable:
    rank = len(x.shape)
    saved = (attributes.one("beginAxis", int, default=0), attributes.one("endAxis", int, default=END_OF_AXES))
    begin, end = (min(axis, rank) if axis >= 0 else axis + rank + 1 for axis in saved)
    shape = [max(size, InferredDimension) for size in attributes.per_axis("newShape", int)]
    return ops.reshape(x, shape[::-1], rank - end, rank - begin)


def _transpose(attributes: Fields, x: Variable) -> Variable:
    if "axisVec" in attributes:
        order = _axes(attributes)
        return ops.transpose(_with_axes(x, order), order[::-1])
    pair = [_axis(attributes.one(key, int, str)) for key in ("axis1", "axis2")]
    return ops.swapaxes(_with_axes(x, pair), *pair)


def _slice(attributes: Fields, x: Variable) -> Variable:
    axes = _axes(attributes)
    begins, ends = (_listed(attributes, key, int) for key in ("beginIndex", "endIndex"))
    strides = _listed(attributes, "sliceStrides", int, default=[1] * len(axes))
    x = _with_axes(x, axes)
    for axis, stride in zip(axes, strides, strict=False):
        if stride < 0 and isinstance(axis, int) and axis < len(x.shape):
            require_few(x.shape[axis], "a backward slice")
    return ops.slice(x, axes, begins, ends, strides)


def _reduce(attributes: Fields, x: Variable) -> Variable:
    kind, axes = attributes.one("reductionOpName", str), _axes(attributes)
    if kind not in _REDUCTIONS:
        unsupported(f"the reduction {kind!r:.40}")
    x = _with_axes(x, axes)
    y = _REDUCTIONS[kind](x, axes[0] if len(axes) == 1 else axes)
    gone = [axis for axis in axes if isinstance(axis, int)]
    return (
        ops.squeeze(y, gone)
        if gone and not attributes.one("reductionKeepDimensions", bool, default=True)
        else y
    )


def _pad(attributes: Fields, x: Variable) -> Variable:
    heads, feet = (attributes.per_axis(key, int)[::-1] for key in ("paddingHead", "paddingFoot"))
    require(len(heads) == len(feet), "it pads more axes at one end than at the other")
    mode = attributes.one("paddingMode", int)
    require_few(0 if mode == ops.CONSTANT_PAD else max([0, *heads, *feet]), "mirrored padding")
    fill = attributes.one("paddingConstantValue", float, default=0.0)
    return ops.pad(x, list(zip(heads, feet, strict=True)), mode, fill)


def _top(attributes: Fields, x: Variable) -> Variable:
    count, output = attributes.one("numItems", int), attributes.one("output", int)
    require_few(count, "a TopK")
    require(output < 2, f"it has no output {output}")
    outputs = ops.top_k(x, count, _axis(attributes.one("axis", int))).outputs
    return outputs[int(output)]


def _one_hot(attributes: Fields, x: Variable) -> Variable:
    axis = _axis(attributes.one("onehotAxis", int, default=0))
    return ops.one_hot(x, attributes.one("numClass", int), axis=axis)


def _squeeze(attributes: Fields, x: Variable) -> Variable:
    return ops.squeeze(x, _axes(attributes) if "axisVec" in attributes else None)


RULES: dict[str, Callable[..., Variable]] = {
    "Reshape": _reshape,
    "TransposeAxes": _transpose,
    "Slice": _slice,
    "Splice": lambda attributes, *parts: ops.splice(*parts, axis=_axis(attributes.one("axis", int, str))),
    "ReduceElements": _reduce,
    "Pad": _pad,
    "TopK": _top,
    "OneHot": _one_hot,
    "Squeeze": _squeeze,
    "Gather": lambda attributes, indices, reference: ops.gather(reference, indices),
}
