"""Networks drawn at random, each beside the fastest peer, raced as in `python -m benchmarks`.

    python -m benchmarks.drawn --seed 1                    40 networks, in about a quarter of an hour
    python -m benchmarks.drawn --seed 1 --only 7 12 --peers      two of them, netsharp alone

They have 1 to 6 layers of odd widths, any activation and kind of bundle, batches of 1 to 1,024, SGD or AdamW,
and made-up data that is dense or mostly zeros. The rate is tiny, so none diverges, and none need learn.
The target is a geometric mean of 3x, with no ratio under 1.2x unless at 78% of the multiply-add peak.
`benchmarks.sequences` draws recurrent networks and transformers.
"""

import argparse
from math import prod
from random import Random
from statistics import geometric_mean

from benchmarks.datasets import random_name
from benchmarks.layers import Convolution, Dense, Layer, MaxPool, MeanPool, Nearby, ResponseNorm, Shape
from benchmarks.machine import description
from benchmarks.networks import Net
from benchmarks.peak import peak_flops
from benchmarks.peers import PEERS
from benchmarks.racing import Track, leaders
from benchmarks.report import Report, verdict
from benchmarks.targets import Target
from benchmarks.tasks import Task

DRAWN, MEAN, EACH = 40, 3, Target(1.2, share=0.78)
ELEMENTWISE = ("sigmoid", "linear", "rlinear", "square", "sqrt", "srlinear", "abs", "tanh", "brlinear")
MOST_FLOPS_A_STEP, MOST_WEIGHTS = 2e10, 5e6


def draw_task(seed: int, number: int) -> tuple[Task, float]:
    """With the density of its data."""
    rng = Random(f"{seed} {number}")
    while True:
        net, percent = _net(rng), rng.choice([100, 100, 50, 15, 3])
        data = random_name(prod(net.input), percent, net.shapes[-1][0])
        task = Task(net, between(rng, 1, 1024), data, rng.choice(["sgd", "adamw"]))
        widest = max(
            prod(source) * prod(layer.shape(source)) for layer, source in net.connections() if _is_full(layer)
        )
        if task.useful_flops_per_row(1) * task.batch_size < MOST_FLOPS_A_STEP and widest < MOST_WEIGHTS:
            return task, percent / 100


def _is_full(layer: Layer) -> bool:
    return isinstance(layer, Dense | Nearby)


def between(rng: Random, low: int, high: int) -> int:
    """Evenly on a logarithmic scale."""
    return round(low * (high / low) ** rng.random())


def _net(rng: Random) -> Net:
    depth, kind = rng.randint(1, 6), rng.choice(["table"] * 4 + ["image"] * 2 + ["signal", "filter"])
    side = rng.randint(9, 40)
    shapes = {
        "image": (rng.choice([1, 3, 4]), side, rng.randint(9, 40)),
        "signal": (rng.randint(1, 9), between(rng, 30, 500)),
        "filter": (min(side, 30), rng.randint(9, 30)),
    }
    kind = kind if depth > 1 else "table"
    first = shape = shapes.get(kind, (between(rng, 3, 2000),))
    layers: list[Layer] = []
    if kind == "filter":
        layers.append(Nearby(rng.randint(2, 20), rng.choice(ELEMENTWISE)))
    for _ in range(rng.randint(1, depth - 1) if kind in ("image", "signal") else 0):
        if min(shape[1:]) < 3:
            break
        layers.append(_windowed(rng, shape, layers[-1] if layers else None))
        shape = layers[-1].shape(shape)
    while len(layers) < depth - 1:
        layers.append(Dense(between(rng, 5, 700) | 1, rng.choice([*ELEMENTWISE, "softmax"])))
    outputs = rng.choice([1, 2, between(rng, 3, 60), between(rng, 3, 60)])
    layers.append(Dense(outputs, "linear" if outputs == 1 else "softmax"))
    return Net(", ".join(["x".join(map(str, first)), *map(_named, layers)]), first, tuple(layers))


def _windowed(rng: Random, source: Shape, last: Layer | None) -> Layer:
    if isinstance(last, Convolution) and rng.random() < 0.7:
        size = rng.choice([(2, 2), (2, 2), (3, 2)])
        return rng.choice(
            [MaxPool(*size), MaxPool(*size), MeanPool(*size), ResponseNorm(min(5, source[0] - 1 | 1))]
        )
    kernel = rng.choice([size for size in (1, 3, 3, 5, 7) if size <= min(source[1:])])
    pad, is_depthwise = rng.choice([0, kernel // 2]), source[0] > 1 and rng.random() < 0.2
    maps = source[0] * rng.randint(1, 3) if is_depthwise else between(rng, 4, 96) | 1
    return Convolution(
        maps, kernel, min(kernel, rng.choice([1, 1, 2])), (pad, pad), is_depthwise, rng.choice(ELEMENTWISE)
    )


def _named(layer: Layer) -> str:
    match layer:
        case Dense(width, activation):
            return f"{width} {activation}"
        case Nearby(radius, activation):
            return f"where {radius} {activation}"
        case Convolution(maps, kernel, stride, _, depthwise, activation):
            return f"{'depthwise' if depthwise else 'conv'} {maps}@{kernel}/{stride} {activation}"
        case MaxPool() | MeanPool():
            return f"{layer.kind} {layer.kernel}/{layer.stride}"
    return "norm"


def _usual_peers(task: Task) -> list[str]:
    """torch.compile takes long to start, and has never been the fastest on a dense net."""
    return ["jax.scan", "jax.jit", "torch", *["torch.compile"] * task.net.convolves]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", default=range(DRAWN), metavar="NUMBER")
    parser.add_argument("--peers", nargs="*", choices=PEERS)
    options, report, peak, ratios = parser.parse_args(), Report(description()), peak_flops(), []
    columns = "Fastest peer", "Its rows a second", "netsharp's", "Ratio", "Share of peak", "Result"
    report.table(f"Seed {options.seed}", "Number", "Net", "Batch", "Optimiser", "Not zero", *columns)
    with Track() as track:
        for number in options.only:
            task, density = draw_task(options.seed, number)
            with report.surviving(str(number)):
                peers = _usual_peers(task) if options.peers is None else options.peers
                ours, theirs, doubts = track.race(task, peers, must_learn=False)
                best = leaders(theirs)[0] if theirs else None
                ratio = ours / theirs[best] if best else None
                ratios += [ratio] if ratio else []
                share = ours * task.useful_flops_per_row(density) / peak
                report.row(
                    *(number, task.net.name, task.batch_size, task.optimiser, f"{density:.0%}", best or ""),
                    *(f"{theirs.get(best, 0):,.0f}", f"{ours:,.0f}", f"{ratio or 0:.2f}x", f"{share:.0%}"),
                    verdict(EACH.is_met(ratio, share)) + ", **in doubt**" * bool(doubts),
                )
    if ratios:
        mean = geometric_mean(ratios)
        report.note(f"The geometric mean is {mean:.2f}x; the target of {MEAN}x is {verdict(mean >= MEAN)}.")
    report.print_notes()


if __name__ == "__main__":
    main()
