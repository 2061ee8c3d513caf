"""A Python loop over `train_minibatch`, beside the same loop in PyTorch and over a jitted JAX step.

    python -m benchmarks.minibatch                      784-100-10 on MNIST, batches of 32
    python -m benchmarks.minibatch --data dense --hidden 300 50 --batch-size 100

Each loop takes slices of NumPy arrays in turn, takes one SGD step on each, and has its loss at hand. The
peers use no modules or optimiser objects, PyTorch's data is wrapped as tensors beforehand, and JAX reuses its
buffers. Each setup runs in a process of its own, and the best of several timings counts.
"dense" is MNIST standardised, which leaves no zeros to skip.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from benchmarks.datasets import training_data
from benchmarks.machine import description
from benchmarks.peers.setups import EIGEN, KEEP_MEMORY, ONE_THREAD, Setup
from netsharp.graph import Array

RATE, CLASSES, ROWS = 0.05, 10, 20_000
SECONDS, TIMINGS = 0.2, 5

Loop = Callable[[Sequence[slice]], float]
"""Trains on these minibatches, and gives the last one's loss."""


def with_netsharp(features: Array, labels: Array, weights: list[Array], switches: frozenset[str]) -> Loop:
    import netsharp.cntk as C

    x, y = C.input_variable(features.shape[1]), C.input_variable(CLASSES)
    hidden = [C.layers.Dense(w.shape[1], C.relu, init=w) for w in weights[:-1]]
    z = C.layers.Sequential([*hidden, C.layers.Dense(CLASSES, init=weights[-1])])(x)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), [C.sgd(z.parameters, RATE)])
    one_hot = np.eye(CLASSES, dtype=np.float32)[labels]

    def loop(batches: Sequence[slice]) -> float:
        for rows in batches:
            trainer.train_minibatch({x: features[rows], y: one_hot[rows]})
        return trainer.previous_minibatch_loss_average

    return loop


def with_torch(features: Array, labels: Array, weights: list[Array], switches: frozenset[str]) -> Loop:
    import torch

    torch.set_flush_denormal(True)
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels.astype(np.int64))
    layers = [(torch.tensor(w), torch.zeros(w.shape[1])) for w in weights]
    parameters = [array.requires_grad_() for layer in layers for array in layer]

    def loop(batches: Sequence[slice]) -> float:
        for rows in batches:
            x = inputs[rows]
            for w, b in layers[:-1]:
                x = torch.addmm(b, x, w).relu_()
            loss = torch.nn.functional.cross_entropy(
                torch.addmm(layers[-1][1], x, layers[-1][0]), targets[rows]
            )
            slopes = torch.autograd.grad(loss, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, slopes, alpha=-RATE)
        return loss.item()

    return loop


def with_jax(features: Array, labels: Array, weights: list[Array], switches: frozenset[str]) -> Loop:
    import jax

    def mean_loss(layers, x, y):
        for w, b in layers[:-1]:
            x = jax.nn.relu(x @ w + b)
        logits = x @ layers[-1][0] + layers[-1][1]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, CLASSES)).sum(1).mean()

    def step(layers, x, y):
        loss, slopes = jax.value_and_grad(mean_loss)(layers, x, y)
        return jax.tree.map(lambda weight, slope: weight - RATE * slope, layers, slopes), loss

    options: dict[str, object] = {"xla_cpu_prefer_vector_width": 512}
    if EIGEN in switches:
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    jax.config.update("jax_cpu_enable_async_dispatch", SYNCHRONOUS not in switches)
    advance = jax.jit(step, donate_argnums=0, compiler_options=options)
    layers = jax.device_put([(w, np.zeros(w.shape[1], np.float32)) for w in weights])

    def loop(batches: Sequence[slice]) -> float:
        nonlocal layers
        for rows in batches:
            layers, loss = advance(layers, features[rows], labels[rows])
        return float(loss)

    return loop


SYNCHRONOUS = "synchronous"
"""JAX runs each step in the calling thread."""
LOOPS = {"netsharp": with_netsharp, "torch": with_torch, "jax.jit": with_jax}
SETUPS = [
    Setup("netsharp"),
    *(Setup("torch", frozenset(switches)) for switches in [(), (ONE_THREAD,)]),
    *(
        Setup("jax.jit", frozenset(switches))
        for switches in [(), (EIGEN,), (ONE_THREAD, SYNCHRONOUS), (EIGEN, ONE_THREAD, SYNCHRONOUS)]
    ),
]


def measure(setup: Setup, options: argparse.Namespace) -> tuple[float, float]:
    """Seconds a step, and the loss after one pass, which shows that the loops do the same work."""
    features, labels = (np.array(array[:ROWS]) for array in training_data(options.data))
    rng, sizes = np.random.default_rng(0), [features.shape[1], *options.hidden, CLASSES]
    weights = [(rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32) for shape in pairwise(sizes)]
    loop, size = LOOPS[setup.peer](features, labels, weights, setup.switches), options.batch_size
    batches = [slice(start, start + size) for start in range(0, ROWS - size + 1, size)]
    loss, timings = loop(batches), []
    for _ in range(TIMINGS):
        started, steps = time.perf_counter(), 0
        while time.perf_counter() - started < SECONDS:
            loop(batches)
            steps += len(batches)
        timings.append((time.perf_counter() - started) / steps)
    return min(timings), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", choices=["mnist", "dense"], default="mnist")
    parser.add_argument("--hidden", type=int, nargs="*", default=[100])
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--setup", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.setup is not None:
        print(*measure(SETUPS[options.setup], options))
        return

    print(
        description(), "\n\n| Loop | µs a step | Times netsharp's | Loss after one pass |\n|---|--:|--:|--:|"
    )
    timings = []
    for index, setup in enumerate(SETUPS):
        command = [sys.executable, "-m", "benchmarks.minibatch", *sys.argv[1:], "--setup", str(index)]
        environment = os.environ | KEEP_MEMORY | setup.environment
        seconds, loss = map(float, subprocess.check_output(command, env=environment).split())
        timings.append(seconds)
        print(f"| {setup} | {seconds * 1e6:.1f} | {seconds / timings[0]:.1f} | {loss:.4f} |", flush=True)


if __name__ == "__main__":
    main()
