"""The model file: a graph file that has a schema. See docs/model-file.md."""

import re
from pathlib import Path

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Program
from netsharp.graph.modes import Tracking, WhenTraining
from netsharp.graph.neighbours import split_at_search
from netsharp.graph.node import require
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.model.predictor import FEATURES, PREDICTION, Predictor
from netsharp.model.schema import Schema, json_field, schema_from_json, schema_to_json

_ONLY_FOR_TRAINING = "training/"
"""Starts the names of the further roots that a checkpoint has."""
CNTK_V1_START = "BCN\0".encode("utf-16-le")
_CNTK_START = re.compile(re.escape(CNTK_V1_START) + rb"|(?:\x08[\x01\x02]\x12.|ktnc)(?!\0{4})", re.DOTALL)
"""A file of ours starts with its header's length in 8 bytes, of which the last four are zero."""


class SavedFunction(NetsharpError):
    """The file has a function in the place of a schema, which takes a higher layer to read."""


def first_bytes(path: Path, count: int) -> bytes:
    """None of a file that can't be read, which its reader then reports."""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError:
        return b""


def is_from_cntk(path: Path) -> bool:
    """By its first bytes, since CNTK's files have any suffix."""
    return bool(_CNTK_START.match(first_bytes(path, 8)))


def write_model_file(path: Path, schema: Schema, predictor: Predictor, source: str | None) -> None:
    description = {"schema": schema_to_json(schema), "source": source}
    write_graph_file(path, predictor.program.outputs, predictor.arrays, description)


def read_model_file(path: Path) -> tuple[Schema, Predictor, str | None]:
    description, outputs, arrays = read_graph_file(path)
    if "cntk" in description:
        raise SavedFunction(f"{path} was saved through netsharp.cntk; open it with netsharp.load")
    outputs = {name: y for name, y in outputs.items() if not name.startswith(_ONLY_FOR_TRAINING)}
    with checking(path):
        schema = schema_from_json(json_field(description, "schema", dict))
        _check_interface(Program(outputs), schema)
        return schema, Predictor(outputs, arrays), json_field(description, "source", str, type(None))


def _check_interface(program: Program, schema: Schema) -> None:
    inputs = {name: (leaf.shape, leaf.dtype) for name, leaf in program.inputs.items()}
    expected_inputs = {FEATURES: ((BATCH, schema.feature_count), "float32")}
    require(inputs == expected_inputs, f"its graph doesn't take {schema.feature_count:,} features")
    outputs = {name: (y.shape, y.dtype) for name, y in program.outputs.items()}
    expected = {PREDICTION: ((BATCH,), "int32"), schema.per_class: ((BATCH, len(schema.classes)), "float32")}
    if schema.task == "regress":
        several = [schema.target_count] if schema.target_count > 1 else []
        expected = {PREDICTION: ((BATCH, *several), "float32")}
    require(outputs == expected, "its graph's outputs don't suit its task and classes")
    split_at_search(program)  # refuses what no back end can run
    is_settled = not any(isinstance(node.op, WhenTraining | Tracking) for node in g.walk(program.roots))
    require(is_settled, "its graph has parts that are only for training")
