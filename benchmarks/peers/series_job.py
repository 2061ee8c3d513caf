"""Fits and scores one learner on one set of series, in a process of its own, and prints the result as JSON.

    python benchmarks/peers/series_job.py netsharp|minirocket FILE THREADS SEEDS

It imports nothing of the benchmarks, since aeon may be in another environment. The first fit and the first
prediction are timed apart from the later ones, because they compile or load code. Imports are not timed.
"""

import json
import sys
import time

import numpy as np


def netsharp_case(arrays, threads):
    from netsharp import NeuralNetClassifier

    def rows(part):
        X, lengths = arrays[f"X_{part}"], arrays[f"lengths_{part}"]
        return X if is_even else [row[:length] for row, length in zip(X, lengths, strict=True)]

    is_even = len({*arrays["lengths_train"], *arrays["lengths_test"]}) == 1
    return lambda seed: NeuralNetClassifier(random_state=seed, n_jobs=threads), rows("train"), rows("test")


def minirocket_case(arrays, threads):
    from aeon.classification.convolution_based import MiniRocketClassifier

    train, test = (np.ascontiguousarray(arrays[x].transpose(0, 2, 1)) for x in ("X_train", "X_test"))
    return lambda seed: MiniRocketClassifier(random_state=seed, n_jobs=threads), train, test


def main():
    learner, path, threads, seeds = sys.argv[1:]
    arrays = dict(np.load(path))
    case = {"netsharp": netsharp_case, "minirocket": minirocket_case}[learner]
    make, train, test = case(arrays, int(threads))
    runs = []
    for seed in range(int(seeds)):
        started = time.perf_counter()
        model = make(seed).fit(train, arrays["y_train"])
        fitted = time.perf_counter()
        accuracy = np.mean(model.predict(test) == arrays["y_test"])
        runs.append([accuracy, fitted - started, time.perf_counter() - fitted])
    print(json.dumps(runs))


if __name__ == "__main__":
    main()
