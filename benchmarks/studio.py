"""The studio's two speeds: diagnostics for a script of 100 lines, and the cost of watching a run.

python -m benchmarks.studio [--rounds 5] [--epochs 20]

Diagnostics are timed over HTTP, with the diagram, fitted to MNIST. The editor asks 150 ms after the last key.
The run is examples/digits-conv.nn on MNIST, on all cores. Alone, it is `netsharp train` with no log and no
report. Watched, the studio starts it, and headless Chromium on the same cores shows its curves. Both times
are the whole process's, with a warm compile cache, and the two take turns. It needs Playwright and Chromium.
"""

import argparse
import shutil
import tempfile
import time
from statistics import median

import httpx
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.datasets import MNIST_FOLDER, REPOSITORY
from benchmarks.machine import description
from benchmarks.processes import NETSHARP, run_command
from benchmarks.report import Report, verdict
from benchmarks.serving import HOST, running

IMAGES, LABELS = (MNIST_FOLDER / f"train-{part}-ubyte.gz" for part in ("images-idx3", "labels-idx1"))
NET = REPOSITORY / "examples" / "digits-conv.nn"
CHECKS = 50
MOST_SECONDS_TO_CHECK, MOST_SLOWING = 0.1, 0.1


def long_script() -> str:
    """A layer on every line: convolutions, pools, filters and full layers."""
    lines = ["input L0 [1, 28, 28];"]
    window = "KernelShape = [{}, 3, 3]; Padding = [false, true, true];"
    for at in range(1, 99):
        if at <= 60 and at % 2:
            bundle = f"convolve {{ {window.format(8 if at > 1 else 1)} MapCount = 8; }}"
            lines.append(f"hidden L{at} auto rlinear from L{at - 1} {bundle}")
        elif at <= 60:
            lines.append(f"hidden L{at} auto from L{at - 1} max pool {{ {window.format(1)} }}")
        else:
            bundle = "all;" if at % 2 else "where (s, d) => abs(s[0] - d[0]) < 9;"
            lines.append(f"hidden L{at} [100] tanh from L{at - 1} {bundle}")
    return "\n".join([*lines, "output Digit [10] softmax from L98 all;"])


def measure_diagnostics(report: Report, studio: httpx.Client, data: int) -> None:
    report.table("Diagnostics for 100 lines", "Script", "Median", "Slowest", "Under 100 ms")
    sound = long_script()
    for name, script in {
        "sound": sound,
        "with a misspelt name": sound.replace("from L98", "from L9B"),
    }.items():
        seconds = []
        for at in range(CHECKS):
            started = time.perf_counter()
            check = studio.post("/api/check", json={"script": f"{script} // {at}", "data": data}).json()
            seconds.append(time.perf_counter() - started)
            assert bool(check["diagnostics"]) == (script != sound), check["diagnostics"]
        times = (f"{1000 * summary(seconds):.0f} ms" for summary in (median, max))
        report.row(name, *times, verdict(max(seconds) < MOST_SECONDS_TO_CHECK))


def watchers_cpu_seconds() -> float:
    """Of the server and the browser so far. The runs that have ended are not among them."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def measure_watching(report: Report, studio: httpx.Client, folder: str, rounds: int, epochs: int) -> None:
    command = [NETSHARP, "train", str(IMAGES), "--net", str(NET), "-o", f"{folder}/alone.netsharp"]
    command += ["--epochs", str(epochs)]
    run_command(command, {})
    alone, watched, shares = [], [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{studio.base_url}/#network")
        page.get_by_role("textbox", name="Net# script").fill(NET.read_text())
        page.get_by_label("Epochs").fill(str(epochs))
        for number in range(1, rounds + 1):
            alone.append(run_command(command, {}).seconds)
            before = watchers_cpu_seconds()
            page.get_by_role("button", name="Train").click()
            page.wait_for_timeout(1000 * alone[-1])  # looking for the end would itself keep the page busy
            page.get_by_role("status").get_by_text("Done").wait_for(timeout=0)
            run = studio.get("/api/runs").json()["runs"][0]
            assert run["id"] == number
            watched.append(run["seconds"])
            shares.append((watchers_cpu_seconds() - before) / run["seconds"])
            page.get_by_role("button", name="Edit as a new run").click()
    report.table(f"Watching a run of {epochs} epochs", "Time", "Alone", "Watched", "Slower by", "Under 10%")
    for name, summary in {"median": median, "best": min}.items():
        slowing = summary(watched) / summary(alone) - 1
        times = (f"{summary(seconds):.2f} s" for seconds in (alone, watched))
        report.row(f"{name} of {rounds}", *times, f"{slowing:.1%}", verdict(slowing < MOST_SLOWING))
    report.note(f"The server, the browser and its driver used {median(shares):.1%} of one core meanwhile.")
    report.print_notes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=20)
    options, results = parser.parse_args(), Report(description())
    with (
        tempfile.TemporaryDirectory() as scratch,
        running([NETSHARP, "studio", "--no-browser", "--folder", scratch, "--port"]) as (_, port),
        httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False, timeout=60) as client,
    ):
        files = [("file", (path.name, path.read_bytes())) for path in (IMAGES, LABELS)]
        mnist = client.post("/api/data", files=files).json()["id"]
        client.put(f"/api/data/{mnist}", json={}).raise_for_status()
        measure_diagnostics(results, client, mnist)
        measure_watching(results, client, scratch, options.rounds, options.epochs)
