"""Shapley values of any function of rows: how much of its distance from a baseline each part accounts for.

A *walk* turns a background row into the given one, a part at a time, and notes what each step adds. A part's
value is its mean over all orders and all the background rows. Each walk's steps sum to the whole, so the
values do too, however few orders are tried.
"""

from collections.abc import Callable
from copy import copy
from math import comb
from typing import TypeAlias

import numpy as np

from netsharp.graph import Array

Function: TypeAlias = Callable[[Array], Array]
"""From [rows, features] to [rows, outputs]."""

_VALUES_AT_ONCE = 1 << 21
_MOST_ENUMERATED = 7
_CANDIDATES, _BALANCED_PARTS = 384, 16
_SHARED_WEIGHT = 0.3
"""How much it counts that the orders of all the background rows balance together, beside each one's own."""


class Shapley:
    """Each background row gets some `pairs` of an order and its reverse, or all subsets if those are few."""

    def __init__(
        self, function: Function, background: Array, pairs: int, parts: Array | None = None, count: int = 0
    ) -> None:
        """Each feature is a part, unless `parts` says which of `count` it belongs to."""
        self._function, self._background, self._parts = function, background, parts
        self._count = count = count or background.shape[1]
        self._at_background = function(background).astype(np.float64)
        self.baselines = self._at_background.mean(0)
        self._is_exact = count <= _MOST_ENUMERATED
        if not self._is_exact:
            rng = np.random.default_rng(0)
            self._places = _with_reverses(_shuffles(rng, len(background), 1, count))
            if pairs > 1:
                self._places = _with_reverses(
                    _balanced_orders(self._strengths(), len(background), pairs, rng)
                )

    def of(self, function: Function) -> "Shapley":
        """The same for a function that has the same values at the background."""
        twin = copy(self)
        twin._function = function
        return twin

    def values(self, rows: Array, answers: Array, outputs: Array) -> Array:
        """As [rows, parts]. Each row has an output to explain, and the function's value there."""
        steps = 2**self._count if self._is_exact else self._places[0].size
        size = max(1, _VALUES_AT_ONCE // (steps * self._background.size))
        pieces = [
            self._enumerated(rows[some], outputs[some])
            if self._is_exact
            else self._steps(rows[some], answers[some], outputs[some]).mean((1, 2))
            for some in (slice(start, start + size) for start in range(0, len(rows), size))
        ]
        return np.concatenate(pieces or [np.zeros((0, self._count))])

    def _at(self, mixed: Array, outputs: Array) -> Array:
        found = self._function(mixed)
        return found[:, 0] if found.shape[1] == 1 else found[np.arange(len(found)), outputs]

    def _by_feature(self, by_part: Array) -> Array:
        return by_part if self._parts is None else by_part[..., self._parts]

    def _enumerated(self, rows: Array, outputs: Array) -> Array:
        count, background = self._count, self._background
        has = (np.arange(2**count)[:, None] >> np.arange(count)) & 1 > 0
        sizes, orders = (
            has.sum(1)[:, None],
            np.array([count * comb(count - 1, n) for n in range(count)] + [1]),
        )
        weights = np.where(has, 1 / orders[sizes - 1], -1 / orders[sizes])
        mixed = np.where(self._by_feature(has)[:, None], rows[:, None, None], background)
        found = self._at(mixed.reshape(-1, rows.shape[1]), outputs.repeat(len(has) * len(background)))
        means = found.reshape(mixed.shape[:3]).mean(2, dtype=np.float64)
        return np.asarray(np.einsum("rs,sp->rp", means - means[:, :1], weights))

    def _steps(self, rows: Array, answers: Array, outputs: Array) -> Array:
        """What each part adds, as [rows, background rows, walks, parts]."""
        background, places, count = self._background, self._places, self._count
        differs = (rows[:, None] != background) & ((rows == rows)[:, None] | (background == background))
        if self._parts is not None:
            differs = np.ones((*differs.shape[:2], count), bool)
        # Only a step that changes the row needs the function, and the last one's value is known.
        moves = np.take_along_axis(differs[:, :, None], places.argsort()[None], 3)
        is_done = moves.cumsum(3, dtype=np.int32) == differs.sum(2)[..., None, None]
        is_asked = moves & ~is_done
        asked, size, found = (
            np.array(np.nonzero(is_asked)),
            1 + _VALUES_AT_ONCE // rows.shape[1],
            [answers[:0]],
        )
        for first in range(0, asked.shape[1], size):
            row, start, walk, step = asked[:, first : first + size]
            has_moved = places[start, walk] <= step.astype(places.dtype)[:, None]
            mixed = np.where(self._by_feature(has_moved), rows.take(row, 0), background.take(start, 0))
            found.append(self._at(mixed, outputs[row]))

        values = np.empty((*moves.shape[:3], 1 + count))
        values[..., 0] = self._at_background[:, outputs].T[..., None]
        values[..., 1:] = np.where(moves, answers[:, None, None, None], 0)
        values[..., 1:][is_asked] = np.concatenate(found)
        latest = np.maximum.accumulate(moves * np.arange(1, 1 + count), 3)
        values[..., 1:] = np.take_along_axis(values, latest, 3)
        return np.take_along_axis(np.diff(values), places[None], 3)

    def _strengths(self) -> Array:
        """How far each part's step depends on the order, between the background rows themselves."""
        if len(self._background) == 1 or self._parts is not None:
            return np.ones(self._count)
        rows = np.roll(self._background, 1, 0)[:: max(1, len(self._background) // 4)]
        found = self._function(rows)
        steps = self._steps(rows, found.max(1), found.argmax(1))
        return np.asarray(steps.var(2).mean((0, 1)))


def _shuffles(rng: np.random.Generator, *shape: int) -> Array:
    """Random orders, as each part's place along the last axis."""
    return rng.random(shape).argsort().astype(np.int16)


def _with_reverses(places: Array) -> Array:
    """An order and its reverse give the exact values of all that depends on two parts at once."""
    return np.concatenate([places, places.shape[2] - 1 - places], 1)


def _balanced_orders(strengths: Array, starts: int, pairs: int, rng: np.random.Generator) -> Array:
    """What depends on three parts comes out exact if each of them is in the middle equally often.

    So each order is the one, among many, that best keeps that balance for the strongest parts.
    """
    candidates, strongest = (
        _shuffles(rng, _CANDIDATES, len(strengths)),
        np.argsort(-strengths)[:_BALANCED_PARTS],
    )
    places, weights = candidates[:, strongest].T, strengths[strongest] / (strengths.sum() or 1)
    signs = np.sign(places[:, :, None] - places.T[None]).astype(np.float32)  # [part, order, other part]
    weighted = signs * weights.astype(np.float32)
    leaning = weights @ np.square(weighted.sum(2)) / 3
    own, shared, chosen = np.zeros((starts, _CANDIDATES)), np.zeros(_CANDIDATES), []
    for start in np.tile(np.arange(starts), pairs):
        chosen.append(best := int((own[start] + _SHARED_WEIGHT * shared - leaning).argmin()))
        likeness = weights @ np.square(np.einsum("poq,pq->po", weighted, signs[:, best])) - leaning
        own[start] += likeness
        shared += likeness
    return np.asarray(candidates[np.reshape(chosen, (pairs, starts)).T])
