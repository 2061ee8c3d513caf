"""JAX: many steps as one `scan`, or a compiled step called from Python."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.layers import Array, Convolution, MaxPool, MeanPool, ResponseNorm
from benchmarks.peers.plan import Plan
from benchmarks.peers.setups import EIGEN, PATCHES, REDUCE_WINDOW
from benchmarks.tasks import BETAS, EPSILON, Task

Weights: TypeAlias = list[jax.Array]
State: TypeAlias = tuple[Any, ...]
"""The weights, and for AdamW their two moments and the number of steps taken."""

ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "rlinear": jax.nn.relu,
    "tanh": jnp.tanh,
    "linear": lambda x: x,
    "softmax": jax.nn.softmax,
    "square": jnp.square,
    "sqrt": lambda x: jnp.sqrt(jax.nn.relu(x)),
    "srlinear": jax.nn.softplus,
    "abs": jnp.abs,
    "brlinear": lambda x: jnp.clip(x, 0, 1),
}


def strided_slices(x: jax.Array, axis: int, kernel: int, stride: int) -> list[jax.Array]:
    """For each place in a window, that place of every window."""
    span = (x.shape[axis] - kernel) // stride * stride + 1
    return [jax.lax.slice_in_dim(x, start, start + span, stride, axis) for start in range(kernel)]


def convolve(plan: Plan, layer: Convolution, x: jax.Array, weight: jax.Array) -> jax.Array:
    strides, pads = plan.planar(layer.stride, 1), plan.planar(layer.pads, (0, 0))
    groups = x.shape[3] // weight.shape[2]
    if PATCHES not in plan.switches or groups > 1:
        order = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, weight, strides, pads, dimension_numbers=order, feature_group_count=groups
        )
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    for axis in (2, 1):
        x = jnp.concatenate(strided_slices(x, axis, weight.shape[axis - 1], strides[axis - 1]), 3)
    return (x.reshape(-1, x.shape[3]) @ weight.reshape(x.shape[3], -1)).reshape(*x.shape[:3], -1)


def pool(plan: Plan, layer: MaxPool | MeanPool, x: jax.Array) -> jax.Array:
    kernel, strides = plan.planar(layer.kernel, 1), plan.planar(layer.stride, 1)
    is_max = isinstance(layer, MaxPool)
    if REDUCE_WINDOW in plan.switches:
        folding = (-np.inf, jax.lax.max) if is_max else (0.0, jax.lax.add)
        x = jax.lax.reduce_window(x, *folding, (1, *kernel, 1), (1, *strides, 1), "VALID")
    elif kernel != strides:
        for axis in (1, 2):
            slices = strided_slices(x, axis, kernel[axis - 1], strides[axis - 1])
            x = reduce(jnp.maximum if is_max else jnp.add, slices)
    else:
        height, width = x.shape[1] // kernel[0], x.shape[2] // kernel[1]
        x = x[:, : height * kernel[0], : width * kernel[1]].reshape(
            len(x), height, kernel[0], width, kernel[1], -1
        )
        x = x.max((2, 4)) if is_max else x.sum((2, 4))
    return x if is_max else x * np.float32(1 / (kernel[0] * kernel[1]))


def outputs(plan: Plan, weights: Weights, x: jax.Array) -> jax.Array:
    x = x * np.float32(1 / 255) if x.dtype == np.uint8 else x
    remaining = iter(weights)
    for layer, activation in plan.steps:
        if isinstance(layer, MaxPool | MeanPool):
            x = pool(plan, layer, x)
        elif isinstance(layer, ResponseNorm):
            root = jax.lax.rsqrt(1 + (x * x) @ layer.band(x.shape[3]))
            x = x * root * jnp.sqrt(root)
        else:
            weight, bias = next(remaining), next(remaining)
            if isinstance(layer, Convolution):
                x = convolve(plan, layer, x, weight)
            else:
                x = x.reshape(len(x), -1) @ weight
        if activation:  # the bias waits for a pool too
            x = ACTIVATIONS[activation](x + bias)
    return x + bias


def loss(plan: Plan, weights: Weights, x: jax.Array, labels: jax.Array) -> jax.Array:
    y = outputs(plan, weights, x)
    if plan.task.classifies:
        return -(jax.nn.log_softmax(y) * jax.nn.one_hot(labels, y.shape[1])).sum(1).mean()
    return jnp.square(y[:, 0] - labels).mean()


def step(plan: Plan, state: State, data: tuple[jax.Array, ...], rows: jax.Array, rate: jax.Array) -> State:
    batch = (array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False) for array in data)
    slopes = jax.grad(partial(loss, plan))(state[0], *batch)
    for index, mask in plan.masks.items():
        slopes[index] *= mask
    if plan.task.optimiser == "sgd":
        return (jax.tree.map(lambda weight, slope: weight - rate * slope, state[0], slopes),)
    return adamw(state, slopes, rate, BETAS, plan.task.weight_decay)


def adamw(state: State, slopes: Any, rate: Any, betas: tuple[float, float], decay: float) -> State:
    weights, means, squares, taken = state
    (beta1, beta2), taken = betas, taken + 1
    means = jax.tree.map(lambda mean, slope: beta1 * mean + (1 - beta1) * slope, means, slopes)
    squares = jax.tree.map(lambda square, slope: beta2 * square + (1 - beta2) * slope**2, squares, slopes)
    root = jnp.sqrt(1 - beta2**taken)
    size, keep = rate * root / (1 - beta1**taken), 1 - rate * decay

    def moved(weight: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        return keep * weight - size * mean / (jnp.sqrt(square) + EPSILON * root)

    return jax.tree.map(moved, weights, means, squares), means, squares, taken


def compiled(advance: Callable[..., Any], switches: frozenset[str]) -> Callable[..., Any]:
    """Its first argument is the state, which it may overwrite."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if EIGEN in switches:  # XLA's older matrix products, which are up to 40% faster on some small nets
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return jax.jit(advance, donate_argnums=0, compiler_options=options)


