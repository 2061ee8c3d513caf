"""The learners beside the networks: k-NN, SVMs and linear models. Each ends as a graph, like a network."""

from netsharp.training.classic.kernel_svm import KernelSvm
from netsharp.training.classic.learner import Learner
from netsharp.training.classic.linear import LeastSquares, LinearSvm, Logistic
from netsharp.training.classic.neighbours import Neighbours
from netsharp.training.classic.trainer import ClassicResult, train_classic

__all__ = [
    "ClassicResult",
    "KernelSvm",
    "Learner",
    "LeastSquares",
    "LinearSvm",
    "Logistic",
    "Neighbours",
    "train_classic",
]
