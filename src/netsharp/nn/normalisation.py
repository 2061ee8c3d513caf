"""Batch, layer and group normalisation, as functions and as modules."""

from collections.abc import Sequence
from typing import Any, ClassVar

from netsharp import graph as g
from netsharp.graph import Node, Shape
from netsharp.graph.activations import square
from netsharp.graph.node import require, show_shape
from netsharp.graph.normalisation import NormaliseByBatch
from netsharp.graph.reductions import cell_count
from netsharp.nn.functions import ones, zeros
from netsharp.nn.modules import Module
from netsharp.nn.tensors import Parameter, Tensor, as_tensor, real

__all__ = ["BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm"]


class _Affine(Module):
    """A norm that may learn a scale, `weight`, and a shift, `bias`."""

    def __init__(self, shape: Shape, weight: bool, bias: bool) -> None:
        self.weight = Parameter(ones(shape)) if weight else None
        self.bias = Parameter(zeros(shape)) if bias else None

    def reset_parameters(self) -> None:
        for name, tensor in self.named_tensors():
            tensor.fill_(name in ("weight", "running_var"))


def _by_channel(x: Node, values: Tensor | None, default: float) -> Node:
    """A value for each channel, shaped to broadcast against [batch, channels, ...]."""
    require(len(x.shape) > 1, f"the input must be [batch, channels, ...], not {show_shape(x.shape)}")
    shape = (1, x.shape[1], *[1] * (len(x.shape) - 2))
    if values is None:
        return g.broadcast(g.constant(default), shape)
    given = real(values)
    require(
        given.shape == x.shape[1:2],
        f"the input must have {given.shape[0]} channels, not {show_shape(x.shape)}",
    )
    return g.reshape(given, shape)


def _standardised(x: Node, axes: Sequence[int], eps: float) -> Node:
    mean = g.reduce_mean(x, axes, keepdims=True)
    # The variance has no slope along the mean, and saying so spares its gradient a sum.
    variance = g.reduce_mean(square(x - g.stop_gradient(mean)), axes, keepdims=True)
    return (x - mean) * (1 / g.sqrt(variance + eps))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training it uses the batch's moments, and moves the running ones towards them by `momentum`."""
    x = real(input)
    scale, shift = _by_channel(x, weight, 1), _by_channel(x, bias, 0)
    running = _by_channel(x, running_mean, 0), _by_channel(x, running_var, 1)
    if not training:
        require(running_mean is not None and running_var is not None, "prediction needs the running moments")
        return Tensor(g.normalise(x, *running, scale, shift, eps))
    axes = (0, *range(2, len(x.shape)))
    (mean, variance), count = g.batch_moments(x, axes), cell_count(x, axes)
    unbiased = variance * (count / g.maximum(count - 1, 1))
    for tensor, old, new in zip((running_mean, running_var), running, (mean, unbiased), strict=True):
        if tensor is not None:
            tensor.copy_(Tensor(g.reshape(old + real(momentum) * (new - old), x.shape[1:2])))
    return Tensor(NormaliseByBatch(axes, float(eps))(x, scale, shift))


class _BatchNorm(_Affine):
    _ranks: ClassVar[tuple[int, ...]]
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        """With no momentum, the running moments are plain means over all the batches."""
        super().__init__((num_features,), affine, affine)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        running = {"running_mean": zeros(num_features), "running_var": ones(num_features)}
        for name, start in (running | {"num_batches_tracked": as_tensor(0)}).items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        ranks = " or ".join(map(str, self._ranks))
        require(input.ndim in self._ranks, f"the input must have {ranks} axes, not {list(input.shape)}")
        momentum: Any = self.momentum
        if self.training and self.num_batches_tracked is not None:
            batches = self.num_batches_tracked.add_(1)
            momentum = 1 / batches if momentum is None else momentum
        by_batch = self.training or self.running_mean is None
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return batch_norm(input, *tensors, by_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x, shape = real(input), tuple(normalized_shape)
    require(
        x.shape[-len(shape) :] == shape, f"the input must end in {list(shape)}, not {show_shape(x.shape)}"
    )
    y = _standardised(x, range(-len(shape), 0), eps)
    y = y if weight is None else y * real(weight)
    return Tensor(y if bias is None else y + real(bias))


class LayerNorm(_Affine):
    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        super().__init__(shape, elementwise_affine, elementwise_affine and bias)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x = real(input)
    scale, shift = _by_channel(x, weight, 1), _by_channel(x, bias, 0)
    require(x.shape[1] % num_groups == 0, f"{num_groups} groups cannot share {x.shape[1]} channels")
    groups = g.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    return Tensor(g.reshape(_standardised(groups, range(2, len(groups.shape)), eps), x.shape) * scale + shift)


class GroupNorm(_Affine):
    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__((num_channels,), affine, affine)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel of each row. The running moments follow the mean of the rows' own."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    x = as_tensor(input)
    for tensor, moment in ((running_mean, x.mean), (running_var, x.var)):
        if tensor is not None:
            tensor.copy_(tensor + momentum * (moment(range(2, x.ndim)).mean(0) - tensor))
    return group_norm(x, x.shape[1], weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    x = as_tensor(input)
    squares = x.square().mean(range(-len(normalized_shape), 0), keepdim=True)
    y = x * (squares + (2.0**-23 if eps is None else eps)).rsqrt()
    return y if weight is None else y * weight


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Scale each vector along `dim` to a length of 1."""
    return input / as_tensor(input).norm(p, dim, keepdim=True).clamp(min=eps)