def scan(
    plan: Plan, state: State, data: tuple[jax.Array, ...], batches: jax.Array, rates: jax.Array
) -> State:
    return jax.lax.scan(
        lambda state, batch: (step(plan, state, data, *batch), None), state, (batches, rates)
    )[0]


class Stepped:
    traced: Callable[..., State] = staticmethod(step)
    stride = 1

    def __init__(self, task: Task, features: Array, labels: Array, switches: frozenset[str]) -> None:
        self.plan = Plan(task, switches)
        self.parameter_count = self.plan.parameter_count
        self.data = jax.device_put((self.plan.arranged(features), labels))
        weights = self.plan.weights
        moments = [[np.zeros_like(weight) for weight in weights] for _ in range(2)]
        self.state = jax.device_put(
            (weights,) if task.optimiser == "sgd" else (weights, *moments, np.float32(0))
        )
        self.advance = compiled(partial(self.traced, self.plan), switches)
        self.forward = jax.jit(partial(outputs, self.plan))

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(batches, rates, strict=True):
            self.state = self.advance(self.state, self.data, rows, rate)
        self.state[0][0].block_until_ready()

    def predict(self, features: Array) -> Array:
        return self.plan.predictions(np.asarray(self.forward(self.state[0], self.plan.arranged(features))))


class Scanned(Stepped):
    traced = staticmethod(scan)

    def __init__(self, task: Task, features: Array, labels: Array, switches: frozenset[str]) -> None:
        # XLA's own convolutions are many times slower inside a loop.
        super().__init__(task, features, labels, switches | {PATCHES})
        # One length of scan, compiled once, and long enough to hide the call.
        if task.net.convolves:
            self.stride = max(2, 256 // task.batch_size)
        else:
            self.stride = max(32, 2048 // task.batch_size) if task.classifies else 512

    def train(self, batches: Array, rates: Array) -> None:
        super().train(batches.reshape(-1, self.stride, batches.shape[1]), rates.reshape(-1, self.stride))
