"""Training and testing."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from netsharp.cntk.eval import Evaluator
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.train import distributed
from netsharp.cntk.train.distributed import *
from netsharp.cntk.train.trainer import Trainer
from netsharp.cntk.train.training_session import *

export_definitions(__name__, "Evaluator", "distributed")
