"""An LSTM's `train_minibatch` on sparse sequences of differing lengths, beside CNTK itself.

    python -m benchmarks.cntk_sequences [--cntk-python PROGRAM] [--threads N] [CASE ...]

PROGRAM is a Python that has CNTK 2.7. Both libraries run the same script, in a new process. Reading the
minibatches is not timed. The first sweep over them includes netsharp's compiling, with an empty cache, and
the best later sweep gives the time for a minibatch.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.machine import description
from benchmarks.processes import run_command
from benchmarks.report import Report


class Case(NamedTuple):
    words: int
    embedding: int
    hidden: int
    classes: int
    labels_each_step: bool
    longest: int
    minibatch_size: int
    """As in CNTK, it counts steps."""
    learner: str


CASES = {
    "classifier": Case(2_000, 50, 25, 5, False, 30, 200, "sgd"),
    "tagger": Case(943, 150, 300, 129, True, 30, 70, "momentum_sgd"),
    "large-vocabulary": Case(100_000, 64, 64, 5, False, 100, 1000, "sgd"),
    "language-model": Case(10_000, 128, 128, 10_000, True, 40, 400, "momentum_sgd"),
}
MINIBATCHES = 30
TRAINING = """
import importlib, json, sys, time
C, path, threads = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
words, embedding, hidden, classes, labels_each_step, _, size, learner = json.loads(sys.argv[4])
C.cntk_py.set_max_num_cputhreads(threads)
x, L = C.sequence.input_variable(words, is_sparse=True), C.layers
y = (C.sequence if labels_each_step else C).input_variable(classes, is_sparse=True)
along = L.Recurrence if labels_each_step else L.Fold
z = L.Sequential([L.Embedding(embedding), along(L.LSTM(hidden)), L.Dense(classes)])(x)
learner = getattr(C, learner)(z.parameters, 0.01, *([] if learner == "sgd" else [C.momentum_schedule(0.9)]))
trainer = C.Trainer(z, (C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)), [learner])
streams = C.io.StreamDefs(x=C.io.StreamDef("x", words, True), y=C.io.StreamDef("y", classes, True))
sweeps = []
while len(sweeps) < 2 or sum(map(sum, sweeps[1:])) < 1:
    source = C.io.MinibatchSource(C.io.CTFDeserializer(path, streams), max_sweeps=1, randomize=False)
    sweeps.append([])
    for minibatch in iter(lambda: source.next_minibatch(size, {x: source["x"], y: source["y"]}), {}):
        start = time.perf_counter()
        trainer.train_minibatch(minibatch)
        sweeps[-1].append(time.perf_counter() - start)
print(sum(sweeps[0]), min(map(sum, sweeps[1:])) / len(sweeps[0]))
"""


def write_sequences(case: Case, path: Path) -> None:
    rng = np.random.default_rng(0)
    lines: list[str] = []
    while len(lines) < MINIBATCHES * case.minibatch_size:
        key = len(lines)
        for step in range(rng.integers(3, case.longest + 1)):
            label = f" |y {rng.integers(case.classes)}:1" if case.labels_each_step or not step else ""
            lines.append(f"{key} |x {rng.integers(case.words)}:1{label}\n")
    path.write_text("".join(lines), "utf-8")


def measure(report: Report, name: str, threads: int, cntk_python: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_sequences(CASES[name], path := Path(folder, "train.ctf"))

        def seconds(python: str, module: str) -> list[float]:
            command = [python, "-c", TRAINING, module, str(path), str(threads), json.dumps(CASES[name])]
            settings = {"NETSHARP_CACHE_DIR": folder, "OMP_NUM_THREADS": str(threads)}
            return [float(x) for x in run_command(command, settings).output.split()]

        first, own = seconds(sys.executable, "netsharp.cntk")
        real = seconds(cntk_python, "cntk")[1] if cntk_python else None
    beside = (f"{real * 1e3:.2f} ms", f"{real / own:.1f}x") if real else ("", "")
    report.row(name, f"{first:.1f} s", f"{own * 1e3:.2f} ms", *beside)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--cntk-python")
    parser.add_argument("--threads", type=int, default=1)
    options, results = parser.parse_args(), Report(description())
    results.table("A minibatch", "Case", "First sweep", "netsharp", "CNTK 2.7", "Ratio")
    for chosen in options.cases or CASES:
        with results.surviving(chosen):
            measure(results, chosen, options.threads, options.cntk_python)
    results.print_notes()
    raise SystemExit(results.failed)
