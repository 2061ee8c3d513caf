"""What a user waits for before any work starts: the compiler, and the command line's help."""

import tempfile
import time
from itertools import pairwise

from benchmarks.datasets import mnist
from benchmarks.processes import NETSHARP, REPEATS, call_afresh, run_command
from benchmarks.report import print_header, print_row, verdict
from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.training.step import training_step, warmup_then_decay

NETS = ((784, 100, 10), (784, 200, 200, 10))
BATCH_SIZE = 128
COMPILE_TARGETS = {"cold": 0.5, "cached": 0.02}
HELP_TARGET = 0.3


def measure_compile_time() -> None:
    print_header("Compiling the training step", "Net", "Cache", "Time", "Target", "Result")
    for widths in NETS:
        runs = []
        for _ in range(REPEATS):
            with tempfile.TemporaryDirectory() as cache:
                runs.append(
                    [call_afresh(_compile, widths, NETSHARP_CACHE_DIR=cache) for _ in COMPILE_TARGETS]
                )
        for (kind, target), seconds in zip(COMPILE_TARGETS.items(), zip(*runs, strict=True), strict=True):
            print_row("-".join(map(str, widths)), kind, *_against(min(seconds), target))


def measure_help_time() -> None:
    print_header("Starting up", "Command", "Time", "Target", "Result")
    best = min(run_command([NETSHARP, "--help"], {}) for _ in range(REPEATS))
    print_row("`netsharp --help`", *_against(best.seconds, HELP_TARGET))


def _against(seconds: float, target: float) -> tuple[str, str, str]:
    return f"{1000 * seconds:.1f} ms", f"{1000 * target:.0f} ms", verdict(seconds < target)


def _compile(widths: tuple[int, ...]) -> float:
    """The seconds that it takes to make a runner for AdamW on MNIST, zero-skipping included."""
    values = g.cast(g.batch_input("pixels", widths[:1], "uint8"), "float32") * (1 / 255)
    for layer, shape in enumerate(pairwise(widths)):
        logits = values @ g.parameter(f"weight {layer}", shape) + g.parameter(f"bias {layer}", shape[1:])
        values = g.sigmoid(logits)
    targets = g.one_hot(g.batch_input("labels", (), "int32"), widths[-1])
    program = training_step(g.softmax_cross_entropy(logits, targets), g.AdamW(), warmup_then_decay())
    sample = dict(zip(("pixels", "labels"), mnist("train"), strict=True))

    start = time.perf_counter()
    NativeRunner(program, {}, BATCH_SIZE, sample=sample)
    return time.perf_counter() - start
