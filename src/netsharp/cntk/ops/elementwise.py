"""Element-wise operations: arithmetic, comparisons and activations. Operands broadcast by NumPy's rule."""

import math
from functools import reduce
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import check_dtype
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import as_number, broadcast_together, quotient
from netsharp.cntk.exports import export_definitions
from netsharp.graph import Node
from netsharp.graph.activations import rectified_sqrt


@operation("Plus")
def plus(left: Node, right: Node, *more: Node) -> Node:
    return reduce(Node.__add__, broadcast_together(left, right, *more))


@operation("Sum")
def sum(*operands: Node) -> Node:
    return reduce(Node.__add__, broadcast_together(*operands))


@operation("Mean")
def mean(*operands: Node) -> Node:
    return sum.rule(*operands) * (1 / len(operands))


@operation("Minus")
def minus(left: Node, right: Node) -> Node:
    return Node.__sub__(*broadcast_together(left, right))


@operation("ElementTimes")
def element_times(left: Node, right: Node, *more: Node) -> Node:
    return reduce(Node.__mul__, broadcast_together(left, right, *more))


@operation("ElementDivide")
def element_divide(left: Node, right: Node) -> Node:
    """Dividing by 0 gives 0."""
    return Node.__mul__(*broadcast_together(left, quotient(1, right)))


@operation("Pow")
def pow(base: Node, exponent: Node) -> Node:
    """Raise to a power. A negative base needs a whole exponent. A base of 0 gives 0, but 0 ** 0 is 1."""
    known = exponent.operands[0].op if isinstance(exponent.op, g.layout.Reshape) else None
    if isinstance(known, g.leaves.Constant) and known.number in range(1, 9):  # exact, and much cheaper
        return reduce(Node.__mul__, [base] * int(known.number))
    base, exponent = broadcast_together(base, exponent)
    is_zero, parity = g.equal(base, 0), exponent - 2 * g.floor(exponent * 0.5)
    size = g.exp(exponent * g.log(g.select(is_zero, 1, abs.rule(base))))
    sign = g.select(g.equal(parity, 0), 1, g.select(g.equal(parity, 1), -1, float("nan")))
    at_zero = as_number(g.equal(exponent, 0)) + g.select(g.equal(exponent, 1), base, 0)
    return g.select(is_zero, at_zero, size * g.select(base < 0, sign, 1))


@operation("ElementMax")
def element_max(left: Node, right: Node, *more: Node) -> Node:
    return reduce(g.maximum, broadcast_together(left, right, *more))


@operation("ElementMin")
def element_min(left: Node, right: Node, *more: Node) -> Node:
    return reduce(g.minimum, broadcast_together(left, right, *more))


@operation("LogPlus")
def log_add_exp(left: Node, right: Node, *more: Node) -> Node:
    terms = broadcast_together(left, right, *more)
    largest = g.stop_gradient(reduce(g.maximum, terms))
    return largest + g.log(reduce(Node.__add__, [g.exp(x - largest) for x in terms]))


@operation("Clip")
def clip(x: Node, min_value: Node, max_value: Node) -> Node:
    x, low, high = broadcast_together(x, min_value, max_value)
    return g.minimum(g.stop_gradient(high), g.maximum(g.stop_gradient(low), x))


@operation("PerDimMeanVarianceNormalize")
def per_dim_mean_variance_normalize(operand: Node, mean: Node, inv_stddev: Node) -> Node:
    x, mean, inv_stddev = broadcast_together(operand, mean, inv_stddev)
    return (x - mean) * inv_stddev


@operation("Select")
def element_select(flag: Node, value_if_true: Node, value_if_false: Node) -> Node:
    flag, if_true, if_false = broadcast_together(flag, value_if_true, value_if_false)
    return g.select(g.equal(flag, 0), if_false, if_true)


@operation("Less")
def less(left: Node, right: Node) -> Node:
    return as_number(Node.__lt__(*broadcast_together(left, right)))


@operation("LessEqual")
def less_equal(left: Node, right: Node) -> Node:
    return as_number(Node.__le__(*broadcast_together(left, right)))


@operation("Greater")
def greater(left: Node, right: Node) -> Node:
    return less.rule(right, left)


@operation("GreaterEqual")
def greater_equal(left: Node, right: Node) -> Node:
    return less_equal.rule(right, left)


@operation("Equal")
def equal(left: Node, right: Node) -> Node:
    return as_number(g.equal(*broadcast_together(left, right)))


@operation("NotEqual")
def not_equal(left: Node, right: Node) -> Node:
    return 1 - equal.rule(left, right)


@operation("And")
def element_and(x: Node, y: Node) -> Node:
    """In this and the other logical operations, a value above 0 is true."""
    x, y = broadcast_together(x, y)
    return as_number((x > 0) & (y > 0))


@operation("Or")
def element_or(x: Node, y: Node) -> Node:
    x, y = broadcast_together(x, y)
    return as_number((x > 0) | (y > 0))


@operation("Xor")
def element_xor(x: Node, y: Node) -> Node:
    return not_equal.rule(as_number(x > 0), as_number(y > 0))


