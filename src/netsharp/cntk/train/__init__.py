"""Training and testing."""

from netsharp.cntk.eval import Evaluator
from netsharp.cntk.train.trainer import Trainer

__all__ = ["Evaluator", "Trainer"]
