"""Boosting: each round adds a tree for each output, which takes a Newton step on the loss.

A tree sees only a sample of the rows. A row's chance grows with its gradient and its Hessian, and it counts
for the inverse of that chance, so the sums stay unbiased while rows that are already right cost little.
"""

from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, INT, REAL
from netsharp.llvm.pacing import SECONDS_PER_CALL
from netsharp.llvm.routines import Code, Memory, Team, Term, aligned, team_routine
from netsharp.solvers.boosting.bins import CHUNK, Bins
from netsharp.solvers.boosting.trees import (
    MOST_LEAVES,
    Limits,
    Split,
    Tree,
    Workspace,
    gradient_of,
    hessian_of,
    paired,
)

Loss: TypeAlias = Literal["squared", "absolute", "logistic", "softmax"]

_SUM_AS_INTEGER = 2.0**28
"""What all rows' gradients add up to once they are scaled, and their Hessians. A sample may have 8 times."""
_LEAST_SUM, _FEWEST_DRAWN = 1e-6, 64
_LONGEST_STEP = 5
"""In logits. A row that is confidently wrong has next to no Hessian, so Newton's step would have no bound."""
_VALUES_FOR_A_THREAD = 250_000
_SCRAMBLER = 0x61C88647
_TOTALS = _GRADIENTS, _HESSIANS, _HELD_OUT_LOSS, _ROOT_ERRORS = range(4)
_OF_NUMBERS = ("squared", "absolute")
_STEP_FOR_ROOT_ERRORS = 1.85
"""The absolute error has no Hessian, so its step follows the errors' size. This suits normal errors."""


@dataclass(frozen=True)
class Recipe:
    rate: float
    leaves: int
    depth: int
    least_rows: float
    """The smallest leaf, in rows of the mean Hessian."""
    penalty: float
    row_share: float
    column_share: float
    seed: int


class _Rows(NamedTuple):
    targets: Any
    """[outputs, rows] for numbers, and otherwise each row's class."""
    weights: Any
    held_out: Any
    """Each row's weight in the loss that is watched."""
    count: Any
    """The number of rows that have a weight."""
    outputs: Any
    scores: Any
    normalisers: Any
    """Each row's logarithm of the softmax's denominator."""
    totals: Any
    """[chunks, outputs, _TOTALS]. Sums by chunks come out the same on any number of threads."""


class _Found(NamedTuple):
    """What some rounds found, as [rounds, outputs, ...]."""

    splits: Any
    values: Any
    losses: Any
    """The held-out loss before the round."""


class _Steps(NamedTuple):
    first: Any
    count: Any
    rate: Any
    drawn: Any
    """About how many rows a tree draws at most."""
    seed: Any


