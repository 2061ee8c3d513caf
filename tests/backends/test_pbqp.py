"""The solver that chooses how threads share each nest."""

from itertools import combinations, product

import numpy as np
import pytest

from netsharp.backends.native.schedule import pbqp

SIZES = [3, 1, 4, 2, 3, 2]


def total(costs, choice):
    return sum(table[tuple(choice[n] for n in variables)] for variables, table in costs)


def random_costs(seed, coupling):
    rng = np.random.default_rng(seed)
    pairs = [pair for pair in combinations(range(len(SIZES)), 2) if rng.random() < 0.6]
    own = [((n,), rng.permutation(size).astype(float)) for n, size in enumerate(SIZES)]
    return own + [((a, b), coupling * rng.random((SIZES[a], SIZES[b]))) for a, b in pairs]


def least(costs):
    return min(total(costs, choice) for choice in product(*map(range, SIZES)))


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_the_least_total(seed):
    costs = random_costs(seed, coupling=5)
    assert total(costs, pbqp.cheapest(SIZES, costs)) == least(costs)


@pytest.mark.parametrize("seed", range(5))
def test_without_room_for_tables_it_still_solves_a_loosely_coupled_problem(seed, monkeypatch):
    monkeypatch.setattr(pbqp, "LARGEST_TABLE", 0)
    costs = random_costs(seed, coupling=0.1)
    assert total(costs, pbqp.cheapest(SIZES, costs)) == least(costs)
