"""Training on a GPU, beside `torch.compile` inside a CUDA graph and JAX's `scan`. All may use TF32.

    python -m benchmarks.gpu                                    needs CUDA builds of PyTorch and JAX
    python -m benchmarks.gpu --device torch-cpu --rows 2048     only tries the benchmark itself

Each figure is the best of three epochs of SGD on MNIST, after two that compile and capture. Each contender
has a process to itself.
"""

import argparse
from time import perf_counter

import numpy as np

from benchmarks.datasets import training_data
from benchmarks.epochs import steady_speed
from benchmarks.machine import description
from benchmarks.networks import LENET, THREE_BLOCKS, perceptron
from benchmarks.peers import Peer, shuffled_batches, whole_steps
from benchmarks.processes import call_afresh
from benchmarks.report import Report, verdict
from benchmarks.tasks import Task

EPOCHS, STEPS_IN_A_GRAPH, LONGEST = 3, 32, 300
DENSE = perceptron(784, 100, 10), perceptron(784, 200, 200, 10), perceptron(784, 1000, 10)
TARGETS = {
    **{Task(net, batch_size, "mnist"): 2 for net in DENSE for batch_size in (32, 256)},
    Task(LENET, 64, "mnist"): 1,
    Task(THREE_BLOCKS, 256, "photos"): 1,
}


def ours(task: Task, device: str, rows: int) -> float:
    import torch

    torch.set_float32_matmul_precision("high")
    return steady_speed(task, rows, EPOCHS, device=device)


def with_torch(task: Task, device: str, rows: int) -> float:
    import torch

    from benchmarks.peers.with_torch import Compiled
    from netsharp.backends.pytorch.engines import engine_for

    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    engine = engine_for(device)  # only to capture: its restrictions on cuDNN are not applied

    class Graphed(Compiled):
        stride = STEPS_IN_A_GRAPH

        def train(self, batches: np.ndarray, rates: np.ndarray) -> None:
            for chunk in torch.from_numpy(batches).to(engine.device).split(self.stride):
                staged.copy_(chunk)
                engine.repeat(0, lambda: [self.advance(batch, rate) for batch in staged])
            self.weights[-1].cpu()

    peer = Graphed(task, *(array[:rows] for array in training_data(task.data)), frozenset())
    peer.features, peer.labels = peer.features.to(engine.device), peer.labels.to(engine.device)
    peer.weights = [weight.to(engine.device) for weight in peer.weights]
    staged = torch.zeros(STEPS_IN_A_GRAPH, task.batch_size, dtype=torch.int32, device=engine.device)
    rate = torch.tensor(task.rate, device=engine.device)
    return _speed(peer, task, len(peer.labels))


def with_jax(task: Task, device: str, rows: int) -> float:
    import jax

    from benchmarks.peers import with_jax as peers

    if device == "cuda" and jax.default_backend() != "gpu":
        raise RuntimeError("JAX finds no GPU")

    class Unrolled(peers.Stepped):
        """One scan is a whole epoch, with XLA's own convolutions."""

        def train(self, batches: np.ndarray, rates: np.ndarray) -> None:
            super().train(batches[None], rates[None])

        @staticmethod
        def traced(plan, state, data, batches, rates):
            def step(state, batch):
                return peers.step(plan, state, data, *batch), None

            return jax.lax.scan(step, state, (batches, rates), unroll=8)[0]

    features, labels = (array[:rows] for array in training_data(task.data))
    return _speed(Unrolled(task, features, labels, frozenset()), task, len(labels))


def _speed(peer: Peer, task: Task, rows: int) -> float:
    steps, rng, times = whole_steps(peer, rows, task.batch_size), np.random.default_rng(0), []
    for _ in range(2 + EPOCHS):
        started = perf_counter()
        peer.train(shuffled_batches(rng, rows, task.batch_size, steps), np.full(steps, task.rate, np.float32))
        times.append(perf_counter() - started)
    return steps * task.batch_size / min(times[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "torch-cpu"], default="cuda")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--only", default="", help="the start of NET/BATCH")
    options, report = parser.parse_args(), Report(description())
    report.table(
        "Rows a second", "Net", "Batch", "torch.compile", "JAX", "netsharp", "Ratio", "Target", "Result"
    )
    for task, target in TARGETS.items():
        if task.name.startswith(options.only):
            with report.surviving(task.name):
                speeds = [
                    call_afresh(contender, task, options.device, options.rows, limit=LONGEST)
                    for contender in (with_torch, with_jax, ours)
                ]
                ratio = speeds[2] / max(speeds[:2])
                cells = (
                    *(f"{speed:,.0f}" for speed in speeds),
                    f"{ratio:.2f}x",
                    target,
                    verdict(ratio >= target),
                )
                report.row(task.net.name, task.batch_size, *cells)
    report.print_notes()


if __name__ == "__main__":
    main()
