"""The same networks in JAX, on weights with PyTorch's names. Matrices are stored as [inputs, outputs]."""

from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.layers import Array
from benchmarks.peers.setups import Setup
from benchmarks.peers.with_jax import adamw, compiled
from benchmarks.sequences.cases import RATES, TRANSFORMER, Case, causal_mask
from benchmarks.sequences.contenders import UNROLLED

Weights: TypeAlias = dict[str, jax.Array]
TABLE, POSITIONS = "entry.weight", "positions.weight"
FLOPS_IN_A_SCAN = 1e9
ACTIVATIONS = {"relu": jax.nn.relu, "gelu": partial(jax.nn.gelu, approximate=False)}


def linear(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    """`name` has `{}` for the word weight or bias."""
    flat = x.reshape(-1, x.shape[-1]) @ weights[name.format("weight")] + weights[name.format("bias")]
    return flat.reshape(*x.shape[:-1], -1)


def cell(kind: str, weights: Weights, name: str, state: Any, item: jax.Array) -> tuple[Any, jax.Array]:
    h = state[0]
    if kind == "GRU":
        (r, z, n), (hr, hz, hn) = jnp.split(item, 3, 1), jnp.split(linear(weights, name, h), 3, 1)
        n = jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn)
        h = n + jax.nn.sigmoid(z + hz) * (h - n)
        return (h,), h
    total = item + h @ weights[name.format("weight")]
    if kind == "RNN":
        return (h := jnp.tanh(total),), h
    i, f, g, o = jnp.split(total, 4, 1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h


def recurrent(case: Case, unroll: int, weights: Weights, x: jax.Array) -> jax.Array:
    """Time is the first axis, here and in the result."""
    zeros = (jnp.zeros((x.shape[1], case.width)),) * (2 if case.kind == "LSTM" else 1)
    for layer in range(case.layers):
        stacks = []
        for suffix in ["", "_reverse"][: 1 + case.bidirectional]:
            items, name = (
                linear(weights, f"body.{{}}_ih_l{layer}{suffix}", x),
                f"body.{{}}_hh_l{layer}{suffix}",
            )
            if case.kind != "GRU":
                items += weights[name.format("bias")]
            step = partial(cell, case.kind, weights, name)
            state, stack = jax.lax.scan(step, zeros, items, reverse=bool(suffix), unroll=unroll)
            stacks.append(stack)
        x = jnp.concatenate(stacks, 2)
    return state[0] if case.loss_on == "last" else x.mean(0) if case.loss_on == "mean" else x


def encoder_layer(case: Case, weights: Weights, name: str, x: jax.Array) -> jax.Array:
    def attend(x: jax.Array) -> jax.Array:
        packed = linear(weights, name + "self_attn.in_proj_{}", x)
        q, k, v = packed.reshape(*x.shape[:2], 3, case.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = (q * q.shape[3] ** -0.5) @ k.swapaxes(2, 3)
        mixed = jax.nn.softmax(scores + causal_mask(case.length) if case.causal else scores) @ v
        return linear(weights, name + "self_attn.out_proj.{}", mixed.swapaxes(1, 2).reshape(x.shape))

    def feed(x: jax.Array) -> jax.Array:
        hidden = ACTIVATIONS[case.activation](linear(weights, name + "linear1.{}", x))
        return linear(weights, name + "linear2.{}", hidden)

    def norm(prefix: str, x: jax.Array) -> jax.Array:
        x -= x.mean(2, keepdims=True)
        x *= jax.lax.rsqrt((x * x).mean(2, keepdims=True) + 1e-5)
        return x * weights[f"{name}{prefix}.weight"] + weights[f"{name}{prefix}.bias"]

    for block, prefix in ((attend, "norm1"), (feed, "norm2")):
        x = x + block(norm(prefix, x)) if case.norm_first else norm(prefix, x + block(x))
    return x


def transformer(case: Case, weights: Weights, x: jax.Array) -> jax.Array:
    x = (x if case.vocabulary else linear(weights, "entry.{}", x)) + weights[POSITIONS]
    for layer in range(case.layers):
        x = encoder_layer(case, weights, f"body.{layer}.", x)
    return x.mean(1) if case.loss_on == "mean" else x


def loss(case: Case, unroll: int, weights: Weights, x: jax.Array, labels: jax.Array) -> jax.Array:
    x = transformer(case, weights, x) if case.kind == TRANSFORMER else recurrent(case, unroll, weights, x)
    logits = linear(weights, "head.{}", x)
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, case.classes)).sum(-1).mean()


def step(case: Case, unroll: int, data: Any, state: Any, rows: jax.Array) -> tuple[Any, jax.Array]:
    x, labels = (array.at[rows].get(mode="promise_in_bounds") for array in data)
    if case.kind != TRANSFORMER:
        x, labels = x.swapaxes(0, 1), labels.T
    weights, rate, objective = state[0], RATES[case.optimiser], partial(loss, case, unroll)
    if case.vocabulary:
        others = {name: weight for name, weight in weights.items() if name != TABLE}
        value, (slopes, of_rows) = jax.value_and_grad(objective, (0, 1))(others, weights[TABLE][x], labels)
    else:
        value, slopes = jax.value_and_grad(objective)(weights, x, labels)
    if case.optimiser == "adamw":
        if case.vocabulary:
            slopes[TABLE] = jnp.zeros_like(weights[TABLE]).at[x].add(of_rows)
        return adamw(state, slopes, rate, (0.9, 0.999), 0.01), value
    new = {name: weights[name] - rate * slope for name, slope in slopes.items()}
    if case.vocabulary:
        new[TABLE] = weights[TABLE].at[x].add(-rate * of_rows)
    return (new,), value


class Peer:
    def __init__(self, case: Case, setup: Setup, features: Array, labels: Array) -> None:
        tables = {POSITIONS, TABLE} if case.vocabulary else {POSITIONS}
        weights = {name: x if name in tables else x.T.copy() for name, x in case.weights().items()}
        moments = [jax.tree.map(np.zeros_like, weights) for _ in range(2)]
        state = (weights,) if case.optimiser == "sgd" else (weights, *moments, np.float32(0))
        self.state, self.data = jax.device_put((state, (features, labels)))
        one = partial(step, case, 4 if UNROLLED in setup.switches else 1)
        scanned = int(np.clip(FLOPS_IN_A_SCAN / case.flops_per_row / case.batch_size, 2, 64))
        self.stride = scanned if setup.peer == "jax.scan" else 1

        def advance(state: Any, data: Any, batches: jax.Array) -> tuple[Any, jax.Array]:
            if self.stride == 1:
                return one(data, state, batches[0])
            return jax.lax.scan(partial(one, data), state, batches)

        self.advance = compiled(advance, setup.switches)

    def train(self, batches: Array) -> list[Any]:
        losses = []
        for rows in batches.reshape(-1, self.stride, batches.shape[1]):
            self.state, value = self.advance(self.state, self.data, rows)
            losses.append(value)
        jax.block_until_ready(self.state)
        return losses
