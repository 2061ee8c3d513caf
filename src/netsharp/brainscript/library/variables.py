"""Inputs, parameters and constants."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

import netsharp.cntk as C
from netsharp.brainscript.language.values import Value, show_shape
from netsharp.brainscript.library.registry import (
    BUILTINS,
    BuildContext,
    OpenSizes,
    Sizes,
    builtin,
    check_size,
    one_of,
    with_options_of,
)
from netsharp.brainscript.limits import MAX_WEIGHTS
from netsharp.brainscript.places import as_path, is_file, looked_in
from netsharp.cntk.initializer import Initializer
from netsharp.data.formats.file import reading
from netsharp.frontends.diagnostics import Code, Mistake
from netsharp.graph import Array, Shape

_FAMILIES: dict[str, Any] = {
    "uniform": lambda scale: C.uniform(0.05 * scale),
    "uniform1": C.uniform,
    "normal": C.normal,
    "gaussian": lambda scale: Initializer("normal", 0.2 * scale, "in"),
    "xavier": C.xavier,
    "glorotUniform": C.glorot_uniform,
    "glorotNormal": C.glorot_normal,
    "heUniform": C.he_uniform,
    "heNormal": C.he_normal,
    "zero": lambda scale: C.uniform(0),
}


def initializer(name: str, scale: float) -> Initializer:
    made: Initializer = _FAMILIES[one_of(name, list(_FAMILIES), "init")](scale)
    return made


@builtin("Input")
def input_node(
    shape: Sizes, context: BuildContext, *, sparse: bool = False, dynamic_axis: Value = ""
) -> C.Variable:
    if not isinstance(dynamic_axis, C.Axis) and dynamic_axis != "":
        raise Mistake(Code.TYPE, "`dynamicAxis` must be an axis", "make one, as in `time = DynamicAxis ()`")
    if not context.has_sequences:
        return C.input_variable(shape, is_sparse=sparse)
    return C.sequence.input_variable(
        shape, is_sparse=sparse, sequence_axis=dynamic_axis or C.Axis.default_dynamic_axis()
    )


@builtin("SparseInput")
def sparse_input(shape: Sizes, context: BuildContext, *, dynamic_axis: Value = "") -> C.Variable:
    return input_node(shape, context, sparse=True, dynamic_axis=dynamic_axis)


@builtin("ImageInput")
def image_input(
    width: int,
    height: int,
    channels: int,
    context: BuildContext,
    *,
    image_layout: str = "CHW",
    dynamic_axis: Value = "",
) -> C.Variable:
    check_layout(image_layout)
    return input_node((channels, height, width), context, dynamic_axis=dynamic_axis)


def check_layout(image_layout: str) -> None:
    one_of(image_layout, ["CHW", "cudnn"], "imageLayout")


@builtin("ParameterTensor")
def parameter_tensor(
    shape: OpenSizes,
    context: BuildContext,
    *,
    learning_rate_multiplier: float = 1,
    init: str = "",
    init_value_scale: float = 1,
    init_value: float | None = None,
    value: float | None = None,
    init_filter_rank: int = 0,
    init_output_rank: int = 1,
    init_from_file_path: str = "",
    init_from_literal: str = "",
    init_on_cpu_only: bool = True,
    random_seed: int = -1,
) -> C.Variable:
    check_size(tuple(size or 1 for size in shape), MAX_WEIGHTS)
    if value and init != "fixedValue":
        raise Mistake(Code.ATTRIBUTE, "`value` counts only with `init = 'fixedValue'`", "write `initValue`")
    if learning_rate_multiplier < 0:
        raise Mistake(Code.TYPE, "`learningRateMultiplier` cannot be negative")
    if not 0 <= init_filter_rank <= len(shape) - abs(init_output_rank):
        raise Mistake(Code.SIZE, "`initFilterRank` and `initOutputRank` count more axes than there are")
    sizes = tuple(size or C.InferredDimension for size in shape)
    start: Any
    if init_from_file_path or init_from_literal:
        start = _table(init_from_literal or _text_of(init_from_file_path, context), shape)
        sizes = start.shape
    elif init_value is not None or init == "fixedValue":
        start = init_value or value or 0.0
    else:
        drawn = initializer(init or "uniform", init_value_scale)
        start = replace(drawn, output_rank=init_output_rank, filter_rank=init_filter_rank)
        start = replace(start, seed=random_seed) if random_seed >= 0 else start
    if not learning_rate_multiplier:
        return C.Constant(start, sizes)
    context.multipliers[parameter := C.Parameter(sizes, start)] = learning_rate_multiplier
    return parameter


@builtin("Parameter", "LearnableParameter")
@with_options_of(parameter_tensor)
def matrix(rows: OpenSizes, cols: OpenSizes, context: BuildContext, **options: Any) -> C.Variable:
    return parameter_tensor(cols + rows, context, **options)


def _text_of(name: str, context: BuildContext) -> str:
    if not is_file(path := as_path(name)):
        raise Mistake(Code.NEEDS_DATA, f"there is no file {path}", looked_in(path))
    context.files.append(path)
    with reading(path):
        return path.read_text("utf-8-sig", "replace")


def table_in(name: str, context: BuildContext) -> Array:
    return _numbers(_text_of(name, context))


def _numbers(text: str) -> Array:
    """Parse starting values, which have a line for each position along BrainScript's first axis."""
    try:
        table = np.array([line.split() for line in text.splitlines() if line.strip()], np.float32).T
    except ValueError:
        table = np.zeros(0, np.float32)
    if not table.size or not np.isfinite(table).all():
        raise Mistake(Code.BAD_TEXT, "the starting values must be lines of equally many numbers")
    return table


