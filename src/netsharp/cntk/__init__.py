"""Networks in Python, with the names and the semantics of CNTK 2.7: `import netsharp.cntk as C`.

`variables.py` and `core/` are the base. The operations, layers, readers and learners build on them, then the
model files, and then training. `methods.py` comes last, and gives `Function` the methods that need all those.
"""

# ruff: noqa: F403
# Each module lists its own public names.

from netsharp.cntk import cntk_py as cntk_py
from netsharp.cntk import debugging as debugging
from netsharp.cntk import device as device
from netsharp.cntk import eval as eval
from netsharp.cntk import initializer as initializer
from netsharp.cntk import io as io
from netsharp.cntk import layers as layers
from netsharp.cntk import learners as learners
from netsharp.cntk import logging as logging
from netsharp.cntk import losses as losses
from netsharp.cntk import methods as methods
from netsharp.cntk import metrics as metrics
from netsharp.cntk import ops as ops
from netsharp.cntk import random as random
from netsharp.cntk import train as train
from netsharp.cntk.axis import Axis as Axis
from netsharp.cntk.core.execution import Value as Value
from netsharp.cntk.default_options import default_options as default_options
from netsharp.cntk.default_options import default_options_for as default_options_for
from netsharp.cntk.device import DeviceDescriptor as DeviceDescriptor
from netsharp.cntk.device import all_devices as all_devices
from netsharp.cntk.device import cpu as cpu
from netsharp.cntk.device import gpu as gpu
from netsharp.cntk.device import try_set_default_device as try_set_default_device
from netsharp.cntk.device import use_default_device as use_default_device
from netsharp.cntk.initializer import *
from netsharp.cntk.io import *
from netsharp.cntk.learners import *
from netsharp.cntk.losses import *
from netsharp.cntk.metrics import *
from netsharp.cntk.ops import *
from netsharp.cntk.train import Evaluator as Evaluator
from netsharp.cntk.train import Trainer as Trainer
from netsharp.cntk.variables import Constant as Constant
from netsharp.cntk.variables import FreeDimension as FreeDimension
from netsharp.cntk.variables import InferredDimension as InferredDimension
from netsharp.cntk.variables import Parameter as Parameter
from netsharp.cntk.variables import Variable as Variable

__version__ = "2.7"
"""The version of CNTK whose interface this is, for programs that check it."""
