"""Training on rows that differ in length, beside PyTorch's packed sequences and padded batches."""

import time
from itertools import product
from typing import Any

import numpy as np

from benchmarks.layers import Array
from benchmarks.processes import call_afresh
from benchmarks.report import Report
from benchmarks.sequences.cases import RATES, TRANSFORMER, Case, cross_entropy, module
from benchmarks.sequences.contenders import load_the_compiler
from netsharp import Trainer, nn

ROWS, EPOCHS, PEER_BATCHES = 4096, 10, 32
CASES = [
    Case("LSTM", 200, 32, 9, 64),
    Case("LSTM", 60, 16, 33, 47, 2, vocabulary=2000, loss_on="each", bidirectional=True),
    Case("GRU", 300, 64, 6, 33, loss_on="mean", bidirectional=True),
    Case(TRANSFORMER, 128, 32, 9, 48, 2, loss_on="mean", heads=4, feedforward=97),
]
"""A case's length is that of its longest row."""


def measure_ragged(report: Report, kinds: list[str]) -> None:
    columns = "PyTorch packed", "PyTorch at its best", "That setup", "netsharp", "Ratio", "Compiling"
    report.table("Rows of different lengths, seconds an epoch", "Net", "Steps", "Batch", *columns)
    for case in (case for case in CASES if case.kind in kinds):
        with report.surviving(case.name):
            (ours, compiling, loss), (theirs, losses) = call_afresh(_ours, case), call_afresh(_theirs, case)
            if not np.allclose(losses, loss, 1e-4):
                raise AssertionError(f"PyTorch's first losses are {losses}, and netsharp's is {loss}")
            best, lengths = min(theirs, key=theirs.__getitem__), list(map(len, _data(case)[0]))
            packed = [seconds for setup, seconds in theirs.items() if setup.startswith("packed")]
            report.row(
                *(
                    case.name,
                    f"{min(lengths)} to {max(lengths)}, mean {np.mean(lengths):.0f}",
                    case.batch_size,
                ),
                *(f"{min(packed):.2f}" if packed else "", f"{theirs[best]:.2f}", best),
                *(f"{ours:.2f}", f"{theirs[best] / ours:.2f}x", f"{compiling:.1f} s"),
            )


def _data(case: Case) -> tuple[list[Array], Any]:
    """The lengths are log-normal, as those of sentences are."""
    lengths = np.random.default_rng(0).lognormal(np.log(case.length / 5), 0.7, ROWS).clip(2, case.length)
    X, y = (
        [row[: int(n)] for row, n in zip(x, lengths, strict=True)] if x.ndim > 1 else x
        for x in case.data(ROWS)
    )
    return X, y


def _ours(case: Case) -> tuple[float, float, float]:
    (X, y), network, seconds = _data(case), module(nn, case), []
    network.load_state_dict(case.weights())
    first = cross_entropy(nn, *_joined(network(X[: case.batch_size]), y[: case.batch_size])).item()
    optimiser = nn.optim.AdamW(network.parameters(), RATES["adamw"])
    trainer = Trainer(network, lambda logits, labels: cross_entropy(nn, logits, labels), optimiser)
    load_the_compiler()
    for _ in range(2):
        start = time.perf_counter()
        trainer.fit(X, y, epochs=EPOCHS, batch_size=case.batch_size)
        seconds.append(time.perf_counter() - start)
    return seconds[1] / EPOCHS, seconds[0] - seconds[1], first


def _joined(*parts: Any) -> list[Any]:
    return [nn.tensor(np.concatenate(x) if isinstance(x, list) else x) for x in parts]


def _theirs(case: Case) -> tuple[dict[str, float], list[float]]:
    """Each setup's seconds for an epoch, from evenly spaced batches, and its loss on the first rows."""
    import torch

    from benchmarks.sequences.with_torch import RaggedPeer

    (X, y), size, seconds, losses = _data(case), case.batch_size, {}, []
    # Padding would reach the backward direction, and attention cannot be packed.
    forms = ["padded"] if case.kind == TRANSFORMER else ["packed", *["padded"] * (not case.bidirectional)]
    batches = np.argsort(list(map(len, X))).reshape(PEER_BATCHES, -1, size)
    for form, threads in product(forms, {1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        peer = RaggedPeer(case, form == "packed", X, y)
        losses.append(peer.step(np.arange(size)))
        for _ in range(2):  # oneDNN prepares each new shape
            start = time.perf_counter()
            for rows in batches[:, batches.shape[1] // 2]:
                peer.step(rows)
        seconds[f"{form}, threads: {threads}"] = (time.perf_counter() - start) * batches.shape[1]
    return seconds, losses
