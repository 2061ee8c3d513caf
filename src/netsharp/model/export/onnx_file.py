"""A model as an ONNX file, which takes raw inputs and refuses the rows that the model refuses.

Each export is tried in ONNX Runtime beside the model, on made-up rows, before it is written.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from math import inf, nan, prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from netsharp.backends.onnx import lower, model_proto
from netsharp.backends.onnx.functions import cast, elementwise, select
from netsharp.backends.onnx.layout import concat, reshape, take
from netsharp.backends.onnx.values import Value, apply, constant, input_value
from netsharp.data.cells.categories import matcher
from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.photos import as_photos
from netsharp.data.schema import Column, ImageFormat
from netsharp.data.texts import TEXTS, Texts
from netsharp.errors import NetsharpError
from netsharp.files import write_whole
from netsharp.graph import BATCH, Array
from netsharp.model.export.onnx_photos import photo_input
from netsharp.model.export.onnx_tables import input_names, is_matrix, is_word, table_inputs
from netsharp.model.export.onnx_text import HOW_TO_HASH, hashes_of, text_scores
from netsharp.model.indices import bad_index_count
from netsharp.model.predictor import PREDICTION, Predictor, numbers_among
from netsharp.model.schema import TEXT_SCORES, Schema
from netsharp.model.text.layer import LETTERS, layer_of
from netsharp.wording import counted, quoted

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}

_MISREAD = "refuse known text in an unusual spelling; mend its spacing or case (idx is its input, from 1)"
_ROWS, _PHOTOS = 32, 4
_GAP_SHARE = 0.1
_WORDS = ("the", "is", "not", "good", "de", "und", "1", "?", "\u7684", "\u043d\u0435")
_TOLERANCE = 1e-3
_MOST_STRAYS = 0.25
"""Made-up rows can lie far from the training data, where rounding may decide a few."""
_ONLY_ERRORS = 3


def export_onnx(path: Path, schema: Schema, predictor: Predictor) -> tuple[str, ...]:
    try:
        inputs, model = onnx_model(schema, predictor)
    except UnicodeEncodeError as error:
        raise NetsharpError(f"ONNX holds only Unicode text, which {quoted(error.object)} is not") from error
    content = model.SerializeToString()
    _check_answers(content, inputs, schema, predictor)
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
        *["It does not tell which photos are unfamiliar, as machine code does"] * bool(schema.alarms),
        *[HOW_TO_HASH] * bool(schema.text_positions),
        *(
            f"The {kind} {quoted(name)} is the input {quoted(str(x.name))}"
            for name, x in zip(names or (), inputs, strict=False)
            if name != x.name and not schema.image
        ),
    )


def onnx_model(
    schema: Schema, predictor: Predictor, refuses: bool = True
) -> tuple[list[Value], onnx.ModelProto]:
    """Build the inputs and the model. A benchmark may leave out the checks of rows, which take about 5 us."""
    inputs, feeds, misread = _inputs(schema)
    facts = _facts(inputs, schema)
    if layer := layer_of(predictor):
        feeds[TEXT_SCORES], facts["letters"] = text_scores(layer, inputs), len(layer.arrays[LETTERS])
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
    if refuses and (faults or not schema.image):  # a photo's bytes are never out of range
        faults += [
            _unusable_numbers(x, schema)
            for name, x in feeds.items()
            if x.dtype == np.float32 and name != TEXT_SCORES
        ]
        faults += [_is_beyond(outputs[numbers_among(outputs)])] if schema.task else []
        reason = (
            f"refuse {'an index outside its table, or ' * (bad_indices is not None)}{_bad_number(schema)}"
        )
        outputs = _with_refusal(outputs, faults, misread, reason)
    if predictor.label_origin is not None:
        origin = constant(predictor.label_origin, np.float64, "label origin")
        outputs = {name: elementwise("Add", cast(y, np.float64), origin) for name, y in outputs.items()}
    if schema.classes:
        outputs[PREDICTION] = take(_labels(schema), outputs[PREDICTION])
    return inputs, model_proto(inputs, outputs, {key: json.dumps(value) for key, value in facts.items()})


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


def _facts(inputs: list[Value], schema: Schema) -> dict[str, Any]:
    """What the file's metadata says."""
    facts: dict[str, Any] = {"label": schema.label_name} if schema.label_name else {}
    if schema.classes:
        facts["classes"] = schema.classes
    if schema.threshold:
        facts |= {"positive": schema.classes[schema.positive_or_last], "threshold": schema.threshold}
    if schema.interval:
        facts["interval"] = schema.interval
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
            for name, x, column in zip(names, inputs, schema.all_columns, strict=True)
        ]
    return {"task": schema.task, **facts}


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
    counts = ", ".join(f"{count:,} {name}" for name, count in types.items())
    return f"an {'input' if schema.text_positions else '[N, 1] input'} for each column ({counts})"


