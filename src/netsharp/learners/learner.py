"""What a classic learner is given, and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features
from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.graph import Array, Node
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, is_blurring
from netsharp.options import Rule, Task
from netsharp.training.problem.one_hot import MOST_CATEGORIES

MOST_SPREAD_VALUES = 1 << 29
"""The most values that sparse rows may take up in a model, which holds them dense."""
_CENTRE = "scaling/centre"


@dataclass(frozen=True, eq=False)
class Examples:
    """The training rows, encoded for a learner."""

    features: Features
    """The rows as numbers. Only trees get gaps."""
    node: Node
    """The graph that encodes the rows to predict in the same way."""
    origins: Array
    """What has been subtracted from each column, where the learner allows that."""
    targets: Array
    class_count: int
    """The number of classes, or 0 for regression."""
    row_weights: Array | None
    class_weights: Array
    threads: int
    rng: np.random.Generator
    originals: Callable[[], Array]
    """Finds for each row the first that it is a copy of, or else itself."""
    held_out: Callable[[float], Array]
    """Draws a share of the rows to validate on, by the rules of the outer split. There may be none."""
    precise: Array | None = None
    """The features before they were rounded to float32, if the caller has them."""
    is_absolute: bool = False
    """Whether numbers are to be learned by their absolute error, if the learner has a loss."""

    @staticmethod
    def plain(
        features: Features,
        node: Node,
        targets: Array,
        threads: int,
        rng: np.random.Generator,
        classes: int = 0,
    ) -> "Examples":
        """Rows of equal weight, with no copies, whose caller holds out what it wants."""
        rows, origins = np.arange(len(targets)), np.zeros(node.shape[1])
        return Examples(
            features,
            node,
            origins,
            targets,
            classes,
            None,
            np.ones(classes),
            threads,
            rng,
            lambda: rows,
            lambda _: rows[:0],
        )

    @cached_property
    def weights(self) -> Array:
        """Each row's own weight times that of its class."""
        by_class = self.class_weights[self.targets] if self.class_count else np.ones(len(self.targets))
        return np.asarray(by_class * (1 if self.row_weights is None else self.row_weights))


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a learner found: a graph that predicts, and the arrays that it reads."""

    outputs: Mapping[str, Node]
    arrays: Mapping[str, Array]
    details: Mapping[str, Any] = field(default_factory=dict)
    """What was learned, under the names of scikit-learn's attributes."""
    scores: Node | None = None
    """The values of scikit-learn's `decision_function`, if the learner has one."""
    converged: bool = True


@dataclass(frozen=True)
class Learner:
    """A way of fitting a model. A subclass's fields have the names of scikit-learn's parameters."""

    rules: ClassVar[Mapping[str, Rule]] = {}
    tasks: ClassVar[tuple[Task, ...]] = ("classify",)
    splits_columns: ClassVar[bool] = False
    """Whether it takes gaps and categories as they are, and needs no scaling."""
    is_tuned: ClassVar[bool] = False
    """Whether held-out rows choose how closely it fits."""
    most_categories: ClassVar[int] = MOST_CATEGORIES
    """The most categories of a column that get an input. Rarer ones count as unseen."""

    def __post_init__(self) -> None:
        for name, (is_valid, expected) in self.rules.items():
            value = getattr(self, name)
            if not (value is getattr(type(self), name) or is_valid(value)):  # a default may be None
                raise NetsharpError(f"{name} must be {expected}, not {value!r:.60}")

    @property
    def description(self) -> str:
        """The learner and its main settings, in words."""
        raise NotImplementedError

    @property
    def ignores_shifts(self) -> bool:
        """Whether adding a number to a column changes no prediction."""
        raise NotImplementedError

    @property
    def is_random(self) -> bool:
        """Whether the seed has a bearing on the model."""
        return bool(getattr(self, "probability", False))

    @property
    def squares_features(self) -> bool:
        """Whether it squares the features in float32, where tiny differences vanish."""
        return False

    def fit(self, examples: Examples) -> Fitted:
        raise NotImplementedError


def label_scaling(examples: Examples) -> dict[str, Array]:
    """The offset and spread for labels so far from zero that float32 would blur them, and else nothing."""
    if examples.class_count:
        return {}
    with np.errstate(over="ignore"):
        offset = examples.targets.mean(0).astype(np.float32)
        # A power of two, by which numbers divide exactly.
        spread = np.ldexp(np.float32(0.5), np.frexp(deviation := examples.targets.std(0))[1])
    if not is_blurring(offset, deviation):
        return {}
    return {TARGET_OFFSET: np.asarray(offset), TARGET_SPREAD: np.asarray(spread, np.float32)}


def centred(x: Node, centre: Array) -> tuple[Node, dict[str, Array]]:
    """Subtract the centre, unless it is zero: without a subtraction, the back end can skip zeros."""
    return (x - g.state(_CENTRE, centre.shape), {_CENTRE: centre}) if centre.any() else (x, {})


def require_room(rows: int, width: int) -> None:
    if rows * width > MOST_SPREAD_VALUES:
        raise NetsharpError(
            f"this model stores its rows dense, and {rows:,} rows of {width:,} columns are over the limit of "
            f"{MOST_SPREAD_VALUES:,} values; use fewer columns or a linear learner"
        )
