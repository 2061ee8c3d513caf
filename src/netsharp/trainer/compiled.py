"""A trainer's compiled step, and how the weights pass between it and the module."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import runner_on
from netsharp.backends.ragged import steps_needed
from netsharp.backends.reference import ReferenceRunner
from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.node import show_shape
from netsharp.graph.padding import padded_size
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.nn.lengths import AnyLengthTrace
from netsharp.nn.tracing import Tracer, mapped
from netsharp.options import Settings
from netsharp.trainer.batches import Batch
from netsharp.trainer.ranges import RangeTest
from netsharp.trainer.subjects import Subject
from netsharp.training.buckets import BucketRunner, bucket_sizes
from netsharp.training.distributed import Share, agreed_start, parallel_runner
from netsharp.training.driver import mean_loss
from netsharp.training.step import LOSS_SUM, WEIGHT_SUM, step_program

LOSS = "loss"
_EXAMPLE_ROWS, _TRIED_ROWS = 4, 16
_LEARNS = attrgetter("requires_grad")
_ROWS_OF_A_RANK = 1 << 20
"""Each rank numbers its own batch's rows from a multiple of this, and so draws other random numbers."""


class CompiledStep:
    """A step's machine code. While it *holds* a tensor, the newest values are in its runner.

    Any use of one of the module's or the optimiser's tensors makes it *release* that one first.
    """

    def __init__(
        self,
        subject: Subject,
        batch: Batch,
        capacity: int,
        epochs: int,
        max_grad_norm: float | None,
        settings: Settings,
        lock: Callable[[], Any],
    ) -> None:
        """With `epochs`, the batch is all the data, and sequences get the sizes that suit it."""
        module, self._optimizer, self._ranks = subject.module, subject.optimizer, settings.ranks
        self.subject, self.capacity, self._max_grad_norm, self._lock = subject, capacity, max_grad_norm, lock
        if batch.is_ragged and self._ranks.count > 1:
            raise NetsharpError("ranks cannot share rows of different lengths; pad them to one length")
        self.tracer = Tracer(module.named_tensors())
        # A few rows are kept, on which a model's masking is tried.
        few = slice(_EXAMPLE_ROWS * batch.is_ragged)
        example = self.example = batch._replace(arrays={k: deepcopy(x[few]) for k, x in batch.arrays.items()})

        def trace(leaves: Mapping[str, Node]) -> list[Node]:
            target = mapped(leaves.__getitem__, example.target_names, str)
            return [_scalar(self.tracer.trace(subject.loss_of, *example.arguments(leaves, module), target))]

        self._graphs = AnyLengthTrace(self.tracer, trace, batch.arrays) if batch.is_ragged else None
        losses = self._losses(self._graphs, batch, epochs) if self._graphs else {0: trace(batch.leaves)}
        self._programs = {size: self._program(*roots) for size, roots in losses.items()}
        self.program = self._programs[max(losses)]
        self._numbers_rows = ROW_NUMBERS in self.program.inputs
        self._held, self._steps, self.steps_run = set[str](), 0, 0
        self._share: Share | None = None
        self._after_trace()
        if self._ranks.count > 1 and (epochs or not subject.is_agreed):
            self.tracer.write(agreed_start(self._ranks, self.tracer.arrays()))
            subject.is_agreed = True
        self._written, self._settings = self.tracer.arrays(), self._optimizer.settings()
        state: dict[str, Any] = {**self._written, **self._settings, SEED: settings.seed % 2**31}
        make = partial(runner_on, settings.device, batch_size=capacity, threads=settings.threads)
        self.runner: Runner
        if self._graphs:
            self.runner = BucketRunner(self._programs, state, capacity, partial(make, sample={}))
        elif self._ranks.count == 1:
            self.runner = make(self.program, state, sample=batch.arrays)
        else:
            # The ranks deal out the rows of whole data. In `step`, each brings a batch of its own.
            if epochs:
                self._require_a_mean(batch, state)
            share = Share.of(batch.rows, self._ranks) if epochs else Share.whole(capacity)
            self._share, size = (share, capacity) if epochs else (None, capacity * self._ranks.count)
            self.runner = parallel_runner(self.program, state, size, self.inputs(batch), share, settings)
            self.runner.write(state)

    def _require_a_mean(self, data: Batch, state: Mapping[str, Any]) -> None:
        """Ranks average their losses. That is the whole batch's only if repeating rows changes nothing."""
        rows, inputs = np.arange(min(data.rows, _TRIED_ROWS)), self.inputs(data)
        runner = ReferenceRunner(Program(self.program.outputs), state, 2 * len(rows))
        once, twice = (float(runner.run(inputs, np.tile(rows, n))[LOSS]) for n in (1, 2))
        if abs(twice - once) > 0.1 * abs(once):
            raise NetsharpError(
                "ranks can share a batch only if the loss is a mean over its rows, but this one depends on "
                "their number; divide a sum by the number of rows, or train without torchrun"
            )

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def _after_trace(self) -> None:
        self.subject.after_trace()
        tensors, self.snapshot = self.tracer.tensors, self.subject.snapshot()
        self._changing = {tensors[x] for x in map(g.name_of, self.program.updates) if x in tensors}
        self._parameters = [x for x in tensors.values() if isinstance(x, nn.Parameter)]
        self._traced_with, self._optimizer_structure = self._structure(), self._optimizer.structure()
        self._seen_groups, self._has_new_settings = self._groups(), True

    @staticmethod
    def _losses(graphs: AnyLengthTrace, batch: Batch, epochs: int) -> dict[int, list[Node]]:
        needed = steps_needed(batch.arrays)
        *smaller, largest = bucket_sizes(needed, epochs) if epochs else [graphs.size_for(batch.longest)]
        losses = {largest: graphs.at(largest).roots}
        return losses | {size: graphs.at(size).roots for size in smaller if graphs.fits(size)}

    def _program(self, loss: Node) -> Program:
        return step_program(loss, self._updates, outputs={LOSS: loss})

    def make_room(self, batch: Batch) -> None:
        """Adds a size for a batch of sequences, unless one that it has is near enough."""
        if not self._graphs:
            return
        if not any(batch.longest <= size <= padded_size(batch.longest) for size in self._programs):
            self.release()
            size = self._graphs.size_for(batch.longest)
            self._programs[size] = self._program(*self._graphs.at(size).roots)
            self._after_trace()
        if batch.longest > self.example.longest:
            self.example = self.example._replace(longest=batch.longest)

    def check(self, batch: Batch) -> None:
        if self._graphs:
            self._graphs.check(batch.arrays)
        elif self.tracer.ranges and not (
            batch.rows <= self.capacity and self._range_test.passes(batch.arrays)
        ):
            self.tracer.check(batch.arrays)

    @cached_property
    def _range_test(self) -> RangeTest:
        return RangeTest(self.tracer, self.capacity)

    def _updates(self, gradients: Mapping[Node, Node]) -> dict[Node, Node]:
        if not (updates := self._optimizer.updates(self.tracer, gradients, self._max_grad_norm)):
            raise NetsharpError(
                "the loss depends on none of the optimiser's parameters, so nothing can be learned; give the "
                "optimiser this module's parameters(), and leave some with requires_grad"
            )
        return updates

    def _structure(self) -> object:
        return self.subject.structure(), [*map(_LEARNS, self._parameters)]

    def _groups(self) -> list[object]:
        """A value that changes with any setting of the optimiser's, and is quick to make."""
        groups = self._optimizer.param_groups
        return [id(self._optimizer.state), *[(*x.values(), len(x["params"])) for x in groups]]

    def serves(self, rows: int, max_grad_norm: float | None) -> bool:
        return rows <= self.capacity and self.is_current(max_grad_norm)

    def is_current(self, max_grad_norm: float | None) -> bool:
        """Whether tracing again would give the same step."""
        if (groups := self._groups()) != self._seen_groups:
            if self._optimizer.structure() != self._optimizer_structure:
                return False
            self._seen_groups, self._has_new_settings = groups, True
        is_alike = max_grad_norm == self._max_grad_norm and self._structure() == self._traced_with
        return is_alike and self.snapshot.is_current()

    def inputs(self, batch: Batch, first_row: int = 0) -> dict[str, Any]:
        arrays = batch.arrays
        if self._numbers_rows:
            arrays = arrays | {ROW_NUMBERS: np.arange(first_row, first_row + batch.rows, dtype=np.int32)}
        return self._share.taken_from(arrays) if self._share else arrays

    def step(self, batch: Batch, steps_taken: int) -> float:
        """Takes one step, and gives the loss."""
        self.hold(steps_taken)
        self._steps, self.steps_run = self._steps + 1, self.steps_run + 1
        if self._ranks.count == 1:
            return float(self.runner.run(self.inputs(batch))[LOSS])
        self.runner.write({LOSS_SUM: 0, WEIGHT_SUM: 0})
        self.runner.run(self.inputs(batch, self._ranks.rank * _ROWS_OF_A_RANK), np.arange(batch.rows))
        return mean_loss(self.runner.read([LOSS_SUM, WEIGHT_SUM]))

    def hold(self, steps_taken: int) -> None:
        """Brings the runner up to date with whatever has changed outside it."""
        if self._has_new_settings:
            before, self._settings = self._settings, self._optimizer.settings()
            self.runner.write({name: x for name, x in self._settings.items() if x != before[name]})
            self._has_new_settings = False
        if steps_taken != self._steps:
            self.runner.write({STEP: steps_taken})
            self._steps = steps_taken
        if len(self._held) < len(self.tracer.tensors):
            # Any other step that holds them releases them now.
            arrays = {name: x.numpy() for name, x in self.tracer.tensors.items() if name not in self._held}
            self.runner.write({name: x for name, x in arrays.items() if x is not self._written.get(name)})
            self._written |= arrays
            self._take(arrays)
        self.subject.before_steps(self._changing)

    @contextmanager
    def holding(self, steps_taken: int) -> Iterator[None]:
        """For a long run, which a signal handler may interrupt to read the weights, and so release them."""
        self.hold(steps_taken)
        try:
            yield
        finally:
            self._take(self.tracer.tensors)
            self._steps = -1

    def trained(self) -> dict[str, Array]:
        """The values of the tensors that the step changes."""
        return self.runner.read(name for name, x in self.tracer.tensors.items() if x in self._changing)

    def release(self) -> None:
        for name in list(self._held):
            self._release(name)

    def abandon(self) -> None:
        """Leaves the tensors with the values that they had when it took hold."""
        for name in self._held:
            self.tracer.tensors[name].refresh = None
        self._held, self._written = set(), {}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.runner.write(state)
        self.tracer.write(state)
        self._steps = -1

    def _take(self, names: Iterable[str]) -> None:
        for name in names:
            self.tracer.tensors[name].refresh = partial(self._release, name)
            self._held.add(name)

    def _release(self, name: str) -> None:
        with self._lock():
            if name in self._held:
                tensor = self.tracer.tensors[name]
                if tensor in self._changing:
                    tensor.store(self.runner.read([name])[name])
                self._held.remove(name)
                tensor.refresh = None
                self._written[name] = tensor.numpy()


def _scalar(loss: Any) -> Node:
    if isinstance(loss, Node) and loss.dtype == "float32" and loss.shape in ((), (1,), (BATCH,)):
        return g.reduce_mean(loss) if loss.shape else loss
    found = f"{loss.dtype} {show_shape(loss.shape)}" if isinstance(loss, Node) else type(loss).__name__
    raise NetsharpError(f"the loss must give one real number, or one for each row, not {found}; use .mean()")
