"""The kinds of layer that every library can build. A shape is (maps, length) or (maps, height, width)."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


def _windows(kind: str, source: Shape, **attributes: object) -> str:
    settings = {"InputShape": list(source), **attributes}
    return f"{kind} {{ {' '.join(f'{name} = {value};' for name, value in settings.items())} }}"


def _spread(source: Shape, across_maps: int, within_maps: int) -> list[int]:
    return [across_maps, *[within_maps] * len(source[1:])]


def _flags(source: Shape, across_maps: bool) -> str:
    """One value across the maps, and its opposite within them."""
    return str(_spread(source, across_maps, not across_maps)).lower()


@dataclass(frozen=True)
class Dense:
    width: int
    activation: str

    def shape(self, source: Shape) -> Shape:
        return (self.width,)

    def bundle(self, source: Shape) -> str:
        return "all;"


@dataclass(frozen=True)
class Nearby:
    """A node for each pixel of a plain image, which sees a disc of pixels around its own."""

    squared_radius: int
    activation: str

    def shape(self, source: Shape) -> Shape:
        return source

    def bundle(self, source: Shape) -> str:
        squares = " + ".join(f"(s[{axis}] - d[{axis}]) * (s[{axis}] - d[{axis}])" for axis in range(2))
        return f"where (s, d) => {squares} <= {self.squared_radius};"

    def mask(self, source: Shape) -> Array:
        places = np.indices(source).reshape(2, -1)
        return np.square(places[:, :, None] - places[:, None]).sum(0) <= self.squared_radius


@dataclass(frozen=True)
class Convolution:
    maps: int
    kernel: int
    stride: int = 1
    pads: tuple[int, int] = (0, 0)
    depthwise: bool = False
    """Each map then sees only one of the source's maps."""
    activation: str = "rlinear"

    def shape(self, source: Shape) -> Shape:
        return (self.maps, *((size + sum(self.pads) - self.kernel) // self.stride + 1 for size in source[1:]))

    def bundle(self, source: Shape) -> str:
        return _windows(
            "convolve",
            source,
            KernelShape=_spread(source, 1 if self.depthwise else source[0], self.kernel),
            Stride=_spread(source, 1, self.stride),
            LowerPad=_spread(source, 0, self.pads[0]),
            UpperPad=_spread(source, 0, self.pads[1]),
            Sharing=_flags(source, False) if self.depthwise else "true",
            MapCount=self.maps // source[0] if self.depthwise else self.maps,
        )


@dataclass(frozen=True)
class _Pool:
    kernel: int = 2
    stride: int = 2
    activation: ClassVar[str] = ""
    kind: ClassVar[str]

    def shape(self, source: Shape) -> Shape:
        return (source[0], *((size - self.kernel) // self.stride + 1 for size in source[1:]))

    def bundle(self, source: Shape) -> str:
        kernel, stride = _spread(source, 1, self.kernel), _spread(source, 1, self.stride)
        return _windows(f"{self.kind} pool", source, KernelShape=kernel, Stride=stride)


class MaxPool(_Pool):
    kind = "max"


class MeanPool(_Pool):
    kind = "mean"


@dataclass(frozen=True)
class ResponseNorm:
    """Across maps, with AlexNet's exponent of 0.75, which the peers take as square roots."""

    kernel: int = 5
    alpha: float = 0.0001
    activation: ClassVar[str] = ""

    def shape(self, source: Shape) -> Shape:
        return source

    def bundle(self, source: Shape) -> str:
        kernel, padding = _spread(source, self.kernel, 1), _flags(source, True)
        return _windows(
            "response norm", source, KernelShape=kernel, Padding=padding, Alpha=self.alpha, Beta=0.75
        )

    def band(self, maps: int) -> Array:
        """Squares times this matrix are the windows' weighted sums."""
        distances = abs(np.subtract.outer(range(maps), range(maps)))
        return (distances <= self.kernel // 2) * np.float32(self.alpha / self.kernel)


Layer: TypeAlias = Dense | Nearby | Convolution | MaxPool | MeanPool | ResponseNorm
