"""`max pool`, `mean pool` and `response norm` bundles, which have no weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile

from netsharp import graph as g
from netsharp.frontends.netsharp.geometry import Windows
from netsharp.frontends.netsharp.window_attributes import DEFAULTS, Attributes
from netsharp.frontends.netsharp.wiring.base import Wiring
from netsharp.graph import BATCH, Node


@dataclass(frozen=True)
class Pooling(Wiring):
    kind: str
    windows: Windows
    attributes: Attributes

    @property
    def edges(self) -> int:
        return self.windows.nodes * self.windows.cells

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        images = g.reshape(source, (BATCH, *self.windows.input_shape))
        *leading, last = self.windows.dimensions
        sliding = [*dropwhile(lambda dimension: dimension.kernel == 1, leading), last]
        slides = [dimension.slide for dimension in sliding]
        if self.kind == "max pool":
            return g.max_pool(images, slides)
        if self.kind == "mean pool":
            return g.mean_pool(images, slides)
        alpha, beta, offset, over_full_kernel = (
            self.attributes[name].value if name in self.attributes else DEFAULTS[name]
            for name in ("Alpha", "Beta", "Offset", "AvgOverFullKernel")
        )
        return g.response_norm(images, slides, alpha, beta, offset, bool(over_full_kernel))
