"""Operations on whole images of shape (channels, height, width)."""

from collections.abc import Sequence

from netsharp import graph as g
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import with_sample_shape
from netsharp.cntk.exports import export_definitions
from netsharp.graph import Node, Shape
from netsharp.graph.node import require


def _sizes(images: Node) -> Shape:
    require(len(images.shape) == 4, "it takes images of shape (channels, height, width)")
    return images.shape[1:]


@operation("ImageScaler")
def image_scaler(x: Node, scalar: float, biases: Sequence[float]) -> Node:
    require(len(biases) == _sizes(x)[0], "it needs a bias for each channel")
    return x * scalar + g.concat([g.reshape(g.constant(bias), (1, 1, 1, 1)) for bias in biases], 1)


@operation("MeanVarianceNormalization")
def mean_variance_normalization(
    operand: Node,
    epsilon: float = 1e-5,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
) -> Node:
    require(len(operand.shape) > 2 and epsilon >= 0, "it takes images, and an epsilon from 0")
    axes = tuple(range(1 if use_stats_across_channels else 2, len(operand.shape)))
    centred = operand - g.reduce_mean(operand, axes, True)
    if not do_variance_scaling:
        return centred
    return centred / (g.sqrt(g.reduce_mean(centred * centred, axes, True)) + epsilon)


@operation("DepthToSpace")
def depth_to_space(operand: Node, block_size: int) -> Node:
    (channels, height, width), side = _sizes(operand), int(block_size)
    require(
        side > 0 and channels % side**2 == 0, f"{channels} channels do not make blocks of {side} by {side}"
    )
    blocks = with_sample_shape(operand, (side, side, channels // side**2, height, width))
    spread = g.transpose(blocks, (0, 3, 4, 1, 5, 2))
    return with_sample_shape(spread, (channels // side**2, height * side, width * side))


@operation("SpaceToDepth")
def space_to_depth(operand: Node, block_size: int) -> Node:
    (channels, height, width), side = _sizes(operand), int(block_size)
    require(
        side > 0 and height % side == width % side == 0, f"blocks of {side} by {side} do not fill the image"
    )
    blocks = with_sample_shape(operand, (channels, height // side, side, width // side, side))
    stacked = g.transpose(blocks, (0, 3, 5, 1, 2, 4))
    return with_sample_shape(stacked, (channels * side**2, height // side, width // side))


@operation("Crop")
def crop_manual(node_input: Node, node_referent: Node, offset_x: int, offset_y: int) -> Node:
    """Cut a part out of the first image that is as high and as wide as the second."""
    (_, all_rows, all_columns), (_, height, width) = _sizes(node_input), _sizes(node_referent)
    require(
        0 <= offset_y <= all_rows - height and 0 <= offset_x <= all_columns - width, "the part is outside"
    )
    rows = g.slice_axis(node_input, 2, offset_y, offset_y + height)
    return g.slice_axis(rows, 3, offset_x, offset_x + width)


export_definitions(__name__)
