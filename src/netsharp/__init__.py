"""netsharp trains small models in seconds, by compiling them to machine code.

Each public name is imported on first use, so that `import netsharp` itself costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from netsharp import forking  # noqa: F401
from netsharp.errors import NetsharpError

if TYPE_CHECKING:
    from netsharp import nn
    from netsharp.api.evaluation import evaluate
    from netsharp.api.models import info, load
    from netsharp.api.prediction import predict
    from netsharp.api.training import compare, train
    from netsharp.estimators import (
        SVC,
        KNeighborsClassifier,
        KNeighborsRegressor,
        LinearRegression,
        LinearSVC,
        LogisticRegression,
        NeuralNetClassifier,
        NeuralNetRegressor,
    )
    from netsharp.model import Model
    from netsharp.parsing import parse
    from netsharp.trainer import Trainer
    from netsharp.training import DivergenceError
    from netsharp.views.plots import plot_confusion, plot_history, show_images

__version__ = "0.1.0"

__all__ = [
    "SVC",
    "DivergenceError",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "Model",
    "NetsharpError",
    "NeuralNetClassifier",
    "NeuralNetRegressor",
    "Trainer",
    "compare",
    "evaluate",
    "info",
    "load",
    "nn",
    "parse",
    "plot_confusion",
    "plot_history",
    "predict",
    "show_images",
    "train",
]

_HOMES = {"DivergenceError": "training", "Model": "model", "Trainer": "trainer", "parse": "parsing"}
_HOMES |= {"load": "api.models", "info": "api.models", "train": "api.training", "compare": "api.training"}
_HOMES |= {"evaluate": "api.evaluation", "predict": "api.prediction"}
_HOMES |= dict.fromkeys(("plot_confusion", "plot_history", "show_images"), "views.plots")
"""The module of each name. The names that are not here are estimators."""


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'netsharp' has no attribute {name!r}")
    if name == "nn":
        return import_module("netsharp.nn")
    return getattr(import_module(f"netsharp.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
