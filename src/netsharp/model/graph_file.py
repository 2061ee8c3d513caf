"""A graph and its arrays as safetensors, with a JSON description as metadata. See docs/model-file.md."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from netsharp import graph as g
from netsharp.errors import NetsharpError, ShapeError
from netsharp.files import write_whole
from netsharp.graph import Array, Node
from netsharp.graph.leaves import State, named_leaves
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.node import OPERATIONS, batch_axes, require, show_shape
from netsharp.graph.windows import window_views
from netsharp.model.stored_schema import MOST_AXES, as_json
from netsharp.wording import show_some

FORMAT_VERSION = 5

_METADATA_KEY = "netsharp"
"""The metadata's only key. safetensors would write several in a random order."""
_SEAL = "seal"
_TENSOR_TYPES = {"float32": "F32", "int32": "I32", "uint8": "U8", "bool": "BOOL"}
MOST_NODES = 100_000
MOST_VALUES = 1 << 27
"""The most values in a node for one row, unless an array is larger. A few bytes must not claim terabytes."""
_MOST_WINDOW_CELLS = 1 << 37
"""The cells of sliding windows cost time but no memory. A Net# script's own limit is just below this."""
_MOST_LOOP_VALUES = 1 << 37
"""So do the values of a loop's steps. This is for all the steps of one loop."""


class _StoredNode(msgspec.Struct):
    op: str


class _StoredGraph(msgspec.Struct):
    nodes: list[_StoredNode]


