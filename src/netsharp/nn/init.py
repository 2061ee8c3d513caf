"""Starting values for weights. Each function fills a tensor or a NumPy array, and returns it."""

import math
from contextlib import AbstractContextManager
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from netsharp.errors import NetsharpError
from netsharp.graph import Shape
from netsharp.nn.context import GENERATOR, SHARED_GENERATOR, setting

Filled = TypeVar("Filled", bound=Any)

_GAINS = dict.fromkeys(("linear", "conv1d", "conv2d", "sigmoid"), 1.0)
_GAINS |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_LEAST_MASS_TO_REDRAW = 0.2


def manual_seed(seed: int) -> None:
    """Seed the starting weights, and the dropout of modules that are called on arrays."""
    SHARED_GENERATOR.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def drawing_from(generator: Generator) -> AbstractContextManager[None]:
    """Make the layers that are built in a block draw from this generator, and not from the shared one."""
    return setting(GENERATOR, generator)


def constant_(tensor: Filled, val: Any) -> Filled:
    if isinstance(tensor, np.ndarray):
        tensor[...] = val
    else:
        tensor.copy_(val)
    return tensor


def zeros_(tensor: Filled) -> Filled:
    return constant_(tensor, 0)


def ones_(tensor: Filled) -> Filled:
    return constant_(tensor, 1)


def eye_(tensor: Filled) -> Filled:
    return constant_(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def uniform_(tensor: Filled, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Filled:
    values = (generator or GENERATOR.get()).random(tensor.shape, np.float32)
    values -= 0.5
    values *= b - a
    values += (a + b) / 2
    return constant_(tensor, values)


def normal_(
    tensor: Filled, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Filled:
    values = (generator or GENERATOR.get()).standard_normal(tensor.shape, np.float32)
    return constant_(tensor, values * std + mean)


def trunc_normal_(
    tensor: Filled,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Filled:
    """A normal distribution without its values below `a` and above `b`."""
    rng, low, high = generator or GENERATOR.get(), (a - mean) / std, (b - mean) / std
    unit = NormalDist()
    if unit.cdf(high) - unit.cdf(low) < _LEAST_MASS_TO_REDRAW:
        shares = rng.uniform(unit.cdf(low), unit.cdf(high), tensor.shape).clip(1e-300, 1 - 1e-16)
        return constant_(tensor, (np.vectorize(unit.inv_cdf)(shares) * std + mean).clip(a, b))
    values = rng.standard_normal(tensor.shape, np.float32)
    while (outside := (values < low) | (values > high)).any():
        values[outside] = rng.standard_normal(np.count_nonzero(outside), np.float32)
    return constant_(tensor, values * std + mean)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for the weights' spread that makes up for an activation's shrinking of its input."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise NetsharpError(f"nonlinearity must be one of {', '.join(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(shape: Shape) -> dict[str, int]:
    """How many weights meet at one output, and at one input, of [outputs, inputs, *kernel]."""
    if len(shape) < 2:
        raise NetsharpError(f"this distribution is for weights with at least two axes, not {list(shape)}")
    return {"fan_in": math.prod(shape) // shape[0], "fan_out": math.prod(shape) // shape[1]}


def _xavier_std(shape: Shape, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(shape).values()))


def _kaiming_std(shape: Shape, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(shape)):
        raise NetsharpError(f"mode must be fan_in or fan_out, not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def xavier_uniform_(tensor: Filled, gain: float = 1.0, generator: Generator | None = None) -> Filled:
    bound = math.sqrt(3) * _xavier_std(tensor.shape, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Filled, gain: float = 1.0, generator: Generator | None = None) -> Filled:
    return normal_(tensor, 0, _xavier_std(tensor.shape, gain), generator)


def kaiming_uniform_(
    tensor: Filled,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Filled:
    bound = math.sqrt(3) * _kaiming_std(tensor.shape, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Filled,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Filled:
    return normal_(tensor, 0, _kaiming_std(tensor.shape, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Filled, gain: float = 1.0, generator: Generator | None = None) -> Filled:
    """Its rows are orthonormal, or its columns if there are fewer of those."""
    size = tensor.shape[0], _fans(tensor.shape)["fan_in"]
    left, _, right = np.linalg.svd((generator or GENERATOR.get()).standard_normal(size), False)
    return constant_(tensor, (gain * left @ right).reshape(tensor.shape))
