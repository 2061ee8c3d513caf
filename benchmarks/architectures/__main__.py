import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import architectures, machine
from benchmarks.architectures.contenders import ARCHITECTURES, MODULES, step_seconds
from benchmarks.contenders import Stopwatch
from benchmarks.racing import OUR_SECONDS, THEIR_SECONDS, Track, leaders
from benchmarks.report import Report, verdict

PEERS, TARGETS = ["torch", "torch.compile"], {"eager PyTorch": 4, "the best setup": 2.5}
LOSS_TOLERANCE = 1e-3


def measure(report: Report, track: Track, name: str, peers: Sequence[str]) -> list[float]:
    """Gives the ratios over eager PyTorch and over the best setup."""
    size, rivals = ARCHITECTURES[name].batch_size, []
    if peers:
        ours, theirs, _ = track.race(name, peers, must_learn=False)
        eager = next(setup for setup in sorted(theirs, key=theirs.get, reverse=True) if setup.peer == "torch")
        theirs[eager] = track.call(name, eager, Stopwatch.run, THEIR_SECONDS)
        rivals = [theirs[eager], theirs[leaders(theirs)[0]]]
        if not track.call(name, eager, Stopwatch.fact, "is_random"):
            losses = (track.call(name, setup, Stopwatch.fact, "losses") for setup in (None, eager))
            np.testing.assert_allclose(*losses, LOSS_TOLERANCE)
    else:
        ours = track.call(name, None, Stopwatch.run, OUR_SECONDS)
    step = min(track.call(name, None, step_seconds, THEIR_SECONDS) for _ in range(3))
    first = track.call(name, None, Stopwatch.fact, "first_seconds") - step
    times = [f"{1e6 * size / speed:,.0f}" for speed in rivals] or ["", ""]
    ratios = [ours / speed for speed in rivals]
    own = f"{1e6 * size / ours:,.0f}", f"{1e6 * step:,.0f}"
    report.row(name, size, *times, *own, "; ".join(f"{x:.1f}x" for x in ratios), f"{first:.1f} s")
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(
        description=architectures.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {' '.join(ARCHITECTURES)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors")
    parser.add_argument("--save", type=Path, help="keep the table, for `python -m benchmarks --show`")
    options, ratios = parser.parse_args(), []
    if unknown := set(options.names) - ARCHITECTURES.keys():
        parser.error(f"there is no architecture {unknown.pop()}")
    if options.avx2:
        machine.limit_to_avx2()
    report = Report(machine.description(), options.save)
    columns = "Module", "Batch", "Eager", "Best setup", "`fit`", "`step`", "Ratios", "First step"
    report.table("Training PyTorch's modules, in µs a step", *columns)
    with tempfile.TemporaryDirectory() as cache, Track(MODULES) as track:
        os.environ["NETSHARP_CACHE_DIR"] = cache
        for name in options.names or ARCHITECTURES:
            with report.surviving(name):
                ratios.append(
                    measure(report, track, name, options.peers and sorted({"torch", *options.peers}))
                )
    for (rival, target), column in zip(TARGETS.items(), zip(*ratios, strict=True), strict=False):
        mean = geometric_mean(column)
        report.note(
            f"Over {rival}, the geometric mean is {mean:.2f}x; {target}x is {verdict(mean >= target)}."
        )
    report.print_notes()
    return int(report.failed)


if __name__ == "__main__":
    raise SystemExit(main())
