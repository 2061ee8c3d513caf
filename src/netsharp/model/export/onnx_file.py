"""A model as an ONNX file, which takes raw inputs and refuses the rows that the model refuses.

Each export is tried in ONNX Runtime beside the model, on made-up rows, before it is written.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netsharp.backends.onnx import Value, lower, model_proto
from netsharp.backends.onnx.functions import cast, elementwise
from netsharp.backends.onnx.layout import take
from netsharp.backends.onnx.values import constant, input_value
from netsharp.errors import NetsharpError
from netsharp.files import write_whole
from netsharp.graph import BATCH
from netsharp.model.export.onnx_photos import photo_input
from netsharp.model.export.onnx_refusal import unusable_numbers, with_refusal
from netsharp.model.export.onnx_tables import columns_of, input_names, is_matrix, table_inputs
from netsharp.model.export.onnx_trial import check_answers
from netsharp.model.predictor import FEATURES, PREDICTION, Predictor
from netsharp.model.schema import Schema
from netsharp.model.tensors import bad_index_count
from netsharp.wording import counted, quoted

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def export_onnx(path: Path, schema: Schema, predictor: Predictor) -> tuple[str, ...]:
    try:
        inputs, model = onnx_model(schema, predictor)
    except UnicodeEncodeError as error:
        raise NetsharpError(f"ONNX holds only Unicode text, which {quoted(error.object)} is not") from error
    content = model.SerializeToString()
    check_answers(content, inputs, schema, predictor)
    write_whole(path, [content])
    kind, names = (
        ("input", [x.name for x in schema.inputs])
        if schema.takes_tensors
        else ("column", schema.feature_names)
    )
    outputs = " and ".join(output.name for output in model.graph.output)
    return (
        f"Wrote {path} ({counted(len(content), 'byte')})",
        f"It takes {_summary(inputs, schema)}, and gives {outputs}",
        *(
            f"The {kind} {quoted(name)} is the input {quoted(str(x.name))}"
            for name, x in zip(names or (), inputs, strict=False)
            if name != x.name and not schema.image
        ),
    )


def onnx_model(
    schema: Schema, predictor: Predictor, refuses: bool = True
) -> tuple[list[Value], onnx.ModelProto]:
    """Gives the inputs and the model. A benchmark leaves out the checks of rows, which take about 5 us."""
    inputs, feeds, misread = _inputs(schema)
    program = predictor.less_origin
    names = [y.name for y in schema.graph_outputs]
    bad_indices = bad_index_count(program.roots)
    roots = [*(program.outputs[name] for name in names), *([] if bad_indices is None else [bad_indices > 0])]
    values = lower(roots, feeds, predictor.arrays)
    outputs, faults = dict(zip(names, values, strict=False)), values[len(names) :]
    if schema.classes:
        numbers = outputs[PREDICTION]
        is_narrowed = numbers.operator == "Cast" and numbers.operands[0].dtype == np.int64
        outputs[PREDICTION] = numbers.operands[0] if is_narrowed else cast(numbers, np.int64)
    if refuses and not schema.image:  # bytes are never out of range
        faults += [unusable_numbers(x, schema) for x in feeds.values() if x.dtype == np.float32]
        outputs = with_refusal(outputs, faults, misread, schema)
    if predictor.label_origin is not None:
        origin = constant(predictor.label_origin, np.float64, "label origin")
        outputs[PREDICTION] = elementwise("Add", cast(outputs[PREDICTION], np.float64), origin)
    if schema.classes:
        outputs[PREDICTION] = take(_labels(schema), outputs[PREDICTION])
    return inputs, model_proto(inputs, outputs, _metadata(inputs, schema))


def _inputs(schema: Schema) -> tuple[list[Value], dict[str, Value], dict[int, Value]]:
    """Gives the file's inputs, the graph's inputs by name, and the cells of text that would be misread."""
    if schema.takes_tensors:
        named = zip(input_names([x.name for x in schema.inputs], schema), schema.inputs, strict=True)
        feeds = {x.name: input_value(name, (BATCH, *x.shape), x.dtype) for name, x in named}
        return list(feeds.values()), feeds, {}
    if schema.image:
        photos, features = photo_input(schema.image)
        return [photos], {FEATURES: features}, {}
    inputs, features, misread = table_inputs(schema)
    return inputs, {FEATURES: features}, misread


def _labels(schema: Schema) -> Value:
    labels = np.array(schema.classes)
    # Whole numbers past int64 can only be text.
    is_number = labels.dtype.kind in "bi" or isinstance(schema.classes[0], float)
    return constant(
        labels if is_number else list(map(str, schema.classes)), None if is_number else object, "classes"
    )


def _metadata(inputs: list[Value], schema: Schema) -> dict[str, str]:
    facts: dict[str, Any] = {"label": schema.label_name} if schema.label_name else {}
    if schema.classes:
        facts["classes"] = schema.classes
    if schema.image:
        facts["image"] = {
            "height": schema.image.height,
            "width": schema.image.width,
            "channels": schema.image.channels,
        } | ({"levels": schema.image.levels} if schema.image.levels else {})
    elif not (schema.takes_tensors or is_matrix(schema)):
        names = schema.feature_names or [None] * len(inputs)
        facts["columns"] = [
            {"name": name, "input": x.name, "kind": column.kind}
            | ({"categories": column.categories} if column.kind == "category" else {})
            | ({"unit": column.unit} if column.unit else {})
            for name, x, column in zip(names, inputs, columns_of(schema), strict=True)
        ]
    return {key: json.dumps(value) for key, value in {"task": schema.task, **facts}.items()}


def _type_name(x: Value) -> str:
    return _TYPE_NAMES.get(x.dtype.name, x.dtype.name)


def _summary(inputs: list[Value], schema: Schema) -> str:
    if schema.image:
        return f"{inputs[0].name} (RGB bytes, [N, height, width, 3], of any size)"
    if schema.takes_tensors or is_matrix(schema):
        return ", ".join(
            f"{x.name} ({_type_name(x)}, [{', '.join(map(str, ['N', *x.shape[1:]]))}])" for x in inputs
        )
    types = Counter(map(_type_name, inputs))
    return (
        f"an [N, 1] input for each column ({', '.join(f'{count:,} {name}' for name, count in types.items())})"
    )
