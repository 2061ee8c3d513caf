"""Convolution, pooling, resizing, normalisation and attention."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.frontends.onnx.files import check_size
from netsharp.frontends.onnx.operators.shapes import axis_among
from netsharp.frontends.onnx.rules import Ints, Site, rule
from netsharp.graph import Array, Node, Slide
from netsharp.graph.node import require
from netsharp.nn import Tensor, where
from netsharp.nn import functional as F
from netsharp.nn.attention import join_heads, split_heads
from netsharp.nn.layers import convolve_windows, slide_along, spread_windows
from netsharp.nn.resampling import cubic, resample, taps, triangle
from netsharp.nn.shapes import move_axis

_MOST_TAPS = 1024


def _margins(auto_pad: str, total: int) -> tuple[int, int]:
    """Shares the padding between the two ends."""
    require(auto_pad in ("SAME_UPPER", "SAME_LOWER", "NOTSET", "VALID"), "auto_pad has no such value")
    return (total // 2, total - total // 2)[:: 1 if auto_pad == "SAME_UPPER" else -1]  # type: ignore[return-value]


def _windows(
    x: Tensor,
    kernel: Ints,
    strides: Ints | None,
    pads: Ints | None,
    dilations: Ints | None,
    auto_pad: str,
    ceil_mode: int = 0,
) -> tuple[list[Slide], Ints]:
    """The windows along each axis, and the padding after its end."""
    rank, slides, ends = len(kernel), [], []
    require(x.ndim == rank + 2, f"a kernel of {kernel} does not suit an input of {list(x.shape)}")
    pads = pads or [0] * 2 * rank
    axes = x.shape[2:], kernel, strides or [1] * rank, pads[:rank], pads[rank:], dilations or [1] * rank
    for size, k, stride, before, after, gap in zip(*axes, strict=True):
        if auto_pad not in ("NOTSET", ""):
            total = (math.ceil(size / stride) - 1) * stride + (k - 1) * gap + 1 - size
            before, after = _margins(auto_pad, max(total, 0) * (auto_pad != "VALID"))
        slides.append(slide_along(size, k, stride, before, gap, bool(ceil_mode), after))
        ends.append(after)
    return slides, ends


@rule("Conv")
def convolve(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    slides, _ = _windows(x, list(w.shape[2:]), strides, pads, dilations, auto_pad)
    require(x.shape[1] == group * w.shape[1], f"it takes {group * w.shape[1]} channels, not {list(x.shape)}")
    return convolve_windows(x.node, w.node, b, slides, group)


@rule("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    rank, slides, sizes = x.ndim - 2, [], []
    pads, ones = pads or [0] * 2 * rank, [1] * rank
    for at, slide in enumerate(
        map(Slide, w.shape[2:], x.shape[2:], strides or ones, [0] * rank, dilations or ones)
    ):
        whole = slide.stop + (output_padding[at] if output_padding else 0)
        before, size = pads[at], whole - pads[at] - pads[rank + at]
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[at - rank] if output_shape else slide.count * slide.stride
            before = _margins(auto_pad, max(whole - size, 0))[0]
        slides.append(replace(slide, first=-before))
        sizes.append(size)
    check_size(sizes)
    return spread_windows(x.node, w.node, b, slides, group, sizes)


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    site: Site,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Any:
    slides, _ = _windows(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    y = Tensor(g.max_pool(x.float().node, slides))
    if site.outputs == 1:
        return y.to(x)
    require(x.numel() <= 1 << 24, "the input is too large for its indices")
    numbers = Tensor(g.iota(x.numel())).float()
    if storage_order:  # the first axis of the image is then the quickest
        numbers = numbers.view(*x.shape[:2], *x.shape[:1:-1]).permute(0, 1, *range(x.ndim - 1, 1, -1))
    cells, places = (
        Tensor(g.unfold(z.float().view(x.shape).node, slides, -math.inf)).flatten(x.ndim)
        for z in (x, numbers)
    )
    return y.to(x), places.gather(-1, cells.argmax(-1, True)).squeeze(-1).long()


@rule("AveragePool", limit="without all of `ceil_mode`, `count_include_pad` and `dilations`")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Node:
    runtimes_differ = ceil_mode and count_include_pad and max(dilations or [1]) > 1
    require(not runtimes_differ, "ceil_mode, count_include_pad and dilations are not supported together")
    (slides, ends), node = _windows(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode), x.node
    if count_include_pad:  # The graph's mean skips its own padding, but counts real zeros.
        for axis, (slide, after) in enumerate(zip(slides, ends, strict=True), 2):
            node = g.pad(node, axis, -slide.first, after)
        slides = [replace(slide, first=0) for slide in slides]
    return g.mean_pool(node, slides)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Any:
    return x.mean(range(2, x.ndim), keepdim=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(range(2, x.ndim), keepdim=True)


# Resizing

_BY_SCALE = "up if it shrinks, and otherwise down"
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _centres(mode: str, old: int, new: int, scale: float, span: Array) -> Array:
    """Where each place of the result lies on the input's axis. `span` is the part of that to take."""
    counts = np.arange(new)
    match mode:
        case "asymmetric":
            return counts / scale
        case "tf_half_pixel_for_nn":
            return (counts + 0.5) / scale
        case "half_pixel" | "pytorch_half_pixel":
            return (counts + 0.5) / scale - 0.5 if new > 1 or mode == "half_pixel" else np.zeros(1)
        case "half_pixel_symmetric":
            return (counts + 0.5) / scale - 0.5 + (old - new / scale) / 2
        case "align_corners":
            return counts * (old - 1) / max(new - 1, 1)
    require(mode == "tf_crop_and_resize", "coordinate_transformation_mode has no such value")
    return np.asarray(
        (old - 1) * (np.linspace(span[0], span[1], new) if new > 1 else span.mean(keepdims=True))
    )