def _with_refusal(
    outputs: Mapping[str, Value], faults: Sequence[Value], misread: Mapping[int, Value], reason: str
) -> dict[str, Value]:
    """The outputs, made to depend on a lookup that fails for a row that has any of the `faults`.

    ONNX has no assertion, but an index outside a table is an error. A runtime that lets it pass gives NaN.
    The `reason` names the node that fails, which runtimes put in their message.
    """
    if not faults:
        return dict(outputs)
    is_refused = reduce(partial(elementwise, "Or"), map(_in_any_column, faults))
    zeros = take(constant([0], np.int64), cast(is_refused, np.int64)).named(reason)
    if misread:
        # A runtime's message has the index, which thus tells the input.
        numbers = constant([position + 1 for position in misread], np.int32)
        marks = elementwise("Mul", cast(concat(list(misread.values()), 1), np.int32), numbers)
        at_fault = apply("ReduceMax", marks, shape=(BATCH,), axes=[1], keepdims=0)
        zeros = elementwise("Add", zeros, take(constant([0], np.int64), at_fault).named(_MISREAD))
        is_refused = elementwise("Or", is_refused, cast(at_fault, bool))

    def guarded(y: Value) -> Value:
        by_row = (BATCH, *[1] * (len(y.shape) - 1))
        y = elementwise("Or" if y.dtype == bool else "Add", y, reshape(cast(zeros, y.dtype), by_row))
        return select(reshape(is_refused, by_row), constant(nan, np.float32), y) if y.dtype.kind == "f" else y

    return {name: guarded(y) for name, y in outputs.items()}


def _bad_number(schema: Schema) -> str:
    gap, percentage = ", missing" * (not schema.takes_gaps), ", 12 for 12%" * bool(schema.percentages)
    return f"a number that is infinite{gap}{percentage} or far out of range"


def _unusable_numbers(features: Value, schema: Schema) -> Value:
    """Which values of a float input the model refuses."""
    limits: Value | float = inf
    if schema.percentages:
        columns = schema.columns or ()
        if any(origins := [column.origin if column.reach < inf else 0 for column in columns]):
            features = elementwise("Add", features, constant(origins, np.float32))
        reaches = np.array([column.reach for column in columns], np.float32)
        limits = constant(np.nextafter(reaches, inf), np.float32, "limits")
    if schema.takes_gaps:
        return elementwise("GreaterOrEqual", elementwise("Abs", features), limits, dtype=bool)
    return _is_beyond(features, limits)


def _is_beyond(x: Value, limits: Value | float = inf) -> Value:
    """Whether each value is NaN, or has reached its limit."""
    return elementwise("Not", elementwise("Less", elementwise("Abs", x), limits, dtype=bool))


def _in_any_column(flags: Value) -> Value:
    if len(flags.shape) == 1:
        return flags
    flags = reshape(flags, (BATCH, prod(flags.shape[1:])))
    return cast(apply("ReduceMax", cast(flags, np.uint8), shape=(BATCH,), axes=[1], keepdims=0), bool)


