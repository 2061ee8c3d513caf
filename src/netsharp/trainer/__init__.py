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
from netsharp.backends.ragged import lengths_in as lengths_in
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.errors import warn as warn
from netsharp.frontends.networks import as_module
from netsharp.graph import Array, Node
from netsharp.graph import Shape as Shape
from netsharp.graph.padding import STEPS as STEPS
from netsharp.graph.random import STEP
from netsharp.model import Model, Schema
from netsharp.nn.lengths import AnyLengthTrace as AnyLengthTrace
from netsharp.nn.lengths import with_lengths as with_lengths
from netsharp.nn.shapes import rows_first as rows_first
from netsharp.nn.tracing import Tracer
from netsharp.options import CPU, Settings
from netsharp.trainer.batches import Batch
from netsharp.trainer.compiled import LOSS, CompiledStep
from netsharp.trainer.loaders import batches_of, is_loader, whole_data
from netsharp.trainer.models import model_of
from netsharp.trainer.step_cache import StepCache
from netsharp.trainer.subjects import Subject
from netsharp.training.buckets import LEAST_SIZE as LEAST_SIZE
from netsharp.training.buckets import in_buckets
from netsharp.training.checkpoint import History, Run, read_checkpoint, write_checkpoint
from netsharp.training.checkpointer import DATA, NETWORK, Checkpointer
from netsharp.training.digests import digest, spelled
from netsharp.training.distributed import check_agreement, with_ranks
from netsharp.training.driver import DivergenceError, Driver, Pass, epoch_orders, mean_loss, require_finite
from netsharp.training.problem.preparation import Preparation
from netsharp.training.progress import Epoch
from netsharp.training.recipes.recipe import Recipe, count_steps

_LEFT_OUT_UNLESS_SET = ("amsgrad", "maximize", "decoupled_weight_decay")
"""A checkpoint's identity lacks these settings if it is older than they are."""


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
        self._cache: StepCache | None = None
        self._latest: Batch | None = None
        """The latest batch with few rows or none, for its names, shapes and types."""
        self._locks: dict[int, Any] = {}
        self._given: tuple[Any, ...] = ()
        """The module, the loss and the optimiser that the cache was made for."""
        self.settings = with_ranks(self.settings)
        self._current_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Puts the weights back in the module, and frees the memory of the compiled steps."""
        with self._lock():
            if self._cache is not None:
                self._cache.release()
            self._cache = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles its own steps."""
        return vars(self) | {"_cache": None, "_locks": {}}

    def _lock(self) -> Any:
        """Each process has its own, since a fork may inherit one that another thread has closed."""
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.RLock())

    def _current_cache(self) -> StepCache:
        """The compiled steps, whose subject has all that the user has changed since the last call."""
        if self._cache is None or self._given != (self.module, self.loss, self.optimizer):
            self.__exit__()
            self._given = self.module, self.loss, self.optimizer
            self._cache = StepCache(_subject_of(*self._given, self._lock), self.settings, self._lock)
        self._cache.subject.before_call()
        return self._cache

    def step(self, x: Any, y: Any = None) -> float:
        """Takes one step on a batch, and gives its loss from before the step."""
        return self._step(x, y)[0]

    def _step(self, x: Any, y: Any) -> tuple[float, Batch]:
        with self._lock():
            steps = self._current_cache()
            compiled, batch = steps.for_batch(x, y, self.max_grad_norm)
            compiled.check(batch)
            self.steps, self._latest = self.steps + 1, compiled.example
            try:
                return compiled.step(batch, self.steps - 1), batch
            finally:
                steps.subject.after_steps(settles=False)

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
            steps = self._current_cache()
            subject = steps.subject
            try:
                if not is_loader(X):
                    return self._fit(steps, Batch.of(X, y, subject.module), chosen, None, checkpoint, resume)
                if self.settings.ranks.count == 1 and (whole := whole_data(X)):
                    data = Batch.of(whole.inputs, whole.target, subject.module)
                    chosen |= {"batch_size": whole.batch_size, "shuffle": False}
                    return self._fit(steps, data, chosen, whole.orders, None, False)
                return [self._epoch(batches_of(X), number + 1) for number in range(epochs)]
            finally:
                subject.after_steps(settles=True)

    def _fit(
        self,
        steps: StepCache,
        data: Batch,
        chosen: dict[str, Any],
        orders: Iterator[Array] | None,
        checkpoint: Any,
        resume: bool,
    ) -> list[float]:
        epochs, capacity, ranks = chosen["epochs"], min(chosen["batch_size"], data.rows), self.settings.ranks

        def own_orders(first_step: int, done: int) -> Iterator[Array]:
            rng = np.random.default_rng([self.settings.seed, first_step])
            return epoch_orders(np.arange(data.rows), chosen["shuffle"], rng, done)

        compiled = steps.for_data(data, capacity, epochs, self.max_grad_norm, needs_one_step=bool(checkpoint))
        if compiled is None:
            numbered = zip(range(1, epochs + 1), orders or own_orders(self.steps, 0), strict=False)
            return [self._epoch(data.batches(order, capacity), number) for number, order in numbered]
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
        orders = orders or own_orders(run.first_step, len(run.history.epochs))
        self._train(run, compiled, data, orders, chosen["shuffle"], checkpointer)
        return [epoch.loss for epoch in run.history.epochs]

    def _epoch(self, batches: Iterable[tuple[Any, Any]], number: int) -> float:
        """Takes a step on each batch, and gives their mean loss."""
        total, rows = 0.0, 0
        for x, y in batches:
            loss, batch = self._step(x, y)
            if not math.isfinite(loss):
                raise DivergenceError(
                    f"training diverged in epoch {number:,}: the loss is no longer a finite number; start "
                    "again with a lower learning rate, or scale the inputs to about 1",
                    self.steps,
                )
            total, rows = total + loss * batch.given_rows, rows + batch.given_rows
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
        return model_of(module, batch.as_given(), Tracer(module.named_tensors()), self.settings)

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
                model = model_of(compiled.subject.module, compiled.example, compiled.tracer, self.settings)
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
