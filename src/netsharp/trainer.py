"""`netsharp.Trainer`: trains any module on any loss, with the whole step as machine code."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import check_device, runner_on
from netsharp.backends.ragged import as_ragged, lengths_in, sharing_lengths, steps_needed
from netsharp.backends.runner import Runner
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, warn
from netsharp.graph import BATCH, Array, Node, Program, Shape
from netsharp.graph.node import show_shape
from netsharp.graph.padding import STEPS, padded_size
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.model import Model, Schema
from netsharp.model.tensors import are_several, as_tensors
from netsharp.nn.lengths import AnyLengthTrace, lengths_argument, needs_lengths, output_lengths
from netsharp.nn.shapes import rows_first
from netsharp.nn.snapshot import Snapshot
from netsharp.nn.tracing import Tracer, mapped
from netsharp.options import CPU, Settings
from netsharp.training.buckets import LEAST_SIZE, BucketRunner, bucket_sizes, in_buckets
from netsharp.training.checkpoint import History, Run, read_checkpoint, write_checkpoint
from netsharp.training.checkpointer import DATA, NETWORK, Checkpointer
from netsharp.training.digests import digest, spelled
from netsharp.training.driver import DivergenceError, Driver, Pass, epoch_orders, mean_loss, require_finite
from netsharp.training.problem.preparation import Preparation
from netsharp.training.progress import Epoch
from netsharp.training.recipes.recipe import Recipe, count_steps
from netsharp.training.step import step_program

_LOSS, _OUTPUT, _TARGET = "loss", "output", "target/"
_KEPT_STEPS = 32
"""Batches of other shapes each have a compiled step of their own."""
_EXAMPLE_ROWS = 4
_EXACT_SHAPES = 2
"""Batches that come in more sizes than these along axis 1 are padded to a few, as sequences are."""


class Trainer:
    """Minimises `loss(module(*inputs), target)` with an optimiser of `netsharp.nn.optim`.

    The inputs are an array, a tuple of arrays, or a dict of arrays for `forward`'s keywords. Without a
    target the loss takes only the module's output. `seed` decides the shuffles and the dropout.
    An input or a target may also be a list of sequences of different lengths: see docs/sequences.md.
    `max_grad_norm` shortens the gradients before each step, as PyTorch's `clip_grad_norm_` does.

    The module, the loss and the optimiser can be read or changed between any two calls, and are never out
    of date. A thread that uses them during a call waits until it ends.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[..., Any],
        optimizer: nn.optim.Optimizer,
        *,
        max_grad_norm: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        device: str = CPU,
    ) -> None:
        _require_kind(module, nn.Module, "module", "a module of netsharp.nn")
        _require_kind(optimizer, nn.optim.Optimizer, "optimizer", "an optimiser of netsharp.nn.optim")
        if not callable(loss) or isinstance(loss, type):
            raise NetsharpError(f"loss must be a function, such as nn.CrossEntropyLoss(), not {loss!r:.60}")
        if max_grad_norm is not None and not (isinstance(max_grad_norm, Real) and max_grad_norm > 0):
            raise NetsharpError(f"max_grad_norm must be a number above 0, or None, not {max_grad_norm!r:.60}")
        self.module, self.loss, self.optimizer, self.max_grad_norm = module, loss, optimizer, max_grad_norm
        self.settings = Settings(seed=seed, threads=threads, device=device)
        check_device(device)
        self.steps = 0
        """The number of steps taken."""
        self._compiled: dict[object, _CompiledStep] = {}
        self._latest: _Batch | None = None
        """The latest batch with few rows or none, for its names, shapes and types."""
        self._shapes: dict[object, set[tuple[Shape, ...]]] = {}
        """The shapes that `step` has met, among batches that are otherwise alike."""
        self._unmaskable: set[object] = set()
        self._locks: dict[int, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Puts the weights back in the module, and frees the memory of the compiled steps."""
        while self._compiled:
            self._compiled.popitem()[1].release()

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles its own steps."""
        return vars(self) | {"_compiled": {}, "_locks": {}}

    @property
    def _lock(self) -> Any:
        """Each process has its own, since a fork may inherit one that another thread has closed."""
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.RLock())

    def step(self, x: Any, y: Any = None) -> float:
        """Takes one step on a batch, and gives its loss from before the step."""
        batch = _Batch.of(x, y, self.module)
        with self._lock:
            compiled, batch = self._step_for_any_length(batch) or (self._step_for(batch), batch)
            compiled.check(batch)
            compiled.hold(self.steps)
            self.steps, self._latest = self.steps + 1, compiled.example
            return float(compiled.runner.run(compiled.inputs(batch))[_LOSS])

    def _step_for(self, batch: "_Batch") -> "_CompiledStep":
        compiled = self._compiled.get(batch.key)
        if compiled is None:
            if len(self._compiled) == _KEPT_STEPS:
                warn(
                    f"the batches have had over {_KEPT_STEPS} shapes, and each is compiled anew; pad them "
                    "to a few sizes, or give the rows as a list with the steps on each one's first axis"
                )
            return self._compile(batch, batch.rows)
        if batch.rows > compiled.capacity:
            # Doubling bounds the compilations where batches vary in size.
            return self._compile(batch, 1 << (batch.rows - 1).bit_length())
        if not compiled.is_current():
            return self._compile(batch, compiled.capacity)
        compiled.make_room(batch)
        return compiled

    def _step_for_any_length(self, batch: "_Batch") -> tuple["_CompiledStep", "_Batch"] | None:
        """Batches that the user padded to many lengths share a few sizes. Masking keeps their results."""
        family, shapes = batch.family, tuple(x.shape[1:2] for x in batch.arrays.values())
        seen = self._shapes.setdefault(family, set())
        if family not in self._unmaskable:
            seen.add(shapes)
        if family in self._unmaskable or (
            len(seen) <= _EXACT_SHAPES and all((STEPS,) not in x for x in seen)
        ):
            return None
        sizes = zip(batch.arrays, zip(*seen, strict=True), strict=True)
        ragged = batch.with_steps([name for name, along in sizes if len(set(along)) > 1])
        try:
            return self._step_for(ragged), ragged
        except NetsharpError:
            if not batch.is_ragged:
                self._unmaskable.add(family)
            return None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> list[float]:
        """Trains on whole arrays, going on from the module's weights, and gives each epoch's mean loss.

        `checkpoint` names a file that keeps the run until it finishes, and `resume` goes on from that file.
        """
        chosen = {"epochs": epochs, "batch_size": batch_size, "shuffle": shuffle, "seed": self.settings.seed}
        Settings(**chosen, checkpoint=checkpoint, resume=resume)  # type: ignore[arg-type]
        data = _Batch.of(X, y, self.module)
        with self._lock:
            compiled = self._compile(data, min(batch_size, data.rows), epochs)
            compiled.check(data)
            self._latest = compiled.example
            run = self._new_run(compiled, epochs, data.rows, is_saved=bool(checkpoint))
            checkpointer = Checkpointer(checkpoint, cache(partial(self._identity, data, chosen, compiled)))
            if saved := checkpointer.resumed(read_checkpoint, resume):
                compiled.restore(saved.run.state)
                run = replace(saved.run, step=run.step)
            self._train(run, compiled, data, shuffle, checkpointer)
        return [epoch.loss for epoch in run.history.epochs]

    def model(self, example: Any = None) -> Model:
        """The module in evaluation mode with its present weights, as a model to save, serve and export.

        It takes inputs like those that it was last trained on, or like `example`.
        """
        batch = self._latest if example is None else _Batch.of(example, None, self.module)
        if batch is None:
            raise NetsharpError("the inputs' shapes are not known before the first step; pass an example")
        return self._model(batch, Tracer(self.module.named_tensors()))

    def _model(self, batch: "_Batch", tracer: Tracer) -> Model:
        settings, names = self.settings, list[str]()

        def forward(given: Any, named: Any) -> Any:
            return self.module(*given, **named)

        def trace(leaves: Mapping[str, Node]) -> list[Node]:
            results = tracer.trace(forward, *batch.arguments(leaves, self.module), training=False)
            outputs = dict(_named_outputs(results, _OUTPUT))
            names[:] = outputs
            return list(outputs.values())

        inputs = {name: batch.arrays[name] for name in batch.input_names}
        if not lengths_in(inputs):
            roots = trace(batch.leaves)
            outputs = dict(zip(names, roots, strict=True))
            return Model.from_graph(outputs, tracer.arrays(), batch.specs, settings.threads, settings.device)
        graphs, arrays, lengths = AnyLengthTrace(tracer, trace, inputs), dict[str, Array](), dict[str, str]()

        def outputs_at(size: int) -> dict[str, Node]:
            outputs, told_by = output_lengths(graphs.at(size), names)
            arrays.update(tracer.arrays())
            lengths.update(told_by)
            return outputs

        longest = max(batch.longest, LEAST_SIZE)
        return Model.from_graphs(
            outputs_at, arrays, batch.specs, longest, lengths, settings.threads, settings.device
        )

    def _compile(self, batch: "_Batch", capacity: int, epochs: int = 0) -> "_CompiledStep":
        compiled = _CompiledStep(self, batch, capacity, epochs)
        self._compiled.pop(batch.key, None)
        self._compiled = dict([*self._compiled.items(), (batch.key, compiled)][-_KEPT_STEPS:])
        return compiled

    def _new_run(self, compiled: "_CompiledStep", epochs: int, rows: int, is_saved: bool) -> Run:
        """A checkpoint is a model file too, but it has no outputs if `model` would refuse the module."""
        steps = count_steps(epochs, rows, compiled.capacity)
        recipe = Recipe(epochs, compiled.capacity, steps, None, None, 0, 0)
        outputs: Mapping[str, Node] = {}
        schema = Schema(
            None,
            0,
            inputs=tuple(x.sized(1) for x in compiled.example.specs),
            outputs=(TensorSpec(_LOSS, ()),),
        )
        state = {STEP: np.array(self.steps)}
        if is_saved:
            with suppress(NetsharpError):
                model = self._model(compiled.example, compiled.tracer)
                outputs, schema = model.predictor.roots, model.schema
                state |= model.predictor.arrays
        preparation = Preparation(schema, np.zeros(0))
        return Run(outputs, compiled.program, state, recipe, preparation, first_step=self.steps)

    def _train(
        self, run: Run, compiled: "_CompiledStep", data: "_Batch", shuffle: bool, checkpointer: Checkpointer
    ) -> None:
        """Trains the epochs that the run's history lacks, and adds them to it."""
        done, epochs, runner = run.history.epochs, run.recipe.epochs, compiled.runner

        def write(path: Path, identity: Mapping[str, str], seconds: float) -> None:
            # A run that is resumed after its last step reports its last epoch again.
            now = replace(run, state={**run.state, **runner.read()}, history=History(done[: epochs - 1]))
            write_checkpoint(now, path, identity, seconds)

        rng = np.random.default_rng([self.settings.seed, run.first_step])
        orders, inputs = epoch_orders(np.arange(data.rows), shuffle, rng, len(done)), compiled.inputs(data)

        def passes(_: int) -> list[Pass]:
            return [Pass(runner, inputs, in_buckets(runner, inputs, next(orders), shuffle))]

        driver = Driver(start=run.position(data.rows), between_steps=checkpointer.between_steps)
        try:
            with compiled.holding(run.first_step + run.steps_taken), checkpointer.writing(write):
                for number, sums in driver.epochs(epochs, passes):
                    done.append(Epoch(number, mean_loss(sums)))
                require_finite(compiled.trained(), run.first_step + run.recipe.steps)
                checkpointer.finish()
        except DivergenceError as error:
            compiled.abandon()
            raise DivergenceError(
                f"training diverged in epoch {min(epochs, len(done) + 1):,}: {error}. The module has its "
                "weights from before this call; lower the learning rate, or scale the inputs to about 1",
                error.step,
            ) from None
        finally:
            if compiled.is_holding:
                self.steps = int(runner.read([STEP])[STEP])

    def _identity(self, data: "_Batch", chosen: Mapping[str, Any], step: "_CompiledStep") -> dict[str, str]:
        """The starting weights are no part of it, since a program that is run again draws new ones."""
        shapes = {name: tensor.shape for name, tensor in step.tracer.tensors.items()}
        loss = getattr(self.loss, "__name__", type(self.loss).__name__)
        groups = [{k: v for k, v in group.items() if k != "params"} for group in self.optimizer.param_groups]
        settings = {**chosen, "optimizer": [type(self.optimizer).__name__, groups], "loss": loss}
        settings |= {"max_grad_norm": self.max_grad_norm} if self.max_grad_norm else {}
        return {
            **{name: spelled(value) for name, value in settings.items()},
            NETWORK: digest([[type(module).__name__ for module in self.module.modules()], shapes]),
            DATA: digest(data.arrays.values()),
        }


