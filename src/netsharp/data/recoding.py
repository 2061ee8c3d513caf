"""Numbering a data set's values as a model's columns do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netsharp.data.dataset import Dataset
from netsharp.data.kinds import NUMBER, UNSEEN, Column


def recoded(dataset: Dataset, columns: Sequence[Column]) -> Dataset:
    """The same rows with these columns' categories and origins. The features are copied if any differ."""
    pairs = zip(dataset.columns or [NUMBER] * len(columns), columns, strict=True)
    changes = [(position, old, new) for position, (old, new) in enumerate(pairs) if old != new]
    if not changes:
        return dataset
    features = dataset.features.astype(np.float32)
    for position, old, new in changes:
        values = features[:, position]
        if new.kind == "category":
            codes = {name: code for code, name in enumerate(new.categories)}
            table = np.array([*(codes.get(name, UNSEEN) for name in old.categories), UNSEEN], np.float32)
            present = ~np.isnan(values)
            values[present] = table[values[present].astype(np.int32)]
        else:
            values[:] = values.astype(np.float64) + (old.origin - new.origin)
    return replace(dataset, features=features, columns=tuple(columns))
