"""Train a Net# network on scikit-learn's small digits, save it, and use the saved model."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import netsharp as ns

NET = """
input Picture [8, 8];
hidden H [100] sigmoid from Picture all;
output Digit [10] softmax from H all;
"""

print(ns.parse(NET).summary())

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
ns.NeuralNetClassifier(NET, random_state=0).fit(X_train, y_train).save("small-digits.netsharp")

scores = ns.load("small-digits.netsharp").evaluate(X_test, y_test)
print(f"\naccuracy on {scores.rows} new digits: {scores.accuracy:.1%}")
print(scores.confusion)
