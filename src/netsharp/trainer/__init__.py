"""`netsharp.Trainer`: trains any module on any loss, with the whole step as machine code."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from netsharp import nn
from netsharp.backends.devices import check_device, is_from_torch
from netsharp.backends.ragged import lengths_in
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, warn
from netsharp.frontends.networks import as_module
from netsharp.graph import Array, Node, Shape
from netsharp.graph.padding import STEPS
from netsharp.graph.random import STEP
from netsharp.model import Model, Schema
from netsharp.nn.lengths import AnyLengthTrace, with_lengths
from netsharp.nn.shapes import rows_first
from netsharp.nn.tracing import Tracer
from netsharp.options import CPU, Settings
from netsharp.trainer.batches import Batch
from netsharp.trainer.compiled import LOSS, CompiledStep
from netsharp.trainer.loaders import batches_of, is_loader, whole_data
from netsharp.trainer.subjects import Subject
from netsharp.training.buckets import LEAST_SIZE, in_buckets
from netsharp.training.checkpoint import History, Run, read_checkpoint, write_checkpoint
from netsharp.training.checkpointer import DATA, NETWORK, Checkpointer
from netsharp.training.digests import digest, spelled
from netsharp.training.distributed import check_agreement, with_ranks
from netsharp.training.driver import DivergenceError, Driver, Pass, epoch_orders, mean_loss, require_finite
from netsharp.training.problem.preparation import Preparation
from netsharp.training.progress import Epoch
from netsharp.training.recipes.recipe import Recipe, count_steps

_OUTPUT = "output"
_KEPT_STEPS = 32
"""Batches of other shapes each have a compiled step of their own."""
_LEFT_OUT_UNLESS_SET = ("amsgrad", "maximize", "decoupled_weight_decay")
"""A checkpoint's identity lacks these settings if it is older than they are."""
_WASTED_BEFORE_WARNING = 8
_EXACT_SHAPES = 2
"""Batches that come in more sizes than these along axis 1 are padded to a few, as sequences are."""


