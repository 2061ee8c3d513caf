"""What a recipe hands to the trainer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from netsharp.graph import Node
from netsharp.graph.network import Network
from netsharp.model.predictor import Predictor
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.objectives import Objective
from netsharp.training.recipes.recipe import Recipe
from netsharp.training.recipes.updates import Updates

Facts: TypeAlias = Mapping[str, str | list[str]]


@dataclass(frozen=True, eq=False)
class Design:
    network: Network
    """It takes the data set's inputs as they are, so fills, scaling and augmentation are part of it."""
    objective: Objective
    recipe: Recipe
    updates: Updates
    description: str
    """The network, in a few words."""
    optimizer: str
    normalizer: str
    init_diameter: float | None = None
    rate: Node | None = None
    """A learning-rate schedule to replace the usual one, made from the state that `step` names."""
    finish: Callable[[Predictor], None] | None = None
    """This is called with the best weights in place, to calibrate or otherwise change the model's arrays."""
    facts: Facts = field(default_factory=dict)
    """More to tell the user before training, by heading."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    as_written: Sequence[Any] = ()
    """What a checkpoint knows a user's network by when it has no script, in a form that `digest` takes."""


Designer: TypeAlias = Callable[[Problem], Design]
