"""A solver for partitioned Boolean quadratic problems (PBQP), as in register allocation and layout choice.

Each variable takes one of a few options. Tables give the cost of each option and of each pair of neighbours'
options, and the solver finds the choice with the least total.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np

from netsharp.graph import Array

LARGEST_TABLE = 200_000
Cost = tuple[tuple[int, ...], Array]
"""A term of a total cost: some variables, in rising order, and a table with an axis for each."""


def cheapest(sizes: Sequence[int], costs: Sequence[Cost]) -> list[int]:
    """Chooses an option for each variable by variable elimination, which is exact while its tables fit."""
    involving: dict[int, dict[int, Cost]] = defaultdict(dict)

    def add(cost: Cost) -> None:
        for variable in cost[0]:
            involving[variable][id(cost)] = cost

    def scope(variable: int) -> list[int]:
        return sorted({variable, *(other for cost in involving[variable].values() for other in cost[0])})

    def table_size(variable: int) -> int:
        return prod(sizes[other] for other in scope(variable))

    for cost in costs:
        add(cost)
    pending = {variable: table_size(variable) for variable in range(len(sizes))}
    decisions: list[tuple[int, tuple[int, ...], Array]] = []
    while pending:
        variable = min(pending, key=pending.__getitem__)
        everyone, own = scope(variable), list(involving.pop(variable).values())
        others = tuple(other for other in everyone if other != variable)
        for cost in own:
            for other in set(cost[0]) - {variable}:
                del involving[other][id(cost)]
        if pending.pop(variable) <= LARGEST_TABLE:
            total = np.zeros([sizes[each] for each in everyone])
            for variables, table in own:
                total += table.reshape([sizes[each] if each in variables else 1 for each in everyone])
            add((others, total.min(everyone.index(variable))))
            decisions.append((variable, others, total.argmin(everyone.index(variable))))
        else:  # Settle it now, as if each neighbour would then do what suits it best.
            tables = [np.moveaxis(table, variables.index(variable), 0) for variables, table in own]
            best = np.argmin(sum(table.reshape(len(table), -1).min(1) for table in tables))
            for (variables, _), table in zip(own, tables, strict=True):
                add((tuple(other for other in variables if other != variable), table[best]))
            decisions.append((variable, (), np.asarray(best)))
        pending.update({other: table_size(other) for other in others})

    chosen = [0] * len(sizes)
    for variable, others, best_given in reversed(decisions):
        chosen[variable] = int(best_given[tuple(chosen[other] for other in others)])
    return chosen
