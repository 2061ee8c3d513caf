"""A trained model: what it takes, what it computes, how well it does, and its file."""

from netsharp.model.evaluation import ClassificationEvaluation, Evaluation, RegressionEvaluation
from netsharp.model.model import Model, load
from netsharp.model.schema import Schema
from netsharp.options import Label, Task

__all__ = [
    "ClassificationEvaluation",
    "Evaluation",
    "Label",
    "Model",
    "RegressionEvaluation",
    "Schema",
    "Task",
    "load",
]
