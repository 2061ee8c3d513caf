"""The scale on which a number is learned: less its steady trends, and as a logarithm if it is skewed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.data.schema import LARGEST
from netsharp.forking import cached_property
from netsharp.graph import BATCH, Array, Node
from netsharp.llvm.blas import one_blas_thread
from netsharp.model.scaling import TARGET_OFFSET, TARGET_SPREAD, is_blurring
from netsharp.training.recipes.objectives import from_scaled, scaled_targets, target_scaling
from netsharp.training.recipes.tables.table import Block, Table
from netsharp.training.recipes.tables.trends import AdditiveModel, Trends

SMEARING = "target/smearing"
_SHIFT, _CEILING, _FLOOR = "target/shift", "target/ceiling", "target/floor"
_CENTRE, _SIZE, _LIMIT = "target/centre", "target/size", "target/smearing limit"
_LEAST_SIZE, _LEAST_VALUE, _FURTHEST = 1e-4, 1e-30, 1e4
_SOME_SKEW, _MOST_ZEROS = 0.5, 0.3
_SHIFT_QUANTILE = 0.1
_SOME_TAIL, _LONG_TAIL = 1.5, 2
"""Labels have one if their mean is this many times their median."""
_ERRORS_BY_LUCK, _ERRORS_IN_A_FACTOR = 2, 3
_MOST_TIMES_LARGER = 10
_MOST_SMEARING = 2


@dataclass(frozen=True, eq=False)
class TargetScale:
    """Converts between labels and the values that are learned, which are [batch, targets] and of size 1."""

    table: Table
    is_logarithm: bool
    trend: Block | None
    arrays: dict[str, Array]
    share_left: float = 1.0
    """The share of the variance that the trends leave to learn."""

    def _state(self, name: str) -> Node:
        return g.state(name, self.arrays[name].shape)

    def learned(self, scaled: Node, trend: Node | None = None) -> Node:
        """From the labels as `scaled_targets` gives them."""
        values = g.log(g.maximum(_LEAST_VALUE, scaled + self._state(_SHIFT))) if self.is_logarithm else scaled
        values = values if self.trend is None else values - (self.trend.values if trend is None else trend)
        return (values - self._state(_CENTRE)) / self._state(_SIZE) if _SIZE in self.arrays else values

    def answers(self, learned: Node, trend: Node | None = None) -> Node:
        """Back to the labels' units and shape."""
        values = learned * self._state(_SIZE) + self._state(_CENTRE) if _SIZE in self.arrays else learned
        values = values if self.trend is None else values + (self.trend.values if trend is None else trend)
        if self.is_logarithm:
            values = g.exp(g.minimum(self._state(_CEILING), values)) * self._state(SMEARING) - self._state(
                _SHIFT
            )
        answers = from_scaled(g.reshape(values, (BATCH, *self.arrays[TARGET_SPREAD].shape)), self.arrays)
        return g.maximum(self._state(_FLOOR), answers) if _FLOOR in self.arrays else answers

    @property
    def facts(self) -> dict[str, str]:
        """What to tell the user."""
        facts = {"Label": "learned as its logarithm, since it is skewed"} if self.is_logarithm else {}
        if self.trend is None:
            return facts
        names = ", ".join(map(self.table.name, np.unique(self.trend.columns).tolist()))
        return facts | {"Trends": f"steady along {names}, so they go on past the rows"}

    @cached_property
    def values(self) -> Array:
        """What each row of the data is to teach. Only a held-out row can be so far off as to be clipped."""
        rows = np.arange(self.table.problem.dataset.rows, dtype=np.int32)
        return np.asarray(self.learned_values(rows).clip(-_FURTHEST, _FURTHEST))

    def learned_values(self, rows: Array) -> Array:
        scaled = scaled_targets(self.table.problem.targets.values[rows], self.arrays)
        return self._computed(self.learned, scaled, rows, self.arrays)

    def answers_for(self, learned: Array, rows: Array) -> Array:
        """The answers for these rows, in float64, since float32 may blur the offset."""
        offset = self.arrays[TARGET_OFFSET] * (_FLOOR not in self.arrays)
        arrays = self.arrays | {TARGET_OFFSET: self.arrays[TARGET_OFFSET] - offset}
        return np.asarray(self._computed(self.answers, learned, rows, arrays) + offset.astype(np.float64))

    def _computed(
        self, convert: Callable[[Node, Node], Node], values: Array, rows: Array, arrays: dict[str, Array]
    ) -> Array:
        inputs = {"values": values}
        if self.trend is not None:
            inputs["trend"] = self.table.computed(self.trend.values, arrays, rows)
        node = convert(*(g.batch_input(name, values.shape[1:]) for name in ("values", "trend")))
        return evaluate([node], arrays | inputs)[0]

    def smearing(self, answers: Array, rows: Array) -> dict[str, Array]:
        """The arrays that make such answers for these rows right on average. MAE wants the typical value."""
        if not self.is_logarithm or self.table.problem.settings.is_absolute:
            return {}
        problem, shift = self.table.problem, self.arrays[_SHIFT]
        weights = problem.weights_of(rows)
        found, labels = (scaled_targets(x, self.arrays) for x in (answers, problem.targets.values[rows]))
        return {
            SMEARING: _smearing(found + shift, labels + shift, weights, self.arrays[_LIMIT]).astype(
                np.float32
            )
        }


