"""The operators that skl2onnx writes for scikit-learn's scalers and linear models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.frontends.onnx.operators.indexing import gather
from netsharp.frontends.onnx.operators.shapes import reshaped
from netsharp.frontends.onnx.rules import Labels, Site, Value, rule
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.nn import Tensor, where
from netsharp.nn import functional as F


@rule("ai.onnx.ml.Scaler")
def scale(x: Tensor, *, offset: Tensor, scale: Tensor) -> Tensor:
    return (x.float() - offset) * scale


@rule("ai.onnx.ml.Normalizer")
def normalise(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row of zeros stays as it is."""
    x = x.float()
    if norm == "L1" and x.node.op == g.softmax:  # as skl2onnx writes it
        return x
    size = x.amax(-1, True) if norm == "MAX" else x.norm({"L1": 1, "L2": 2}[norm], -1, True)
    return x / where(size == 0, 1, size)


@rule("ai.onnx.ml.Binarizer")
def binarise(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > threshold).to(x)


@rule("ai.onnx.ml.Imputer")
def impute(
    x: Tensor,
    *,
    imputed_value_floats: Tensor | None = None,
    imputed_value_int64s: Tensor | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    if x.dtype != "float32":
        return where(x == replaced_value_int64, imputed_value_int64s, x)
    return where(
        x.isnan() if np.isnan(replaced_value_float) else x == replaced_value_float, imputed_value_floats, x
    )


@rule("ai.onnx.ml.OneHotEncoder", limit="of numbers")
def encode(x: Tensor, *, site: Site, cats_int64s: Tensor, zeros: int = 1) -> Any:
    is_hot = (x.trunc() if x.dtype == "float32" else x).unsqueeze(-1) == cats_int64s
    if zeros:
        return is_hot.float()
    return site.lowerer.refusing(
        is_hot.float(), ~is_hot.any(-1), "a category is not one of those in training"
    )


@rule("ai.onnx.ml.LabelEncoder", limit="of numbers")
def recode(
    x: Tensor,
    *,
    keys_int64s: Tensor | None = None,
    keys_floats: Tensor | None = None,
    values_int64s: Tensor | None = None,
    values_floats: Tensor | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",
) -> Tensor:
    keys = keys_floats if keys_int64s is None else keys_int64s
    values, default = (
        (values_floats, default_float) if values_int64s is None else (values_int64s, default_int64)
    )
    assert keys is not None and values is not None and keys.shape == values.shape, "each key needs a value"
    x = x.unsqueeze(-1)
    is_key = (x == keys) | (x.isnan() & keys.isnan()) if x.dtype == "float32" else x == keys
    return where(is_key.any(-1), Tensor(g.gather(values.node, is_key.float().argmax(-1).node)), default)


@rule("ai.onnx.ml.ArrayFeatureExtractor")
def extract(x: Value, places: Value, *, site: Site) -> Value:
    flat = reshaped(places, [int(np.prod(places.shape))])
    y = gather(x, flat, site=site, axis=-1)
    return reshaped(y, [1, *y.shape]) if len(x.shape) == 1 else y


def _linear(site: Site, x: Tensor, coefficients: Array, intercepts: Array | None) -> Tensor:
    x = x.float().view(-1, x.shape[-1])
    matrix = coefficients.astype(np.float32).reshape(-1, x.shape[1])
    bias = np.zeros(len(matrix), np.float32) if intercepts is None else intercepts.astype(np.float32)
    named = {"coefficients": matrix, "intercepts": bias}
    return F.linear(x, *(site.lowerer.weight(f"{site.name}.{name}", y) for name, y in named.items()))


def transformed(scores: Tensor, transform: str) -> Tensor:
    require(transform in ("NONE", "SOFTMAX", "LOGISTIC"), "post_transform must be NONE, SOFTMAX or LOGISTIC")
    return {"NONE": scores, "SOFTMAX": scores.softmax(-1), "LOGISTIC": scores.sigmoid()}[transform]


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    return np.array(strings, object) if strings else np.array(integers, np.int64)


@rule("ai.onnx.ml.LinearRegressor")
def regress(
    x: Tensor,
    *,
    site: Site,
    coefficients: Array,
    intercepts: Array | None = None,
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    y = _linear(site, x, coefficients, intercepts)
    require(y.shape[1] == targets, f"it has no {targets:,} coefficients for each of {x.shape[-1]:,} features")
    return transformed(y, post_transform)


@rule("ai.onnx.ml.LinearClassifier")
def classify(
    x: Tensor,
    *,
    site: Site,
    coefficients: Array,
    intercepts: Array | None = None,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Any:
    scores = _linear(site, x, coefficients, intercepts)
    classes = class_labels(classlabels_ints, classlabels_strings)
    require(classes.shape == scores.shape[1:], "it needs coefficients for each class, even if there are two")
    return Labels(classes, g.argmax(scores.node)), transformed(scores, post_transform)
