"""`netsharp serve` under load, beside a plain FastAPI app with the same model in ONNX Runtime.

python -m benchmarks.serving [--seconds 60] [--rows 1 100] [--connections 64]

The model is the default for a table of 30 columns. Each server has one thread for it. Every connection sends
its next request when the last is answered, from one process on the same machine.
"""

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import netsharp as ns
from benchmarks.datasets import REPOSITORY
from benchmarks.machine import description
from benchmarks.onnx_files import write_unchecked
from benchmarks.processes import NETSHARP, run_command
from benchmarks.reading import write_table
from benchmarks.report import Report

HOST = "127.0.0.1"
TABLE_ROWS = 5000
MEMORY_SAMPLES = 6
SECONDS_TO_START = 60
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    resident_bytes: list[int] = field(default_factory=list)


def requests_for(table: Path, rows: int) -> list[bytes]:
    frame = pl.read_csv(table).drop("label")
    bodies = (json.dumps({"rows": part.to_dicts()}).encode() for part in frame.iter_slices(rows))
    head = (
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d"
    )
    return [head % len(body) + b"\r\n\r\n" + body for body in bodies]


async def keep_asking(port: int, requests: Iterator[bytes], deadline: float, load: Load) -> None:
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        while (started := time.perf_counter()) < deadline:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.search(head)[1]))
            load.latencies.append(time.perf_counter() - started)
            load.errors += not head.startswith(b"HTTP/1.1 200")
    except (OSError, asyncio.IncompleteReadError):
        load.errors += 1
    writer.close()


async def put_load(
    server: psutil.Process, port: int, requests: list[bytes], connections: int, seconds: float
) -> Load:
    load, deadline, turns = Load(), time.perf_counter() + seconds, cycle(requests)
    async with asyncio.TaskGroup() as group:
        for _ in range(connections):
            group.create_task(keep_asking(port, turns, deadline, load))
        for _ in range(MEMORY_SAMPLES):
            await asyncio.sleep(seconds / MEMORY_SAMPLES)
            load.resident_bytes.append(server.memory_info().rss)
    return load


@contextmanager
def running(command: list[str]) -> Iterator[tuple[psutil.Process, int]]:
    """The command's last argument will be a free port."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with psutil.Popen([*command, str(port)], cwd=REPOSITORY, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + SECONDS_TO_START
            while not any(link.status == psutil.CONN_LISTEN for link in server.net_connections()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{' '.join(command)} did not start")
                time.sleep(0.1)
            with socket.create_connection((HOST, port), SECONDS_TO_START) as connection:
                connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                connection.recv(1000)
            yield server, port
        finally:
            server.terminate()


def measure_serving(report: Report, seconds: float, sizes: list[int], connections: int) -> None:
    columns = (
        "Server",
        "Requests a second",
        "Its CPU time for each",
        "Median",
        "99%",
        "Errors",
        "MB, over time",
    )
    with tempfile.TemporaryDirectory() as folder:
        table, model, onnx = (f"{folder}/table.{suffix}" for suffix in ("csv", "netsharp", "onnx"))
        write_table(Path(table), TABLE_ROWS)
        run_command([NETSHARP, "train", table, "--epochs", "1", "-o", model], {})
        write_unchecked(ns.load(model), Path(onnx))
        commands = {
            "netsharp": [NETSHARP, "serve", model, "--threads", "1", "--port"],
            "FastAPI, ONNX Runtime": [sys.executable, "-m", "benchmarks.peers.plain_server", onnx],
        }
        report.table(f"{connections} connections for {seconds:g} s", "Rows a request", *columns)
        for rows in sizes:
            requests = requests_for(Path(table), rows)
            for name, command in commands.items():
                with report.surviving(name), running(command) as (server, port):
                    before = sum(server.cpu_times()[:2])
                    load = asyncio.run(put_load(server, port, requests, connections, seconds))
                    each = (sum(server.cpu_times()[:2]) - before) / len(load.latencies)
                    report.failed |= bool(load.errors)
                    report.row(
                        rows,
                        name,
                        f"{len(load.latencies) / seconds:,.0f}",
                        f"{each * 1e6:,.0f} µs",
                        *(f"{latency * 1e3:.1f} ms" for latency in np.percentile(load.latencies, [50, 99])),
                        load.errors,
                        " ".join(f"{size / 1e6:.0f}" for size in load.resident_bytes),
                    )
    report.print_notes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 100])
    parser.add_argument("--connections", type=int, default=64)
    options = parser.parse_args()
    results = Report(description())
    measure_serving(results, options.seconds, options.rows, options.connections)
    raise SystemExit(results.failed)