def learn_target_scale(table: Table, like: TargetScale | None = None) -> TargetScale:
    """If it is to be `like` another, it takes the logarithm just if that one does."""
    seen = table.problem.targets.values[table.problem.training_rows]
    arrays = target_scaling(seen)
    is_amount = (seen.min(0) >= 0) & (not is_blurring(arrays[TARGET_OFFSET], arrays[TARGET_SPREAD]))
    with one_blas_thread(table.sample.size):
        model = AdditiveModel(table)
        may_suit = is_amount.all() and (not like or like.is_logarithm)
        logarithm = _logarithm(model, seen, table, bool(like)) if may_suit else None
        scaled = scaled_targets(table.problem.targets.values[model.rows], arrays).astype(np.float64)
        arrays, trends = logarithm or (arrays, model.fit(scaled))
    # A falling line may go on through zero, unless the labels crowd against it.
    may_cross = trends.slopes.any(0) & (np.mean(scaled**3, 0) < _SOME_SKEW) & (not logarithm)
    if (has_floor := is_amount & ~may_cross.reshape(seen.shape[1:])).any():
        arrays[_FLOOR] = np.where(has_floor, 0, -LARGEST)
    trend = model.lines(trends)
    arrays = {name: np.asarray(x, np.float32) for name, x in arrays.items()}
    scale = TargetScale(
        table, bool(logarithm), trend, arrays | table.arrays | (trend.arrays if trend else {})
    )
    if not (logarithm or trend):
        return scale
    values = scale.learned_values(table.sampled_rows)
    standard = {_CENTRE: values.mean(0), _SIZE: values.std(0).clip(np.float32(_LEAST_SIZE))}
    whole = replace(scale, trend=None).learned_values(table.sampled_rows)
    share_left = float(np.mean(values.var(0) / whole.var(0).clip(_LEAST_VALUE)))
    return replace(scale, arrays=scale.arrays | standard, share_left=share_left)


def _logarithm(
    model: AdditiveModel, seen: Array, table: Table, is_settled: bool
) -> tuple[dict[str, Array], Trends] | None:
    """The arrays and the trends of a logarithmic scale, if that suits the labels.

    It does if they have a tail and a fit on that scale comes nearer to them, or for a long tail not clearly
    further. With less of a tail, it would only raise the squared error.
    """
    arrays = target_scaling(seen, (0, np.inf))
    amounts = scaled_targets(table.problem.targets.values[model.rows], arrays).astype(np.float64)
    means, medians = amounts.mean(0), np.median(amounts, 0)
    has_tail = ((means > _SOME_TAIL * medians) & ((amounts == 0).mean(0) < _MOST_ZEROS)).all()
    if not (has_tail or (is_settled and means.all())):
        return None
    shift = np.array([np.quantile(x[x > 0], _SHIFT_QUANTILE) for x in amounts.T]) * (seen.min(0) == 0)
    amounts = np.maximum(_LEAST_VALUE, amounts + shift)
    plain, curved = model.fit(amounts), model.fit(np.log(amounts))
    answers = np.exp(curved.left_out)
    limit = (_MOST_SMEARING**2 / np.average(amounts / answers, 0, model.weights)).clip(1)
    answers *= _smearing(answers, amounts, model.weights, limit)
    extra = ((answers - amounts) ** 2 - (plain.left_out - amounts) ** 2) * model.weights[:, None]
    luck = _ERRORS_BY_LUCK * extra.std(0) / len(extra) ** 0.5
    if not (is_settled or (extra.mean(0) < luck * (means > _LONG_TAIL * medians)).all()):
        return None
    ceiling = np.log(_MOST_TIMES_LARGER * seen.max(0) / arrays[TARGET_SPREAD]).reshape(-1)
    return arrays | {_SHIFT: shift, _CEILING: ceiling, SMEARING: np.ones_like(shift), _LIMIT: limit}, curved


def _smearing(answers: Array, labels: Array, weights: Array, limit: Array) -> Array:
    """The factor from a typical value, which a fit to logarithms gives, to the mean (Duan, 1983).

    A large one would make most answers far too high for the sake of a few rows. So the `limit` falls as the
    errors grow wilder, and is passed only as far as that clearly lowers the squared error.
    """
    answers, labels = answers.astype(np.float64).clip(_LEAST_VALUE), labels.astype(np.float64)
    usual, weighted = np.average(labels / answers, 0, weights), answers * weights[:, None]
    best = (weighted * labels).sum(0) / (total := (weighted * answers).sum(0))
    error = np.sqrt(np.square(weighted * (labels - best * answers)).sum(0)) / total
    return np.asarray(np.maximum(np.minimum(usual, limit), best - _ERRORS_IN_A_FACTOR * error).clip(1))