@operation("Not")
def element_not(x: Node) -> Node:
    return as_number(~(x > 0))


_LEAST_FOR_LOG, _LEAST_LOG = 1e-37, -85.1


@operation("Negate")
def negate(x: Node) -> Node:
    return -x


@operation("Abs")
def abs(x: Node) -> Node:
    return x.__abs__()


@operation("Square")
def square(x: Node) -> Node:
    return x * x


@operation("Sqrt")
def sqrt(x: Node) -> Node:
    """The square root, which is 0 for a negative number."""
    return rectified_sqrt(x)


@operation("Reciprocal")
def reciprocal(x: Node) -> Node:
    """The reciprocal, which is 0 for 0."""
    return quotient(1, x)


@operation("Exp")
def exp(x: Node) -> Node:
    return g.exp(x)


@operation("Log")
def log(x: Node) -> Node:
    """The natural logarithm, which is -85.1 at 0 and below."""
    return g.select(x < _LEAST_FOR_LOG, _LEAST_LOG, g.log(g.maximum(_LEAST_FOR_LOG, x)))


@operation("Floor")
def floor(arg: Node) -> Node:
    return g.floor(arg)


@operation("Ceil")
def ceil(arg: Node) -> Node:
    return -g.floor(-arg)


@operation("Round")
def round(arg: Node) -> Node:
    """Round to a whole number. Halves go up."""
    return g.floor(arg + 0.5)


@operation("Sin")
def sin(x: Node) -> Node:
    return g.sin(x)


@operation("Cos")
def cos(x: Node) -> Node:
    return g.cos(x)


@operation("Tan")
def tan(x: Node) -> Node:
    return g.sin(x) / g.cos(x)


@operation("Atan")
def atan(x: Node) -> Node:
    """Halve the angle three times, to a tangent below 0.2, and then sum five terms of the series."""
    x = g.minimum(1e18, g.maximum(-1e18, x))
    for _ in range(3):
        x = x / (1 + g.sqrt(1 + x * x))
    s = x * x
    return 8 * x * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9)))))


@operation("Asin")
def asin(x: Node) -> Node:
    return 2 * atan.rule(x / (1 + g.sqrt((1 - x) * (1 + x))))


@operation("Acos")
def acos(x: Node) -> Node:
    return math.pi / 2 - asin.rule(x)


@operation("Sinh")
def sinh(x: Node) -> Node:
    return g.tanh(x) * cosh.rule(x)  # a difference of exponentials would cancel near 0


@operation("Cosh")
def cosh(x: Node) -> Node:
    return (g.exp(x) + g.exp(-x)) * 0.5


@operation("Tanh")
def tanh(x: Node) -> Node:
    return g.tanh(x)


@operation("Asinh")
def asinh(x: Node) -> Node:
    sign = g.select(x < 0, -1, 1)
    return sign * g.log(sign * x + g.sqrt(x * x + 1))


@operation("Atanh")
def atanh(x: Node) -> Node:
    return 0.5 * g.log((1 + x) / (1 - x))


@operation("StableSigmoid")
def sigmoid(x: Node) -> Node:
    return g.sigmoid(x)


@operation("HardSigmoid")
def hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    return g.activations.bounded_relu(x * alpha + beta)


@operation("ReLU")
def relu(x: Node) -> Node:
    return g.relu(x)


@operation("LeakyReLU")
def leaky_relu(x: Node, alpha: float = 0.01) -> Node:
    return g.select(x < 0, x * alpha, x)


@operation("PReLU")
def param_relu(alpha: Node, x: Node) -> Node:
    alpha, x = broadcast_together(alpha, x)
    return g.select(x < 0, x * alpha, x)


@operation("ELU")
def elu(x: Node, alpha: float = 1.0) -> Node:
    return g.select(x < 0, (g.exp(g.minimum(0, x)) - 1) * alpha, x)


@operation("SELU")
def selu(x: Node, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Node:
    return elu.rule(x, alpha) * scale


@operation("Softplus")
def softplus(x: Node, steepness: float = 1) -> Node:
    return g.softplus(x) if steepness == 1 else g.softplus(x * steepness) * (1 / steepness)


@operation("Softsign")
def softsign(x: Node) -> Node:
    return x / (1 + abs.rule(x))


@operation("StopGradient")
def stop_gradient(input: Node) -> Node:
    return g.stop_gradient(input)


@operation("StraightThrough")
def straight_through_impl(x: Node) -> Node:
    """Give 1 above 0 and otherwise -1. The gradient passes unchanged where x is from -1 to 1."""
    slope = g.select(x.__abs__() <= 1, x, 0)
    return g.select(x > 0, 1, -1) + (slope - g.stop_gradient(slope))


@operation("ZerosLike")
def zeros_like(x: Node) -> Node:
    return g.broadcast(g.constant(0), x.shape)


@operation("OnesLike")
def ones_like(x: Node) -> Node:
    return g.broadcast(g.constant(1), x.shape)


@operation("Cast")
def cast(node_input: Node, dtype: Any) -> Node:
    check_dtype(dtype)
    return node_input


export_definitions(__name__)
