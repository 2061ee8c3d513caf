"""Reading MNIST in CNTK Text Format, and the configs of examples/brainscript beside CNTK's published errors.

python -m benchmarks.brainscript [--seeds N] [--cntk-python PROGRAM]

PROGRAM is a Python that has CNTK 2.7. Both libraries run the same script, in a new process; the clock runs
from after the imports until one shuffled sweep has been handed out, so it includes netsharp's compiling.
NETSHARP_DATA needs cntk/tutorial/, with the four data files of CNTK's first tutorial.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.datasets import MNIST_FOLDER
from benchmarks.machine import description
from benchmarks.processes import NETSHARP, repeats_within, run_command
from benchmarks.report import Report, verdict

EXAMPLES = Path(__file__).parents[1] / "examples" / "brainscript"
PUBLISHED = {
    "01_one_hidden": 0.0176,
    "02_one_conv": 0.0122,
    "03_one_conv_dropout": 0.0110,
    "04_one_conv_batch_norm": 0.0096,
    "logistic": 0.00688694,
    "three_classes": 0.102,
}
MARGIN = 0.0025
READING = """
import importlib, sys, time
io = importlib.import_module(sys.argv[1]).io
start = time.perf_counter()
streams = io.StreamDefs(x=io.StreamDef("features", 784), y=io.StreamDef("labels", 10))
source = io.MinibatchSource(io.CTFDeserializer(sys.argv[2], streams), max_sweeps=1)
while source.next_minibatch(1000):
    pass
print(time.perf_counter() - start)
"""


def measure_reading(report: Report, folder: str, cntk_python: str | None) -> None:
    def best(python: str, module: str) -> float:
        command = [python, "-c", READING, module, f"{folder}/Train-28x28_cntk_text.txt"]
        caches = ({"NETSHARP_CACHE_DIR": tempfile.mkdtemp(dir=folder)} for _ in repeats_within(20))
        return min(float(run_command(command, cache).output) for cache in caches)

    report.table("MNIST's 60,000 samples as text, 112 MB", "netsharp", "CNTK 2.7", "At least as fast")
    own, real = best(sys.executable, "netsharp.cntk"), cntk_python and best(cntk_python, "cntk")
    report.row(f"{own:.2f} s", f"{real:.2f} s" if real else "", verdict(own <= real if real else None))


def measure_examples(report: Report, folder: str, seeds: int) -> None:
    columns = "Published", "Default seed", f"Mean of {seeds}", "Range", "Whole command", "Samples a second"
    report.table("Test errors", "Config", *columns, "At most 0.25 points worse")
    for name, published in PUBLISHED.items():
        data = folder if name[0].isdigit() else MNIST_FOLDER.parent / "cntk" / "tutorial"
        command = [
            NETSHARP,
            "run",
            str(EXAMPLES / f"{name}.cntk"),
            f"dataDir={data}",
            f"modelDir={folder}",
            "--json",
        ]
        with report.surviving(name):
            runs = [run_command([*command, f"randomSeedOffset={seed}"], {}) for seed in range(seeds)]
            results = [json.loads(run.output) for run in runs]
            errors = [list(result["test"].values())[-1] for result in results]
            speed = max(x["samples"] / x["seconds"] for result in results for x in result["history"])
            report.row(
                name,
                *(f"{error:.2%}" for error in (published, errors[0], mean(errors))),
                f"{min(errors):.2%} to {max(errors):.2%}",
                f"{min(run.seconds for run in runs):.1f} s",
                f"{speed:,.0f}",
                verdict(max(errors[0], mean(errors)) <= published + MARGIN),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cntk-python")
    options, results = parser.parse_args(), Report(description())
    with tempfile.TemporaryDirectory() as scratch:
        run_command([sys.executable, str(EXAMPLES / "mnist_to_ctf.py"), str(MNIST_FOLDER), scratch], {})
        measure_reading(results, scratch, options.cntk_python)
        measure_examples(results, scratch, options.seeds)
    results.print_notes()
    raise SystemExit(results.failed)
