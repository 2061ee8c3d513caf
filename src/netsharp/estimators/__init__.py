"""Learners that follow scikit-learn's protocol. Importing this package imports scikit-learn."""

from netsharp.estimators.neural import NeuralNetClassifier, NeuralNetRegressor

__all__ = ["NeuralNetClassifier", "NeuralNetRegressor"]
