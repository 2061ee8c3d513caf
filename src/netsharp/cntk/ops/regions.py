"""Pooling over regions that come with the data, as object detectors do."""

from math import inf
from typing import Any

from netsharp import graph as g
from netsharp.cntk.operations import operation
from netsharp.cntk.ops.windows import MAX_POOLING
from netsharp.cntk.variables import as_integers
from netsharp.graph import Node
from netsharp.graph.node import require


@operation("ROIPooling")
def roipooling(
    operand: Node, rois: Node, pooling_type: int, roi_output_shape: Any, spatial_scale: float
) -> Node:
    """(regions, channels, *roi_output_shape). A region is its first and last cell: x1, y1, x2, y2."""
    shape = as_integers(roi_output_shape)
    require(pooling_type == MAX_POOLING, "regions have only max pooling")
    require(len(operand.shape) == 4 and len(shape) == 2 and min(shape) > 0, "it pools images into images")
    require(len(rois.shape) == 3 and rois.shape[2] == 4, "the regions must have the shape (regions, 4)")
    rows, channels, height, width = operand.shape
    corners = g.floor(rois * spatial_scale + 0.5)
    left, top, right, bottom = (g.slice_axis(corners, 2, n, n + 1) for n in range(4))
    down, across = _bins(top, bottom, shape[0], height), _bins(left, right, shape[1], width)
    images = g.reshape(operand, (rows, 1, channels, 1, height, width))
    bands = g.reduce_max(
        g.select(g.reshape(down, (*down.shape[:2], 1, shape[0], height, 1)), images, -inf), 4, True
    )
    largest = g.reduce_max(
        g.select(g.reshape(across, (*down.shape[:2], 1, 1, shape[1], width)), bands, -inf), 5
    )
    return g.select(largest > -inf, largest, 0)


def _bins(first: Node, last: Node, count: int, size: int) -> Node:
    """[rows, regions, count, size]: whether each cell of an axis is in each bin."""
    first, last = (g.reshape(x, (*x.shape, 1)) for x in (first, last))
    numbers, cells = g.reshape(g.cast(g.iota(count), "float32"), (count, 1)), g.cast(g.iota(size), "float32")
    length, places = g.maximum(last - first + 1, 1), cells - first
    # Whole numbers throughout, so that no rounding of length / count moves an edge.
    return ((places + 1) * count > numbers * length) & (places * count < (numbers + 1) * length)
