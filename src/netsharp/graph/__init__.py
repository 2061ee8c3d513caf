"""The graph: a few primitives with static shapes, and everything that is composed from them.

Start reading at `node.py`, then `elementwise.py` and `autodiff.py`. The names below are what front ends build
with, as `g.relu(x @ w)`.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from netsharp.graph.activations import (
    ACTIVATIONS,
    gelu,
    log_softmax,
    log_sum_exp,
    one_minus_exp,
    relu,
    sigmoid,
    softmax,
    softplus,
)
from netsharp.graph.autodiff import gradients
from netsharp.graph.convolution import convolve, convolve_groups
from netsharp.graph.dtypes import DType
from netsharp.graph.elementwise import (
    cast,
    cos,
    equal,
    exp,
    fill_gaps,
    floor,
    log,
    maximum,
    minimum,
    select,
    sin,
    sqrt,
    stop_gradient,
    tanh,
)
from netsharp.graph.indexing import gather, gather_in_rows, one_hot
from netsharp.graph.layout import broadcast, concat, pad, reshape, slice_axis, transpose
from netsharp.graph.leaves import (
    batch_input,
    constant,
    iota,
    name_of,
    parameter,
    parameters,
    state,
    with_prefix,
)
from netsharp.graph.losses import sigmoid_cross_entropy, softmax_cross_entropy, squared_error
from netsharp.graph.modes import for_prediction, for_training, when_training
from netsharp.graph.neighbours import nearest
from netsharp.graph.node import BATCH, Array, Node, Shape, substitute, walk
from netsharp.graph.normalisation import batch_moments, normalise
from netsharp.graph.pooling import max_pool, mean_pool, response_norm, sum_pool
from netsharp.graph.products import matrix_transpose
from netsharp.graph.program import Program
from netsharp.graph.random import dropout, uniform
from netsharp.graph.reductions import argmax, reduce_max, reduce_mean, reduce_min, reduce_sum, row_count
from netsharp.graph.scan import scan
from netsharp.graph.serialise import graph_from_json, graph_to_json
from netsharp.graph.windows import Slide, unfold
