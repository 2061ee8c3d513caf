"""Finding a model's columns among those of data that is already in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netsharp.data import Dataset
from netsharp.data.columns.codes import recoded
from netsharp.data.dataset import is_sparse
from netsharp.data.header import Header
from netsharp.data.schema import NUMBER
from netsharp.errors import NetsharpError
from netsharp.model.arrays import require_finite
from netsharp.model.schema import Schema
from netsharp.wording import show_some


def for_schema(dataset: Dataset, schema: Schema) -> Dataset:
    width = dataset.features.shape[1]
    wanted = positions_for(dataset.feature_names, width, schema, dataset.origin)
    if wanted is not None:
        features = dataset.features[:, wanted]
        dataset = replace(
            dataset,
            features=features if is_sparse(features) else np.ascontiguousarray(features),
            feature_names=schema.feature_names,
            columns=dataset.columns and tuple(dataset.columns[position] for position in wanted),
        )
    if schema.columns is not None:
        dataset = recoded(dataset, schema.columns)
    elif dataset.columns:
        dataset = replace(recoded(dataset, [NUMBER] * schema.feature_count), columns=None)
    if not schema.takes_gaps:
        require_finite(dataset.features, dataset.feature_names, dataset.features, allows_gaps=False)
    return dataset


def positions_for(names: Sequence[str] | None, width: int, schema: Schema, origin: str) -> list[int] | None:
    """Where the schema's columns are, or None if they are to be taken as they come."""
    if names is None or schema.feature_names is None:
        if width == schema.feature_count:
            return None
        if alike := schema.source and schema.source.features_among(width):
            return alike
        expected = schema.source.width - len(schema.source.labels) if schema.source else schema.feature_count
        raise NetsharpError(
            f"{origin} has {width:,} features, but netsharp is expecting {expected:,} "
            "features as input to this model; give the columns it was trained on"
        )
    if names == schema.feature_names:
        return None
    found: dict[str, int | None] = {name: position for position, name in enumerate(names)}
    if lacking := [name for name in schema.feature_names if name not in found]:
        needed = set(schema.feature_names)
        others = Header(["" if name in needed else name for name in names], True, origin)
        found |= {name: others.find(name) for name in lacking}
    if missing := [name for name in lacking if found[name] is None]:
        extra = [name for name in others.names if name]
        raise NetsharpError(
            f"{origin} lacks columns that the model was trained on: {show_some(missing)}. Columns are "
            "matched by name, so add or rename them" + (f"; it has {show_some(extra)}" if extra else "")
        )
    return [found[name] or 0 for name in schema.feature_names]
