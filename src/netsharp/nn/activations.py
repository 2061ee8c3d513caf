"""Activations. Each is a function, for `nn.functional`, and a module that calls it.

To add one, write the two here, and list the module in `__all__` and the function in `functional.py`. Its
gradient is derived.
"""

import math

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.nn.functions import full, where
from netsharp.nn.modules import FunctionModule, Module
from netsharp.nn.tensors import Parameter, Tensor, as_tensor, real

__all__ = [
    "CELU", "ELU", "GELU", "SELU", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus", "Softsign",
    "Tanh",
]  # fmt: skip


def _result(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return as_tensor(input).become(result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, as_tensor(input).relu(), inplace)


class ReLU(FunctionModule):
    function = relu


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _result(input, where(input > 0, input, input * negative_slope), inplace)


class LeakyReLU(FunctionModule):
    function = leaky_relu


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`weight` has one slope, or one for each channel of [batch, channels, ...]."""
    x, slopes = as_tensor(input), as_tensor(weight)
    return where(x > 0, x, x * slopes.view(-1, *[1] * (x.ndim - 2)))


class PReLU(Module):
    _shown = ("num_parameters",)

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters, self.weight = num_parameters, Parameter(full([num_parameters], float(init)))

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return _result(input, where(input <= min_val, min_val, where(input >= max_val, max_val, input)), inplace)


class Hardtanh(FunctionModule):
    function = hardtanh


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0.0, 6.0, inplace)


class ReLU6(FunctionModule):
    function = relu6


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, relu6(input + 3) / 6, inplace)


class Hardsigmoid(FunctionModule):
    function = hardsigmoid


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, input * hardsigmoid(input), inplace)


class Hardswish(FunctionModule):
    function = hardswish


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    negative = -alpha * g.one_minus_exp(g.minimum(0, real(input)))
    return _result(input, where(input > 0, input, negative), inplace)


class ELU(FunctionModule):
    function = elu


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    negative = -alpha * g.one_minus_exp(g.minimum(0, real(input)) / alpha)
    return _result(input, where(input > 0, input, negative), inplace)


class CELU(FunctionModule):
    function = celu


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, 1.0507009873554805 * elu(input, 1.6732632423543772), inplace)


class SELU(FunctionModule):
    function = selu


def glu(input: Tensor, dim: int = -1) -> Tensor:
    x = as_tensor(input)
    values, gates = x.split([x.size(dim) // 2] * 2, dim)
    return values * gates.sigmoid()


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the chance that a normal value is below x."""
    x = real(input)
    if approximate == "tanh":
        return Tensor(x * g.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)))
    if approximate != "none":
        raise NetsharpError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return Tensor(g.gelu(x))


class GELU(FunctionModule):
    function = gelu


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, input * sigmoid(input), inplace)


class SiLU(FunctionModule):
    function = silu


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _result(input, input * softplus(input).tanh(), inplace)


class Mish(FunctionModule):
    function = mish


def sigmoid(input: Tensor) -> Tensor:
    return as_tensor(input).sigmoid()


class Sigmoid(FunctionModule):
    function = sigmoid


def logsigmoid(input: Tensor) -> Tensor:
    return Tensor(-g.softplus(-real(input)))


class LogSigmoid(FunctionModule):
    function = logsigmoid


def tanh(input: Tensor) -> Tensor:
    return as_tensor(input).tanh()


class Tanh(FunctionModule):
    function = tanh


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return where(input * beta > threshold, input, g.softplus(real(input) * beta) * (1 / beta))


class Softplus(FunctionModule):
    function = softplus


def softsign(input: Tensor) -> Tensor:
    return input / (1 + as_tensor(input).abs())


class Softsign(FunctionModule):
    function = softsign


def softmax(input: Tensor, dim: int) -> Tensor:
    return as_tensor(input).softmax(dim)


class Softmax(FunctionModule):
    function = softmax


def log_softmax(input: Tensor, dim: int) -> Tensor:
    return as_tensor(input).log_softmax(dim)


class LogSoftmax(FunctionModule):
    function = log_softmax
