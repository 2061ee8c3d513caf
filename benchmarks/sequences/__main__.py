import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import machine, sequences
from benchmarks.drawn import DRAWN
from benchmarks.report import Report
from benchmarks.sequences.cases import GATES, TRANSFORMER, draw_case
from benchmarks.sequences.lengths import measure_lengths
from benchmarks.sequences.ragged import measure_ragged
from benchmarks.sequences.training import measure_training

PEERS, KINDS = ["jax.scan", "jax.jit", "torch", "torch.compile"], [*GATES, TRANSFORMER]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=sequences.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["train", "predict", "lengths", "ragged"], default="train")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", default=range(DRAWN), metavar="NUMBER")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--save", type=Path, help="keep the tables, for `python -m benchmarks --show`")
    options = parser.parse_args()
    cases = {n: case for n in options.only if (case := draw_case(options.seed, n)).kind in options.kinds}
    if options.list:
        for number, case in cases.items():
            print(f"{number}: {case.name}; {case.length} steps, batch {case.batch_size}, {case.optimiser}")
        return 0
    if options.avx2:
        machine.limit_to_avx2()
    report = Report(f"{machine.description()} Seed {options.seed}.", options.save)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NETSHARP_CACHE_DIR"] = cache
        if options.part == "train":
            measure_training(report, cases, options.peers)
        elif options.part == "lengths":
            measure_lengths(report, options.kinds)
        elif options.part == "ragged":
            measure_ragged(report, options.kinds)
        else:
            from benchmarks.sequences.prediction import measure_prediction  # PyTorch is slow to import

            measure_prediction(report, cases)
    report.print_notes()
    return int(report.failed)


if __name__ == "__main__":
    raise SystemExit(main())
