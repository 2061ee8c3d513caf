"""Where the windows of a `convolve`, `max pool`, `mean pool` or `response norm` bundle lie."""

from dataclasses import dataclass
from math import prod

from netsharp.frontends.netsharp.limits import MAX_DIMENSIONS
from netsharp.graph import Shape, Slide
from netsharp.wording import counted


@dataclass(frozen=True)
class Dimension:
    """One item of each of a bundle's tuples."""

    size: int
    kernel: int
    stride: int
    padding: bool
    lower_pad: int
    upper_pad: int
    sharing: bool
    maps: int

    @property
    def _room(self) -> int:
        """How far a window can move."""
        return self.size - 1 if self.padding else self.size + self.lower_pad + self.upper_pad - self.kernel

    @property
    def count(self) -> int:
        return self._room // self.stride + 1

    @property
    def spare_cells(self) -> int:
        return self._room % self.stride

    @property
    def has_explicit_pads(self) -> bool:
        return bool(self.lower_pad or self.upper_pad)

    @property
    def slide(self) -> Slide:
        first = -self.lower_pad
        if not self.has_explicit_pads:  # the windows' centres are centred on the input
            first = (self.size - 1 - (self.count - 1) * self.stride) // 2 - (self.kernel - 1) // 2
        return Slide(self.kernel, self.count, self.stride, first)

    @property
    def reads_padding(self) -> bool:
        return self.slide.first < 0 or self.slide.stop > self.size

    @property
    def arithmetic(self) -> str:
        room = f"{self.size} - {1 if self.padding else self.kernel}"
        if self.has_explicit_pads:
            room = f"{self.size} + {self.lower_pad} + {self.upper_pad} - {self.kernel}"
        maps = f", in each of {self.maps:,} maps" if self.maps > 1 else ""
        return f"({room}) / {self.stride} + 1 = {counted(self.count, 'window')}{maps}"


@dataclass(frozen=True)
class Windows:
    dimensions: tuple[Dimension, ...]

    @staticmethod
    def one_to_one(nodes: int) -> "Windows":
        """Each node has a kernel of its own, with one cell."""
        return Windows(
            (Dimension(nodes, 1, 1, padding=False, lower_pad=0, upper_pad=0, sharing=False, maps=1),)
        )

    @property
    def input_shape(self) -> Shape:
        return tuple(dimension.size for dimension in self.dimensions)

    @property
    def cells(self) -> int:
        """In one window."""
        return prod(dimension.kernel for dimension in self.dimensions)

    @property
    def nodes(self) -> int:
        return prod(self.shape)

    @property
    def shape(self) -> Shape:
        """The destination as people write it: maps join the channels, or come first if there are none."""
        first, *others = self.dimensions
        rest = tuple(other.maps * other.count for other in others)
        has_channels = first.count == 1 or (first.kernel == 1 and bool(others))
        only_first_has_maps = first.maps > 1 and all(other.maps == 1 for other in others)
        if only_first_has_maps and not has_channels and len(self.dimensions) < MAX_DIMENSIONS:
            return (first.maps, first.count, *rest)
        return (first.maps * first.count, *rest)