def _table(text: str, shape: Shape) -> Array:
    table = _numbers(text)
    if 0 in shape:
        return table[0] if len(table) == 1 else table
    if table.size != prod(shape) or table.shape[1] != shape[-1]:
        message = f"the starting values are {show_shape(table.shape)}, not {show_shape(shape)}"
        raise Mistake(Code.VALUE_COUNT, message)
    return table.reshape(shape)


@builtin("Constant")
def constant(value: float, *, rows: Sizes = (1,), cols: Sizes = (1,)) -> C.Variable:
    return constant_tensor(value, () if cols + rows == (1, 1) else cols + rows)


@builtin("ConstantTensor")
def constant_tensor(value: float, shape: Sizes) -> C.Variable:
    return C.Constant(value, shape)


@builtin("BS.Constants.OnesTensor")
def ones(shape: Sizes) -> C.Variable:
    return constant_tensor(1, shape)


def _like(number: float, x: C.Variable) -> C.Variable:
    return C.reconcile_dynamic_axes(number, x)


BUILTINS.update({"BS.Constants.ZeroesLike": partial(_like, 0), "BS.Constants.OnesLike": partial(_like, 1)})


@builtin("ConstantFromString")
def constant_from_string(literal: str) -> C.Variable:
    return C.Constant(_table(literal, (0,)))


def _statistic(x: C.Variable, context: BuildContext, is_deviation: bool) -> C.Variable:
    if not x.has_batch_axis:
        raise Mistake(Code.TYPE, "statistics are taken of a node that depends on an input")
    context.statistics.append((found := C.Constant(0, x.shape), x, is_deviation))
    return found


@builtin("Mean")
def mean(x: C.Variable, context: BuildContext) -> C.Variable:
    return _statistic(x, context, False)


@builtin("InvStdDev")
def inverse_deviation(x: C.Variable, context: BuildContext) -> C.Variable:
    return _statistic(x, context, True)


@builtin("MeanVarNorm")
def standardised(x: C.Variable, context: BuildContext) -> C.Variable:
    return C.per_dim_mean_variance_normalize(x, mean(x, context), inverse_deviation(x, context))


@builtin("LogPrior")
def log_prior(labels: C.Variable, context: BuildContext) -> C.Variable:
    return C.log(mean(labels, context))


builtin("FeatureMVNLayer")(lambda: standardised)
builtin("LogPriorLayer")(lambda: log_prior)
