"""A trained model: what it takes, what it computes, how well it does, and its file."""

from netsharp.model.evaluation import ClassificationEvaluation, Evaluation, RegressionEvaluation
from netsharp.model.model import Model, load
from netsharp.model.schema import Schema

__all__ = ["ClassificationEvaluation", "Evaluation", "Model", "RegressionEvaluation", "Schema", "load"]
