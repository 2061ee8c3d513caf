"""What a user waits for before any work starts: the compiler, the parser and the command line's help."""

import tempfile
import time
from collections.abc import Mapping, Sequence

import numpy as np

import netsharp as ns
from benchmarks.datasets import mnist, training_data
from benchmarks.processes import NETSHARP, REPEATS, call_afresh, repeats_within, run_command
from benchmarks.report import Report, verdict
from benchmarks.tasks import Task
from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.data.dataset import FEATURES
from netsharp.frontends.netsharp import parse_script
from netsharp.model.predictor import features_input
from netsharp.nn.update_rules import AdamW
from netsharp.training.step import training_step, warmup_then_decay

HELP_TARGET = 0.3
PARSE_TARGET = 5
PARSED_LAYER = (10_000, 1_000)
"""Its inputs and outputs."""
SECONDS_FOR_REPEATS = 3


def measure_compile_time(report: Report, tasks: Sequence[Task], targets: Mapping[str, float]) -> None:
    """`targets` has the seconds for a cold cache, and may go on with those for a filled one."""
    report.table("Compiling the training step", "Net", "Batch", "Cache", "Time", "Target", "Result")
    for task in tasks:
        with report.surviving(task.net.name):
            runs = []
            for _ in repeats_within(SECONDS_FOR_REPEATS * len(targets)):
                with tempfile.TemporaryDirectory() as cache:
                    runs.append([call_afresh(_compile, task, NETSHARP_CACHE_DIR=cache) for _ in targets])
            for (kind, target), seconds in zip(targets.items(), zip(*runs, strict=True), strict=True):
                report.row(task.net.name, task.batch_size, kind, *_against(min(seconds), target))


def measure_parse_time(report: Report) -> None:
    report.table("Parsing", "Script", "Time", "Target", "Result")
    best = min(call_afresh(_parse) for _ in repeats_within(SECONDS_FOR_REPEATS))
    report.row(f"{np.prod(PARSED_LAYER):,} weights", *_against(best, PARSE_TARGET))


def measure_help_time(report: Report) -> None:
    report.table("Starting up", "Command", "Time", "Target", "Result")
    best = min(run_command([NETSHARP, "--help"], {}) for _ in range(REPEATS))
    report.row("`netsharp --help`", *_against(best.seconds, HELP_TARGET))


def _against(seconds: float, target: float) -> tuple[str, str, str]:
    return f"{1000 * seconds:,.1f} ms", f"{1000 * target:,.0f} ms", verdict(seconds < target)


def _compile(task: Task) -> float:
    """The seconds that it takes to make a runner for AdamW, zero-skipping included."""
    features, labels = mnist("t10k") if task.data == "mnist" else training_data(task.data)
    network = parse_script(task.net.net_sharp(), filename="net").lower()
    scaled = features_input(features.shape[1]) * g.state("factor", features.shape[1:])
    (logits,) = g.substitute([network.logits], {network.features: scaled})
    targets = g.one_hot(g.batch_input("labels", (), "int32"), network.layers[-1].nodes)
    program = training_step(g.softmax_cross_entropy(logits, targets), AdamW(), warmup_then_decay())

    start = time.perf_counter()
    NativeRunner(program, {}, task.batch_size, sample={FEATURES: features, "labels": labels})
    return time.perf_counter() - start


def _parse() -> float:
    """The seconds from text to a checked network, for weights with all of float32's digits."""
    inputs, outputs = PARSED_LAYER
    node = ", ".join(f"{weight:.9g}" for weight in np.random.default_rng(0).normal(0, 0.05, inputs))
    weights = ",\n".join([node] * outputs)
    text = f"input A [{inputs}]; output B [{outputs}] from A all {{ Weights = [{weights}]; }}"
    parse = ns.parse  # imports it

    start = time.perf_counter()
    parse(text).summary()
    return time.perf_counter() - start
