"""Linear layers, embeddings, convolution, pooling and dropout, as functions and as modules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from netsharp import graph as g
from netsharp.graph import Node, Shape, Slide
from netsharp.graph.convolution import ImageGradient
from netsharp.graph.node import require, show_shape
from netsharp.nn import init
from netsharp.nn.functions import rand, where, zeros
from netsharp.nn.modules import FunctionModule, Module
from netsharp.nn.resampling import resample
from netsharp.nn.shapes import fixed_size, matmul
from netsharp.nn.tensors import Parameter, Tensor, as_node, as_tensor, expect_range, real

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AvgPool1d",
    "AvgPool2d", "AvgPool3d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "Dropout",
    "Dropout1d", "Dropout2d", "Embedding", "Flatten", "Identity", "Linear", "MaxPool1d", "MaxPool2d",
    "MaxPool3d", "Unflatten",
]  # fmt: skip

Sizes: TypeAlias = int | Sequence[int]
"""A size for each axis of an image, or one for them all."""


class _Weighted(Module):
    """A layer whose weight is [outputs, inputs, *kernel], with a bias for each output."""

    def __init__(self, shape: Shape, bias: bool) -> None:
        self.weight = Parameter(zeros(shape))
        self.bias = Parameter(zeros(shape[0])) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, matrix = real(input), real(weight)
    wanted, hint = matrix.shape[-1], "; the first axis is the batch" * (len(x.shape) == 1)
    require(x.shape[-1:] == (wanted,), f"the input must be [..., {wanted}], not {show_shape(x.shape)}{hint}")
    product = matmul(x, g.matrix_transpose(matrix))
    return Tensor(product if bias is None else product + real(bias))


class Linear(_Weighted):
    _shown = ("in_features", "out_features")

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, *, sparse: bool = False
) -> Tensor:
    """The rows of `weight` at these indices. The row at `padding_idx` gets no gradient.

    `sparse` changes nothing: the compiler skips the other rows whenever the optimiser leaves them alone.
    """
    indices, table = as_node(input), real(weight)
    expect_range(indices, table.shape[0], "an embedding")
    rows = g.gather(table, indices)
    if padding_idx is None:
        return Tensor(rows)
    is_padding = g.reshape(g.equal(indices, padding_idx % table.shape[0]), (*indices.shape, 1))
    return where(is_padding, g.stop_gradient(rows), rows)


class Embedding(Module):
    _shown = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, sparse: bool = False
    ) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        inside = -num_embeddings <= (padding_idx or 0) < num_embeddings
        require(inside, f"padding_idx is {padding_idx}, but there are {num_embeddings} embeddings")
        self.weight = Parameter(zeros(num_embeddings, embedding_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None, *, sparse: bool = False
    ) -> Self:
        weight = Parameter(embeddings, requires_grad=not freeze)
        layer = cls(weight.shape[0], weight.shape[1], padding_idx)
        layer.weight = weight
        return layer

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)


def one_hot(tensor: Tensor, num_classes: int) -> Tensor:
    expect_range(as_node(tensor), num_classes, "one_hot")
    # As a lookup, since a model and its exports refuse an index outside the table that it looks up.
    numbers = g.gather(g.iota(num_classes), g.cast(as_node(tensor), "int32"))
    return Tensor(g.one_hot(numbers, num_classes)).long()


# Convolution and pooling


def _each(rank: int, name: str, value: Sizes, least: int = 1) -> Shape:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    fits = len(sizes) == rank and all(isinstance(size, int | np.integer) and size >= least for size in sizes)
    require(fits, f"{name} must be an integer of at least {least}, or {rank} of them, not {value!r}")
    return tuple(map(int, sizes))


def _images(input: Tensor, rank: int, channels: int | None = None) -> Node:
    x = real(input)
    wanted = (
        f"[batch, {channels or 'channels'}, {('length', 'height, width', 'depth, height, width')[rank - 1]}]"
    )
    fits = len(x.shape) == rank + 2 and channels in (None, x.shape[1]) and min(x.shape[1:]) > 0
    require(fits, f"the input must be {wanted}, not {show_shape(x.shape)}")
    return x


def slide_along(
    size: int,
    kernel: int,
    stride: int,
    padding: int,
    dilation: int,
    ceil_mode: bool = False,
    after: int | None = None,
) -> Slide:
    """As many windows as fit in an axis. `after` is the padding at its end, where that differs."""
    after = padding if after is None else after
    room = size + padding + after - (kernel - 1) * dilation - 1 + (stride - 1) * ceil_mode
    require(room >= 0, f"a kernel of {kernel} does not fit in a size of {size} with a padding of {padding}")
    count = room // stride + 1
    # Rounding up adds no window that would start in the padding.
    count -= ceil_mode and (count - 1) * stride >= size + padding
    return Slide(kernel, count, stride, -padding, dilation)


def convolve_windows(
    x: Node, filters: Node, bias: Tensor | None, slides: Sequence[Slide], groups: int
) -> Tensor:
    """Convolves [batch, channels, *sizes] with [maps, channels / groups, *kernel], at any windows."""
    (maps, channels, *kernel), slides = filters.shape, list(slides)
    for at, slide in enumerate(slides):
        before, after = max(-slide.first, 0), max(slide.stop - x.shape[2 + at], 0)
        if max(before, after) > (slide.kernel - 1) * slide.dilation:  # no window may be all padding
            x, slides[at] = g.pad(x, 2 + at, before, after), replace(slide, first=slide.first + before)
    y = g.convolve_groups(
        g.reshape(x, (x.shape[0], groups, channels, *x.shape[2:])),
        g.reshape(filters, (groups, maps // groups, channels, *kernel)),
        slides,
    )
    return _with_bias(y, bias)


def spread_windows(
    x: Node, filters: Node, bias: Tensor | None, slides: Sequence[Slide], groups: int, sizes: Sequence[int]
) -> Tensor:
    """The transpose of `convolve_windows`: each place of x spreads over its window in an image of `sizes`."""
    (channels, maps, *kernel), slides = filters.shape, list(slides)
    for at, (slide, size) in enumerate(zip(slides, sizes, strict=True)):
        # Windows that miss the image are left out.
        first = max(0, -((slide.first + (slide.kernel - 1) * slide.dilation) // slide.stride))
        stop = min(slide.count, (size - 1 - slide.first) // slide.stride + 1)
        x = g.slice_axis(x, 2 + at, first, stop)
        slides[at] = replace(slide, count=stop - first, first=slide.first + first * slide.stride)
    y = ImageGradient(tuple(slides), tuple(sizes))(
        g.reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:])),
        g.reshape(filters, (groups, channels // groups, maps, *kernel)),
    )
    return _with_bias(y, bias)


def _with_bias(grouped: Node, bias: Tensor | None) -> Tensor:
    rows, groups, maps, *sizes = grouped.shape
    y = g.reshape(grouped, (rows, groups * maps, *sizes))
    return Tensor(y if bias is None else y + g.reshape(real(bias), (groups * maps, *[1] * len(sizes))))


def _convolution(rank: int) -> Callable[..., Tensor]:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        filters = real(weight)
        require(len(filters.shape) == rank + 2, f"the weight must have {rank + 2} axes")
        _, channels, *kernel = filters.shape
        x = _images(input, rank, channels * groups)
        strides, dilations = _each(rank, "stride", stride), _each(rank, "dilation", dilation)
        require(padding != "same" or max(strides) == 1, 'padding="same" needs a stride of 1')
        paddings = _each(rank, "padding", 0 if padding in ("same", "valid") else padding, least=0)  # type: ignore[arg-type]
        slides = [
            Slide(k, size, 1, -((k - 1) * gap // 2), gap)
            if padding == "same"
            else slide_along(size, k, step, margin, gap)
            for size, k, step, margin, gap in zip(
                x.shape[2:], kernel, strides, paddings, dilations, strict=True
            )
        ]
        return convolve_windows(x, filters, bias, slides, groups)

    return convolve


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        filters = real(weight)
        require(len(filters.shape) == rank + 2, f"the weight must have {rank + 2} axes")
        x = _images(input, rank, filters.shape[0])
        strides, dilations = _each(rank, "stride", stride), _each(rank, "dilation", dilation)
        firsts = [-margin for margin in _each(rank, "padding", padding, least=0)]
        slides = list(map(Slide, filters.shape[2:], x.shape[2:], strides, firsts, dilations))
        extras = _each(rank, "output_padding", output_padding, least=0)
        sizes = [slide.stop + slide.first + extra for slide, extra in zip(slides, extras, strict=True)]
        require(min(sizes) > 0, f"padding={padding} leaves nothing of the result")
        return spread_windows(x, filters, bias, slides, groups, sizes)

    return conv_transpose


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))


class _Conv(_Weighted):
    _rank: ClassVar[int]
    _shown: tuple[str, ...] = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
    )
    padding_mode = "zeros"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        is_known = padding_mode == "zeros" or (
            padding_mode in _PADDING_MODES and not isinstance(padding, str)
        )
        require(is_known, f"padding_mode={padding_mode!r} is not supported with padding={padding!r}")
        if padding_mode != "zeros":  # a checkpoint lists a module's settings, and older ones lack this
            self.padding_mode = padding_mode
        divides = groups > 0 and in_channels % groups == out_channels % groups == 0
        require(
            divides, f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}"
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = _each(self._rank, "kernel_size", kernel_size)
        self.stride = _each(self._rank, "stride", stride)
        self.dilation = _each(self._rank, "dilation", dilation)
        self.padding = padding if isinstance(padding, str) else _each(self._rank, "padding", padding, least=0)
        super().__init__((out_channels, in_channels // groups, *self.kernel_size), bias)

    def forward(self, input: Tensor) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, np.repeat(padding[::-1], 2).tolist(), self.padding_mode), 0
        settings = self.stride, padding, self.dilation, self.groups
        return _convolution(self._rank)(input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class Conv3d(_Conv):
    _rank = 3


class _ConvTranspose(_Conv):
    _shown = (*_Conv._shown, "output_padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
    ) -> None:
        # The weight is that of the convolution which goes the other way.
        super().__init__(out_channels, in_channels, kernel_size, stride, padding, dilation, groups, False)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.output_padding = _each(self._rank, "output_padding", output_padding, least=0)
        self.bias = Parameter(zeros(out_channels)) if bias else None
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _transposed_convolution(self._rank)(input, self.weight, self.bias, *settings)


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


def _pooling_slides(
    x: Node, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Slide]:
    rank = len(x.shape) - 2
    kernel, paddings = _each(rank, "kernel_size", kernel_size), _each(rank, "padding", padding, least=0)
    fits = all(2 * margin <= size for margin, size in zip(paddings, kernel, strict=True))
    require(fits, f"padding={padding} must be at most half of kernel_size={kernel_size}")
    strides, dilations = _each(rank, "stride", stride or kernel), _each(rank, "dilation", dilation)
    axes = zip(x.shape[2:], kernel, strides, paddings, dilations, strict=True)
    return [slide_along(*axis, ceil_mode=bool(ceil_mode)) for axis in axes]


def _max_pooling(rank: int) -> Callable[..., Tensor]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> Tensor:
        x = _images(input, rank)
        return Tensor(g.max_pool(x, _pooling_slides(x, kernel_size, stride, padding, dilation, ceil_mode)))

    return max_pool


def _average_pooling(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Tensor:
        x = _images(input, rank)
        slides = _pooling_slides(x, kernel_size, stride, padding, 1, ceil_mode)
        if count_include_pad:  # The graph's mean skips its own padding, but counts real zeros.
            for axis, slide in enumerate(slides, 2):
                x = g.pad(x, axis, -slide.first, -slide.first)
            slides = [Slide(slide.kernel, slide.count, slide.stride) for slide in slides]
        return Tensor(g.mean_pool(x, slides))

    return avg_pool


def _adaptive_pooling(
    rank: int, reduce: Callable[..., Node], pool: Callable[..., Node]
) -> Callable[..., Tensor]:
    def adaptive_pool(input: Tensor, output_size: Any) -> Tensor:
        x = _images(input, rank)
        if isinstance(output_size, Sequence) and len(output_size) == rank:
            output_size = [new or old for new, old in zip(output_size, x.shape[2:], strict=True)]
        pairs = list(zip(x.shape[2:], _each(rank, "output_size", output_size), strict=True))
        if reduce is g.reduce_mean and all(count == 1 for _, count in pairs):
            return Tensor(reduce(x, range(2, 2 + rank), keepdims=True))
        if not any(size % count for size, count in pairs):
            return Tensor(pool(x, [Slide(size // count, count, size // count) for size, count in pairs]))
        for axis, (size, count) in enumerate(pairs, 2):
            spans = [(n * size // count, math.ceil((n + 1) * size / count)) for n in range(count)]
            x = g.concat([reduce(g.slice_axis(x, axis, *span), axis, keepdims=True) for span in spans], axis)
        return Tensor(x)

    return adaptive_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pooling, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_average_pooling, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d = (_adaptive_pooling(n, g.reduce_max, g.max_pool) for n in (1, 2))
adaptive_avg_pool1d, adaptive_avg_pool2d = (_adaptive_pooling(n, g.reduce_mean, g.mean_pool) for n in (1, 2))


class MaxPool1d(FunctionModule):
    function = max_pool1d


class MaxPool2d(FunctionModule):
    function = max_pool2d


class MaxPool3d(FunctionModule):
    function = max_pool3d


class AvgPool1d(FunctionModule):
    function = avg_pool1d


class AvgPool2d(FunctionModule):
    function = avg_pool2d


class AvgPool3d(FunctionModule):
    function = avg_pool3d


class AdaptiveMaxPool1d(FunctionModule):
    function = adaptive_max_pool1d


class AdaptiveMaxPool2d(FunctionModule):
    function = adaptive_max_pool2d


class AdaptiveAvgPool1d(FunctionModule):
    function = adaptive_avg_pool1d


class AdaptiveAvgPool2d(FunctionModule):
    function = adaptive_avg_pool2d


_PADDING_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
"""NumPy's names for them."""


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    """`pad` has a pair of widths, before and after, for each axis from the last backwards.

    A negative width crops.
    """
    modes = ", ".join(["constant", *_PADDING_MODES])
    require(mode == "constant" or mode in _PADDING_MODES, f"mode must be one of {modes}, not {mode!r}")
    require(len(pad) % 2 == 0, f"pad needs two widths for each axis, not {list(pad)}")
    x = as_node(input)
    inside = g.broadcast(g.constant(1), x.shape)
    for number, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if before == after == 0:
            continue
        size, widths = fixed_size(x, -number), (max(before, 0), max(after, 0))
        kept = max(-before, 0), size + sum(widths) - max(-after, 0)
        if mode == "constant":
            x, inside = (g.slice_axis(g.pad(y, -number, *widths), -number, *kept) for y in (x, inside))
        else:
            places = np.pad(np.arange(size), widths, _PADDING_MODES[mode])[slice(*kept)]
            x = resample(x, -number, places[:, None])
    if mode != "constant" or not (isinstance(value, Tensor) or value):
        return Tensor(x)
    return Tensor(g.select(inside > 0, x, g.cast(as_node(value), x.dtype)))


