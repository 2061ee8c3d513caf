"""Finding the batch in an ONNX file.

A file doesn't say which axes are the batch, nor that its rows are independent. So each likely layout is
tried: a batch must give what its rows give one at a time. If none passes, the whole of each input is one row.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.onnx.files import OnnxFile, Port
from netsharp.frontends.onnx.lowering import Example, NeedsValues, check_operators
from netsharp.frontends.onnx.network import OnnxNetwork, made_up_rows, node_of, nodes_of
from netsharp.frontends.onnx.rules import Value
from netsharp.graph import Shape
from netsharp.graph.batching import keeps_rows_apart
from netsharp.graph.padding import STEPS
from netsharp.wording import listed, quoted

_TRIAL_SIZES = (32, 64, 16, 8, 224, 256, 128, 4, 2, 1)
"""Open axes are tried at these, since a network may need a multiple of its strides, or have few positions."""
_MOST_PROBED = 1 << 29
"""The most numbers that the trial of a layout may go through."""
_FEW_PROBED, _DRAWS = 1 << 12, 8
"""A trial of so few numbers may pass by chance, and is repeated."""
_STATE = re.compile(r"(?i)^[hc]x?_?(\d|in)?$|hidden|state")
_MOST_SETTINGS = 64
"""An input that decides a shape may have so many values."""


def network_of(file: OnnxFile, sizes: Mapping[str, int] = {}) -> OnnxNetwork:
    """`sizes` fixes some of the open axes, by name."""
    check_operators(file)
    names = [*{size: None for x in file.inputs for size in x.shape if isinstance(size, str)}]
    for name in sizes.keys() - set(names):
        known = f"its open axes are {listed(names)}" if names else "it has no open axes"
        raise NetsharpError(Option("sizes"), f" names {quoted(name)}, but {known}, in {file.title}")
    ports = (replace(x, shape=tuple(sizes.get(n, n) for n in x.shape)) for x in file.inputs)  # type: ignore[arg-type]
    file = replace(file, inputs=tuple(ports))
    reason: NetsharpError | None = None
    for guess in _layouts(file):
        try:
            if network := _tried(guess):
                return network
        except NeedsValues as error:
            small = [x.name for x in file.inputs if _is_setting(x)]
            if not set(error.names) <= set(small):
                raise
            return OnnxNetwork(file, dict.fromkeys(guess.input_axes), fault=str(error))
        except NetsharpError as error:
            # A later layout's error says more, unless it comes from a size that was only made up.
            reason = reason if guess.open_axes and reason else error
    assert reason
    raise reason


def _is_setting(port: Port) -> bool:
    return len(port.shape) < 2 and all(isinstance(x, str) or x <= _MOST_SETTINGS for x in port.shape)


def _layouts(file: OnnxFile) -> Iterator[OnnxNetwork]:
    """The ways in which the inputs may hold a batch, likeliest first. In the last, they hold none."""
    shapes = [x.shape for x in file.inputs if x.shape]
    named = [size for shape in shapes for size in shape if re.search("(?i)batch", str(size))]
    seconds = [shape[1] for shape in shapes if len(shape) == 3 and shape[1] != shape[0]]
    guesses = [(size, 0) for size in named[:1] or [shape[0] for shape in shapes[:1]]]
    guesses += [(size, 1) for size in seconds[:1] if not named and (size == 1 or isinstance(size, str))]
    for size, usual in () if any(0 in shape for shape in shapes) else guesses:
        rows = size if isinstance(size, int) else 1
        if rows == 1 or file.weights:  # a plain function of a matrix is no batch of rows
            yield OnnxNetwork(
                file, {x.name: _batch_axis(x, size, usual) for x in file.inputs}, file_rows=rows
            )
    yield OnnxNetwork(file, {x.name: None for x in file.inputs})


def _batch_axis(port: Port, batch: int | str, usual: int) -> int | None:
    """Some exporters give every open axis a name of its own. A recurrent state is [layers, batch, size]."""
    shape = port.shape
    if isinstance(batch, str):
        is_open = usual < len(shape) and isinstance(shape[usual], str)
        return shape.index(batch) if batch in shape else usual if is_open else None
    may_be_state = len(shape) == 3 and shape[1] == batch
    if shape[usual : usual + 1] == (batch,) and not (may_be_state and _STATE.search(port.name)):
        return usual
    return 1 if may_be_state else None


def _tried(network: OnnxNetwork) -> OnnxNetwork | None:
    """The network with its outputs described, or None if its rows turn out to depend on each other."""
    size, one = _first_trial(network)
    network = replace(network, trial_size=size)
    shapes = _output_shapes(network, one)
    if network.is_for_one_row:
        axes = {name: _unit_axis(network, name, shape) for name, shape in shapes.items()}
        return _with_outputs(network, shapes, axes)
    rows = max(2, network.file_rows)
    many = network.example(network.input_shapes(size), rows=rows)
    singles, whole = nodes_of(one), nodes_of(many)
    if singles.keys() != whole.keys():
        return None
    axes = {}
    for name, y in whole.items():
        if len(single := singles[name].shape) != len(y.shape):  # a Squeeze took the batch axis from one row
            single, shapes[name] = (1, *single), (1, *shapes[name])
        axes[name] = next(
            (at for at, (a, b) in enumerate(zip(single, y.shape, strict=False)) if a != b), None
        )
    network = _with_outputs(network, shapes, axes)
    return network if not _mixes_rows(network, one, many) and _agrees(network, one, many, rows) else None


def _first_trial(network: OnnxNetwork) -> tuple[int, Example]:
    """A size that all the open axes can have, and the graph of one row at it."""
    faults = []
    for size in _TRIAL_SIZES if network.open_axes else [0]:
        try:
            return size, network.example(network.input_shapes(size))
        except NetsharpError as error:
            if isinstance(error, NeedsValues) or not network.open_axes:
                raise
            faults.append(error)
    tried = f"that is with a size of {_TRIAL_SIZES[0]} for {listed(network.open_axes)}"
    raise NetsharpError(f"{faults[0]}; {tried}; give theirs ", Option("sizes", lead="with"))


def _output_shapes(network: OnnxNetwork, one: Example) -> dict[str, Shape]:
    """Those of one row, with STEPS for each size that changes with the open axes."""
    shapes = {name: y.shape for name, y in nodes_of(one).items()}
    axes, size = network.open_axes, network.trial_size
    # The axes may have to match, or one of them may have only one size that works.
    for changed in dict.fromkeys([tuple(axes), *zip(axes)] if axes else []):
        for other in (2 * size, -(-size // 2)):
            with suppress(NetsharpError):
                example = network.example(network.input_shapes(size, dict.fromkeys(changed, other)))
                for name, y in nodes_of(example).items():
                    if len(y.shape) == len(shapes.get(name, ())) > 0:
                        pairs = zip(shapes[name], y.shape, strict=True)
                        shapes[name] = tuple(a if a == b else STEPS for a, b in pairs)
                if len(changed) == len(axes):
                    return shapes
                break
    return shapes


def _unit_axis(network: OnnxNetwork, name: str, shape: Shape) -> int | None:
    """Where an output has the batch, in a file for one row."""
    if not (axes := set(network.input_axes.values()) - {None}):
        return None
    return _batch_axis(Port(name, shape, ""), 1, int(0 not in axes and shape[1:2] == (1,)))


def _with_outputs(
    network: OnnxNetwork, shapes: Mapping[str, Shape], axes: Mapping[str, int | None]
) -> OnnxNetwork:
    """`shapes` are those that the file gives for one row."""
    merged = frozenset(name for name, at in axes.items() if at is not None and shapes[name][at] != 1)
    rows = {
        name: tuple(size for at, size in enumerate(shape) if at != axes[name] or name in merged)
        for name, shape in shapes.items()
    }
    return replace(network, output_axes=axes, merged=merged, output_shapes=rows)


def _mixes_rows(network: OnnxNetwork, one: Example, many: Example) -> bool:
    """Whether an operator shrinks the batch, as a maximum over it does. Made-up rows may not show that."""
    if network.file_rows == 1 and one.short_axes != many.short_axes:
        return True
    needed = set(g.walk(nodes_of(many).values()))

    def growths(few: Sequence[Value | None], more: Sequence[Value | None]) -> list[bool]:
        pairs = zip(map(node_of, few), map(node_of, more), strict=False)
        return [
            prod(b.shape) > prod(a.shape) for a, b in pairs if a is not None and b is not None and b in needed
        ]

    for operator in one.flows.keys() & many.flows.keys():
        inputs, outputs = map(growths, one.flows[operator], many.flows[operator])
        if any(inputs) and outputs and not any(outputs):
            return True
    return False


def _have_same_arrays(one: Example, many: Example) -> bool:
    """A constant may have been computed from the number of rows."""
    pairs = ((one.arrays[name], many.arrays[name]) for name in one.arrays.keys() & many.arrays.keys())
    return all(a is b or np.array_equal(a, b) for a, b in pairs)


def _agrees(network: OnnxNetwork, one: Example, many: Example, rows: int) -> bool:
    """Whether the graph of many rows gives what that of one does, plainly or on made-up rows."""
    singles, whole = list(nodes_of(one).values()), list(nodes_of(many).values())
    inputs, has_rows_first = list(many.inputs.values()), set(network.input_axes.values()) == {0}
    if has_rows_first and _have_same_arrays(one, many) and keeps_rows_apart(singles, whole, inputs, rows):
        return True
    if (work := sum(prod(x.shape) for x in g.walk(whole) if x.operands)) > _MOST_PROBED:
        return False
    shapes = network.input_shapes(network.trial_size)
    leaves = {name: g.batch_input(name, shapes[name], x.dtype) for name, x in one.inputs.items()}
    graph = network.on_rows(leaves)
    for seed in range(_DRAWS if work <= _FEW_PROBED else 1):
        given, fed = made_up_rows(leaves, rows, seed), dict(many.arrays)
        for name, leaf in many.inputs.items():
            if (axis := network.input_axes[name]) is None:
                given[name][:] = given[name][0]
            fed[g.name_of(leaf)] = given[name][0, ...] if axis is None else np.moveaxis(given[name], 0, axis)
        apart = evaluate(list(graph.outputs.values()), {**graph.arrays, **given}, np.float64, rows)
        for name, found, wanted in zip(graph.outputs, apart, evaluate(whole, fed, np.float64), strict=True):
            found = network.in_file_layout(name, found)
            scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            if found.shape != wanted.shape or not np.allclose(found, wanted, 0, 1e-8 * scale, equal_nan=True):
                return False
    return True
