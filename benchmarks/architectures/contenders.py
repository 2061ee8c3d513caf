"""Timed training of an architecture, in the worker processes."""

import time
import warnings
from itertools import cycle, islice
from typing import Any
from unittest.mock import patch

import torch

import netsharp as ns
from benchmarks.architectures import images, sequences, tables
from benchmarks.contenders import Rules, Stopwatch
from benchmarks.peers.setups import CHANNELS_FIRST, ONE_THREAD, Setup
from benchmarks.sequences.contenders import CHECKED_STEPS, load_the_compiler

ARCHITECTURES = tables.ARCHITECTURES | images.ARCHITECTURES | sequences.ARCHITECTURES
BATCHES, RATE = 64, 1e-3

warnings.filterwarnings("ignore", module="torch")
# Gradients that fade would be slow. The threads inherit this when they start.
torch.set_flush_denormal(True)


class _Contender:
    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        build, draw, self.loss, self.batch_size = ARCHITECTURES[name]
        self.module, self.size = build(), BATCHES * self.batch_size
        self.inputs, self.target = draw(self.size)

    def batch(self, rows: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], torch.Tensor | None]:
        target = None if self.target is None else self.target.index_select(0, rows)
        return tuple(x.index_select(0, rows) for x in self.inputs), target


class Ours(_Contender):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.trainer = ns.Trainer(self.module, self.loss, torch.optim.AdamW(self.module.parameters(), RATE))
        self.batches = list(map(self.batch, torch.arange(self.size).split(self.batch_size)))
        load_the_compiler()
        self.first_seconds, export = 0.0, torch.export.export

        def off_the_clock(*arguments: Any, **options: Any) -> Any:
            self.first_seconds += time.perf_counter()
            try:
                return export(*arguments, **options)
            finally:
                self.first_seconds -= time.perf_counter()

        with patch.object(torch.export, "export", off_the_clock):
            self.first_seconds -= time.perf_counter()
            self.losses = [self.trainer.step(*self.batches[0])]
            self.first_seconds += time.perf_counter()
        self.losses += [self.trainer.step(*self.batches[0]) for _ in range(CHECKED_STEPS - 1)]

    def train(self, rows: float) -> int:
        epochs = max(1, round(rows / self.size))
        self.trainer.fit(self.inputs, self.target, epochs=epochs, batch_size=self.batch_size)
        return epochs * self.size


def step_seconds(stopwatch: Stopwatch, seconds: float) -> float:
    """The time of one `step`, in a loop of about this long."""
    ours: Any = stopwatch.contender
    count, start = round(seconds * stopwatch.speed / ours.batch_size), time.perf_counter()
    for inputs, target in islice(cycle(ours.batches), count):
        ours.trainer.step(inputs, target)
    return (time.perf_counter() - start) / count


class Theirs(_Contender):
    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name)
        if name in images.ARCHITECTURES and CHANNELS_FIRST not in setup.switches:
            self.module.to(memory_format=torch.channels_last)
            self.inputs = tuple(x.contiguous(memory_format=torch.channels_last) for x in self.inputs)
        self.optimiser = torch.optim.AdamW(self.module.parameters(), RATE, fused=True)

        def forward(inputs: tuple[torch.Tensor, ...], target: torch.Tensor | None) -> torch.Tensor:
            output = self.module(*inputs)
            return self.loss(output) if target is None else self.loss(output, target)

        self.forward = forward
        if setup.peer == "torch.compile":
            torch.compiler.reset()  # or the earlier modules would count towards its limit of compilations
            self.forward = torch.compile(forward, dynamic=False)
        state = torch.get_rng_state()
        self.losses = [self._step(torch.arange(self.batch_size)).item() for _ in range(CHECKED_STEPS)]
        self.is_random = not state.equal(torch.get_rng_state())

    def _step(self, rows: torch.Tensor) -> torch.Tensor:
        self.optimiser.zero_grad()
        (loss := self.forward(*self.batch(rows))).backward()
        self.optimiser.step()
        return loss

    def train(self, rows: float) -> int:
        steps = max(1, round(rows / self.batch_size))
        for batch in torch.randint(self.size, (steps, self.batch_size)):
            self._step(batch)
        return steps * self.batch_size


def _contender(name: str, setup: Setup | None) -> Any:
    return Theirs(name, setup) if setup else Ours(name)


def _switches(name: str, _: str) -> list[str]:
    return [ONE_THREAD, *[CHANNELS_FIRST] * (name in images.ARCHITECTURES)]


MODULES = Rules(_contender, _switches)
