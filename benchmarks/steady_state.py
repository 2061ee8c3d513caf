"""The table of training speeds."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache

from benchmarks import contenders
from benchmarks.datasets import density
from benchmarks.machine import CORES
from benchmarks.peak import peak_flops
from benchmarks.peers import PEERS, Setup, setups
from benchmarks.processes import REPEATS, call_afresh, start_worker
from benchmarks.report import print_header, print_row, verdict
from benchmarks.targets import TARGETS
from benchmarks.tasks import Task

TRIAL_SECONDS = 0.1
FINAL_SECONDS = 1.0
FINALISTS = 2
NEARLY_FASTEST = 0.75
DATA_TITLES = {"mnist": "MNIST", "dense": "dense MNIST", "regression": "regression"}


def measure_steady_state(tasks: Sequence[Task], peers: Sequence[str]) -> None:
    peak = peak_flops()
    print_header(
        f"Training, in rows a second (the FMA peak is {peak / 1e9:.0f} GFLOP/s)",
        *(
            "Data",
            "Net",
            "Batch",
            "Optimiser",
            *peers,
            "netsharp",
            "Ratio",
            "Share of peak",
            "Target",
            "Result",
        ),
    )
    entrants = [setup for peer in peers for setup in setups(peer, CORES)]
    with ExitStack() as stack:

        @cache
        def worker(library: str, *environment: tuple[str, str]) -> ProcessPoolExecutor:
            return stack.enter_context(start_worker(dict(environment)))

        def worker_for(setup: Setup | None) -> ProcessPoolExecutor:
            return worker(PEERS[setup.peer][0], *setup.environment.items()) if setup else worker("netsharp")

        # One data set after another, so that each worker holds only one.
        for data, title in DATA_TITLES.items():
            chosen = [task for task in tasks if task.data == data]
            filled = call_afresh(density, data) if chosen else 0
            for task in chosen:
                ours, theirs = _race(task, entrants, worker_for)
                best = [max(theirs[setup] for setup in entrants if setup.peer == peer) for peer in peers]
                ratio = ours / max(best) if best else None
                share = ours * task.useful_flops_per_row(filled) / peak
                print_row(
                    *(title, task.net, task.batch_size, {"sgd": "SGD", "adamw": "AdamW"}[task.optimiser]),
                    *(f"{speed:,.0f}" for speed in [*best, ours]),
                    *(f"{ratio:.2f}x" if ratio else "", f"{share:.1%}"),
                    *(TARGETS[task], verdict(TARGETS[task].is_met(ratio, share))),
                )


def _race(
    task: Task, entrants: Sequence[Setup], worker_for: Callable[[Setup | None], ProcessPoolExecutor]
) -> tuple[float, dict[Setup, float]]:
    """Our speed and each entrant's. While one is timed, the others are idle."""

    def run(setup: Setup | None, seconds: float) -> float:
        return worker_for(setup).submit(contenders.best_speed, task, setup, seconds).result()

    def everyone(job: Callable[[Task, Setup | None], None]) -> None:
        for future in [worker_for(setup).submit(job, task, setup) for setup in [None, *entrants]]:
            future.result()

    everyone(contenders.prepare)
    theirs = {setup: run(setup, TRIAL_SECONDS) for _ in range(2) for setup in entrants}
    ranked = sorted(entrants, key=theirs.__getitem__, reverse=True)
    finalists = [setup for setup in ranked[:FINALISTS] if theirs[setup] > NEARLY_FASTEST * theirs[ranked[0]]]
    # Taking turns spreads a noisy minute over both sides.
    for _ in range(REPEATS):
        ours = run(None, FINAL_SECONDS)
        theirs |= {setup: run(setup, FINAL_SECONDS) for setup in finalists}
    everyone(contenders.finish)
    return ours, theirs