class Trainer:
    """Minimises `loss(module(*inputs), target)` with an optimiser. All three are ours, or all PyTorch's.

    The inputs are an array, a tuple of arrays, or a dict of arrays for `forward`'s keywords. Without a
    target the loss takes only the module's output. `seed` decides the shuffles and the dropout.
    An input or a target may also be a list of sequences of different lengths: see docs/sequences.md.
    `max_grad_norm` shortens the gradients before each step, as PyTorch's `clip_grad_norm_` does.

    The module, the loss and the optimiser can be read or changed between any two calls, and are never out
    of date. A thread that uses them during a call waits until it ends.
    """

    def __init__(
        self,
        module: Any,
        loss: Callable[..., Any],
        optimizer: Any,
        *,
        max_grad_norm: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        device: str = CPU,
    ) -> None:
        if max_grad_norm is not None and not (isinstance(max_grad_norm, Real) and max_grad_norm > 0):
            raise NetsharpError(f"max_grad_norm must be a number above 0, or None, not {max_grad_norm!r:.60}")
        self.module, self.loss, self.optimizer, self.max_grad_norm = module, loss, optimizer, max_grad_norm
        self.settings = Settings(seed=seed, threads=threads, device=device)
        check_device(device)
        self.steps = 0
        """The number of steps taken."""
        self._compiled: dict[object, CompiledStep] = {}
        self._last_step: CompiledStep | None = None
        self._wasted = 0
        """How many compiled steps in a row were out of date after one use."""
        self._latest_rows = 0
        self._latest: Batch | None = None
        """The latest batch with few rows or none, for its names, shapes and types."""
        self._shapes: dict[object, set[tuple[Shape, ...]]] = {}
        """The shapes that `step` has met, among batches that are otherwise alike."""
        self._unmaskable: set[object] = set()
        self._locks: dict[int, Any] = {}
        self._subject: Subject | None = None
        self._given: tuple[Any, ...] = ()
        """The module, the loss and the optimiser that the subject was made of."""
        self._current_subject()
        self.settings = with_ranks(self.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Puts the weights back in the module, and frees the memory of the compiled steps."""
        with self._lock():
            if self._subject:
                self._subject.after_steps(settles=True)
            while self._compiled:
                self._compiled.popitem()[1].release()
            self._subject = self._last_step = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles its own steps."""
        return vars(self) | {"_compiled": {}, "_locks": {}, "_subject": None, "_last_step": None}

    def _lock(self) -> Any:
        """Each process has its own, since a fork may inherit one that another thread has closed."""
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.RLock())

    def _current_subject(self) -> Subject:
        """What is trained, with everything that the user has changed since the last call."""
        if self._subject is None or self._given != (self.module, self.loss, self.optimizer):
            self.__exit__()
            self._given = self.module, self.loss, self.optimizer
            self._subject = _subject_of(*self._given, self._lock)
        self._subject.before_call()
        return self._subject

    def step(self, x: Any, y: Any = None) -> float:
        """Takes one step on a batch, and gives its loss from before the step."""
        with self._lock():
            subject = self._current_subject()
            compiled = self._last_step
            batch = compiled and compiled.example.like(x, y)
            if not (compiled and batch and compiled.serves(batch.rows, self.max_grad_norm)):
                batch = Batch.of(x, y, subject.module)
                compiled, batch = self._step_for_any_length(batch) or (self._step_for(batch), batch)
                self._last_step = compiled
            compiled.check(batch)
            self.steps, self._latest, self._latest_rows = self.steps + 1, compiled.example, batch.rows
            try:
                return compiled.step(batch, self.steps - 1)
            finally:
                subject.after_steps(settles=False)

    def _step_for(self, batch: Batch) -> CompiledStep:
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
        if not compiled.is_current(self.max_grad_norm):
            self._wasted = self._wasted + 1 if compiled.steps_run < 2 else 0
            if self._wasted == _WASTED_BEFORE_WARNING:
                warn(
                    "every step is being compiled anew, because something that the module or the loss reads "
                    "keeps changing; keep a number that changes often in a tensor, and call its fill_"
                )
            return self._compile(batch, compiled.capacity)
        compiled.make_room(batch)
        return compiled

    def _step_for_any_length(self, batch: Batch) -> tuple[CompiledStep, Batch] | None:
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
        batch_size: int | None = None,
        shuffle: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> list[float]:
        """Trains on whole arrays, going on from the module's weights, and gives each epoch's mean loss.

        Batches have 32 rows and are shuffled, unless you say otherwise. X may also be PyTorch's `DataLoader`,
        which then decides both; the last part of its batches is the target.
        `checkpoint` names a file that keeps the run until it finishes, and `resume` goes on from that file.
        """
        if is_loader(X):
            for name, value in {"y": y, "batch_size": batch_size, "shuffle": shuffle}.items():
                if value is not None:
                    raise NetsharpError(f"a DataLoader makes its own batches, so leave out {name}")
            if checkpoint or resume:
                raise NetsharpError(
                    "a DataLoader's place cannot be kept in a checkpoint; give fit the arrays"
                )
        batch_size, shuffle = 32 if batch_size is None else batch_size, True if shuffle is None else shuffle
        chosen = {"epochs": epochs, "batch_size": batch_size, "shuffle": shuffle, "seed": self.settings.seed}
        Settings(**chosen, checkpoint=checkpoint, resume=resume)  # type: ignore[arg-type]
        with self._lock():
            subject = self._current_subject()
            try:
                if not is_loader(X):
                    return self._fit(Batch.of(X, y, subject.module), chosen, None, checkpoint, resume)
                if self.settings.ranks.count == 1 and (whole := whole_data(X)):
                    data = Batch.of(whole.inputs, whole.target, subject.module)
                    chosen |= {"batch_size": whole.batch_size, "shuffle": False}
                    return self._fit(data, chosen, whole.orders, None, False)
                return [self._epoch(batches_of(X), number + 1) for number in range(epochs)]
            finally:
                subject.after_steps(settles=True)

    def _fit(
        self,
        data: Batch,
        chosen: dict[str, Any],
        orders: Iterator[Array] | None,
        checkpoint: Any,
        resume: bool,
    ) -> list[float]:
        epochs, capacity, ranks = chosen["epochs"], min(chosen["batch_size"], data.rows), self.settings.ranks
        compiled = self._compiled.get(data.key)
        # Sequences and ranks get steps that suit the data, and a new trace reads large arrays again.
        is_reusable = compiled and compiled.snapshot.is_complete and not data.is_ragged and ranks.count == 1
        is_reusable = is_reusable and compiled and compiled.capacity == capacity
        if not (compiled and is_reusable and compiled.is_current(self.max_grad_norm)):
            compiled = self._compile(data, capacity, epochs)
        compiled.release()  # the module has these weights again if the run diverges
        compiled.check(data)
        self._latest = compiled.example
        run = self._new_run(compiled, epochs, data.rows, is_saved=bool(checkpoint))
        identity = cache(partial(self._identity, data, chosen, compiled))
        if ranks.count > 1:
            check_agreement(ranks, identity(), np.zeros(0))
        checkpointer = Checkpointer(checkpoint, identity, ranks=ranks)
        # torchrun restarts a job with its first command line, so ranks go on unasked.
        if saved := checkpointer.resumed(read_checkpoint, resume or (None if ranks.count > 1 else False)):
            compiled.restore(saved.run.state)
            run = replace(saved.run, step=run.step)
        rng, done = np.random.default_rng([self.settings.seed, run.first_step]), len(run.history.epochs)
        orders = orders or epoch_orders(np.arange(data.rows), chosen["shuffle"], rng, done)
        self._train(run, compiled, data, orders, chosen["shuffle"], checkpointer)
        return [epoch.loss for epoch in run.history.epochs]

    def _epoch(self, batches: Iterable[tuple[Any, Any]], number: int) -> float:
        """Takes a step on each batch, and gives their mean loss."""
        total, rows = 0.0, 0
        for x, y in batches:
            if not math.isfinite(loss := self.step(x, y)):
                raise DivergenceError(
                    f"training diverged in epoch {number:,}: the loss is no longer a finite number; start "
                    "again with a lower learning rate, or scale the inputs to about 1",
                    self.steps,
                )
            total, rows = total + loss * self._latest_rows, rows + self._latest_rows
        if not rows:
            raise NetsharpError("the DataLoader gave no batches to train on")
        return total / rows

    def model(self, example: Any = None) -> Model:
        """The module in evaluation mode with its present weights, as a model to save, serve and export.

        It takes inputs like those that it was last trained on, or like `example`.
        """
        module = as_module(self.module)
        batch = self._latest if example is None else Batch.of(example, None, module)
        if batch is None:
            raise NetsharpError("the inputs' shapes are not known before the first step; pass an example")
        return self._model(module, batch, Tracer(module.named_tensors()))

    def _model(self, module: nn.Module, batch: Batch, tracer: Tracer) -> Model:
        settings, names = self.settings, list[str]()

        def forward(given: Any, named: Any) -> Any:
            return module(*given, **named)

        def trace(leaves: Mapping[str, Node]) -> list[Node]:
            results = tracer.trace(forward, *batch.arguments(leaves, module), training=False)
            outputs = dict(_named_outputs(results, _OUTPUT))
            names[:] = outputs
            return list(outputs.values())

        inputs = {name: batch.arrays[name] for name in batch.input_names}
        if not lengths_in(inputs):
            roots = trace(batch.leaves)
            outputs = dict(zip(names, roots, strict=True))
            return Model.from_graph(outputs, tracer.arrays(), batch.specs, settings.threads, settings.device)
        graphs, arrays = AnyLengthTrace(tracer, trace, inputs), dict[str, Array]()

        def outputs_at(size: int) -> dict[str, Node]:
            outputs = with_lengths(graphs.at(size), names)
            arrays.update(tracer.arrays())
            return outputs

        longest = max(batch.longest, LEAST_SIZE)
        axes = graphs.at(longest).steps
        steps = dict(zip(names, axes, strict=True))
        return Model.from_graphs(
            outputs_at, arrays, batch.specs, longest, steps, settings.threads, settings.device
        )

    def _compile(self, batch: Batch, capacity: int, epochs: int = 0) -> CompiledStep:
        assert self._subject
        limit, settings = self.max_grad_norm, self.settings
        compiled = CompiledStep(self._subject, batch, capacity, epochs, limit, settings, self._lock)
        # A rank's step for whole data knows its share of those rows, so `step` must not find it.
        key = None if epochs and settings.ranks.count > 1 else batch.key
        self._compiled.pop(key, None)
        self._last_step = None
        self._compiled = dict([*self._compiled.items(), (key, compiled)][-_KEPT_STEPS:])
        return compiled

    def _new_run(self, compiled: CompiledStep, epochs: int, rows: int, is_saved: bool) -> Run:
        """A checkpoint is a model file too, but it has no outputs if `model` would refuse the module."""
        steps = count_steps(epochs, rows, compiled.capacity)
        recipe = Recipe(epochs, compiled.capacity, steps, None, None, 0, 0)
        outputs: Mapping[str, Node] = {}
        schema = Schema(
            None,
            0,
            inputs=tuple(x.sized(1) for x in compiled.example.specs),
            outputs=(TensorSpec(LOSS, ()),),
        )
        state = {STEP: np.array(self.steps)}
        if is_saved:
            with suppress(NetsharpError):
                model = self._model(compiled.subject.module, compiled.example, compiled.tracer)
                outputs, schema = model.predictor.roots, model.schema
                state |= model.predictor.arrays
        preparation = Preparation(schema, np.zeros(0))
        return Run(outputs, compiled.program, state, recipe, preparation, first_step=self.steps)

    def _train(
        self,
        run: Run,
        compiled: CompiledStep,
        data: Batch,
        orders: Iterator[Array],
        shuffle: bool,
        checkpointer: Checkpointer,
    ) -> None:
        """Trains the epochs that the run's history lacks, and adds them to it."""
        done, epochs, runner = run.history.epochs, run.recipe.epochs, compiled.runner

        def write(path: Path, identity: Mapping[str, str], seconds: float) -> None:
            # A run that is resumed after its last step reports its last epoch again.
            now = replace(run, state={**run.state, **runner.read()}, history=History(done[: epochs - 1]))
            write_checkpoint(now, path, identity, seconds)

        inputs = compiled.inputs(data)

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

    def _identity(self, data: Batch, chosen: Mapping[str, Any], step: CompiledStep) -> dict[str, str]:
        """The starting weights are no part of it, since a program that is run again draws new ones."""
        shapes = {name: tensor.shape for name, tensor in step.tracer.tensors.items()}
        loss = getattr(self.loss, "__name__", type(self.loss).__name__)
        optimizer = step.subject.optimizer
        groups = [
            {k: v for k, v in group.items() if k != "params" and (k not in _LEFT_OUT_UNLESS_SET or v)}
            for group in optimizer.param_groups
        ]
        settings = {**chosen, "optimizer": [type(optimizer).__name__, groups], "loss": loss}
        settings |= {"max_grad_norm": self.max_grad_norm} if self.max_grad_norm else {}
        return {
            **{name: spelled(value) for name, value in settings.items()},
            NETWORK: digest([[type(module).__name__ for module in self.module.modules()], shapes]),
            DATA: digest(data.arrays.values()),
        }


