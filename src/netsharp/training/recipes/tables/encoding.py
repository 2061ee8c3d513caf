"""From a table's columns to the inputs of its network."""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array, Node
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.tables.categories import effects, flags
from netsharp.training.recipes.tables.inputs import Table
from netsharp.training.recipes.tables.numbers import cycles, ramps, scaled_numbers


@dataclass(frozen=True, eq=False)
class Encoding:
    raw: Node
    values: Node
    """[batch, inputs]."""
    columns: Array
    """For each input, the column that it is made from."""
    is_detail: Array
    """Whether each input only refines what another says. Its weights then start at zero."""
    arrays: dict[str, Array]


def learn_encoding(problem: Problem) -> Encoding:
    table = Table(problem)
    details = ramps(table)
    found = [scaled_numbers(table), details, cycles(table), flags(table)]
    parts = [part for part in found + [effects(table, at) for at in table.positions("category")] if part]
    return Encoding(
        table.raw,
        g.concat([part.values for part in parts], 1),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([np.full(len(part.columns), part is details) for part in parts]),
        {name: array for part in parts for name, array in part.arrays.items()},
    )