class Booster:
    """Grows trees on binned rows. Rows with no weight take no part, but their scores are kept too."""

    def __init__(
        self,
        bins: Bins,
        loss: Loss,
        targets: Array,
        start: Array,
        weights: Array,
        held_out: Array,
        recipe: Recipe,
        threads: int,
    ) -> None:
        """`targets` is [rows, outputs] for numbers, and `start` has each output's first score."""

        def padded(values: Array) -> Array:
            whole = aligned((*values.shape[1:], bins.rows))
            whole[..., : len(values)] = values.T
            return whole

        outputs, count = len(start), int(np.count_nonzero(weights))
        scores = padded(np.broadcast_to(start, (bins.rows, outputs)))
        normalisers, totals = aligned((bins.rows,)), aligned((bins.rows // CHUNK, outputs, len(_TOTALS)))
        self._rows = _Rows(
            padded(targets), padded(weights), padded(held_out), count, outputs, scores, normalisers, totals
        )
        self._bins, self._loss, self.recipe, self._found = bins, loss, recipe, list[_Found]()
        self.start, self._held_out = start, np.flatnonzero(held_out)
        self._drawn = max(recipe.row_share * count, _FEWEST_DRAWN)
        members = int(np.clip(min(count, self._drawn) * bins.width // _VALUES_FOR_A_THREAD, 1, threads))
        # A tree for each thread needs no waiting, if the outputs share out about evenly.
        self._is_by_output = outputs > 1 and (members == 1 or outputs % threads == 0 or outputs > 4 * threads)
        self._workers = min(threads, outputs) if self._is_by_output else members
        teams = self._workers if self._is_by_output else 1
        self._work = Workspace.of(bins, recipe.leaves, teams, self._workers // teams)
        self.rounds, self._at_once = 0, 1

    def grow(self, rounds: int) -> None:
        """Goes on until there are so many rounds. Python gets control back now and then, for Ctrl-C."""
        recipe = self.recipe
        limits = Limits(
            recipe.leaves, recipe.depth, *map(float, (recipe.least_rows, recipe.penalty, recipe.column_share))
        )
        while self.rounds < rounds:
            started, shape = perf_counter(), (min(self._at_once, rounds - self.rounds), self._rows.outputs)
            splits = np.full((*shape, recipe.leaves - 1, len(Split)), -1, np.int32)
            found = _Found(splits, np.zeros((*shape, recipe.leaves), np.float32), np.zeros(shape))
            steps = _Steps(self.rounds, shape[0], float(recipe.rate), float(self._drawn), recipe.seed)
            _boost(
                self._workers,
                self._loss,
                self._is_by_output,
                self._bins,
                self._rows,
                steps,
                limits,
                self._work,
                found,
            )
            self._found.append(found)
            self.rounds += shape[0]
            self._at_once = 1 + int(shape[0] * SECONDS_PER_CALL / (perf_counter() - started + 1e-6))

    @property
    def held_out_loss(self) -> float:
        """As it was before the last round."""
        return float(self._found[-1].losses[-1].sum())

    def held_out_scores(self) -> Array:
        """[rows, outputs]."""
        return np.asarray(self._rows.scores[:, self._held_out].T)

    def trees(self, rounds: int) -> tuple[Array, Array]:
        """The first rounds' splits, [trees, splits, Split] with -1 for none, and values, [trees, leaves]."""
        splits, values, _ = (np.concatenate(parts)[:rounds] for parts in zip(*self._found, strict=True))
        return splits.reshape(-1, *splits.shape[2:]), values.reshape(-1, values.shape[-1])


@team_routine
def _boost(
    code: Code,
    everyone: Team,
    loss: Loss,
    is_by_output: bool,
    bins: Bins,
    rows: _Rows,
    steps: _Steps,
    limits: Limits,
    work: Workspace,
    found: _Found,
) -> None:
    zero, one = code.constant(0), code.constant(1)
    alone = Team(zero, one, lambda: None)
    team, teams = (alone, everyone) if is_by_output else (everyone, alone)
    work, chunks = work.part(bins, limits.leaves, teams.member, everyone.member), bins.rows // CHUNK
    objective, values = _Objective(code, loss, rows, bins.rows), code.local(REAL, MOST_LEAVES)
    with code.loop(steps.count) as round_:
        with code.loop(*everyone.share(chunks)[::-1]) as chunk:
            objective.measure(chunk)
        everyone.wait()
        with code.loop(rows.outputs, teams.member, teams.size) as output:
            gradients, hessians, held_out_loss, root_errors = objective.totals(output)
            g_scale, h_scale = _SUM_AS_INTEGER / gradients, _SUM_AS_INTEGER / hessians
            seed = ((steps.first + round_) * rows.outputs + output + steps.seed) * _SCRAMBLER
            first, last = team.share(chunks)
            stop = objective.draw(output, first, last, g_scale, h_scale, steps.drawn, seed, work)
            least = (limits.least_hessian * _SUM_AS_INTEGER / rows.count).at_least(1)
            # Rounding must not cost a leaf of exactly that many rows its chance.
            own = limits._replace(least_hessian=least * 0.999, penalty=limits.penalty * h_scale)
            tree = Tree(code, team, bins, own, work, ~seed)
            tree.grow(first * CHUNK, stop)
            with code.loop(tree.count) as leaf:
                pair = tree.sums[leaf]
                step = gradient_of(pair) / (hessian_of(pair) + own.penalty).at_least(1) * h_scale / g_scale
                if loss == "absolute":
                    step *= _STEP_FOR_ROOT_ERRORS * (root_errors / hessians) * (root_errors / hessians)
                elif loss != "squared":
                    step = step.at_most(_LONGEST_STEP).at_least(-_LONGEST_STEP)
                values[leaf] = -steps.rate * step
            tree.add_to(rows.scores + output * bins.rows, values, first, last)
            with code.when(team.member.equals(0)):
                number = round_ * rows.outputs + output
                found.losses[number] = held_out_loss
                with code.loop(tree.count) as leaf:
                    found.values[number * limits.leaves + leaf] = values[leaf]
                with code.loop((tree.count - 1) * len(Split)) as at:
                    found.splits[number * (limits.leaves - 1) * len(Split) + at] = tree.splits[at]
        everyone.wait()


class _Objective:
    """Emits the code that depends on the loss."""

    def __init__(self, code: Code, loss: Loss, rows: _Rows, padded_rows: Term) -> None:
        self._code, self._loss, self._rows, self._size = code, loss, rows, padded_rows

    def _read(self, array: Memory, at: Term, output: Term | int = 0) -> Term:
        return array.vector(output * self._size + at, self._code.lanes)

    def _terms(self, at: Term, output: Term) -> tuple[Term, Term, Term]:
        """An output's gradient, Hessian and share of the loss, for a vector of rows."""
        rows = self._rows
        score, weight = self._read(rows.scores, at, output), self._read(rows.weights, at)
        if self._loss in _OF_NUMBERS:
            error = score - self._read(rows.targets, at, output)
            if self._loss == "absolute":
                return weight * ((error > 0).to(REAL) - (error < 0).to(REAL)), weight, abs(error)
            return weight * error, weight, error * error
        target = self._read(rows.targets, at)
        if self._loss == "logistic":
            small = (-abs(score)).function("exp")
            chance = (score > 0).choose(score.like(1), small) / (1 + small)
            loss = score.at_least(0) - target * score + (1 + small).function("log")
        else:
            target, surprise = (
                target.equals(output.to(REAL)).to(REAL),
                self._read(rows.normalisers, at) - score,
            )
            chance, loss = (-surprise).function("exp").at_most(1), target * surprise
        return weight * (chance - target), weight * chance * (1 - chance), loss

    def measure(self, chunk: Term) -> None:
        """Works out a chunk's normalisers and totals."""
        code, rows, first = self._code, self._rows, chunk * CHUNK
        if self._loss == "softmax":
            with code.loop(first + CHUNK, first, code.lanes) as at:
                largest, total = (
                    code.variable(self._read(rows.scores, at)),
                    code.variable(0, REAL, code.lanes),
                )
                with code.loop(rows.outputs, 1) as output:
                    largest.set(largest.at_least(self._read(rows.scores, at, output)))
                with code.loop(rows.outputs) as output:
                    total.add((self._read(rows.scores, at, output) - largest).function("exp"))
                rows.normalisers[at] = largest + total.function("log")
        with code.loop(rows.outputs) as output:
            totals = [code.variable(0, REAL, code.lanes) for _ in _TOTALS]
            with code.loop(first + CHUNK, first, code.lanes) as at:
                gradient, hessian, loss = self._terms(at, output)
                totals[_GRADIENTS].add(abs(gradient))
                totals[_HESSIANS].add(hessian)
                totals[_HELD_OUT_LOSS].add(loss * self._read(rows.held_out, at))
                if self._loss == "absolute":  # roots, so that a few wild labels don't lengthen the steps
                    totals[_ROOT_ERRORS].add(hessian * loss.function("sqrt"))
            for kind in _TOTALS:
                rows.totals[(chunk * rows.outputs + output) * len(_TOTALS) + kind] = totals[kind].sum()

    def totals(self, output: Term) -> list[Term]:
        code, rows = self._code, self._rows
        with code.scope():
            totals = [code.variable(_LEAST_SUM * (kind < _HELD_OUT_LOSS), DOUBLE) for kind in _TOTALS]
            with code.loop(self._size // CHUNK) as chunk:
                for kind in _TOTALS:
                    totals[kind].add(rows.totals[(chunk * rows.outputs + output) * len(_TOTALS) + kind])
        return [total.now for total in totals]

    def draw(
        self,
        output: Term,
        first: Term,
        last: Term,
        g_scale: Term,
        h_scale: Term,
        drawn: Term,
        seed: Term,
        work: Workspace,
    ) -> Term:
        """Draws rows from these chunks and writes their pairs. It gives where their list ends."""
        code, lanes = self._code, self._code.lanes
        per_unit = (drawn / (2 * _SUM_AS_INTEGER)).to(REAL)
        least_chance = (drawn >= self._rows.count).to(REAL)
        with code.scope():
            stop = code.variable(first * CHUNK)
            with code.loop(last * CHUNK, first * CHUNK, 64) as start:
                kept = code.variable(0)
                with code.loop(start + 64, start, lanes) as at:
                    gradient, hessian, _ = self._terms(at, output)
                    gradient, hessian = gradient * g_scale.to(REAL), hessian * h_scale.to(REAL)
                    size = abs(gradient) + hessian
                    chance = (size * per_unit).at_least(least_chance).at_most(1)
                    is_kept = (size > 0) & (
                        ((seed + at).to(INT) + code.lane_numbers(lanes)).scrambled() < chance
                    )
                    weight = is_kept.choose(1 / chance, 0)
                    rounding = (gradient < 0).choose(gradient.like(-0.5), 0.5)
                    work.pairs[at] = paired(
                        gradient * weight + rounding, (hessian * weight + 0.5).at_least(1)
                    )
                    kept.set(kept | is_kept.bits() << at - start)
                with code.each_bit(kept) as bit:
                    work.rows[stop] = start + bit
                    stop.add(1)
        return stop.now
