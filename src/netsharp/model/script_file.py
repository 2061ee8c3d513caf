"""A model as a Net# script with all its weights, and such a script as a model.

Net# has no names for classes or columns, so the schema travels in comments above the first declaration.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from netsharp.errors import NetsharpError, Option, ShapeError
from netsharp.files import check_replaceable, write_whole
from netsharp.frontends.netsharp import Script, read_script, write_script
from netsharp.graph.network import Network, RandomStart
from netsharp.graph.node import require
from netsharp.model.decision import decision_arrays, with_decision
from netsharp.model.heads import class_answers, fed, number_answer
from netsharp.model.predictor import PREDICTION, Predictor, features_input
from netsharp.model.scaling import BIN_EDGES, FACTOR, OFFSET, TARGET_OFFSET, TARGET_SPREAD
from netsharp.model.schema import Schema
from netsharp.model.stored_schema import schema_from_json, schema_to_json
from netsharp.wording import show_some

_HEADING = """\
// A trained network, which takes raw features: any scaling is part of it.
// netsharp reads the next lines. Classes are in the order of the output nodes; a lone node means the second.
"""
_OPENING_COMMENTS = re.compile(r"(?:\s*+//[^\n]*+)*+")
_SCHEMA_LINE = re.compile(r"^[ \t]*// netsharp (task|label|features):(.*)$", re.MULTILINE)
NAMING_CLASSES = """begin the script with a line like // netsharp label: {"classes": ["first", "second"]}"""


def write_script_file(path: Path, schema: Schema, predictor: Predictor, source: str | None) -> None:
    text = script_text(schema, predictor, source)
    check_replaceable(path, rb"\A[^\n]*" + re.escape(_HEADING.partition("\n")[0].encode()))
    write_whole(path, [text.encode()])


def script_text(schema: Schema, predictor: Predictor, source: str | None) -> str:
    arrays = predictor.arrays
    if schema.takes_tensors:
        raise NetsharpError("Net# cannot express a model of named tensors; export it as ONNX or machine code")
    if BIN_EDGES in arrays:
        raise NetsharpError(
            'Net# cannot express the normalizer "binning"; keep the model file, or train with another'
        )
    if source is None:
        raise NetsharpError("this model was not made from a Net# script, so it cannot be written as one")
    if schema.interval:
        raise NetsharpError("Net# cannot express an ", Option("interval"), "; export ONNX or machine code")
    if not schema.is_plain:
        raise NetsharpError("a Net# script takes plain numbers, and this model's columns are not all such")
    text = write_script(
        source,
        arrays,
        input_offset=arrays.get(OFFSET, 0),
        input_factor=arrays.get(FACTOR, 1),
        output_factor=arrays.get(TARGET_SPREAD, 1),
        output_offset=arrays.get(TARGET_OFFSET, 0),
        **schema.sizes,
    )
    return "".join([_HEADING, *_schema_lines(replace(schema, has_fills=False, background=None)), "\n", text])


def _schema_lines(schema: Schema) -> Iterator[str]:
    # JSON in ASCII holds no line break of any kind, so a user's text cannot end the comment.
    return (f"// netsharp {key}: {json.dumps(value)}\n" for key, value in schema_to_json(schema).items())


def read_script_file(path: Path) -> tuple[Schema, Predictor, str]:
    script = read_script(path)
    schema = stated_schema(script)
    network = script.lower(**schema.sizes) if schema else script.lower()
    if network.missing_weights:
        raise NetsharpError(
            f"{path} is a script that gives no values for {show_some(network.missing_weights)}, so it "
            "cannot predict yet; train it first"
        )
    schema = schema or _assumed_schema(script, network)
    outputs = class_answers(network) if schema.classes else {PREDICTION: number_answer(network)}
    outputs = with_decision(outputs, schema)
    roots = fed(list(outputs.values()), network, features_input(schema.feature_count))
    arrays = {name: start for name, start in network.starts.items() if not isinstance(start, RandomStart)}
    return (
        schema,
        Predictor(dict(zip(outputs, roots, strict=True)), arrays | decision_arrays(schema)),
        script.text,
    )


def stated_schema(script: Script) -> Schema | None:
    """The schema in a script's opening comments, if any. Written by hand, they need only the label's line."""
    opening = _OPENING_COMMENTS.match(script.source.text)
    lines = dict(_SCHEMA_LINE.findall(opening[0] if opening else ""))
    if not lines:
        return None
    try:
        stored = {key: _from_json(key, text) for key, text in lines.items()}
        label = stored.setdefault("label", {"classes": []})
        classes = label.get("classes") if isinstance(label, dict) else None
        if not isinstance(classes, list):
            raise ShapeError('"classes" is missing or of the wrong type')
        stored.setdefault("task", "classify" if classes else "regress")
        if "features" not in stored:
            network = script.lower(classes=len(classes)) if classes else script.lower(targets=1)
            stored["features"] = {"count": network.features.shape[1]}
        schema = schema_from_json(stored)
        require(not schema.interval, "a script has no intervals")
        require(not schema.takes_tensors, "its number of features is out of range")
        return schema
    except ShapeError as error:
        raise NetsharpError(
            f"{script.source.filename}: in its `// netsharp` comments, {error}; correct or delete them"
        ) from error


def _from_json(key: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ShapeError(f'"{key}" is not followed by JSON') from error


def _assumed_schema(script: Script, network: Network) -> Schema:
    output, regression = network.layers[-1], Schema("regress", network.features.shape[1])
    if output.nodes == 1 and output.activation != "sigmoid":
        return regression
    if output.nodes == 1 and script.lower(targets=1).layers[-1].activation != "sigmoid":
        raise NetsharpError(
            f"{script.source.filename}: `{output.name}` has one node and no function, so the task is "
            "unknown; write `sigmoid` after its size for two classes, or `linear` to predict a number"
        )
    return replace(
        regression, task="classify", classes=tuple(range(max(2, output.nodes))), classes_assumed=True
    )
