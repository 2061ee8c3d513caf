"""The model file: safetensors, with one JSON description in its metadata. See docs/model-file.md."""

import json
import zlib
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from netsharp import graph as g
from netsharp.errors import NetsharpError, ShapeError
from netsharp.files import write_whole
from netsharp.graph import BATCH, Array, Program
from netsharp.graph.node import OPERATIONS, require, show_shape
from netsharp.graph.windows import window_views
from netsharp.model.predictor import FEATURES, PREDICTION, PROBABILITIES, Predictor
from netsharp.model.schema import Schema, json_field, schema_from_json, schema_to_json
from netsharp.wording import show_some

FORMAT_VERSION = 1

_METADATA_KEY = "netsharp"
"""The only key, because safetensors writes several in a random order."""
_TENSOR_TYPES = {"float32": "F32", "int32": "I32", "uint8": "U8", "bool": "BOOL"}
_MOST_NODES = 100_000
_MOST_AXES = 64
"""NumPy's limit. Windows have two axes for each of their dimensions."""
_MOST_VALUES = 1 << 27
"""In one node, for one row, unless the file stores a larger array. A few bytes must not claim terabytes."""
_MOST_WINDOW_CELLS = 1 << 37
"""These cost time and no memory. A script's own limit is just below."""


def write_model_file(path: Path, schema: Schema, predictor: Predictor, source: str | None) -> None:
    outputs = predictor.program.outputs
    arrays = {name: np.require(array, requirements="C") for name, array in predictor.arrays.items()}
    description = {
        "format": FORMAT_VERSION,
        "schema": schema_to_json(schema),
        "graph": g.graph_to_json(list(outputs.values())),
        "outputs": list(outputs),
        "source": source,
        "checksum": _checksum(arrays),
    }
    text = json.dumps(description, sort_keys=True, separators=(",", ":"))
    write_whole(path, [safetensors.numpy.save(arrays, {_METADATA_KEY: text})])


def read_model_file(path: Path) -> tuple[Schema, Predictor, str | None]:
    try:
        path.open("rb").close()  # safetensors words the system's errors poorly
        with safe_open(path, framework="numpy") as file:
            description = _description(path, file.metadata() or {})
            schema = schema_from_json(json_field(description, "schema", dict))
            source = json_field(description, "source", str, type(None))
            program = _program(path, description)
            _check_interface(program, schema)
            arrays = _arrays(file, program)
        _check_sizes(program, arrays)
        require(
            json_field(description, "checksum", int) == _checksum(arrays), "its weights fail their checksum"
        )
    except OSError as error:
        raise NetsharpError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise NetsharpError(
            f"{path} is not a netsharp model, or was cut short ({error}); "
            "name a file that `netsharp train` or `save` wrote"
        ) from error
    except ShapeError as error:
        raise NetsharpError(f"{path} is damaged: {error}; copy it or train it again") from error
    return schema, Predictor(program.outputs, arrays), source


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
    version = json_field(description, "format", int)
    if version > FORMAT_VERSION:
        raise _too_new(path, f"has format {version}, and this release reads up to {FORMAT_VERSION}")
    require(version >= 1, f"there is no format {version}")
    return description


def _too_new(path: Path, reason: str) -> NetsharpError:
    return NetsharpError(f"{path} needs a newer netsharp: it {reason}; upgrade netsharp")


def _program(path: Path, description: Any) -> Program:
    graph, names = json_field(description, "graph", dict), json_field(description, "outputs", list)
    nodes = json_field(graph, "nodes", list)
    require(len(nodes) <= _MOST_NODES, f"its graph has more than {_MOST_NODES:,} nodes")
    unknown = sorted({json_field(node, "op", str) for node in nodes} - OPERATIONS.keys())
    if unknown:
        raise _too_new(path, f"uses the operation {show_some(unknown)}")
    roots = g.graph_from_json(graph)
    named = all(type(name) is str for name in names) and len(names) == len(set(names)) == len(roots)
    require(named, "it doesn't have one name for each output")
    return Program(dict(zip(names, roots, strict=True)))


def _check_interface(program: Program, schema: Schema) -> None:
    inputs = {name: (leaf.shape, leaf.dtype) for name, leaf in program.inputs.items()}
    expected_inputs = {FEATURES: ((BATCH, schema.feature_count), "float32")}
    require(inputs == expected_inputs, f"its graph doesn't take {schema.feature_count:,} features")
    outputs = {name: (y.shape, y.dtype) for name, y in program.outputs.items()}
    expected = {PREDICTION: ((BATCH,), "int32"), PROBABILITIES: ((BATCH, len(schema.classes)), "float32")}
    if schema.task == "regress":
        several = [schema.target_count] if schema.target_count > 1 else []
        expected = {PREDICTION: ((BATCH, *several), "float32")}
    require(outputs == expected, "its graph's outputs don't suit its task and classes")


def _arrays(file: Any, program: Program) -> dict[str, Array]:
    unmatched = sorted(set(file.keys()) ^ program.state.keys())
    require(not unmatched, f"its graph and its arrays disagree about {show_some(unmatched)}")
    arrays = {}
    for name, leaf in program.state.items():
        stored = file.get_slice(name)
        found = f"{stored.get_dtype()} {list(stored.get_shape())}"
        needed = f"{_TENSOR_TYPES[leaf.dtype]} {show_shape(leaf.shape)}"
        require(found == needed, f'the array "{name}" is {found}, but the graph needs {needed}')
        require(len(leaf.shape) <= _MOST_AXES, f'the array "{name}" has too many axes')
        arrays[name] = file.get_tensor(name)
        require(bool(np.isfinite(arrays[name]).all()), f'the array "{name}" holds NaN or infinity')
    return arrays


def _check_sizes(program: Program, arrays: Mapping[str, Array]) -> None:
    limit = max([_MOST_VALUES, *(array.size for array in arrays.values())])
    views = window_views(program.roots)
    for node in g.walk(program.roots):
        most = _MOST_WINDOW_CELLS if node in views else limit
        small = len(node.shape) <= _MOST_AXES and abs(prod(node.shape)) <= most
        if not small or node.shape.count(BATCH) > 1:
            raise ShapeError(
                f"its graph has a value of shape {show_shape(node.shape):.80}, which is too large"
            )
