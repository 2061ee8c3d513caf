"""The classic learners: trees, k-NN, SVMs and linear models. Each ends as a graph, as a network does.

A new one is a module with a subclass of `Learner`, an entry in `catalogue`, and its name in options.py.
"""

from netsharp.learners.knn import Neighbours
from netsharp.learners.learner import Learner
from netsharp.learners.linear import LeastSquares, LinearSvm, Logistic
from netsharp.learners.svm import KernelSvm
from netsharp.learners.trees.boosting import Boosting


def catalogue(k: int | None = None, cost: float | None = None) -> dict[str, tuple[Learner, ...]]:
    """The learners by the names that users choose, with one for each task where the tasks differ.

    All the classifiers give probabilities.
    """
    cost = 1.0 if cost is None else cost
    return {
        "trees": (Boosting(),),
        "linear": (Logistic(cost), LeastSquares()),
        "linear-svm": (LinearSvm(cost, probability=True),),
        "knn": (Neighbours() if k is None else Neighbours(k),),
        "rbf-svm": (KernelSvm(cost, probability=True),),
    }
