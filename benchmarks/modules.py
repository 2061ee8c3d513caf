"""`ns.Trainer` on modules of `netsharp.nn`, beside the same modules in PyTorch, in microseconds a step.

Both train with AdamW on cross-entropy, from arrays that are already in memory. PyTorch has its fused
optimiser, and the best of eager and `torch.compile` on one thread and on all. Each figure is the best of five
runs after one that compiles. A run is an epoch of 100 steps, or for `fit` a whole call of five epochs.
"""

import os
from time import perf_counter

import numpy as np
import torch

import netsharp as ns
from benchmarks import machine

STEPS, EPOCHS = 100, 5


def table(nn):
    return nn.Sequential(
        nn.Linear(37, 96), nn.LayerNorm(96), nn.GELU(), nn.Linear(96, 48), nn.SiLU(), nn.Linear(48, 5)
    )


def photos(nn):
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*block(3, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 6 * 6, 5))


def tokens(nn):
    steps = nn.Embedding(2000, 48), nn.Linear(48, 80), nn.GELU(), nn.Linear(80, 16)
    return nn.Sequential(*steps, nn.Flatten(), nn.Linear(20 * 16, 5))


def wide(nn):
    return nn.Sequential(nn.Linear(600, 900), nn.ReLU(), nn.Linear(900, 500), nn.ReLU(), nn.Linear(500, 5))


CASES = {
    "37-96-48-5 with layer norm": (table, (37,), 32),
    "Two convolutions on 24x24 photos": (photos, (3, 24, 24), 32),
    "Embedding and two layers on 20 tokens": (tokens, (20,), 64),
    "600-900-500-5": (wide, (600,), 256),
}


def microseconds(epoch) -> float:
    seconds = []
    for _ in range(6):
        started = perf_counter()
        epoch()
        seconds.append(perf_counter() - started)
    return min(seconds[1:]) / STEPS * 1e6


def ours(build, X, y, batch_size) -> tuple[float, float]:
    module = build(ns.nn)
    batches = list(zip(np.split(X, STEPS), np.split(y, STEPS), strict=True))
    with ns.Trainer(module, ns.nn.CrossEntropyLoss(), ns.nn.optim.AdamW(module.parameters())) as trainer:
        fit = microseconds(lambda: trainer.fit(X, y, epochs=EPOCHS, batch_size=batch_size)) / EPOCHS
        return fit, microseconds(lambda: [trainer.step(*batch) for batch in batches])


def pytorch(build, X, y, is_compiled, threads) -> float:
    torch.set_num_threads(threads)
    torch.compiler.reset()
    module = build(torch.nn)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    batches = list(zip(torch.from_numpy(X).chunk(STEPS), torch.from_numpy(y).chunk(STEPS), strict=True))

    def loss(x, target):
        return torch.nn.functional.cross_entropy(module(x), target)

    forward = torch.compile(loss) if is_compiled else loss

    def epoch():
        for batch in batches:
            optimizer.zero_grad()
            forward(*batch).backward()
            optimizer.step()

    return microseconds(epoch)


def main() -> None:
    print(machine.description())
    print("\n| Module | Batch | PyTorch | `fit` | `step` | Ratio for `fit` |\n|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for name, (build, row_shape, batch_size) in CASES.items():
        shape = (STEPS * batch_size, *row_shape)
        X = rng.integers(2000, size=shape) if build is tokens else rng.standard_normal(shape, np.float32)
        y = rng.integers(5, size=len(X))
        fit, step = ours(build, X, y, batch_size)
        peer = min(pytorch(build, X, y, way, n) for way in (False, True) for n in {1, os.cpu_count() or 1})
        print(
            f"| {name} | {batch_size} | {peer:,.0f} | {fit:,.0f} | {step:,.0f} | {peer / fit:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
