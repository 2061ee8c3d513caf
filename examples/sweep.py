"""Change one of Azure ML Studio's settings at a time, and see what it does to a reader of digits.

With no arguments this uses scikit-learn's small digits. It also takes a data file, such as MNIST's.
"""

import argparse
import time
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import netsharp as ns
from netsharp.data import read_dataset

START = {"nodes": 100, "learning_rate": 0.1, "init_diameter": 0.1, "epochs": 30}
OTHERS = {"nodes": [200, 1000], "learning_rate": [0.01, 0.3], "init_diameter": [0.5, 2], "epochs": [3, 10]}


def classifier(nodes, **settings):
    net = f"input X auto; hidden H [{nodes}] sigmoid from X all; output Y auto softmax from H all;"
    return ns.NeuralNetClassifier(net, preset="azureml", random_state=0, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a CSV, IDX or NPZ file")
    parser.add_argument("--rows", type=int, help="use only this many rows")
    arguments = parser.parse_args()
    if arguments.data:
        dataset = read_dataset(arguments.data)
        X, y = dataset.features, dataset.labels
    else:
        X, y = load_digits(return_X_y=True)
    X_train, X_new, y_train, y_new = train_test_split(
        X[: arguments.rows], y[: arguments.rows], random_state=0
    )

    print("nodes   rate  diameter  epochs  accuracy  seconds")
    for trial in [START, *(START | {name: value} for name, values in OTHERS.items() for value in values)]:
        started = time.perf_counter()
        accuracy = classifier(**trial).fit(X_train, y_train).score(X_new, y_new)
        row = "{nodes:5,}  {learning_rate:5}  {init_diameter:8}  {epochs:6}".format(**trial)
        print(f"{row}  {accuracy:8.2%}  {time.perf_counter() - started:7.1f}")


if __name__ == "__main__":
    main()
