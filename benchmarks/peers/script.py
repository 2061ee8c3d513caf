"""What `netsharp train` does, with a peer: read two CSVs, train 784-100-10 and print the test accuracy.

python -m benchmarks.peers.script PEER TRAIN.csv TEST.csv [--eigen]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from benchmarks.peers import Array, peer_factory, shuffled_batches
from benchmarks.tasks import Task

TASK = Task((784, 100, 10), 256, "mnist", "adamw")
# The quickest of seven recipes tried whose mean over three seeds reached 97.7% (97.78%).
EPOCHS = 5
PEAK_RATE = 0.02
WARMUP_SHARE = 0.1


def read(path: str) -> tuple[Array, Array]:
    """Knowing the columns in advance spares Polars the guessing, and most of the memory."""
    schema = dict.fromkeys(["label", *(f"pixel{index}" for index in range(TASK.widths[0]))], pl.UInt8)
    table = pl.read_csv(path, schema=schema)
    return table.drop("label").to_numpy(order="c", writable=True), table["label"].to_numpy().astype(np.int32)


def main(name: str, train_path: str, test_path: str, *flags: str) -> None:
    with ThreadPoolExecutor(1) as reader:  # reads while the library is being imported
        tables = reader.map(read, [train_path, test_path])
        factory = peer_factory(name, "--eigen" in flags)
        (features, labels), (test_features, test_labels) = tables

    peer = factory(TASK, features, labels)
    steps = round(EPOCHS * len(features) / TASK.batch_size / peer.stride) * peer.stride
    rates = np.interp(np.arange(steps), [-1, WARMUP_SHARE * steps, steps], [0, PEAK_RATE, 0])
    batches = shuffled_batches(np.random.default_rng(0), len(features), TASK.batch_size, steps)
    peer.train(batches, rates.astype(np.float32))
    print(json.dumps({"test": {"accuracy": np.mean(peer.predict(test_features) == test_labels)}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
