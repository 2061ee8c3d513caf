"""Models whose rows differ in length. Each has graphs of a few sizes over one set of weights."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_fields

from netsharp import graph as g
from netsharp.backends.ragged import lengths_name, padded_batch, steps_needed, unpadded
from netsharp.data.dataset import Dataset, TensorSpec
from netsharp.errors import NetsharpError, Option, Place
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.leaves import Input, State, named_leaves
from netsharp.graph.node import require, rewrite
from netsharp.graph.padding import STEPS, step_mask, steps_from
from netsharp.model.graph_file import check_sizes
from netsharp.model.indices import check_indices
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema
from netsharp.options import CPU
from netsharp.wording import counted, quoted

_SMALLEST_SIZE = 16
_USUAL_LIMIT = 4096
_ROOM = 4
"""A model takes rows this many times as long as the longest that it has seen, if that is above the usual."""
_GROWING_LIMIT = 256
"""The limit for a graph that gains operations with its size, since the masking of each must be tried."""
_MOST_NODES, _MOST_CONSTANTS = 5000, 1 << 18
"""A Python loop over the steps or a stored mask ends it sooner still, for a small file."""
_VALUES_AT_ONCE = 1 << 22

Graphs = Mapping[int, Mapping[str, Node]]
"""The named outputs at each size, smallest first."""


def graphs_up_to_limit(outputs_at: Callable[[int], Mapping[str, Node]], longest: int) -> Graphs:
    """Builds the graphs of the powers of two, or of as many steps as the network can take."""
    graphs = {longest: outputs_at(longest)}
    weights = named_leaves(graphs[longest].values(), State)

    def added(size: int) -> bool:
        try:
            outputs = outputs_at(size)
            check_sizes(
                roots := list(outputs.values()), max((prod(x.shape) for x in weights.values()), default=0)
            )
        except NetsharpError:
            return False
        own = sum(prod(x.shape) for name, x in named_leaves(roots, State).items() if name not in weights)
        if size > longest and (own > _MOST_CONSTANTS or len(g.walk(roots)) > _MOST_NODES):
            return False
        graphs[size] = outputs
        return True

    def nodes(size: int) -> int:
        return len(g.walk(graphs.get(size, {}).values()))

    size, limit = _SMALLEST_SIZE, max(_USUAL_LIMIT, _ROOM * longest)
    while size < 2 * limit and (added(size) or size < longest):
        if size >= max(_GROWING_LIMIT, longest) and nodes(size) > nodes(size // 2) > 0:
            limit = size
        size *= 2
    if max(graphs) < limit:
        low, between = max(graphs), set[int]()
        while size - low > 1:  # a table of positions may end anywhere
            middle = (low + size) // 2
            low, size = (middle, size) if added(middle) else (low, middle)
            between.add(middle)
        graphs = {n: outputs for n, outputs in graphs.items() if n == low or n not in between}
    if len(graphs) == 1:  # a second shows which axes are steps
        added(longest - 1)
    return dict(sorted(graphs.items()))


def flattened(graphs: Graphs) -> dict[str, Node]:
    """The outputs of all sizes, by the names that they have in a file."""
    return {f"{size}/{name}": y for size, outputs in graphs.items() for name, y in outputs.items()}


def by_size(roots: Mapping[str, Node], schema: Schema) -> Graphs:
    """The inverse of `flattened`."""
    names = [y.name for y in schema.graph_outputs]
    wanted = {f"{size}/{name}" for size in schema.padded_sizes for name in names}
    require(roots.keys() == wanted, "its graphs don't suit its sizes")
    return {size: {name: roots[f"{size}/{name}"] for name in names} for size in schema.padded_sizes}


def predictor_for(
    schema: Schema,
    roots: Mapping[str, Node],
    arrays: Mapping[str, Any],
    threads: int | None = None,
    device: str = CPU,
) -> Predictor:
    """Makes the predictor of a model's `roots`."""
    if schema.scores_a_text:
        from netsharp.model.text.layer import TextPredictor

        return TextPredictor(schema, roots, arrays, threads, device)
    if schema.padded_sizes:
        return SequencePredictor(schema, roots, arrays, threads, device)
    return Predictor(roots, arrays, threads, device)


