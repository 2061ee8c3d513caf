"""Learners that follow scikit-learn's protocol. Importing this package imports scikit-learn."""

from netsharp.estimators.knn import KNeighborsClassifier, KNeighborsRegressor
from netsharp.estimators.linear import LinearRegression, LogisticRegression
from netsharp.estimators.neural import NeuralNetClassifier, NeuralNetRegressor
from netsharp.estimators.svm import SVC, LinearSVC

__all__ = [
    "SVC",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "NeuralNetClassifier",
    "NeuralNetRegressor",
]
