import argparse
import tempfile
import time
import warnings
from concurrent.futures import BrokenExecutor
from importlib.metadata import version
from math import inf
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import netsharp as ns
from benchmarks import imported, machine
from benchmarks.imported.networks import NETWORKS
from benchmarks.imported.peers import PEERS, peer_seconds
from benchmarks.inference import ROUNDS, call_seconds
from benchmarks.processes import Worker
from benchmarks.report import Report, verdict

BATCH, TARGET = 64, 2.0


class Peers:
    def __init__(self) -> None:
        self.worker = Worker({})

    def seconds(self, peer: str, path: Path, threads: int, X: Any, expected: Any) -> float:
        """The better of one thread and all. It is infinite if the peer crashes."""
        try:
            jobs = (self.worker.start(peer_seconds, peer, path, n, X, expected) for n in {1, threads})
            return min(map(self.worker.finish, jobs))
        except BrokenExecutor:
            self.worker = Worker({})
            return inf


def measure(report: Report, peers: Peers, name: str, folder: Path, threads: int) -> list[float]:
    make, draw = NETWORKS[name]
    torch.manual_seed(0)
    network, data = make().eval(), {rows: draw(rows) for rows in (1, BATCH)}
    for values in network.state_dict().values():  # as after training, no two norms are alike
        values += 0.01 * torch.rand(values.shape) if values.is_floating_point() else 0
    for rows, X in data.items():
        names = {"input_names": ["input"], "output_names": ["output"]}
        torch.onnx.export(network, (X,), folder / f"{rows}.onnx", dynamo=False, **names)
    started = time.perf_counter()
    run = ns.load(folder / "1.onnx", threads).run
    run({"input": data[1].numpy()})
    first, ratios = time.perf_counter() - started, []

    def ours(X: Any) -> Any:
        return run({"input": X})["output"]

    for rows, X in ((rows, X.numpy()) for rows, X in data.items()):
        path, expected, rounds = folder / f"{rows}.onnx", ours(X), []

        for _ in range(ROUNDS):
            theirs = [peers.seconds(peer, path, threads, X, expected) for peer in PEERS]
            rounds.append([call_seconds(ours, X), *theirs])
        best = np.min(rounds, 0)
        ratios.append(min(best[1:]) / best[0])
        times = (f"{1e6 * x:,.1f}" if x < inf else "crashes" for x in best)
        report.row(name, rows, *times, f"{ratios[-1]:.2f}x", f"{first:.2f} s" if rows == 1 else "")
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(
        description=imported.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"some of: {' '.join(NETWORKS)}")
    parser.add_argument(
        "--threads", type=int, default=machine.CORES, help="the most that any contender may use"
    )
    parser.add_argument("--save", type=Path, help="keep the table, for `python -m benchmarks --show`")
    arguments, ratios = parser.parse_args(), []
    if unknown := set(arguments.networks) - NETWORKS.keys():
        parser.error(f"there is no network {unknown.pop()}")
    warnings.simplefilter("ignore")
    versions = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}."
    report, peers = Report(f"{machine.description()} {versions}", arguments.save), Peers()
    columns = "netsharp", *PEERS, "Speed-up", "First answer"
    report.table("Prediction with an ONNX file, in microseconds a call", "Network", "Rows", *columns)
    for name in arguments.networks or NETWORKS:
        with report.surviving(name), tempfile.TemporaryDirectory() as folder:
            ratios.append(measure(report, peers, name, Path(folder), arguments.threads))
    peers.worker.stop()
    if ratios:
        (one, many), least = map(geometric_mean, zip(*ratios, strict=True)), np.min(ratios)
        report.note(
            f"On one row the geometric mean is {one:.2f}x; {TARGET:.0f}x is {verdict(one >= TARGET)}."
        )
        report.note(f"On {BATCH} rows it is {many:.2f}x.")
        report.note(f"The least is {least:.2f}x; never being slower is {verdict(bool(least >= 1))}.")
    report.print_notes()
    return int(report.failed)


if __name__ == "__main__":
    raise SystemExit(main())