class _Batch(NamedTuple):
    """Inputs and targets as arrays by name, with the way in which the user had packed them."""

    arrays: dict[str, Any]
    rows: int
    input_names: tuple[str, ...]
    are_keywords: bool
    target_names: Any
    """A name, a tuple or dict of names, or None."""
    longest: int = 0
    """The most steps in a row, if some arrays are ragged."""

    @staticmethod
    def of(x: Any, y: Any, module: nn.Module) -> "_Batch":
        arrays = as_tensors(x)
        names, rows = tuple(arrays), len(next(iter(arrays.values())))
        if not rows:
            raise NetsharpError("X has no rows to train on")
        target_names: Any = None
        if y is not None:
            targets = as_tensors(y, origin="y")
            if (count := len(next(iter(targets.values())))) != rows:
                raise NetsharpError(f"X has {rows:,} rows, but y has {count:,}; give a target for each row")
            arrays |= {_TARGET + name: array for name, array in targets.items()}
            target_names = tuple(arrays)[len(names) :]
            if isinstance(y, Mapping):
                target_names = dict(zip(targets, target_names, strict=True))
            elif not are_several(y):
                (target_names,) = target_names
        batch = _Batch(arrays, rows, names, isinstance(x, Mapping), target_names)
        if lengths_in(arrays):
            return batch.with_steps(())
        if arrays[names[0]].ndim > 1 and needs_lengths(module, *batch._filled):
            steps = arrays[names[0]].shape[1:2]
            return batch.with_steps([name for name, array in arrays.items() if array.shape[1:2] == steps])
        return batch

    def with_steps(self, names: Sequence[str]) -> "_Batch":
        """The same, with these arrays taken as sequences too."""
        arrays = sharing_lengths(
            self.arrays | {name: as_ragged(self.arrays[name], name, name) for name in names}
        )
        return self._replace(arrays=arrays, longest=int(steps_needed(arrays).max()))

    @property
    def is_ragged(self) -> bool:
        return bool(self.longest)

    @property
    def key(self) -> object:
        """Batches with equal keys can share a compiled step."""
        return self.family, *[getattr(x, "lengths_name", x.shape[1:2]) for x in self.arrays.values()]

    @property
    def family(self) -> object:
        """What batches have in common if they differ only along axis 1."""
        kinds = [(name, len(x.shape), x.shape[2:], x.dtype) for name, x in self.arrays.items()]
        return self.are_keywords, type(self.target_names), *kinds

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec.of(name, self.arrays[name]) for name in self.input_names)

    @property
    def leaves(self) -> dict[str, Node]:
        """The graph's inputs, for those arrays that are not ragged."""
        specs = (TensorSpec.of(name, x) for name, x in self.arrays.items())
        return {x.name: x.node() for x in specs if not x.lengths}

    def arguments(self, leaves: Mapping[str, Node], module: nn.Module) -> tuple[list[Node], dict[str, Node]]:
        """The arguments of `forward`, by position and by name."""
        given = {name: leaves[name] for name in self.input_names}
        lengths = lengths_argument(module, *self._filled, {name: self.arrays[name] for name in given}, leaves)
        return ([], given | lengths) if self.are_keywords else (list(given.values()), lengths)

    @property
    def _filled(self) -> tuple[int, tuple[str, ...]]:
        return (0, self.input_names) if self.are_keywords else (len(self.input_names), ())


