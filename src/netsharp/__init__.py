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
    from netsharp.api.explanation import explain
    from netsharp.api.models import info, load
    from netsharp.api.prediction import predict
    from netsharp.api.torch_models import from_torch
    from netsharp.api.training import compare, train
    from netsharp.estimators.auto import AutoClassifier, AutoRegressor
    from netsharp.estimators.knn import KNeighborsClassifier, KNeighborsRegressor
    from netsharp.estimators.linear import LinearRegression, LogisticRegression
    from netsharp.estimators.neural import NeuralNetClassifier, NeuralNetRegressor
    from netsharp.estimators.svm import SVC, LinearSVC
    from netsharp.estimators.trees import GradientBoostingClassifier, GradientBoostingRegressor
    from netsharp.model import Model
    from netsharp.parsing import parse
    from netsharp.trainer import Trainer
    from netsharp.training import DivergenceError
    from netsharp.views.plots import plot_confusion, plot_history, show_images

__version__ = "0.1.0"

__all__ = [
    "SVC",
    "AutoClassifier",
    "AutoRegressor",
    "DivergenceError",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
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
    "explain",
    "from_torch",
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

_NAMES_BY_MODULE = {
    "api.evaluation": ["evaluate"],
    "api.explanation": ["explain"],
    "api.models": ["info", "load"],
    "api.prediction": ["predict"],
    "api.torch_models": ["from_torch"],
    "api.training": ["compare", "train"],
    "estimators.auto": ["AutoClassifier", "AutoRegressor"],
    "estimators.knn": ["KNeighborsClassifier", "KNeighborsRegressor"],
    "estimators.linear": ["LinearRegression", "LogisticRegression"],
    "estimators.neural": ["NeuralNetClassifier", "NeuralNetRegressor"],
    "estimators.svm": ["SVC", "LinearSVC"],
    "estimators.trees": ["GradientBoostingClassifier", "GradientBoostingRegressor"],
    "model": ["Model"],
    "parsing": ["parse"],
    "trainer": ["Trainer"],
    "training": ["DivergenceError"],
    "views.plots": ["plot_confusion", "plot_history", "show_images"],
}
_MODULES = {name: f"netsharp.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> object:
    if name == "nn":
        return import_module("netsharp.nn")
    if name not in _MODULES:
        raise AttributeError(f"module 'netsharp' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
