"""Three learners, one word apart, beside the figures published for Accord.NET.

Each trains on the first 10,000 of MNIST's digits and is tested on the next 1,000. The published runs used
Kaggle's copy, which has other rows first, so a point or two either way is luck.

    python examples/accord_ladder.py FOLDER        with MNIST's gzipped IDX files
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np

import netsharp as ns


def read(name, header_bytes):
    return np.frombuffer(gzip.decompress(Path(sys.argv[1], name).read_bytes()), np.uint8, offset=header_bytes)


X = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[:11_000] / 256
y = read("train-labels-idx1-ubyte.gz", 8)[:11_000]

accords_cost = 1 / np.square(X[:10_000]).sum(1).mean()
sigmoid_network = "input Picture [784]; output Digit [10] sigmoid from Picture all;"
ladder = {
    "1-nearest neighbour": (ns.KNeighborsClassifier(n_neighbors=1), 0.94),
    "linear SVM": (ns.SVC(kernel="linear", C=accords_cost), 0.918),
    "784-10 sigmoid network": (ns.NeuralNetClassifier(sigmoid_network, random_state=0), 0.883),
}

print(f"{'':24}{'netsharp':>10}{'Accord.NET':>12}{'seconds':>9}")
for name, (learner, published) in ladder.items():
    started = time.perf_counter()
    accuracy = learner.fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:])
    print(f"{name:24}{accuracy:>10.1%}{published:>12.1%}{time.perf_counter() - started:>9.2f}")
