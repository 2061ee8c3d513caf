"""Predict a number with the default network, and cross-validate it beside a straight-line fit."""

from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

import netsharp as ns

X, y = make_friedman1(n_samples=2000, noise=1.0, random_state=0)

for estimator in (LinearRegression(), ns.NeuralNetRegressor(random_state=0)):
    print(f"{type(estimator).__name__}: R2 {cross_val_score(estimator, X, y).mean():.3f}")
