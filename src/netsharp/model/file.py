"""The model file: a graph file that has a schema. See docs/model-file.md."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from netsharp import graph as g
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.leaves import Input, State
from netsharp.graph.modes import Tracking, WhenTraining
from netsharp.graph.neighbours import split_at_search
from netsharp.graph.node import require
from netsharp.graph.padding import STEPS
from netsharp.model.bounds import PREFIX, Bounds
from netsharp.model.graph_file import checking, read_graph_file, write_graph_file
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema
from netsharp.model.sequences import by_size, predictor_for
from netsharp.model.stored_schema import schema_from_json, schema_to_json

ONLY_FOR_TRAINING = "training/"
"""The start of the names of a checkpoint's further outputs, which a model leaves out."""
CNTK_V1_START = "BCN\0".encode("utf-16-le")
_CNTK_START = re.compile(re.escape(CNTK_V1_START) + rb"|(?:\x08[\x01\x02]\x12.|ktnc)(?!\0{4})", re.DOTALL)
"""A file of ours starts with its header's length in 8 bytes, of which the last four are zero."""
_TORCH_START = re.compile(rb"PK\x03\x04.{26}[^/]*/(?:data|archive_format|models/)[^\0]*FB", re.DOTALL)
TreeFormat: TypeAlias = Literal["lightgbm", "xgboost", "xgboost binary", "xgboost dump", "lightgbm dump"]
_TREE_STARTS: dict[TreeFormat, bytes] = {
    "lightgbm": rb"tree\r?\n",
    "xgboost": rb'\{\s*"(?:learner"|version"\s*:\s*\[)',
    "xgboost binary": rb"\{L\0{7}\x07learner|binf(?!\0{4}\{)",
    "xgboost dump": rb'booster\[0\]|\[\s*\{\s*"nodeid"',
    "lightgbm dump": rb'\{\s*"name"\s*:\s*"tree"',
}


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


def is_from_torch(path: Path) -> bool:
    """Whether it is named as an export of PyTorch's, or starts as all its zips do, with a padded member."""
    return bool(_TORCH_START.match(first_bytes(path, 512))) or (
        path.suffix.lower() == ".pt2" and path.is_file()
    )


def tree_format(path: Path) -> TreeFormat | None:
    """Which of LightGBM's and XGBoost's files it starts as, if any. They have any suffix."""
    start = first_bytes(path, 256).removeprefix(BOM_UTF8)
    return next((form for form, pattern in _TREE_STARTS.items() if re.match(pattern, start)), None)


def is_onnx(path: Path) -> bool:
    """Whether it is named as ONNX, which has no mark of its own, and doesn't start as another model does."""
    is_ours = first_bytes(path, 9)[4:] == b"\0\0\0\0{"
    return path.suffix.lower() == ".onnx" and not (is_ours or is_from_cntk(path))


def write_model_file(
    path: Path, schema: Schema, predictor: Predictor, source: str | None, bounds: Bounds | None
) -> None:
    roots, arrays = dict(predictor.roots), predictor.arrays
    if bounds:
        roots, arrays = (
            roots | {PREFIX + name: y for name, y in bounds.roots.items()},
            arrays | {**bounds.arrays},
        )
    write_graph_file(path, roots, arrays, {"schema": schema_to_json(schema), "source": source})


def read_model_file(path: Path) -> tuple[Schema, Predictor, str | None, Bounds | None]:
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
        bounds = _taken_bounds(outputs, arrays, schema)
        is_text = bool(schema.scores_a_text)  # a text layer's arrays are outputs too
        check_interface(
            {name: y for name, y in outputs.items() if not (is_text and isinstance(y.op, State))}, schema
        )
        predictor = predictor_for(schema, outputs, arrays)
        return schema, predictor, msgspec.convert(description.get("source"), str | None), bounds


def _taken_bounds(outputs: dict[str, Node], arrays: Mapping[str, Array], schema: Schema) -> Bounds | None:
    """Takes the graph of the bounds out of a file's outputs."""
    roots = {
        x.removeprefix(PREFIX): outputs.pop(x) for x in list(outputs) if schema.task and x.startswith(PREFIX)
    }
    if not roots:
        return None
    bounds = Bounds(roots, {name: arrays[name] for name in Program(roots).state})
    bounds.check(schema)
    return bounds


def check_interface(roots: Mapping[str, Node], schema: Schema) -> None:
    """Require that each graph takes and gives what the schema says, and that it can predict."""
    for size, outputs in (by_size(roots, schema) if schema.padded_sizes else {0: roots}).items():
        _check_program(Program(outputs), schema, size)


def _check_program(program: Program, schema: Schema, size: int) -> None:
    def suits(spec: TensorSpec) -> bool:
        y, wanted = program.outputs[spec.name], (BATCH, *spec.shape)
        has_axes = len(y.shape) == len(wanted) and y.dtype == spec.dtype
        return has_axes and all(a in (b, STEPS) for a, b in zip(wanted, y.shape, strict=True))

    inputs = {leaf.op for leaf in program.inputs.values()}
    given = {Input(x.name, (BATCH, *x.sized(size).shape), x.dtype) for x in schema.graph_inputs}
    require(bool(inputs) and inputs <= given, f"its graph doesn't take {schema.input_summary}")
    outputs = (*schema.graph_outputs, *schema.alarms)
    are_alike = program.outputs.keys() == {y.name for y in outputs}
    require(
        are_alike and all(map(suits, outputs)),
        "its graph's outputs don't suit its task and classes",
    )
    split_at_search(program)  # refuses what no back end can run
    is_settled = not any(isinstance(node.op, WhenTraining | Tracking) for node in g.walk(program.roots))
    require(is_settled, "its graph has parts that are only for training")
