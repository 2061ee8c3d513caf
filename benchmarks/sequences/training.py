"""The race in training."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import numpy as np

from benchmarks.contenders import Stopwatch
from benchmarks.peak import peak_flops
from benchmarks.racing import OUR_SECONDS, Outcome, Track, leaders
from benchmarks.report import Report, verdict
from benchmarks.sequences.cases import Case
from benchmarks.sequences.contenders import SEQUENCES
from benchmarks.targets import Target

MEAN, EACH, COMPILE_SECONDS = 3, Target(1.5, share=0.78), 2
LOSS_TOLERANCE = 1e-4


def measure_training(report: Report, cases: Mapping[int, Case], peers: Sequence[str]) -> None:
    columns = "Fastest peer", "Its µs a step", "netsharp's", "Ratio", "Share of peak", "Compiling", "Result"
    report.table("Training", "Number", "Net", "Steps", "Batch", "Optimiser", *columns)
    peak, ratios = peak_flops(), []
    with Track(SEQUENCES) as track:
        for number, case in cases.items():
            with report.surviving(str(number)):
                ours, theirs, doubts = _race(track, case, peers)
                best = leaders(theirs)[0] if theirs else None
                ratio, share = best and ours / theirs[best], ours * case.flops_per_row / peak
                ratios += [ratio] if ratio else []
                compiling = track.call(case, None, Stopwatch.fact, "first_seconds") - case.batch_size / ours
                report.row(
                    *(number, case.name, case.length, case.batch_size, case.optimiser, best or ""),
                    f"{1e6 * case.batch_size / theirs[best]:,.0f}" if best else "",
                    f"{1e6 * case.batch_size / ours:,.0f}",
                    *(f"{ratio:.2f}x" if ratio else "", f"{share:.0%}", f"{compiling:.2f} s"),
                    verdict(compiling < COMPILE_SECONDS and EACH.is_met(ratio, share))
                    + ", **in doubt**" * bool(doubts),
                )
    if ratios:
        mean = geometric_mean(ratios)
        report.note(f"The geometric mean is {mean:.2f}x; the target of {MEAN}x is {verdict(mean >= MEAN)}.")


def _race(track: Track, case: Case, peers: Sequence[str]) -> Outcome:
    if not peers:
        return Outcome(track.call(case, None, Stopwatch.run, OUR_SECONDS), {}, [])
    outcome = track.race(case, peers, must_learn=False)
    expected = track.call(case, None, Stopwatch.fact, "losses")
    for setup in filter(outcome.theirs.get, outcome.theirs):
        losses = track.call(case, setup, Stopwatch.fact, "losses")
        if not np.allclose(losses, expected, LOSS_TOLERANCE, LOSS_TOLERANCE):
            raise AssertionError(f"the first losses of {setup} are {losses}, and netsharp's {expected}")
    return outcome
