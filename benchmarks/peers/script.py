"""What `netsharp train` does, with a peer: read two CSVs, train 784-100-10 and print the test accuracy.

python -m benchmarks.peers.script PEER TRAIN.csv TEST.csv [SWITCH ...]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from benchmarks.layers import Array
from benchmarks.networks import perceptron
from benchmarks.peers import peer_factory, train_on_schedule
from benchmarks.tasks import Task

TASK = Task(perceptron(784, 100, 10), 256, "mnist", "adamw")
# The quickest of seven recipes tried whose mean over three seeds reached 97.7% (97.78%).
EPOCHS = 5
PEAK_RATE = 0.02


def read(path: str) -> tuple[Array, Array]:
    """Knowing the columns in advance spares Polars the guessing, and most of the memory."""
    schema = dict.fromkeys(["label", *(f"pixel{index}" for index in range(*TASK.net.input))], pl.UInt8)
    table = pl.read_csv(path, schema=schema)
    return table.drop("label").to_numpy(order="c", writable=True), table["label"].to_numpy().astype(np.int32)


def main(name: str, train_path: str, test_path: str, *switches: str) -> None:
    with ThreadPoolExecutor(1) as reader:  # reads while the library is being imported
        tables = reader.map(read, [train_path, test_path])
        factory = peer_factory(name)
        (features, labels), (test_features, test_labels) = tables

    peer = factory(TASK, features, labels, frozenset(switches))
    train_on_schedule(peer, len(features), TASK.batch_size, EPOCHS, PEAK_RATE)
    print(json.dumps({"test": {"accuracy": np.mean(peer.predict(test_features) == test_labels)}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
