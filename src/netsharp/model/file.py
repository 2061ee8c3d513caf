"""The model file: a graph file that has a schema. See docs/model-file.md."""

import re
from pathlib import Path

import msgspec

from netsharp import graph as g
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Program
from netsharp.graph.modes import Tracking, WhenTraining
from netsharp.graph.neighbours import split_at_search
from netsharp.graph.node import require
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema
from netsharp.model.stored_schema import schema_from_json, schema_to_json

ONLY_FOR_TRAINING = "training/"
"""The start of the names of a checkpoint's further outputs, which a model leaves out."""
CNTK_V1_START = "BCN\0".encode("utf-16-le")
_CNTK_START = re.compile(re.escape(CNTK_V1_START) + rb"|(?:\x08[\x01\x02]\x12.|ktnc)(?!\0{4})", re.DOTALL)
"""A file of ours starts with its header's length in 8 bytes, of which the last four are zero."""


class SavedFunction(NetsharpError):
    """The file holds a `netsharp.cntk` function in the place of a schema, so that package must read it."""


def first_bytes(path: Path, count: int) -> bytes:
    """The start of a file. One that can't be read gives no bytes, and its reader then reports why."""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError:
        return b""


def is_from_cntk(path: Path) -> bool:
    """Whether CNTK wrote the file, judged by its first bytes, since CNTK's files have any suffix."""
    return bool(_CNTK_START.match(first_bytes(path, 8)))


def write_model_file(path: Path, schema: Schema, predictor: Predictor, source: str | None) -> None:
    description = {"schema": schema_to_json(schema), "source": source}
    write_graph_file(path, predictor.program.outputs, predictor.arrays, description)


def read_model_file(path: Path) -> tuple[Schema, Predictor, str | None]:
    description, outputs, arrays = read_graph_file(path)
    if "cntk" in description:
        raise SavedFunction(f"{path} was saved through netsharp.cntk; open it with netsharp.load")
    outputs = {name: y for name, y in outputs.items() if not name.startswith(ONLY_FOR_TRAINING)}
    if not outputs and "checkpoint" in description:
        raise NetsharpError(
            f"{path} is the checkpoint of a module that makes no model; it can only be resumed"
        )
    with checking(path):
        schema = schema_from_json(description.get("schema"))
        check_interface(Program(outputs), schema)
        return schema, Predictor(outputs, arrays), msgspec.convert(description.get("source"), str | None)


def check_interface(program: Program, schema: Schema) -> None:
    """Require that the graph takes and gives what the schema says, and that it can predict."""
    inputs = {TensorSpec.of(name, leaf) for name, leaf in program.inputs.items()}
    require(
        bool(inputs) and inputs <= set(schema.graph_inputs), f"its graph doesn't take {schema.input_summary}"
    )
    outputs = {TensorSpec.of(name, y) for name, y in program.outputs.items() if y.shape[:1] == (BATCH,)}
    are_alike = outputs == set(schema.graph_outputs) and len(outputs) == len(program.outputs)
    require(are_alike, "its graph's outputs don't suit its task and classes")
    split_at_search(program)  # refuses what no back end can run
    is_settled = not any(isinstance(node.op, WhenTraining | Tracking) for node in g.walk(program.roots))
    require(is_settled, "its graph has parts that are only for training")
