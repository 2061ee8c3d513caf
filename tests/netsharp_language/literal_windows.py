"""Random window bundles, and what they compute: one node and one cell at a time, sharing no product code."""

import itertools
import json
from dataclasses import dataclass
from math import prod

import numpy as np


def every_index(extents):
    return itertools.product(*map(range, extents))


@dataclass
class WindowBundle:
    kind: str
    written: dict

    def __str__(self):
        attributes = " ".join(f"{name} = {json.dumps(value)};" for name, value in self.written.items())
        return f"{self.kind} {{ {attributes} }}"

    def column(self, name, default=None):
        value, rank = self.written.get(name, default), len(self.written["InputShape"])
        if isinstance(value, list):
            return value
        return [value] + [1] * (rank - 1) if name == "MapCount" else [value] * rank

    def placement(self):
        """For each dimension, the number of windows and where the first starts."""
        counts, firsts = [], []
        for size, kernel, stride, padding, lower, upper in zip(
            self.column("InputShape"),
            self.column("KernelShape"),
            self.column("Stride", 1),
            self.column("Padding", False),
            self.column("LowerPad", 0),
            self.column("UpperPad", 0),
            strict=True,
        ):
            count = (size - 1) // stride + 1 if padding else (size + lower + upper - kernel) // stride + 1
            centred = (size - ((count - 1) * stride + 1)) // 2 - (kernel - 1) // 2
            counts.append(count)
            firsts.append(-lower if lower or upper else centred)
        return counts, firsts

    @property
    def sources(self):
        return prod(self.column("InputShape"))

    @property
    def cells(self):
        return prod(self.column("KernelShape"))

    @property
    def nodes(self):
        return prod(self.column("MapCount", 1)) * prod(self.placement()[0])

    @property
    def weight_count(self):
        if self.kind != "convolve":
            return 0
        counts = zip(self.placement()[0], self.column("Sharing", True), strict=True)
        kernels = prod(self.column("MapCount", 1)) * prod(count for count, shared in counts if not shared)
        return kernels * (self.cells + 1)

    def windows(self):
        """For each node in order: its kernel's number, and each cell's source node, or None for padding."""
        (counts, firsts), sizes = self.placement(), self.column("InputShape")
        maps, strides, sharing = (
            self.column(*a) for a in [("MapCount", 1), ("Stride", 1), ("Sharing", True)]
        )
        for node in every_index(m * n for m, n in zip(maps, counts, strict=True)):
            kernel, corner = 0, []
            for d, coordinate in enumerate(node):
                m, n = divmod(coordinate, counts[d])
                kernel = kernel * maps[d] + m
                if not sharing[d]:
                    kernel = kernel * counts[d] + n
                corner.append(firsts[d] + n * strides[d])
            places = (np.add(corner, cell) for cell in every_index(self.column("KernelShape")))
            real = (place if (place >= 0).all() and (place < sizes).all() else None for place in places)
            yield kernel, [None if place is None else np.ravel_multi_index(place, sizes) for place in real]

    def compute(self, rows, weights=None):
        return np.stack([self._node(rows, weights, *window) for window in self.windows()], axis=1)

    def _node(self, rows, weights, kernel, cells):
        real = rows[:, [source for source in cells if source is not None]]
        if self.kind == "convolve":
            *own, bias = weights[kernel * (self.cells + 1) : (kernel + 1) * (self.cells + 1)]
            return real @ [w for w, source in zip(own, cells, strict=True) if source is not None] + bias
        if self.kind == "max pool":
            return real.max(axis=1)
        if self.kind == "mean pool":
            return real.sum(axis=1) / real.shape[1]
        shape = self.column("KernelShape")
        centre = cells[np.ravel_multi_index([(size - 1) // 2 for size in shape], shape)]
        divisor = self.cells if self.written.get("AvgOverFullKernel", True) else real.shape[1]
        energy = self.written.get("Offset", 1) + self.written["Alpha"] / divisor * (real**2).sum(axis=1)
        return rows[:, centre] * energy ** -self.written["Beta"]

    def weight_gradient(self, rows, slopes):
        """Of sum(slopes * compute(rows, weights))."""
        gradient = np.zeros((self.weight_count // (self.cells + 1), self.cells + 1))
        for slope, (kernel, cells) in zip(slopes.T, self.windows(), strict=True):
            gradient[kernel] += [*(0 if s is None else slope @ rows[:, s] for s in cells), slope.sum()]
        return gradient.ravel()


def random_bundle(rng, kind, shape=None):
    """`rng` is a random.Random. Kernels of 1 and of the whole size are common, as in real scripts."""
    rank = len(shape) if shape else rng.randint(1, 4)
    shape = shape or [rng.randint(1, [12, 7, 5, 3][rank - 1]) for _ in range(rank)]
    kernel = [rng.choice([1, size, rng.randint(1, size), rng.randint(1, size)]) for size in shape]
    written = {"InputShape": shape, "KernelShape": kernel}

    def booleans():
        return rng.choice([True, False, *[[rng.random() < 0.5 for _ in shape]] * 4])

    optional = {"Stride": [rng.randint(1, size) for size in kernel]}
    if rng.random() < 0.5:
        optional["Padding"] = booleans()
    else:
        optional["LowerPad"] = [rng.randint(0, (size - 1) // 2) for size in kernel]
        optional["UpperPad"] = [rng.randint(0, size // 2) for size in kernel]
    if kind == "convolve":
        optional["Sharing"] = booleans()
        optional["MapCount"] = rng.choice([rng.randint(1, 4), [rng.randint(1, 2) for _ in shape]])
    if kind == "response norm":
        written |= {"Alpha": rng.uniform(0.1, 2), "Beta": rng.uniform(0.2, 1)}
        optional |= {"Offset": rng.choice([2, 0.5]), "AvgOverFullKernel": rng.random() < 0.5}
    return WindowBundle(
        kind, written | {name: value for name, value in optional.items() if rng.random() < 0.7}
    )
