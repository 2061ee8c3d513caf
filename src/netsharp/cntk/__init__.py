"""Networks in Python, with the names and the semantics of CNTK 2.7: `import netsharp.cntk as C`.

`variables.py` and `core/` are the base. The operations, layers, readers and learners build on them, then the
model files, and then training. `methods.py` comes last, and gives `Function` the methods that need all those.
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from netsharp.cntk import (
    cntk_py,
    debugging,
    device,
    eval,
    initializer,
    io,
    layers,
    learners,
    logging,
    losses,
    methods,
    metrics,
    ops,
    random,
    standin,
    tests,
    train,
)
from netsharp.cntk.arguments import FreeDimension, InferredDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.values import Value
from netsharp.cntk.default_options import default_options, default_options_for
from netsharp.cntk.device import (
    DeviceDescriptor,
    DeviceKind,
    all_devices,
    cpu,
    gpu,
    try_set_default_device,
    use_default_device,
)
from netsharp.cntk.initializer import *
from netsharp.cntk.io import *
from netsharp.cntk.learners import *
from netsharp.cntk.losses import *
from netsharp.cntk.metrics import *
from netsharp.cntk.ops import *
from netsharp.cntk.sampling import *
from netsharp.cntk.standin import install_as_cntk
from netsharp.cntk.train import *
from netsharp.cntk.variables import Constant, Parameter, Variable

_cntk_py = cntk_py
standin.add_other_names()

__version__ = "2.7"
"""The version of CNTK whose interface this is, for programs that check it."""