# Dropout, and layers that only rearrange


def _dropout(shared_axes: int) -> Callable[..., Tensor]:
    def drop(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """Zero each value or channel with the chance `p`, and scale the rest to keep the mean."""
        require(0 <= p <= 1, f"the dropout probability p must be from 0 to 1, not {p}")
        x = as_tensor(input)
        if shared_axes:
            _images(x, shared_axes)
        if not (training and p):
            return x
        draws = rand(*x.shape[: x.ndim - shared_axes], *[1] * shared_axes)
        result = where(draws < p, 0, x * (1 / (1 - p) if p < 1 else 0.0))
        return x.become(result) if inplace else result

    return drop


dropout, dropout1d, dropout2d = map(_dropout, range(3))


class Dropout(Module):
    _shown = ("p",)
    _shared_axes = 0
    """How many of the last axes are dropped together."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return _dropout(self._shared_axes)(input, self.p, self.training, self.inplace)


class Dropout1d(Dropout):
    _shared_axes = 1


class Dropout2d(Dropout):
    _shared_axes = 2


class Flatten(FunctionModule):
    @staticmethod
    def function(input: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
        return input.flatten(start_dim, end_dim)


class Unflatten(FunctionModule):
    @staticmethod
    def function(input: Tensor, dim: int, unflattened_size: Sequence[int]) -> Tensor:
        return input.unflatten(dim, unflattened_size)


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It takes any arguments, so that it can stand in for any layer."""

    def forward(self, input: Any) -> Any:
        return input