@rule("Upsample")
def upsample(x: Tensor, scales: Array, *, site: Site, mode: str = "nearest") -> Tensor:
    """This is also Resize in opset 10. Its rounding is ONNX Runtime's, since the standard names none."""
    settings: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": _BY_SCALE}
    return resize(x, None, scales, site=site, mode=mode, **settings)


@rule("Resize")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    site: Site,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if site.lowerer.opset < 11 and roi is not None:
        return upsample(x, roi, site=site, mode=mode)
    chosen = [axis_among(x.ndim, axis) for axis in axes or range(x.ndim)]
    olds = np.array([x.shape[axis] for axis in chosen])
    if sizes and chosen[0] == 0 and sizes[0] == site.lowerer.file_rows * x.shape[0]:
        sizes[0] = x.shape[0]
    factors = np.array(sizes) / olds if sizes else np.array(scales, np.float64)
    if sizes and keep_aspect_ratio_policy != "stretch":
        factors[:] = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy](factors)
    # A product in float32, as runtimes have it: 0.7 is then enough to make 7 of 10.
    news = np.floor(olds * factors + 0.5 if sizes else (olds * factors).astype(np.float32))
    check_size(shape := [int(size) for size in news])
    require(0 not in shape, "nothing is left of the input")
    is_crop = coordinate_transformation_mode == "tf_crop_and_resize"
    spans = np.reshape(roi, (2, -1)).T if is_crop and roi is not None else [np.array([0, 1])] * len(chosen)
    kernel, reach = (partial(cubic, a=cubic_coeff_a), 2) if mode == "cubic" else (triangle, 1)
    require(mode in ("nearest", "linear", "bilinear", "cubic"), "mode has no such value")
    y, is_outside = x.float().node, []
    # The last axis goes first, while the image is smallest, since no vector can run along it.
    for axis, old, new, scale, span in reversed(list(zip(chosen, olds, shape, factors, spans, strict=True))):
        if scale == 1 and list(span) == [0, 1]:
            continue
        stretch = max(1, 1 / scale) if antialias else 1
        require(stretch <= _MOST_TAPS and new * stretch <= 1 << 20, f"cannot resize {old:,} to {new:,}")
        centres = _centres(coordinate_transformation_mode, old, new, scale, span)
        if mode == "nearest":
            rounding = ("ceil" if scale < 1 else "floor") if nearest_mode == _BY_SCALE else nearest_mode
            y = resample(y, axis, _ROUNDINGS[rounding](centres.round(6))[:, None])
        else:
            places, weights = taps(centres, kernel, reach, stretch)
            if exclude_outside:
                weights = weights * ((places >= 0) & (places < old))
                weights /= weights.sum(1, keepdims=True)
            y = resample(y, axis, places, np.nan_to_num(weights))
        is_outside.append(((centres < 0) | (centres > old - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis)))
    for mask in is_outside if is_crop else ():
        y = where(mask, extrapolation_value, y).node
    return Tensor(y).to(x)


# Normalisation


@rule("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not training_mode:
        return F.batch_norm(x, mean, variance, scale, shift, eps=epsilon)
    own = [Tensor(y).view(-1) for y in g.batch_moments(x.node, (0, *range(2, x.ndim)))]
    running = (momentum * old + (1 - momentum) * new for old, new in zip((mean, variance), own, strict=True))
    return F.batch_norm(x, own[0], own[1], scale, shift, eps=epsilon), *running


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, shift, epsilon)


@rule("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, the scale and the shift had a value for each group."""
    scale, shift = (y.repeat_interleave(x.shape[1] // len(y)) for y in (scale, shift))
    return F.group_norm(x, num_groups, scale, shift, epsilon)


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axis = axis_among(x.ndim, axis)
    mean, variance = g.batch_moments(x.node, range(axis, x.ndim))
    return F.layer_norm(x, x.shape[axis:], scale, shift, epsilon), mean, 1 / g.sqrt(variance + epsilon)


@rule("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.rms_norm(x, x.shape[axis_among(x.ndim, axis) :], scale, epsilon)


@rule("LpNormalization")
def normalise(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "p must be 1 or 2")
    return F.normalize(x, p, axis, 1e-37)


@rule("LRN")
def response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    across = Slide(size, x.shape[1], 1, -((size - 1) // 2))
    return move_axis(g.response_norm(move_axis(x.node, 1, -1), [across], alpha, beta, bias), -1, 1)


@rule("Attention", limit="without a cache, a window or a soft cap")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Tensor:
    require(not softcap, "a soft cap is not supported")
    if are_joined := query.ndim == 3:
        query, key, value = map(split_heads, (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    require(mask is None or mask.shape[-1] == key.shape[2], "a mask for only some keys is not supported")
    are_shared = query.shape[1] != key.shape[1]
    y = F.scaled_dot_product_attention(query, key, value, mask, 0.0, bool(is_causal), scale, are_shared)
    return join_heads(y) if are_joined else y
