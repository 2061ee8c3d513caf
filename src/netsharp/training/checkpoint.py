"""A checkpoint: a model file that also holds the step that trains it, and how far that has come.

With its own step, recipe and preparation of the data, it goes on as it began under any later defaults.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import Array, Node, Program
from netsharp.graph.node import require
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.model.schema import Schema, json_field, schema_from_json, schema_to_json
from netsharp.options import is_real, is_whole
from netsharp.training.problem.preparation import Preparation
from netsharp.training.recipes.recipe import RateReduction, Recipe
from netsharp.training.reports import Epoch
from netsharp.training.step import STEP

_CHECKPOINT = "checkpoint"
_OLD, _NEW, _BEST = "training/old/", "training/new/", "training/best/"
_HELD_OUT = "training/held out"


@dataclass
class Standing:
    """What the finished epochs have shown."""

    history: list[Epoch] = field(default_factory=list)
    best_weights: dict[str, Array] = field(default_factory=dict)
    best_epoch: int = 0


@dataclass(frozen=True, eq=False)
class Run:
    """All that training goes on from."""

    outputs: Mapping[str, Node]
    """The model's."""
    step: Program
    state: Mapping[str, Array | float]
    """Of both. What is missing is zero."""
    recipe: Recipe
    preparation: Preparation
    standing: Standing = field(default_factory=Standing)
    seconds: float = 0.0
    """The time that it has taken so far."""

    @property
    def steps_taken(self) -> int:
        return int(self.state.get(STEP, 0))


def write_checkpoint(path: Path, run: Run, identity: Mapping[str, str], source: str | None) -> None:
    best, roots = run.standing.best_weights, dict(run.outputs)
    for old, new in run.step.updates.items():
        roots |= {_OLD + g.name_of(old): old, _NEW + g.name_of(old): new}
        if g.name_of(old) in best:
            roots[_BEST + g.name_of(old)] = g.state(_BEST + g.name_of(old), old.shape, old.dtype)
    arrays = {name: np.asarray(value) for name, value in run.state.items()}
    arrays |= {_BEST + name: array for name, array in best.items()}
    if len(held_out := run.preparation.validation_rows):
        roots[_HELD_OUT], arrays[_HELD_OUT] = g.state(_HELD_OUT, held_out.shape, "int32"), held_out
    facts = {
        "identity": identity,
        "recipe": asdict(run.recipe),
        "history": [asdict(epoch) for epoch in run.standing.history],
        "best_epoch": run.standing.best_epoch,
        "seconds": float(run.seconds),
    }
    description = {"schema": schema_to_json(run.preparation.schema), "source": source, _CHECKPOINT: facts}
    write_graph_file(path, roots, arrays, description)


def read_checkpoint(path: Path) -> tuple[Run, dict[str, str]]:
    """The run, and what tells it from others."""
    description, roots, arrays = read_graph_file(path)
    if _CHECKPOINT not in description:
        raise NetsharpError(f"{path} is a model, not a checkpoint; move it, or save under another name")
    outputs = {name: y for name, y in roots.items() if not name.startswith((_OLD, _NEW, _BEST, _HELD_OUT))}
    with checking(path):
        facts = json_field(description, _CHECKPOINT, dict)
        old, new, best = (_named(roots, prefix) for prefix in (_OLD, _NEW, _BEST))
        require(old.keys() == new.keys() >= {STEP, *best}, "its training step is incomplete")
        step = Program(updates={old[name]: new[name] for name in old})
        try:
            history = [_epoch(epoch) for epoch in facts["history"]]
            standing = Standing(history, {name: arrays[_BEST + name] for name in best}, facts["best_epoch"])
            recipe = _recipe(facts["recipe"])
        except (KeyError, TypeError) as error:
            raise ShapeError("its account of the run is incomplete") from error
        require(is_whole(standing.best_epoch, 0) and len(history) < recipe.epochs, "its epochs don't add up")
        schema = schema_from_json(json_field(description, "schema", dict))
        preparation = Preparation(schema, arrays.pop(_HELD_OUT, np.zeros(0, np.int32)))
        run = Run(outputs, step, arrays, recipe, preparation, standing, json_field(facts, "seconds", float))
        return run, json_field(facts, "identity", dict)


def resumed_schema(checkpoint: str | os.PathLike[str] | None, resumes: bool) -> Schema | None:
    """That of the run which is to go on, if there is one. Its data must be read as it was then."""
    if not (resumes and checkpoint and Path(checkpoint).is_file()):
        return None
    return read_checkpoint(Path(checkpoint))[0].preparation.schema


def _named(roots: Mapping[str, Node], prefix: str) -> dict[str, Node]:
    return {name.removeprefix(prefix): node for name, node in roots.items() if name.startswith(prefix)}


def _known(kind: type, stored: Any) -> dict[str, Any]:
    """A later release may have stored more."""
    return {x.name: stored[x.name] for x in fields(kind) if x.name in stored}


def _epoch(stored: Any) -> Epoch:
    epoch = Epoch(**_known(Epoch, stored))
    reals = epoch.epoch, epoch.loss, epoch.validation_loss or 0, epoch.validation_score or 0
    require(all(isinstance(x, int | float) for x in reals), "its history is not numbers")
    return epoch


def _recipe(stored: Any) -> Recipe:
    numbers = _known(Recipe, stored)
    if (reduction := numbers.pop("reduction")) is not None:
        reduction = _known(RateReduction, reduction)
    recipe = Recipe(reduction=None if reduction is None else RateReduction(**reduction), **numbers)
    counts = (
        recipe.epochs,
        recipe.batch_size,
        recipe.steps,
        recipe.reduction.epochs if recipe.reduction else 1,
    )
    reals = (x for x in (*numbers.values(), *(reduction or {}).values()) if x is not None)
    require(all(is_whole(x, 1) for x in counts) and all(map(is_real, reals)), "its recipe is impossible")
    return recipe