class _Version(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Contents(msgspec.Struct):
    """The keys that every description has, as far as they are checked before the graph is built."""

    graph: _StoredGraph
    outputs: list[str]
    checksum: int


def write_graph_file(
    path: Path, roots: Mapping[str, Node], arrays: Mapping[str, Array], description: Mapping[str, Any]
) -> None:
    """Write the graph, its state and a description, which may hold structs and dataclasses.

    What could not be read back is refused.
    """
    state = named_leaves(roots.values(), State)
    arrays = {name: np.require(arrays[name], leaf.dtype, "C") for name, leaf in state.items()}
    graph = g.graph_to_json(list(roots.values()))
    try:
        _check_count(graph["nodes"])
        _check_values(list(roots.values()), arrays)
    except ShapeError as error:
        raise NetsharpError(f"cannot write {path}: {error}") from error
    own = {"format": FORMAT_VERSION, "graph": graph, "outputs": list(roots), "checksum": _checksum(arrays)}
    # The seal covers the description as a reader will see it, with lists for tuples and text for keys.
    whole = json.loads(json.dumps({**description, **own}, default=as_json))
    text = _spelled({**whole, _SEAL: _seal(whole)})
    write_whole(path, [safetensors.numpy.save(arrays, {_METADATA_KEY: text})])


def read_graph_file(path: Path) -> tuple[dict[str, Any], dict[str, Node], dict[str, Array]]:
    """Read the description, the named roots and the arrays. Check the description inside `checking`."""
    with checking(path):
        path.open("rb").close()  # safetensors words the system's errors poorly
        with safe_open(path, framework="numpy") as file:
            description = _description(path, file.metadata() or {})
            contents = msgspec.convert(description, _Contents)
            roots = _roots(path, contents, description["graph"])
            arrays = _arrays(file, named_leaves(roots.values(), State))
        _check_values(list(roots.values()), arrays)
        require(contents.checksum == _checksum(arrays), "its weights fail their checksum")
        sealed = description.pop(_SEAL, None)
        require(sealed is None or sealed == _seal(description), "its description fails its checksum")
    return description, roots, arrays


@contextmanager
def checking(path: Path) -> Iterator[None]:
    """Word what goes wrong in reading a file. A failed `require` or `msgspec.convert` means damage."""
    try:
        yield
    except OSError as error:
        raise NetsharpError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise NetsharpError(
            f"{path} is not a netsharp model, or was cut short ({error}); "
            "name a file that `netsharp train` or `save` wrote"
        ) from error
    except (ShapeError, msgspec.ValidationError) as error:
        raise NetsharpError(f"{path} is damaged: {error}; copy it or train it again") from error


def _spelled(description: Mapping[str, Any]) -> str:
    return json.dumps(description, sort_keys=True, separators=(",", ":"))


def _seal(description: Mapping[str, Any]) -> int:
    """The description's checksum. A flipped bit in a name or a constant would otherwise go unnoticed."""
    return zlib.crc32(_spelled(description).encode())


def _checksum(arrays: Mapping[str, Array]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, total)
    return total


def _description(path: Path, metadata: Mapping[str, str]) -> Any:
    if _METADATA_KEY not in metadata:
        raise NetsharpError(f"{path} holds tensors from another program, not a netsharp model")
    try:
        description = json.loads(metadata[_METADATA_KEY])
    except (ValueError, RecursionError) as error:
        raise ShapeError("its description is not JSON") from error
    version = msgspec.convert(description, _Version).format
    if version > FORMAT_VERSION:
        raise _too_new(path, f"has format {version}, and this release reads up to {FORMAT_VERSION}")
    return description


def _too_new(path: Path, reason: str) -> NetsharpError:
    return NetsharpError(f"{path} needs a newer netsharp: it {reason}; upgrade netsharp")


def _check_count(nodes: list[Any]) -> None:
    require(len(nodes) <= MOST_NODES, f"its graph has more than {MOST_NODES:,} nodes")


def _roots(path: Path, contents: _Contents, graph: Any) -> dict[str, Node]:
    nodes, names = contents.graph.nodes, contents.outputs
    _check_count(nodes)
    unknown = sorted({node.op for node in nodes} - OPERATIONS.keys())
    if unknown:
        raise _too_new(path, f"uses the operation {show_some(unknown)}")
    roots = g.graph_from_json(graph)
    require(len(names) == len(set(names)) == len(roots), "it doesn't have one name for each output")
    return dict(zip(names, roots, strict=True))


def _arrays(file: Any, state: Mapping[str, Node]) -> dict[str, Array]:
    unmatched = sorted(set(file.keys()) ^ state.keys())
    require(not unmatched, f"its graph and its arrays disagree about {show_some(unmatched)}")
    arrays = {}
    for name, leaf in state.items():
        stored = file.get_slice(name)
        found = f"{stored.get_dtype()} {list(stored.get_shape())}"
        needed = f"{_TENSOR_TYPES[leaf.dtype]} {show_shape(leaf.shape)}"
        require(found == needed, f'the array "{name}" is {found}, but the graph needs {needed}')
        require(len(leaf.shape) <= MOST_AXES, f'the array "{name}" has too many axes')
        arrays[name] = file.get_tensor(name)
    return arrays


def _check_values(roots: Sequence[Node], arrays: Mapping[str, Array]) -> None:
    learned = set(map(g.name_of, g.parameters(roots)))
    for name, array in arrays.items():
        # Minus infinity in what is not learned is no sign of divergence: it is how a mask hides a score.
        is_sound = np.isfinite(array).all() or (name not in learned and (array < np.inf).all())
        require(bool(is_sound), f'the array "{name}" holds NaN or infinity')
    check_sizes(roots, max((array.size for array in arrays.values()), default=0))


def check_sizes(roots: Sequence[Node], largest_array: int) -> None:
    limit, views = max(MOST_VALUES, largest_array), window_views(roots)
    for node in g.walk(roots):
        most = _MOST_WINDOW_CELLS if node in views else limit
        small = len(node.shape) <= MOST_AXES and abs(prod(node.shape)) <= most
        if not small or len(batch_axes(node.shape)) > 1:
            raise ShapeError(
                f"its graph has a value of shape {show_shape(node.shape):.80}, which is too large"
            )
    for loop in in_order(roots):
        if isinstance(loop, Loop):
            length, values = loop.recurrence.length, sum(abs(prod(x.shape)) for x in loop.body)
            is_short = length <= MOST_VALUES and length * values <= _MOST_LOOP_VALUES
            require(is_short, f"its graph has a loop of {length:,} steps, which is too long")
