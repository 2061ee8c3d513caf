"""JAX: many steps as one `scan`, or a compiled step called from Python."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers import Array, as_predictions, starting_weights
from benchmarks.tasks import BETAS, EPSILON, WEIGHT_DECAY, Task

Weights: TypeAlias = list[jax.Array]
State: TypeAlias = tuple[Any, ...]
"""The weights, and for AdamW their two moments and the number of steps taken."""


def outputs(task: Task, weights: Weights, x: jax.Array) -> jax.Array:
    x = x * np.float32(1 / 255) if x.dtype == np.uint8 else x
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = (jax.nn.sigmoid if task.classifies else jax.nn.relu)(x @ weight + bias)
    return x @ weights[-2] + weights[-1]


def loss(task: Task, weights: Weights, x: jax.Array, labels: jax.Array) -> jax.Array:
    y = outputs(task, weights, x)
    if task.classifies:
        return -(jax.nn.log_softmax(y) * jax.nn.one_hot(labels, y.shape[1])).sum(1).mean()
    return jnp.square(y[:, 0] - labels).mean()


def step(task: Task, state: State, data: tuple[jax.Array, ...], rows: jax.Array, rate: jax.Array) -> State:
    batch = (array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False) for array in data)
    slopes = jax.grad(partial(loss, task))(state[0], *batch)
    if task.optimiser == "sgd":
        return (jax.tree.map(lambda weight, slope: weight - rate * slope, state[0], slopes),)

    weights, means, squares, taken = state
    (beta1, beta2), taken = BETAS, taken + 1
    means = jax.tree.map(lambda mean, slope: beta1 * mean + (1 - beta1) * slope, means, slopes)
    squares = jax.tree.map(lambda square, slope: beta2 * square + (1 - beta2) * slope**2, squares, slopes)
    root = jnp.sqrt(1 - beta2**taken)
    size, keep = rate * root / (1 - beta1**taken), 1 - rate * WEIGHT_DECAY
    weights = [
        keep * weight - size * mean / (jnp.sqrt(square) + EPSILON * root)
        for weight, mean, square in zip(weights, means, squares, strict=True)
    ]
    return weights, means, squares, taken


def scan(
    task: Task, state: State, data: tuple[jax.Array, ...], batches: jax.Array, rates: jax.Array
) -> State:
    return jax.lax.scan(
        lambda state, batch: (step(task, state, data, *batch), None), state, (batches, rates)
    )[0]


class Stepped:
    traced: Callable[..., State] = staticmethod(step)
    stride = 1

    def __init__(self, task: Task, features: Array, labels: Array, eigen: bool = False) -> None:
        self.task = task
        self.data = jax.device_put((features, labels))
        weights = list(starting_weights(task))
        moments = [[np.zeros_like(weight) for weight in weights] for _ in range(2)]
        self.state = jax.device_put(
            (weights,) if task.optimiser == "sgd" else (weights, *moments, np.float32(0))
        )
        options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
        if eigen:  # XLA's older matrix products, which are up to 40% faster on some small nets
            options["xla_cpu_experimental_ynn_fusion_type"] = ""
        self.advance = jax.jit(partial(self.traced, task), donate_argnums=0, compiler_options=options)

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(batches, rates, strict=True):
            self.state = self.advance(self.state, self.data, rows, rate)
        self.state[0][0].block_until_ready()

    def predict(self, features: Array) -> Array:
        forward = jax.jit(partial(outputs, self.task))
        return as_predictions(self.task, np.asarray(forward(self.state[0], features)))


class Scanned(Stepped):
    traced = staticmethod(scan)

    def __init__(self, task: Task, features: Array, labels: Array, eigen: bool = False) -> None:
        super().__init__(task, features, labels, eigen)
        # One length of scan, compiled once, and long enough to hide the call.
        self.stride = max(32, 2048 // task.batch_size) if task.classifies else 512

    def train(self, batches: Array, rates: Array) -> None:
        super().train(batches.reshape(-1, self.stride, batches.shape[1]), rates.reshape(-1, self.stride))
