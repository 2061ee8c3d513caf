"""A model as an ONNX file, from raw inputs to labels and probabilities."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netsharp.backends.onnx import Value, lower, model_proto
from netsharp.backends.onnx.functions import cast, elementwise
from netsharp.backends.onnx.layout import take
from netsharp.backends.onnx.values import constant
from netsharp.errors import NetsharpError
from netsharp.files import write_whole
from netsharp.model.export.onnx_photos import photo_input
from netsharp.model.export.onnx_refusal import with_refusal
from netsharp.model.export.onnx_tables import columns_of, is_matrix, table_inputs
from netsharp.model.export.onnx_trial import check_answers
from netsharp.model.predictor import FEATURES, PREDICTION, Predictor, numbers_among
from netsharp.model.schema import Schema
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
    outputs = " and ".join(output.name for output in model.graph.output)
    return (
        f"Wrote {path} ({counted(len(content), 'byte')})",
        f"It takes {_summary(inputs, schema)}, and gives {outputs}",
        *(
            f"The column {quoted(name)} is the input {quoted(str(x.name))}"
            for name, x in zip(schema.feature_names or (), inputs, strict=False)
            if name != x.name and not schema.image
        ),
    )


def onnx_model(
    schema: Schema, predictor: Predictor, refuses: bool = True
) -> tuple[list[Value], onnx.ModelProto]:
    """Checking the rows takes ONNX Runtime about 5 us a call, which a comparison of speed must leave out."""
    if schema.image:
        photos, features = photo_input(schema.image)
        inputs = [photos]
    else:
        inputs, features, misread = table_inputs(schema)
    roots = predictor.less_origin.outputs
    values = dict(
        zip(roots, lower(list(roots.values()), {FEATURES: features}, predictor.arrays), strict=True)
    )
    outputs = {PREDICTION: values[PREDICTION], **values}
    numbers = outputs[PREDICTION]
    if numbers.operator == "Cast" and numbers.operands[0].dtype == np.int64:
        numbers = numbers.operands[0]
    if refuses and not schema.image:  # bytes are never out of range
        answer = numbers_among(outputs)
        outputs[answer], zeros = with_refusal(outputs[answer], features, misread, schema)
        numbers = elementwise("Add", cast(numbers, np.int64), zeros) if schema.classes else numbers
    if predictor.label_origin is not None:
        origin = constant(predictor.label_origin, np.float64, "label origin")
        outputs[PREDICTION] = elementwise("Add", cast(outputs[PREDICTION], np.float64), origin)
    if schema.classes:
        outputs[PREDICTION] = take(_labels(schema), numbers)
    return inputs, model_proto(inputs, outputs, _metadata(inputs, schema))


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
    elif not is_matrix(schema):
        names = schema.feature_names or [None] * len(inputs)
        facts["columns"] = [
            {"name": name, "input": x.name, "kind": column.kind}
            | ({"categories": column.categories} if column.kind == "category" else {})
            | ({"unit": column.unit} if column.unit else {})
            for name, x, column in zip(names, inputs, columns_of(schema), strict=True)
        ]
    return {key: json.dumps(value) for key, value in {"task": schema.task, **facts}.items()}


def _summary(inputs: list[Value], schema: Schema) -> str:
    if schema.image:
        return f"{inputs[0].name} (RGB bytes, [N, height, width, 3], of any size)"
    if is_matrix(schema):
        return f"{inputs[0].name} ({_TYPE_NAMES[inputs[0].dtype.name]}, [N, {schema.feature_count}])"
    types = Counter(_TYPE_NAMES[x.dtype.name] for x in inputs)
    return (
        f"an [N, 1] input for each column ({', '.join(f'{count:,} {name}' for name, count in types.items())})"
    )