class _CompiledStep:
    """A step's machine code. While it *holds* the weights, the newest are in its runner and not the module.

    Any use of one of the module's or the optimiser's tensors makes it *release* them first.
    """

    def __init__(self, trainer: Trainer, batch: _Batch, capacity: int, epochs: int) -> None:
        """With `epochs`, the batch is all the data, and sequences get the sizes that suit it."""
        module, self._optimizer, settings = trainer.module, trainer.optimizer, trainer.settings
        self._trainer, self.capacity, self.is_holding = trainer, capacity, False
        self.tracer = Tracer(module.named_tensors())
        # A few rows are kept, on which a model's masking is tried.
        few = slice(_EXAMPLE_ROWS * batch.is_ragged)
        example = self.example = batch._replace(arrays={k: deepcopy(x[few]) for k, x in batch.arrays.items()})

        def loss_of(given: Any, named: Any, target: Any) -> Any:
            output = module(*given, **named)
            return trainer.loss(output) if target is None else trainer.loss(output, target)

        def trace(leaves: Mapping[str, Node]) -> list[Node]:
            target = mapped(leaves.__getitem__, example.target_names, str)
            return [_scalar(self.tracer.trace(loss_of, *example.arguments(leaves, module), target))]

        self._graphs = AnyLengthTrace(self.tracer, trace, batch.arrays) if batch.is_ragged else None
        losses = self._losses(self._graphs, batch, epochs) if self._graphs else {0: trace(batch.leaves)}
        self._programs = {size: self._program(*roots) for size, roots in losses.items()}
        self.program = self._programs[max(losses)]
        self._written, self._settings = self.tracer.arrays(), self._optimizer.settings()
        state: dict[str, Any] = {**self._written, **self._settings, SEED: settings.seed % 2**31}
        make = partial(runner_on, settings.device, batch_size=capacity, threads=settings.threads)
        self.runner: Runner = (
            BucketRunner(self._programs, state, capacity, partial(make, sample={}))
            if self._graphs
            else make(self.program, state, sample=batch.arrays)
        )

        self._parameters = [x for x in self.tracer.tensors.values() if isinstance(x, nn.Parameter)]
        self._snapshot = Snapshot(module, trainer.loss, self._optimizer.state)
        self._traced_with = self._structure()

    @staticmethod
    def _losses(graphs: AnyLengthTrace, batch: _Batch, epochs: int) -> dict[int, list[Node]]:
        needed = steps_needed(batch.arrays)
        *smaller, largest = bucket_sizes(needed, epochs) if epochs else [graphs.size_for(batch.longest)]
        losses = {largest: graphs.at(largest).roots}
        return losses | {size: graphs.at(size).roots for size in smaller if graphs.fits(size)}

    def _program(self, loss: Node) -> Program:
        return step_program(loss, self._updates, outputs={_LOSS: loss})

    def make_room(self, batch: _Batch) -> None:
        """Adds a size for a batch of sequences, unless one that it has is near enough."""
        if not self._graphs:
            return
        if not any(batch.longest <= size <= padded_size(batch.longest) for size in self._programs):
            self.release()
            size = self._graphs.size_for(batch.longest)
            self._programs[size] = self._program(*self._graphs.at(size).roots)
        if batch.longest > self.example.longest:
            self.example = self.example._replace(longest=batch.longest)

    def check(self, batch: _Batch) -> None:
        (self._graphs or self.tracer).check(batch.arrays)

    def _updates(self, gradients: Mapping[Node, Node]) -> dict[Node, Node]:
        if not (updates := self._optimizer.updates(self.tracer, gradients, self._trainer.max_grad_norm)):
            raise NetsharpError(
                "the loss depends on none of the optimiser's parameters, so nothing can be learned; give the "
                "optimiser this module's parameters(), and leave some with requires_grad"
            )
        return updates

    def _structure(self) -> object:
        trainer, learns = self._trainer, [parameter.requires_grad for parameter in self._parameters]
        parts = trainer.module, trainer.loss, trainer.optimizer, trainer.max_grad_norm
        return *parts, trainer.optimizer.structure(), learns

    def is_current(self) -> bool:
        """Whether tracing again would give the same step."""
        return self._structure() == self._traced_with and self._snapshot.is_current()

    def inputs(self, batch: _Batch) -> dict[str, Any]:
        if ROW_NUMBERS not in self.program.inputs:
            return batch.arrays
        return batch.arrays | {ROW_NUMBERS: np.arange(batch.rows, dtype=np.int32)}

    def hold(self, steps_taken: int) -> None:
        """Brings the runner up to date with whatever has changed outside it."""
        if (settings := self._optimizer.settings()) != self._settings:
            self.runner.write(settings)
            self._settings = settings
        if not self.is_holding:
            arrays = self.tracer.arrays()  # any other step that holds them releases them now
            self.runner.write({name: x for name, x in arrays.items() if x is not self._written.get(name)})
            self.runner.write({STEP: steps_taken})
            self._set_holding(True)

    @contextmanager
    def holding(self, steps_taken: int) -> Iterator[None]:
        """For a long run, which a signal handler may interrupt to read the weights, and so release them."""
        self.hold(steps_taken)
        try:
            yield
        finally:
            self._set_holding(True)

    def trained(self) -> dict[str, Array]:
        """The values of the tensors that the step changes."""
        return self.runner.read(self.tracer.tensors.keys() & map(g.name_of, self.program.updates))

    def release(self) -> None:
        with self._trainer._lock:
            if self.is_holding:
                self.tracer.write(self.trained())
                self._set_holding(False)
                self._written = self.tracer.arrays()

    def abandon(self) -> None:
        """Leaves the tensors with the values that they had when it took hold."""
        self._set_holding(False)
        self._written = {}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.runner.write(state)
        self.tracer.write(state)

    def _set_holding(self, is_holding: bool) -> None:
        self.is_holding = is_holding
        for tensor in self.tracer.tensors.values():
            tensor.refresh = self.release if is_holding else None


