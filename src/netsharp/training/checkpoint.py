"""A checkpoint: a model file that also holds the step that trains it, and how far that has come.

With its own step, recipe and preparation of the data, it goes on as it began under any later defaults.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import without_weights
from netsharp.graph import Array, Node, Program
from netsharp.graph.node import require
from netsharp.graph.random import ROW_NUMBERS
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.model.schema import Schema
from netsharp.model.stored_schema import schema_from_json, schema_to_json
from netsharp.training.driver import Position
from netsharp.training.problem.preparation import Preparation
from netsharp.training.progress import Epoch
from netsharp.training.recipes.recipe import Recipe, count_steps
from netsharp.training.step import STEP

_CHECKPOINT = "checkpoint"
_OLD, _NEW, _BEST = "training/old/", "training/new/", "training/best/"
_HELD_OUT = "training/held out"


@dataclass
class History:
    """The scores of the finished epochs, and the best weights among them."""

    epochs: list[Epoch] = field(default_factory=list)
    best_weights: dict[str, Array] = field(default_factory=dict)
    best_epoch: int = 0


@dataclass(frozen=True, eq=False)
class Run:
    """A training run, with all that it needs to go on from where it is."""

    outputs: Mapping[str, Node]
    """The graph of the model's answers."""
    step: Program
    state: Mapping[str, Array | float]
    """The state of the outputs and of the step. What is missing is zero."""
    recipe: Recipe
    preparation: Preparation
    history: History = field(default_factory=History)
    source: str | None = None
    """The network's Net# script."""
    first_step: int = 0
    """The steps that the weights had taken before this run."""

    @property
    def steps_taken(self) -> int:
        return int(self.state.get(STEP, 0)) - self.first_step

    def position(self, rows: int) -> Position:
        """Works out the driver's position from the steps taken, for epochs of so many rows."""
        epochs = len(self.history.epochs)
        steps = self.steps_taken - epochs * self.recipe.steps_per_epoch
        return Position(epochs, rows=min(rows, steps * self.recipe.batch_size))

    def could_be(self, fresh: "Run", rows: int) -> bool:
        """Whether a stored run takes and gives what a fresh one does, and stopped where one could have."""
        given = {x.op for x in fresh.step.inputs.values()} | {g.batch_input(ROW_NUMBERS, (), "int32").op}
        mine, other = ({name: (y.shape, y.dtype) for name, y in x.outputs.items()} for x in (self, fresh))
        return (
            given.issuperset(x.op for x in Program(self.outputs, self.step.updates).inputs.values())
            and mine == other
            and self.has_stopped_soundly(rows)
        )

    def has_stopped_soundly(self, rows: int) -> bool:
        recipe, each = self.recipe, self.recipe.steps_per_epoch
        is_in_epoch = 0 <= self.steps_taken - each * len(self.history.epochs) <= each
        return is_in_epoch and recipe.steps == count_steps(recipe.epochs, rows, recipe.batch_size)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    run: Run
    identity: Mapping[str, str]
    seconds: float


class _Progress(msgspec.Struct, omit_defaults=True):
    """The file's entry `checkpoint`."""

    identity: dict[str, str]
    recipe: Recipe
    history: list[Epoch]
    best_epoch: Annotated[int, msgspec.Meta(ge=0)]
    seconds: float
    first_step: int = 0


def write_checkpoint(run: Run, path: Path, identity: Mapping[str, str], seconds: float) -> None:
    history, roots = run.history, dict(run.outputs)
    for old, new in run.step.updates.items():
        roots |= {_OLD + g.name_of(old): old, _NEW + g.name_of(old): new}
        if g.name_of(old) in history.best_weights:
            roots[_BEST + g.name_of(old)] = g.state(_BEST + g.name_of(old), old.shape, old.dtype)
    arrays = {name: np.asarray(value) for name, value in run.state.items()}
    arrays |= {_BEST + name: array for name, array in history.best_weights.items()}
    if len(held_out := run.preparation.validation_rows):
        roots[_HELD_OUT], arrays[_HELD_OUT] = g.state(_HELD_OUT, held_out.shape, "int32"), held_out
    progress = _Progress(
        dict(identity), run.recipe, history.epochs, history.best_epoch, seconds, run.first_step
    )
    description = {
        "schema": schema_to_json(run.preparation.schema),
        "source": run.source and without_weights(run.source),
        _CHECKPOINT: msgspec.to_builtins(progress, enc_hook=lambda number: number.item()),
    }
    write_graph_file(path, roots, arrays, description)


def read_checkpoint(path: Path) -> Checkpoint:
    description, roots, arrays = read_graph_file(path)
    if _CHECKPOINT not in description:
        raise NetsharpError(f"{path} is a model, not a checkpoint; move it, or save under another name")
    outputs = {name: y for name, y in roots.items() if not name.startswith((_OLD, _NEW, _BEST, _HELD_OUT))}
    with checking(path):
        old, new, best = (_named(roots, prefix) for prefix in (_OLD, _NEW, _BEST))
        require(old.keys() == new.keys() >= {STEP, *best}, "its training step is incomplete")
        step = Program(updates={old[name]: new[name] for name in old})
        progress = msgspec.convert(description[_CHECKPOINT], _Progress)
        recipe = progress.recipe
        counts = recipe.epochs, recipe.batch_size, recipe.steps, getattr(recipe.reduction, "epochs", 1)
        require(min(counts) >= 1 and len(progress.history) < recipe.epochs, "its epochs don't add up")
        history = History(progress.history, {x: arrays[_BEST + x] for x in best}, progress.best_epoch)
        schema = schema_from_json(description.get("schema"))
        preparation = Preparation(schema, arrays.pop(_HELD_OUT, np.zeros(0, np.int32)))
        source = msgspec.convert(description.get("source"), str | None)
        run = Run(outputs, step, arrays, recipe, preparation, history, source, progress.first_step)
        return Checkpoint(run, progress.identity, progress.seconds)


def resumed_schema(checkpoint: str | os.PathLike[str] | None, resumes: bool) -> Schema | None:
    """The schema of the run that is to go on, if there is one, since its data must be read as it was then."""
    if not (resumes and checkpoint and Path(checkpoint).is_file()):
        return None
    return read_checkpoint(Path(checkpoint)).run.preparation.schema


def _named(roots: Mapping[str, Node], prefix: str) -> dict[str, Node]:
    return {name.removeprefix(prefix): node for name, node in roots.items() if name.startswith(prefix)}
