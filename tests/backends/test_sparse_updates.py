"""A step that changes only the looked-up rows of a table gives the same as one on the whole table."""

import numpy as np
import pytest
from backends.test_any_schedule import check
from random_graphs import Case, pick

from netsharp import graph as g
from netsharp.backends.native.compile import plan_stages
from netsharp.backends.native.request import Request
from netsharp.graph.indexing import ScatterAdd
from netsharp.llvm.target import host

ROWS = 3001


def descent(table, slope, lookups):
    return {table: table - 0.1 * slope}


def lazy_momentum(table, slope, lookups):
    counts = sum(ScatterAdd(ROWS)(g.broadcast(g.constant(1), x.shape), x) for x in lookups)
    is_used = g.reshape(counts > 0, (ROWS, *[1] * len(table.shape[1:])))
    new = 0.5 * (velocity := g.state("velocity", table.shape)) + g.tanh(slope) + 0.01
    return {velocity: g.select(is_used, new, velocity), table: g.select(is_used, table - new, table)}


def decay(table, slope, lookups):
    return {table: 0.99 * table - 0.1 * slope}


def case_for(rule, seed):
    rng = np.random.default_rng(seed)
    table = g.parameter("table", (ROWS, *pick(rng, [(), (1,), (5,), (37,), (2, 19)])))
    shapes = pick(rng, [[()], [(7,)], [(3,), (2, 2)]])
    lookups = [g.batch_input(f"x{n}", shape, "int32") for n, shape in enumerate(shapes)]
    loss = sum(g.reduce_mean(g.sin(g.gather(table, x))) for x in lookups)
    program = g.Program({"loss": loss}, rule(table, *g.gradients(loss, [table]), lookups))
    # Few different rows, so that they repeat in a batch; some lie past the ends.
    used = np.array([-2, 0, 1, 2, 700, 701, ROWS - 1, ROWS + 5], np.int32)
    inputs = {f"x{n}": rng.choice(used, (41, *shape)) for n, shape in enumerate(shapes)}
    state = {name: rng.normal(size=x.shape) for name, x in program.state.items()}
    return Case(program, state, inputs, pick(rng, [1, 7, 33]))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rule", [descent, lazy_momentum])
def test_any_schedule_matches_the_reference(rule, seed, monkeypatch):
    check(case_for(rule, seed), seed, monkeypatch)


@pytest.mark.parametrize(("rule", "visits_all"), [(descent, False), (lazy_momentum, False), (decay, True)])
def test_a_loop_runs_over_the_table_only_if_every_row_changes(rule, visits_all):
    nests = plan_stages(Request(case_for(rule, 1).program, 8, 1, (), host())).nests
    assert any(axis.extent == ROWS for nest in nests for axis in nest.all_axes) == visits_all
