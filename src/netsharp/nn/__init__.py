"""Layers, losses and optimisers with PyTorch's names, arguments and state-dict keys, and no PyTorch.

A module's `forward` runs once on traced tensors, which record it as a graph for the compiler.
"""

# ruff: noqa: F403
# Each module lists its own public names.

from netsharp.nn import functional as functional
from netsharp.nn import init as init
from netsharp.nn import optim as optim
from netsharp.nn import utils as utils
from netsharp.nn.activations import *
from netsharp.nn.attention import *
from netsharp.nn.functions import *
from netsharp.nn.init import manual_seed as manual_seed
from netsharp.nn.layers import *
from netsharp.nn.loops import *
from netsharp.nn.losses import *
from netsharp.nn.modules import *
from netsharp.nn.normalisation import *
from netsharp.nn.recurrent import *
from netsharp.nn.resampling import *
from netsharp.nn.tensors import Parameter as Parameter
from netsharp.nn.tensors import Tensor as Tensor
from netsharp.nn.transformer import *

# The dtypes. Integers have 32 bits, whichever name they go by.
float = float32 = "float32"
long = int64 = int32 = "int32"
bool = "bool"
