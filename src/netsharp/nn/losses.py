"""Losses, as functions and as modules. `reduction` is "mean", "sum" or "none"."""

from typing import Any

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import Node
from netsharp.graph.node import require, show_shape
from netsharp.nn.modules import FunctionModule
from netsharp.nn.shapes import move_axis
from netsharp.nn.tensors import Tensor, as_node, expect_range, real

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "HuberLoss", "L1Loss", "MSELoss", "NLLLoss",
    "SmoothL1Loss",
]  # fmt: skip

_LOWEST_LOGIT = -1e30
"""It stands for minus infinity, whose product with a target of 0 would be NaN."""
_LOWEST_LOGARITHM = -100


class _Loss(FunctionModule):
    operands = 2


def _reduced(losses: Node, reduction: str, shares: Node | None = None) -> Tensor:
    """A mean divides by the sum of the `shares`, or by the number of losses if there are none."""
    if reduction == "mean" and shares is not None:
        total = g.reduce_sum(shares)  # it is 0 if all targets are ignored, and a NaN would reach the weights
        return Tensor(g.reduce_sum(losses) / g.select(g.equal(total, 0), 1, total))
    if reduction == "mean":
        return Tensor(g.reduce_mean(losses))
    if reduction not in ("sum", "none"):
        raise NetsharpError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return Tensor(g.reduce_sum(losses) if reduction == "sum" else losses)


def _pair(input: Tensor, target: Tensor) -> tuple[Node, Node]:
    """Refuses unequal shapes, since broadcasting would compare each output with every row's target."""
    x, y = real(input), real(target)
    given = f"the output is {show_shape(x.shape)} and the target is {show_shape(y.shape)}"
    require(x.shape == y.shape, f"{given}, but this loss needs one shape; reshape either of them")
    return x, y


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    x, y = _pair(input, target)
    difference = x - y
    return _reduced(difference * difference, reduction)


class MSELoss(_Loss):
    function = mse_loss


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    x, y = _pair(input, target)
    return _reduced(abs(x - y), reduction)


class L1Loss(_Loss):
    function = l1_loss


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    require(delta > 0, f"delta must be positive, not {delta}")
    x, y = _pair(input, target)
    error = abs(x - y)
    return _reduced(g.select(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


class HuberLoss(_Loss):
    function = huber_loss


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    require(beta >= 0, f"beta cannot be negative, but is {beta}")
    return (
        huber_loss(input, target, reduction, beta) / beta
        if beta
        else l1_loss(input, target, reduction=reduction)
    )


class SmoothL1Loss(_Loss):
    function = smooth_l1_loss


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    def log(chance: Node) -> Node:
        is_zero = g.equal(chance, 0)
        return g.select(is_zero, _LOWEST_LOGARITHM, g.log(g.select(is_zero, 1, chance)))

    x, y = _pair(input, target)
    losses = -(y * log(x) + (1 - y) * log(1 - x))
    return _reduced(losses if weight is None else losses * real(weight), reduction)


class BCELoss(_Loss):
    function = binary_cross_entropy


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    x, y = _pair(input, target)
    losses = g.softplus(x) - x * y
    if pos_weight is not None:
        losses += (real(pos_weight) - 1) * y * g.softplus(-x)
    return _reduced(losses if weight is None else losses * real(weight), reduction)


class BCEWithLogitsLoss(_Loss):
    function = binary_cross_entropy_with_logits


def _classes_last(input: Tensor, weight: Any) -> tuple[Node, Node]:
    """The scores of [batch, classes, ...] with the classes last, and each class's weight."""
    x = real(input)
    require(len(x.shape) > 1, f"the output must be [batch, classes, ...], not {show_shape(x.shape)}")
    weights = g.broadcast(g.constant(1), x.shape[1:2]) if weight is None else real(weight)
    require(weights.shape == x.shape[1:2], f"weight needs a value for each of the {x.shape[1]} classes")
    return move_axis(x, 1, -1), weights


def _one_hot(scores: Node, target: Tensor, ignore_index: int) -> Node:
    """Returns the classes one-hot, with all zeros where the target is ignored."""
    labels, classes = as_node(target), scores.shape[-1]
    given = f"{labels.dtype}{show_shape(labels.shape)}"
    fits = labels.shape == scores.shape[:-1] and labels.dtype != "float32"
    require(
        fits, f"the target must be class numbers, as integers of {show_shape(scores.shape[:-1])}, not {given}"
    )
    labels = g.cast(labels, "int32")
    expect_range(labels, classes, f"a loss over {classes} classes", ignore_index)
    if 0 <= ignore_index < classes:
        labels = g.select(g.equal(labels, ignore_index), -1, labels)
    return g.one_hot(labels, classes)


def nll_loss(
    input: Tensor, target: Tensor, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    scores, weights = _classes_last(input, weight)
    shares = _one_hot(scores, target, ignore_index) * weights
    return _reduced(-g.reduce_sum(g.select(g.equal(shares, 0), 0, scores) * shares, -1), reduction, shares)


class NLLLoss(_Loss):
    function = nll_loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The input holds logits, and the target class numbers, or probabilities in the logits' shape."""
    require(0 <= label_smoothing <= 1, f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    logits, weights = _classes_last(input, weight)
    if as_node(target).shape == as_node(input).shape and as_node(target).dtype == "float32":
        chances, counted, shares = move_axis(real(target), 1, -1), g.constant(1), None
    else:
        chances = _one_hot(logits, target, ignore_index)
        counted, shares = (g.reduce_sum(x, -1, keepdims=True) for x in (chances, chances * weights))
    if label_smoothing:
        chances = chances * (1 - label_smoothing) + counted * (label_smoothing / logits.shape[-1])
    losses = g.softmax_cross_entropy(g.maximum(_LOWEST_LOGIT, logits), chances * weights)
    return _reduced(losses, reduction, shares)


class CrossEntropyLoss(_Loss):
    function = cross_entropy
