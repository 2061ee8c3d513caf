"""`netsharp.Trainer`: trains any module on any loss, with the whole step as machine code."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import check_device, runner_on
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.node import show_shape
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.model import Model, Schema
from netsharp.model.tensors import are_several, as_tensors
from netsharp.nn.shapes import rows_first
from netsharp.nn.snapshot import Snapshot
from netsharp.nn.tracing import Tracer, mapped
from netsharp.options import CPU, Settings
from netsharp.training.checkpoint import History, Run, read_checkpoint, write_checkpoint
from netsharp.training.checkpointer import DATA, NETWORK, Checkpointer
from netsharp.training.digests import digest, spelled
from netsharp.training.driver import DivergenceError, Driver, Pass, epoch_orders, mean_loss, require_finite
from netsharp.training.problem.preparation import Preparation
from netsharp.training.progress import Epoch
from netsharp.training.recipes.recipe import Recipe, count_steps
from netsharp.training.step import step_program

_LOSS, _OUTPUT, _TARGET = "loss", "output", "target/"
_KEPT_STEPS = 8
"""Batches of other shapes, such as longer sequences, each have a compiled step of their own."""


class Trainer:
    """Minimises `loss(module(*inputs), target)` with an optimiser of `netsharp.nn.optim`.

    The inputs are an array, a tuple of arrays, or a dict of arrays for `forward`'s keywords. Without a
    target the loss takes only the module's output. `seed` decides the shuffles and the dropout.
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
        """No rows of the latest batch, for its names, shapes and types."""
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
        batch = _Batch.of(x, y)
        with self._lock:
            compiled = self._compiled.get(batch.key)
            if compiled is None:
                compiled = self._compile(batch, batch.rows)
            elif batch.rows > compiled.capacity:
                # Doubling bounds the compilations where batches vary in size.
                compiled = self._compile(batch, 1 << (batch.rows - 1).bit_length())
            elif not compiled.is_current():
                compiled = self._compile(batch, compiled.capacity)
            compiled.tracer.check(batch.arrays)
            compiled.hold(self.steps)
            self.steps, self._latest = self.steps + 1, compiled.example
            return float(compiled.runner.run(compiled.inputs(batch))[_LOSS])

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
        data = _Batch.of(X, y)
        with self._lock:
            compiled = self._compile(data, min(batch_size, data.rows))
            compiled.tracer.check(data.arrays)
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
        batch = self._latest if example is None else _Batch.of(example, None)
        if batch is None:
            raise NetsharpError("the inputs' shapes are not known before the first step; pass an example")
        return self._model(batch, Tracer(self.module.named_tensors()))

    def _model(self, batch: "_Batch", tracer: Tracer) -> Model:
        results = tracer.trace(partial(_forward, self.module), batch.input_nodes(), training=False)
        outputs, settings = dict(_named_outputs(results, _OUTPUT)), self.settings
        return Model.from_graph(outputs, tracer.arrays(), batch.specs, settings.threads, settings.device)

    def _compile(self, batch: "_Batch", capacity: int) -> "_CompiledStep":
        compiled = _CompiledStep(self, batch, capacity)
        self._compiled.pop(batch.key, None)
        self._compiled = dict([*self._compiled.items(), (batch.key, compiled)][-_KEPT_STEPS:])
        return compiled

    def _new_run(self, compiled: "_CompiledStep", epochs: int, rows: int, is_saved: bool) -> Run:
        """A checkpoint is a model file too, but it has no outputs if `model` would refuse the module."""
        steps = count_steps(epochs, rows, compiled.capacity)
        recipe = Recipe(epochs, compiled.capacity, steps, None, None, 0, 0)
        outputs: Mapping[str, Node] = {}
        schema = Schema(None, 0, inputs=compiled.example.specs, outputs=(TensorSpec(_LOSS, ()),))
        state = {STEP: np.array(self.steps)}
        if is_saved:
            with suppress(NetsharpError):
                model = self._model(compiled.example, compiled.tracer)
                outputs, schema = model.predictor.program.outputs, model.schema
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
        driver = Driver(start=run.position(data.rows), between_steps=checkpointer.between_steps)
        try:
            with compiled.holding(run.first_step + run.steps_taken), checkpointer.writing(write):
                for number, sums in driver.epochs(epochs, lambda _: [Pass(runner, inputs, next(orders))]):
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

    arrays: dict[str, Array]
    rows: int
    input_names: tuple[str, ...]
    are_keywords: bool
    target_names: Any
    """A name, a tuple or dict of names, or None."""

    @staticmethod
    def of(x: Any, y: Any) -> "_Batch":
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
        return _Batch(arrays, rows, names, isinstance(x, Mapping), target_names)

    @property
    def key(self) -> object:
        """Batches with equal keys can share a compiled step."""
        kinds = [(name, array.shape[1:], array.dtype) for name, array in self.arrays.items()]
        return self.are_keywords, type(self.target_names), *kinds

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec.of(name, self.arrays[name]) for name in self.input_names)

    def nodes(self, names: Any) -> Any:
        return mapped(lambda name: TensorSpec.of(name, self.arrays[name]).node(), names, str)

    def input_nodes(self) -> Any:
        names = self.input_names
        return self.nodes(dict(zip(names, names, strict=True)) if self.are_keywords else names)


class _CompiledStep:
    """A step's machine code. While it *holds* the weights, the newest are in its runner and not the module.

    Any use of one of the module's or the optimiser's tensors makes it *release* them first.
    """

    def __init__(self, trainer: Trainer, batch: _Batch, capacity: int) -> None:
        module, self._optimizer, settings = trainer.module, trainer.optimizer, trainer.settings
        self._trainer = trainer

        def loss_of(inputs: Any, target: Any) -> Any:
            output = _forward(module, inputs)
            return trainer.loss(output) if target is None else trainer.loss(output, target)

        self.tracer = Tracer(module.named_tensors())
        loss = _scalar(self.tracer.trace(loss_of, batch.input_nodes(), batch.nodes(batch.target_names)))
        self.program = step_program(loss, self._updates, outputs={_LOSS: loss})
        self.example = batch._replace(arrays={name: x[:0].copy() for name, x in batch.arrays.items()})
        self.capacity, self.is_holding = capacity, False
        self._written, self._settings = self.tracer.arrays(), self._optimizer.settings()
        state: dict[str, Any] = {**self._written, **self._settings, SEED: settings.seed % 2**31}
        self.runner = runner_on(
            settings.device, self.program, state, capacity, settings.threads, batch.arrays
        )

        self._parameters = [x for x in self.tracer.tensors.values() if isinstance(x, nn.Parameter)]
        self._snapshot = Snapshot(module, trainer.loss, self._optimizer.state)
        self._traced_with = self._structure()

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

    def inputs(self, batch: _Batch) -> dict[str, Array]:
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


def _forward(module: nn.Module, inputs: Any) -> Any:
    return module(**inputs) if isinstance(inputs, dict) else module(*inputs)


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