def extended(
    schema: Schema,
    old: Predictor,
    change: Callable[[Predictor], Mapping[str, Node]],
    arrays: Mapping[str, Array],
) -> Predictor:
    """Makes the predictor of a schema by changing the outputs of another, at each of its sizes."""
    if isinstance(old, SequencePredictor):
        roots: Mapping[str, Node] = flattened({size: change(old.at(size)) for size in schema.padded_sizes})
    else:
        roots = change(old)
    return predictor_for(schema, roots, {**old.arrays, **arrays}, old.threads, old.device)


class SequencePredictor(Predictor):
    """Runs each row in the smallest graph that holds it, which is compiled when it is first needed.

    Its `program` is that of the longest row in training. An output with steps is an array of arrays.
    """

    def __init__(
        self,
        schema: Schema,
        roots: Mapping[str, Node],
        arrays: Mapping[str, Array],
        threads: int | None,
        device: str,
    ) -> None:
        self._schema, self._roots = schema, roots
        self._sized = {size: Predictor(outputs, arrays) for size, outputs in by_size(roots, schema).items()}
        super().__init__(self.at(schema.longest).program.outputs, arrays, threads, device)
        self.arrays = {name: arrays[name] for name in named_leaves(roots.values(), State)}

    @property
    def roots(self) -> Mapping[str, Node]:
        return self._roots

    def size_for(self, length: int) -> int:
        return next(size for size in self._sized if size >= length)

    def at(self, length: int) -> Predictor:
        return self._sized[self.size_for(length)]

    def run(self, inputs: Any, rows: Array | None = None) -> dict[str, Array]:
        needed, sizes = steps_needed(inputs), np.array(self._schema.padded_sizes)
        rows = np.arange(len(needed)) if rows is None else rows
        choices, outputs = sizes.searchsorted(needed[rows]), dict[str, Array]()
        stepwise = {y.name: y for y in self._schema.outputs if y.lengths}
        width = sum(prod(x.shape[1:]) for x in self._schema.inputs) + self._schema.answer_size
        for size, places in ((int(sizes[at]), np.flatnonzero(choices == at)) for at in np.unique(choices)):
            predictor, step = self._sized[size], 1 + _VALUES_AT_ONCE // (size * width)
            predictor.threads, predictor.device = self.threads, self.device
            for some in (places[start : start + step] for start in range(0, len(places), step)):
                batch = padded_batch(inputs, size, rows[some])
                results = predictor.run(batch)
                for name, y in results.items():
                    if spec := stepwise.get(name):
                        y = unpadded(y, (batch | results)[str(spec.lengths)], _axes_of_steps(spec))
                    if name not in outputs:
                        outputs[name] = np.empty((len(rows), *y.shape[1:]), y.dtype)
                    outputs[name][some] = y
        return outputs

    def check_indices(self, dataset: Dataset, rows: Array) -> None:
        size = self.size_for(steps_needed(dataset.inputs)[rows[0]])
        fed = padded_batch(dataset.inputs, size, rows[:1])
        check_indices(self.at(size).program.roots, {**self.arrays, **fed}, dataset.origin, rows)

    def write(self, arrays: Mapping[str, Array]) -> None:
        super().write(arrays)
        for predictor in self._sized.values():
            predictor.write(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        graph = g.graph_to_json(list(self._roots.values()))
        return _unpickle, (self._schema, list(self._roots), graph, self.arrays, self.threads)


def _unpickle(
    schema: Schema, names: list[str], graph: Any, arrays: dict[str, Array], threads: int | None
) -> Predictor:
    return predictor_for(schema, dict(zip(names, g.graph_from_json(graph), strict=True)), arrays, threads)


def _axes_of_steps(spec: TensorSpec) -> list[int]:
    return [axis for axis, size in enumerate(spec.shape, 1) if size == STEPS]


def output_specs(
    graphs: Sequence[Mapping[str, Node]], steps: Mapping[str, Container[int]]
) -> tuple[TensorSpec, ...]:
    """Describes the outputs of `Model.from_graphs`, less those that only repeat an input's lengths."""
    specs, repeated = [], set()
    for name, y in graphs[0].items():
        sizes = enumerate(zip(y.shape[1:], graphs[-1][name].shape[1:], strict=False), 1)
        shape = tuple(a if a == b and axis not in steps.get(name, ()) else STEPS for axis, (a, b) in sizes)
        lengths = lengths_name(name) if STEPS in shape else None
        if lengths:
            is_known = all(lengths in outputs for outputs in graphs)
            require(is_known, f"the output {name!r} has steps, but their number in each row is not known")
            source, *others = {outputs[lengths] for outputs in graphs}
            if isinstance(source.op, Input) and not others:
                repeated.add(lengths)
                lengths = source.op.name
        specs.append(replace_fields(TensorSpec.of(name, y), shape=shape, lengths=lengths))
    return tuple(y for y in specs if y.name not in repeated)


def check_lengths(schema: Schema, inputs: Mapping[str, Any], origin: str) -> None:
    needed, limit = steps_needed(inputs), schema.most_steps
    for row in np.flatnonzero(needed > limit)[:1].tolist():
        fault = f"it has {needed[row]:,} steps, and this model takes up to {limit:,}; shorten it"
        raise NetsharpError(Place(origin, row=row), ": ", fault)


def with_fixed_size(schema: Schema, predictor: Predictor, steps: int | None) -> tuple[Schema, Predictor]:
    """The model for exports: it takes rows that the caller has padded to so many steps, and their lengths.

    The padding may hold any numbers. In the outputs it is zero.
    """
    if not isinstance(predictor, SequencePredictor):
        if steps is not None:
            raise NetsharpError(Option("max_length"), " is for a model whose rows differ in length")
        return schema, predictor
    steps = schema.longest if steps is None else steps
    if not (isinstance(steps, int | np.integer) and 0 < steps <= schema.most_steps):
        raise NetsharpError(
            Option("max_length"), f" must be from 1 to {schema.most_steps:,}, not {steps!r:.60}"
        )
    steps = int(steps)
    inputs = [x.sized(steps) for x in schema.graph_inputs]
    leaves = {x.name: x.node() for x in inputs}
    # A lookup, so that a length outside 1 to `steps` is refused as any index outside its table is.
    lengths = {
        x.lengths: g.gather(g.iota(steps), leaves[x.lengths] - 1) + 1 for x in schema.inputs if x.lengths
    }
    size, first = predictor.size_for(steps), g.constant(0, "int32")
    padded = {
        x.name: steps_from(leaves[x.name], first, size, lengths[x.lengths])
        for x in schema.inputs
        if x.lengths
    }
    new, old = leaves | lengths | padded, predictor.at(steps).program.outputs
    roots = rewrite(list(old.values()), lambda x: new.get(x.op.name, x) if isinstance(x.op, Input) else x)
    outputs = dict(zip(old, roots, strict=True))
    for spec in schema.outputs:
        for axis in _axes_of_steps(spec):
            y = outputs[spec.name]
            y = g.slice_axis(y, axis, 0, min(steps, y.shape[axis])) if spec.lengths in lengths else y
            mask = step_mask((lengths | outputs)[str(spec.lengths)], y.shape[axis])
            shape = [BATCH, *(n if at == axis else 1 for at, n in enumerate(y.shape) if at)]
            outputs[spec.name] = g.select(g.reshape(mask, shape), y, 0)
    specs = tuple(replace_fields(y, shape=outputs[y.name].shape[1:], lengths=None) for y in schema.outputs)
    fixed = replace(schema, inputs=tuple(inputs), outputs=specs, padded_sizes=(), longest=0)
    return fixed, Predictor(outputs, predictor.arrays, predictor.threads, predictor.device)


def on_padding(schema: Schema, fixed: Schema) -> tuple[str, ...]:
    """What the user of an export must know."""
    steps = {x.name: x.shape[0] for x in fixed.inputs if x.shape}
    return tuple(
        f"Pad each row of {quoted(x.name)} to {counted(steps[x.name], 'step')}, and give its real length in "
        f"{quoted(x.lengths)}"
        for x in schema.inputs
        if x.lengths
    )