def _check_answers(content: bytes, inputs: list[Value], schema: Schema, predictor: Predictor) -> None:
    rng = np.random.default_rng(0)
    if schema.takes_tensors:
        given = [_made_up(x, rng) for x in schema.inputs]
        fed: dict[str, Any] = {x.name: array for x, array in zip(schema.inputs, given, strict=True)}
    else:
        given, features = _photos(schema.image, rng) if schema.image else _rows(inputs, schema, rng)
        fed = {FEATURES: features}
    if layer := layer_of(predictor):
        fed[TEXTS] = texts = Texts.of(" ".join(words) for words in rng.choice(_WORDS, (_ROWS, 5)))
        for at in layer.positions:
            given[at], features[:, at] = hashes_of(texts, layer.arrays[LETTERS]), np.arange(_ROWS)
    outputs = predictor.run(fed)
    names = [y.name for y in schema.outputs] or [numbers_among(outputs), *schema.bound_names]
    expected = [outputs[name].reshape(len(given[0]), -1).astype(np.float64) for name in names]
    is_answered = np.isfinite(np.hstack(expected)).all(1)  # the export refuses the other rows
    if (count := bad_index_count(predictor.program.roots)) is not None:
        is_answered &= (
            Predictor({"count": count}, predictor.arrays, 1).run(predictor.fed(fed, None) if layer else fed)[
                "count"
            ]
            == 0
        )
    given, expected = ([array[is_answered] for array in arrays] for arrays in (given, expected))
    if not (rows := int(is_answered.sum())):
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_ERRORS
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        actual = session.run(names, {x.name: array for x, array in zip(inputs, given, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise NetsharpError(f"ONNX Runtime cannot run the export, so nothing was written: {error}") from error
    agrees = [
        np.isclose(found.reshape(rows, -1), wanted, rtol=0, atol=_TOLERANCE * np.abs(wanted).max())
        for found, wanted in zip(actual, expected, strict=True)
    ]
    if (strays := (~np.hstack(agrees)).any(1).sum()) > _MOST_STRAYS * rows:
        raise NetsharpError(
            f"in ONNX Runtime {onnxruntime.__version__} the export answers {strays} of {rows} trial "
            "rows differently from the model, so nothing was written; try a newer onnxruntime"
        )


def _made_up(spec: TensorSpec, rng: np.random.Generator) -> Array:
    """Make up rows of an input. Integers grow from row to row, so that some rows suit any table."""
    if spec.dtype == "float32":
        return rng.standard_normal((_ROWS, *spec.shape), np.float32)
    limits = np.arange(1, 1 + _ROWS).reshape(-1, *[1] * len(spec.shape))
    return rng.integers(limits, size=(_ROWS, *spec.shape)).astype(spec.dtype)


def _photos(image: ImageFormat, rng: np.random.Generator) -> tuple[list[Array], Array]:
    pixels = rng.integers(256, size=(_PHOTOS, image.height + 3, image.width + 5, 3), dtype=np.uint8)
    photos = as_photos(pixels)
    assert photos is not None
    return [pixels], photos.decoded(image, 1).features


def _rows(inputs: list[Value], schema: Schema, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Made-up rows of a table, as the export takes them and as features."""
    columns = schema.all_columns
    features = rng.standard_normal((_ROWS, len(columns)), np.float32)
    for position, column in schema.percentages.items():
        features[:, position] = rng.uniform(0, column.limit / 2, _ROWS) - column.origin
    if schema.takes_gaps:
        features[rng.random(features.shape) < _GAP_SHARE] = np.nan
    numbers = features + np.array([column.origin for column in columns])
    if is_matrix(schema):
        return [numbers.astype(inputs[0].dtype)], features
    given = []
    for position, (x, column) in enumerate(zip(inputs, columns, strict=True)):
        cells = _words(column, rng) if is_word(column) else numbers[:, position]
        if is_word(column):
            features[:, position] = list(map(matcher(column), cells))
        given.append(cells if column.kind == "text" else cells.astype(x.dtype).reshape(_ROWS, 1))
    return given, features


def _words(column: Column, rng: np.random.Generator) -> Array:
    words = ["yes", "no"] if column.kind == "boolean" else [*column.categories, "never seen"]
    return rng.choice(np.array([*words, ""], object), _ROWS)
