"""The tables of training speeds."""

from collections.abc import Sequence
from functools import cache

from benchmarks.datasets import TITLES, density
from benchmarks.peak import peak_flops
from benchmarks.processes import call_afresh
from benchmarks.racing import Outcome, Track, leaders
from benchmarks.report import Report, verdict
from benchmarks.targets import TARGETS, YARDSTICKS
from benchmarks.tasks import Task


def measure_steady_state(
    report: Report, title: str, tasks: Sequence[Task], peers: Sequence[str], with_peak: bool
) -> None:
    peak = peak_flops() if with_peak else None
    report.table(
        f"{title}, in rows a second" + (f" (the FMA peak is {peak / 1e9:.0f} GFLOP/s)" if peak else ""),
        *("Data", "Net", "Batch", "Optimiser", *peers, "Fastest peer", "netsharp", "Ratio"),
        *(["Share of peak"] if peak else []),
        *("Target", "Result"),
    )
    with Track() as track:
        # One data set after another, so that each worker loads it once.
        for task in sorted(tasks, key=lambda task: list(TITLES).index(task.data)):
            with report.surviving(task.name):
                outcome = track.race(task, peers)
                report.row(*_cells(task, peers, outcome, peak))
                for doubt in outcome.doubts:
                    report.note(f"{task.name}: {doubt}.")
                if task in YARDSTICKS:
                    other = track.race(YARDSTICKS[task], []).ours
                    report.note(
                        f"netsharp trains the unmasked {YARDSTICKS[task].net.name} at {other:,.0f} rows a "
                        f"second, so its `{task.net.name}` net has {outcome.ours / other:.2f}x that speed."
                    )


def _cells(task: Task, peers: Sequence[str], outcome: Outcome, peak: float | None) -> list[object]:
    ours, theirs, doubts = outcome
    best = [max(speed for setup, speed in theirs.items() if setup.peer == peer) for peer in peers]
    ratio = ours / max(best) if any(best) else None
    share = ours * task.useful_flops_per_row(_density(task.data)) / peak if peak else None
    return [
        *(
            TITLES[task.data],
            task.net.name,
            task.batch_size,
            {"sgd": "SGD", "adamw": "AdamW"}[task.optimiser],
        ),
        *(f"{speed:,.0f}" for speed in best),
        *(leaders(theirs)[0] if ratio else "", f"{ours:,.0f}", f"{ratio:.2f}x" if ratio else ""),
        *([f"{share:.1%}"] if share else []),
        *(TARGETS[task], verdict(TARGETS[task].is_met(ratio, share)) + ", **in doubt**" * bool(doubts)),
    ]


@cache
def _density(data: str) -> float:
    return call_afresh(density, data)
