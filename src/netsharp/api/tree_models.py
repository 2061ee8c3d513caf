"""Opens a model of LightGBM's or XGBoost's as an ordinary model of a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.api.cntk_models import conventions_in
from netsharp.data.cells.categories import spelling
from netsharp.data.formats.file import reading
from netsharp.data.schema import NUMBER, UNSEEN, Column
from netsharp.errors import NetsharpError, Option, ShapeError
from netsharp.frontends.ensembles.booster import Booster
from netsharp.frontends.ensembles.lightgbm import read_lightgbm
from netsharp.frontends.ensembles.xgboost import read_xgboost
from netsharp.graph.node import require
from netsharp.model import Model, Schema
from netsharp.model.conventions import task_answers
from netsharp.model.file import TreeFormat
from netsharp.model.predictor import Predictor, features_input
from netsharp.options import given
from netsharp.wording import quoted

_MOST_BYTES = 1 << 29
_NAMED = "trees/named"
_SAVE_AS_JSON = 'in XGBoost, call save_model("model.json")'
_REFUSALS = {
    "xgboost binary": f"it is in a binary format of XGBoost's, and only its JSON is read; {_SAVE_AS_JSON}",
    "xgboost dump": f"it is a dump of XGBoost's trees, which leaves out the objective; {_SAVE_AS_JSON}",
    "lightgbm dump": 'it is a dump of LightGBM\'s trees; in LightGBM, call save_model("model.txt")',
}


def import_trees(path: Path, form: TreeFormat, output: int | str | None, options: Mapping[str, Any]) -> Model:
    if output is not None:
        raise NetsharpError(f"an output is chosen only of CNTK and ONNX models, and {path} is not one")
    for spec in given({name: options.get(name) for name in ("channels", "scale", "mean", "sizes")}):
        raise NetsharpError(Option(spec.name), f" is for networks, and {path} holds trees")
    conventions = conventions_in(options)
    try:
        require(form not in _REFUSALS, _REFUSALS.get(form, ""))
        with reading(path):
            require(path.stat().st_size <= _MOST_BYTES, f"it has more than {_MOST_BYTES >> 20} MiB")
            data = path.read_bytes()
        booster = (read_lightgbm if form == "lightgbm" else read_xgboost)(data)
        schema = _schema(booster)
    except ShapeError as error:
        raise NetsharpError(f"cannot open {path}: {error}") from None

    x = features_input(schema.feature_count)
    is_named = np.array([column.kind == "category" for column in schema.all_columns], np.float32)
    if booster.categories:  # LightGBM too takes a category that it hasn't seen for a gap
        x = g.select(g.equal(x * g.state(_NAMED, is_named.shape), UNSEEN), nan, x)
    values, arrays = booster.build(x)
    for_classes = booster.gives == "classes" or conventions.labels or conventions.softmax
    conventions = replace(conventions, task=conventions.task or ("classify" if for_classes else "regress"))
    are_shares = booster.gives != "numbers"
    schema, outputs = task_answers(schema, values, values.shape[1:], are_shares, conventions, str(path))
    return Model(schema, Predictor(outputs, {**arrays, _NAMED: is_named}))


def _schema(booster: Booster) -> Schema:
    columns = [NUMBER] * booster.column_count
    for at, origin in booster.origins.items():
        columns[at] = Column(origin=origin)
    for at, categories in booster.categories.items():
        columns[at] = Column("category", _distinct([spelling(str(x)) for x in categories], "categories"))
    names = _distinct(booster.names, "columns") or None
    return Schema("regress", len(columns), feature_names=names, columns=tuple(columns))


def _distinct(names: Sequence[str], what: str) -> tuple[str, ...]:
    for name in (name for name, uses in Counter(names).items() if uses > 1):
        raise ShapeError(f"two of its {what} read as {quoted(name)}; name them apart, and train it again")
    is_text = not any("\ud800" <= letter <= "\udfff" for name in names for letter in name)
    require(is_text, f"it is damaged: the names of its {what} are not Unicode")
    return tuple(names)
