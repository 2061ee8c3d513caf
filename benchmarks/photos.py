"""The built-in image networks: their accuracy, and their speed beside PyTorch. Run it on an idle machine.

    python -m benchmarks.photos                                 everything, in about ten minutes
    python -m benchmarks.photos --parts training inference      the two races
    python -m benchmarks.photos --parts accuracy --runs coins-cnn --seed 1

It needs the `benchmark` extra, and cats-dogs.zip and coins.zip in the folder that NETSHARP_DATA names.

accuracy: one public `fit` with default settings, from the zip to a model, with an empty compile cache. The
  pretrained weights are downloaded before the clock starts. The score is on the zip's test folder.

training: photos a second in the epochs of `cnn`, after the first. netsharp does all that its recipe asks:
  augmentation, and Muon. PyTorch runs the same layers, channels last, on photos that are already float32
  and scaled, with fused AdamW and no augmentation. Both use every core. The best epoch counts.

inference: photos a second through ResNet-18 at 224 pixels. netsharp is timed over the public `predict_proba`
  on bytes. PyTorch has its batch norm folded and its input scaled already, and gets the best of eager and
  frozen TorchScript, each with channels first and last.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import netsharp as ns
from benchmarks import machine
from benchmarks.datasets import FOLDER
from benchmarks.processes import call_afresh
from benchmarks.report import Report, verdict
from netsharp.data.photos import find_photos
from netsharp.data.schema import ImageFormat
from netsharp.training import Settings, train
from netsharp.training.recipes.photos.pretrained import pretrained_resnet18, weights_file

RUNS = {
    "cats-cnn": ("cats-dogs.zip", "cnn", None, 0.83),
    "coins-cnn": ("coins.zip", "cnn", None, 0.70),
    "coins-resnet18": ("coins.zip", "resnet18", None, 0.88),
    "coins-mobilenet": ("coins.zip", "mobilenet", None, 0.95),
    "300-coins": ("coins.zip", None, 300, None),
}
"""The data, the network, the number of training photos, and the target."""
RACES = (("cats-dogs.zip", 32, 2048), ("coins.zip", 96, 1024), ("coins.zip", 60, 1024))
"""The data, the side of its photos, and their number."""
BATCH_SIZE, EPOCHS = 64, 4
INFERENCE_BATCHES = (1, 8, 64)
LONGEST_RUN = 1800


def fit_and_score(run: str, seed: int) -> tuple[float, float]:
    archive, net, count, _ = RUNS[run]
    started = time.perf_counter()
    photos = find_photos(FOLDER / archive, labelled=True)
    if count:
        rows = np.random.default_rng(seed).choice(photos.rows, count, replace=False)
        photos = replace(photos[rows], splits=photos.splits)
    model = train(photos, net, Settings(seed=seed)).model
    seconds = time.perf_counter() - started
    return seconds, model.evaluate(photos.splits["test"].decoded(model.schema.image)).accuracy


def accuracy(report: Report, options: argparse.Namespace) -> None:
    report.table("Default training", "Run", "Seconds", "Test accuracy", "Target", "")
    for run in options.runs:
        with report.surviving(run), tempfile.TemporaryDirectory() as cache:
            _, net, _, target = RUNS[run]
            if net != "cnn":
                weights_file(net or "resnet18", None)
            seconds, score = call_afresh(
                fit_and_score, run, options.seed, limit=LONGEST_RUN, NETSHARP_CACHE_DIR=cache
            )
            judged = (f"{target:.0%}", verdict(score >= target)) if target else ("", "")
            report.row(run, f"{seconds:.0f}", f"{score:.1%}", *judged)


class EpochClock:
    def __init__(self) -> None:
        self.ends: list[float] = []

    def planned(self, plan: object) -> None:
        pass

    def progressed(self, epoch: int, rows_done: int) -> None:
        pass

    def epoch_finished(self, epoch: object) -> None:
        self.ends.append(time.perf_counter())


def race_data(archive: str, side: int, rows: int) -> Any:
    photos = find_photos(FOLDER / archive, labelled=True)
    return photos[:: photos.rows // rows][:rows].decoded(ImageFormat(3, side, side))


def our_training(*race: Any) -> tuple[float, list[tuple[int, ...]]]:
    """Photos a second, and the shape of each set of filters."""
    dataset, clock = race_data(*race), EpochClock()
    settings = Settings(task="classify", epochs=EPOCHS, batch_size=BATCH_SIZE, validation_fraction=0)
    arrays = train(dataset, "cnn", settings, clock).model.predictor.arrays
    shapes = [array.shape for name, array in sorted(arrays.items()) if name.startswith("trunk.conv")]
    return dataset.rows / min(end - start for start, end in pairwise(clock.ends)), shapes


def torch_training(shapes: list[tuple[int, ...]], archive: str, side: int, rows: int) -> float:
    import torch
    from torch import nn

    torch.set_flush_denormal(True)
    dataset, layers = race_data(archive, side, rows), []
    for maps, channels, kernel, _ in shapes:
        layers.append(nn.Conv2d(channels, maps, kernel, kernel // 2, kernel // 2, bias=False))
        layers += [nn.MaxPool2d(2, ceil_mode=True)] if maps > channels else []
        layers += [nn.BatchNorm2d(maps), nn.ReLU(inplace=True)]
    classes, numbers = np.unique(dataset.labels, return_inverse=True)
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(maps, len(classes)))
    net = net.to(memory_format=torch.channels_last)
    optimizer, labels = torch.optim.AdamW(net.parameters(), fused=True), torch.from_numpy(numbers)
    images = (torch.from_numpy(dataset.features).view(-1, 3, side, side) / 64 - 2).permute(0, 2, 3, 1)
    images = images.contiguous()

    def epoch() -> None:
        for batch in torch.randperm(rows).split(BATCH_SIZE):
            optimizer.zero_grad()
            logits = net(images.index_select(0, batch).permute(0, 3, 1, 2))
            nn.functional.cross_entropy(logits, labels[batch]).backward()
            optimizer.step()

    return rows / best_seconds(epoch, EPOCHS)


def training(report: Report, options: argparse.Namespace) -> None:
    report.table("Training cnn, photos a second", "Data", "Side", "netsharp", "PyTorch", "Ratio", "2x")
    for race in RACES:
        with report.surviving(f"{race[0]} at {race[1]}"):
            ours, shapes = call_afresh(our_training, *race)
            theirs = call_afresh(torch_training, shapes, *race)
            ratio = ours / theirs
            report.row(*race[:2], f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratio:.2f}", verdict(ratio >= 2))


def best_seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def inference_rates(predictors: list[Callable[[Any], Callable[[], object]]]) -> list[float]:
    """For each size of batch, the photos a second of the best predictor."""
    photos = np.random.default_rng(0).integers(
        256, size=(max(INFERENCE_BATCHES), 3, 224, 224), dtype=np.uint8
    )
    return [
        rows / min(best_seconds(ready(photos[:rows]), 3 + 20 // rows) for ready in predictors)
        for rows in INFERENCE_BATCHES
    ]


def our_inference() -> list[float]:
    model = ns.load("resnet18")
    return inference_rates([lambda photos: partial(model.predict_proba, photos.reshape(len(photos), -1))])


def torch_inference() -> list[float]:
    import torch

    from benchmarks.peers.torch_resnet import FoldedResNet

    def ready(layout: torch.memory_format, is_frozen: bool, photos: Any) -> Callable[[], object]:
        net = FoldedResNet(weights).to(memory_format=layout).eval()
        images = (torch.from_numpy(photos) / 64 - 2).contiguous(memory_format=layout)
        return partial(
            torch.jit.optimize_for_inference(torch.jit.trace(net, images)) if is_frozen else net, images
        )

    torch.set_grad_enabled(False)
    weights, layouts = pretrained_resnet18(None).state_dict(), (torch.channels_last, torch.contiguous_format)
    return inference_rates([partial(ready, layout, frozen) for layout in layouts for frozen in (False, True)])


def inference(report: Report, options: argparse.Namespace) -> None:
    report.table("ResNet-18, photos a second", "Batch", "netsharp", "PyTorch", "Ratio", "1x")
    with report.surviving("inference"):
        rates = call_afresh(our_inference), call_afresh(torch_inference)
        for rows, ours, theirs in zip(INFERENCE_BATCHES, *rates, strict=True):
            report.row(rows, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", verdict(ours >= theirs))


PARTS = {"accuracy": accuracy, "training": training, "inference": inference}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS), help="of the accuracy part")
    parser.add_argument("--seed", type=int, default=0)
    options, report = parser.parse_args(), Report(machine.description())
    for part in options.parts:
        PARTS[part](report, options)
    report.print_notes()
    return int(report.failed)


if __name__ == "__main__":
    raise SystemExit(main())
