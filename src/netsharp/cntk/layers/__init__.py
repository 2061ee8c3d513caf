"""CNTK's layers. Applying one layer object twice shares its weights.

Programs rely on `from cntk.layers import *` for some names of other modules, so those are here too. As in
CNTK, `sequence` is that of `ops`, and hides this package's module from all but `from ... import`.
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from netsharp.cntk.arguments import InferredDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.default_options import default_options, default_options_for
from netsharp.cntk.initializer import glorot_uniform
from netsharp.cntk.io import Record
from netsharp.cntk.layers import typing
from netsharp.cntk.layers.blocks import *
from netsharp.cntk.layers.higher_order_layers import *
from netsharp.cntk.layers.layers import *
from netsharp.cntk.layers.models import *
from netsharp.cntk.layers.sequence import *
from netsharp.cntk.layers.typing import *
from netsharp.cntk.ops import (
    BlockFunction,
    Function,
    alias,
    batch_normalization,
    combine,
    convolution,
    convolution_transpose,
    dropout,
    placeholder,
    pooling,
    reconcile_dynamic_axes,
    reduce_mean,
    reshape,
    sequence,
    sigmoid,
    slice,
    softplus,
    splice,
    sqrt,
    tanh,
    times,
    unpooling,
)
from netsharp.cntk.variables import Constant, Parameter, Variable
