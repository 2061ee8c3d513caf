"""What is particular to a model that came from a CNTK network, whose file says little about its data."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from netsharp.data.photos import as_photos
from netsharp.errors import NetsharpError
from netsharp.model.schema import Schema
from netsharp.wording import LONGEST_LIST, listed, quoted

NAMING_CLASSES = "run `netsharp import` with --labels"
NO_PHOTOS = (
    "a CNTK model doesn't say how its pixels were ordered and scaled, so it takes photos only after "
    "`netsharp import OLD -o NEW.netsharp --channels rgb|bgr|grey --scale X`"
)


def notes_on_inputs(schema: Schema) -> Iterator[str]:
    if len(schema.inputs) > 1:
        sizes = [f"{prod(shape):,} for {quoted(name)}" for name, shape in schema.inputs]
        more = ", ..." if len(sizes) > LONGEST_LIST else ""
        yield f"a row holds the values of each input in turn: {', '.join(sizes[:LONGEST_LIST])}{more}"


def as_rows(X: Any, schema: Schema) -> Any:
    """X may also be samples in the input's own shape, or a dictionary of those by the inputs' names."""
    names = [name for name, _ in schema.inputs]
    if isinstance(X, Mapping):
        if sorted(map(str, X)) != sorted(names):
            raise NetsharpError(
                f"the model's inputs are {listed(names)}, but X has {listed(list(map(str, X)))}"
            )
        parts = [_flat(np.asarray(X[name]), name, shape) for name, shape in schema.inputs]
        if len({len(part) for part in parts}) > 1:
            raise NetsharpError("X has more samples for one input than for another")
        return np.hstack(parts)
    if isinstance(X, np.ndarray) and [X.shape[1:]] == [shape for _, shape in schema.inputs]:
        return _flat(X, *schema.inputs[0])
    if as_photos(X, labelled=False) is not None:
        raise NetsharpError(NO_PHOTOS)
    return X


def _flat(samples: Any, name: str, shape: tuple[int, ...]) -> Any:
    if not samples.ndim or samples.shape[1:] not in (shape, (prod(shape),)):
        raise NetsharpError(f"X[{quoted(name)}] must be samples of shape {shape}, not {samples.shape[1:]}")
    return samples.reshape(len(samples), prod(shape))
