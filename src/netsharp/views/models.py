"""What a model takes, gives and holds: as plain values for programs, and as text for people."""

from typing import Any

from netsharp.data.dataset import TensorSpec, feature_names
from netsharp.data.schema import NUMBER
from netsharp.graph.padding import STEPS
from netsharp.model import Model, Schema
from netsharp.model.predictor import TRAINING_ROWS
from netsharp.views.measures import brief, byte_size
from netsharp.wording import counted, quoted, shortened, show_some

_MOST_COLUMNS_LISTED = 100


def describe_model(model: Model) -> dict[str, Any]:
    """The content of `ns.info` and of `netsharp info --json`."""
    schema, arrays = model.schema, model.predictor.arrays
    image = schema.image and {key: getattr(schema.image, key) for key in ("channels", "height", "width")}
    return {
        "task": schema.task,
        "label": schema.label_name,
        "classes": list(schema.classes),
        "inputs": list(map(_tensor, schema.inputs or schema.graph_inputs)),
        "outputs": list(map(_tensor, schema.given_outputs or schema.graph_outputs)),
        **({"max_length": schema.most_steps} if schema.most_steps else {}),
        "positive": None if schema.positive is None else schema.classes[schema.positive],
        "threshold": schema.threshold,
        "false_alarms": schema.false_alarms,
        "highest_interval": model.bounds and model.bounds.highest_level,
        "image": image,
        "columns": _columns(schema),
        "numbers": sum(array.size for array in arrays.values()),
        "bytes": sum(array.nbytes for array in arrays.values()),
        "holds_training_rows": TRAINING_ROWS in arrays,
        "script": model.source,
        "notes": list(model.notes),
    }


def model_facts(model: Model) -> dict[str, str]:
    """What a model takes, gives and holds, as a sentence under each of those headings."""
    schema, arrays = model.schema, model.predictor.arrays
    numbers, size = (sum(getattr(array, key) for array in arrays.values()) for key in ("size", "nbytes"))
    held = [f"{counted(numbers, 'number')} ({byte_size(size)})"]
    if categories := sum(len(column.categories) for column in schema.columns or ()):
        held.append(f"{counted(categories, 'value')} of categories")
    if schema.background is not None:
        held.append(counted(len(schema.background), "made-up typical row"))
    if model.source:
        held.append("its Net# script")
    if TRAINING_ROWS in arrays:
        held.append("rows of the training data, so share it only with those who may see them")
    gives = [what_it_gives(schema), *[f"its answer is {schema.decision}"] * bool(schema.decision)]
    gives += [f"intervals of up to {model.bounds.highest_level:.1%}"] if model.bounds else []
    return {"Takes": what_it_takes(schema), "Gives": "; ".join(gives), "Holds": "; ".join(held)}


def what_it_takes(schema: Schema) -> str:
    if image := schema.image:
        return f"photos, which it brings to {image.width} x {image.height}"
    if schema.takes_tensors:
        return schema.input_summary + f", with up to {schema.most_steps:,} steps" * bool(schema.most_steps)
    if schema.feature_names:
        return f"a table with {counted(schema.feature_count, 'column')}, matched by name"
    return f"rows of {counted(schema.feature_count, 'number' if schema.takes_numbers else 'value')}"


def what_it_gives(schema: Schema) -> str:
    if not schema.task:
        return ", ".join(map(str, schema.given_outputs))
    label = f"{quoted(schema.label_name)}: " if schema.label_name else ""
    if schema.classes:
        return f"{label}{schema.per_class} for {show_some(schema.classes)}"
    if schema.target_count > 1 and schema.source and schema.source.label_names:
        label = f"{show_some(schema.target_names)}: "
    return label + counted(schema.target_count, "number")


def column_rows(schema: Schema) -> list[list[str]]:
    """A row of headings and a row for each column, or nothing if the model takes no table."""
    columns = schema.columns or (NUMBER,) * schema.feature_count
    if not _has_columns(schema) or (len(columns) > _MOST_COLUMNS_LISTED and not schema.feature_names):
        return []
    names, rows = feature_names(schema, len(columns)), [["Column", "Kind", "In training"]]
    for at, column in enumerate(columns[:_MOST_COLUMNS_LISTED]):
        values = show_some(column.categories)
        if span := _range(schema, at):
            values = "about " + " to ".join(column.spelled(x, brief) for x in span)
        rows.append([shortened(names[at]), column.kind, values])
    if others := len(columns[_MOST_COLUMNS_LISTED:]):
        rows.append([f"and {others:,} more", "", ""])
    return rows


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "shape": [None if size == STEPS else size for size in spec.shape],
        "dtype": str(spec.dtype),
    }


def _has_columns(schema: Schema) -> bool:
    return not (schema.image or schema.inputs)


def _columns(schema: Schema) -> list[dict[str, Any]]:
    columns = schema.columns or (NUMBER,) * schema.feature_count if _has_columns(schema) else ()
    entries = []
    for at, (name, column) in enumerate(zip(feature_names(schema, len(columns)), columns, strict=True)):
        span = _range(schema, at)
        spelled = span and [x if column.kind == "number" else column.spelled(x, brief) for x in span]
        known = {"categories": list(column.categories), "range": spelled, "unit": column.unit}
        entries.append({"name": name, "kind": column.kind, **{key: x for key, x in known.items() if x}})
    return entries


def _range(schema: Schema, at: int) -> tuple[float, float] | None:
    """A column's range in training, which the model keeps rounded, if it has an order and is known."""
    if not (schema.ranges and schema.columns) or schema.columns[at].kind in ("category", "boolean", "text"):
        return None
    low, high = float(schema.ranges.low[at]), float(schema.ranges.high[at])
    return (low, high) if low <= high else None
