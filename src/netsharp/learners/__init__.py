"""The learners beside the networks: k-NN, SVMs and linear models. Each ends as a graph, like a network."""

from netsharp.learners.fit import ClassicResult, train_classic
from netsharp.learners.kernel_svm import KernelSvm
from netsharp.learners.learner import Learner
from netsharp.learners.linear import LeastSquares, LinearSvm, Logistic
from netsharp.learners.neighbours import Neighbours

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
