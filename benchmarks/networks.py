"""The networks, each described once. Our Net# text and the peers' code both follow the description."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from benchmarks.layers import Convolution, Dense, Layer, MaxPool, Nearby, ResponseNorm, Shape


@dataclass(frozen=True)
class Net:
    name: str
    input: Shape
    layers: tuple[Layer, ...]

    @property
    def shapes(self) -> list[Shape]:
        """Of the input and then of each layer."""
        return list(accumulate(self.layers, lambda source, layer: layer.shape(source), initial=self.input))

    @property
    def convolves(self) -> bool:
        return isinstance(self.layers[0], Convolution)

    def connections(self) -> Iterator[tuple[Layer, Shape]]:
        """Each layer with its source's shape."""
        return zip(self.layers, self.shapes, strict=False)

    def net_sharp(self) -> str:
        lines = [f"input L0 {list(self.input)};"]
        for index, (layer, source) in enumerate(self.connections(), 1):
            role = "output" if index == len(self.layers) else "hidden"
            heading = f"{role} L{index} {list(layer.shape(source))} {layer.activation}"
            lines.append(f"{heading} from L{index - 1} {layer.bundle(source)}")
        return "\n".join(lines)


def perceptron(*widths: int) -> Net:
    """Sigmoid layers and a softmax; or for one output, ReLU layers and a linear regression."""
    hidden, last = ("rlinear", "linear") if widths[-1] == 1 else ("sigmoid", "softmax")
    layers = (*(Dense(width, hidden) for width in widths[1:-1]), Dense(widths[-1], last))
    return Net("-".join(map(str, widths)), widths[:1], layers)


def _pooled(kernel: int, *maps: int) -> list[Layer]:
    pads = (kernel // 2, kernel // 2)
    return [layer for count in maps for layer in (Convolution(count, kernel, pads=pads), MaxPool())]


def _guide(name: str, depthwise: bool) -> Net:
    """The digit recogniser of Microsoft's guide to Net#, which has the depthwise form."""
    convolutions = Convolution(5, 5, 2, pads=(0, 1)), Convolution(50, 5, 2, depthwise=depthwise)
    return Net(name, DIGIT, (*convolutions, Dense(100, "sigmoid"), Dense(10, "softmax")))


DIGIT, PHOTO, SIGNAL = (1, 28, 28), (3, 32, 32), (6, 128)

GUIDE = _guide("guide", depthwise=False)
DEPTHWISE = _guide("depthwise", depthwise=True)
LENET = Net("lenet", DIGIT, (*_pooled(5, 32, 64), Dense(128, "sigmoid"), Dense(10, "softmax")))
THREE_BLOCKS = Net("three-blocks", PHOTO, (*_pooled(3, 32, 64, 128), Dense(2, "softmax")))
NORMALISED = Net(
    "response-norm",
    PHOTO,
    (
        *(Convolution(32, 5, pads=(2, 2)), MaxPool(3, 2), ResponseNorm()),
        *(Convolution(64, 5, pads=(2, 2)), MaxPool(3, 2), ResponseNorm()),
        *(Dense(128, "rlinear"), Dense(2, "softmax")),
    ),
)
ONE_DIMENSIONAL = Net("1-d", SIGNAL, (*_pooled(5, 32, 64), Dense(100, "rlinear"), Dense(6, "softmax")))
FILTERED = Net("where", DIGIT[1:], (Nearby(13, "sigmoid"), Dense(10, "softmax")))
"""The disc keeps 5.1% of the edges."""
UNFILTERED = perceptron(784, 784, 10)