def _scalar(loss: Any) -> Node:
    if isinstance(loss, Node) and loss.dtype == "float32" and loss.shape in ((), (1,), (BATCH,)):
        return g.reduce_mean(loss) if loss.shape else loss
    found = f"{loss.dtype} {show_shape(loss.shape)}" if isinstance(loss, Node) else type(loss).__name__
    raise NetsharpError(f"the loss must give one real number, or one for each row, not {found}; use .mean()")


def _named_outputs(result: Any, name: str) -> Iterator[tuple[str, Node]]:
    """A dict or a named tuple names its own. Others are `output`, or `output_0`, `output_1` and so on."""
    if isinstance(result, Node):
        yield name, rows_first(result)
    elif isinstance(result, dict) or hasattr(result, "_asdict"):
        for key, item in (result if isinstance(result, dict) else result._asdict()).items():
            yield from _named_outputs(item, str(key) if name == _OUTPUT else f"{name}_{key}")
    elif isinstance(result, tuple | list):
        for number, item in enumerate(result):
            yield from _named_outputs(item, f"{name}_{number}")


def _require_kind(value: Any, kind: type, name: str, wanted: str) -> None:
    if not isinstance(value, kind):
        is_torch = any(base.__module__.startswith("torch.") for base in type(value).__mro__)
        found = "one of PyTorch's, which has the same names" if is_torch else f"{value!r:.60}"
        raise NetsharpError(f"{name} must be {wanted}, not {found}")
