"""The classic learners by the names that the command line has for them."""

from netsharp.learners.kernel_svm import KernelSvm
from netsharp.learners.learner import Learner
from netsharp.learners.linear import LeastSquares, LinearSvm, Logistic
from netsharp.learners.neighbours import Neighbours


def catalogue(k: int | None = None, cost: float | None = None) -> dict[str, tuple[Learner, ...]]:
    """A name may stand for one learner for each task. All classifiers give probabilities."""
    cost = 1.0 if cost is None else cost
    return {
        "linear": (Logistic(cost), LeastSquares()),
        "linear-svm": (LinearSvm(cost, probability=True),),
        "knn": (Neighbours() if k is None else Neighbours(k),),
        "rbf-svm": (KernelSvm(cost, probability=True),),
    }