def _subject_of(module: Any, loss: Any, optimizer: Any, lock: Callable[[], Any]) -> Subject:
    is_torch = is_from_torch(module, "nn.Module")
    if not (is_torch or isinstance(module, nn.Module)):
        raise NetsharpError(f"module must be a module of torch.nn or netsharp.nn, not {module!r:.60}")
    if not (
        is_from_torch(optimizer, "optim.Optimizer") if is_torch else isinstance(optimizer, nn.optim.Optimizer)
    ):
        wanted, kind = "torch.optim" if is_torch else "netsharp.nn.optim", type(optimizer)
        found = f"{kind.__module__}.{kind.__name__}" if hasattr(optimizer, "state") else f"{optimizer!r:.60}"
        raise NetsharpError(f"optimizer must be an optimiser of {wanted}, to suit the module, not {found}")
    is_other_kind = isinstance(loss, nn.Module) if is_torch else is_from_torch(loss, "nn.Module")
    if is_other_kind:
        raise NetsharpError(
            f"loss must be one of {'torch' if is_torch else 'netsharp'}.nn, to suit the module"
        )
    if not callable(loss) or isinstance(loss, type):
        raise NetsharpError(f"loss must be a function, such as nn.CrossEntropyLoss(), not {loss!r:.60}")
    if not is_torch:
        return Subject(module, loss, optimizer)
    from netsharp.trainer.pytorch import TorchSubject

    return TorchSubject(module, loss, optimizer, lock)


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
