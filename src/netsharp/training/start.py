"""What a design starts from: its first weights, and the graphs of its answers and of its step."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from netsharp import graph as g
from netsharp.backends.ragged import steps_needed
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node, Program
from netsharp.model import Schema
from netsharp.model.sequences import flattened, graphs_up_to_limit
from netsharp.training.buckets import LEAST_SIZE, bucket_sizes
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.recipes.design import Design, DesignStep
from netsharp.training.recipes.initialisation import initial_state


@dataclass(frozen=True, eq=False)
class Start:
    schema: Schema
    outputs: Mapping[str, Node]
    step: DesignStep
    arrays: dict[str, Array]
    steps_by_size: dict[int, Program] = field(default_factory=dict)
    """If rows differ in length, the step for each size that they are padded to. `step` is the largest."""

    @staticmethod
    def of(problem: Problem, design: Design) -> "Start":
        return _for_sequences(problem, design) if design.network_at else _for_one_shape(problem, design)


def _for_one_shape(problem: Problem, design: Design) -> Start:
    settings, outputs = problem.settings, design.objective.outputs
    arrays = initial_state(design.network, stream(settings, "start"), design.init_diameter)
    answers = dict(zip(outputs, g.for_prediction(list(outputs.values())), strict=True))
    step = DesignStep.of(design, problem.row_weights is not None, settings.seed)
    return Start(problem.schema, answers, step, {**arrays, **design.objective.arrays})


def _for_sequences(problem: Problem, design: Design) -> Start:
    needed, arrays = steps_needed(problem.dataset.inputs), dict[str, Array]()

    @cache
    def at(size: int) -> Start:
        start = _for_one_shape(problem, design.at(size))
        arrays.update(start.arrays)
        return start

    longest = max(int(needed.max()), LEAST_SIZE)
    graphs = graphs_up_to_limit(lambda size: at(size).outputs, longest)
    schema, steps = replace(problem.schema, padded_sizes=tuple(graphs), longest=longest), {}
    if design.recipe.epochs:
        *smaller, longest = bucket_sizes(needed[problem.training_rows], design.recipe.epochs)
        steps[longest] = at(longest).step.program
        for size in smaller:
            with suppress(NetsharpError):  # a kernel may be longer than that
                steps[size] = at(size).step.program
    return Start(schema, flattened(graphs), at(longest).step, arrays, steps)
