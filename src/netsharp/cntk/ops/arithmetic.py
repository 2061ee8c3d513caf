"""Element-wise operations on several operands, which are broadcast by NumPy's rule."""

from functools import reduce

from netsharp import graph as g
from netsharp.cntk.operations import broadcast_together, operation
from netsharp.graph import Node

__all__ = [
    "clip",
    "element_and",
    "element_divide",
    "element_max",
    "element_min",
    "element_not",
    "element_or",
    "element_select",
    "element_times",
    "element_xor",
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "log_add_exp",
    "mean",
    "minus",
    "not_equal",
    "per_dim_mean_variance_normalize",
    "plus",
    "pow",
    "sum",
]


def as_number(truth: Node) -> Node:
    return g.cast(truth, "float32")


def quotient(a: Node | float, b: Node) -> Node:
    """0 where b is, in the value and in the gradients."""
    is_zero = g.equal(b, 0)
    return g.select(is_zero, 0, a / g.select(is_zero, 1, b))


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
    """A negative base needs a whole exponent. 0 gives 0, but for 1 at the power 0."""
    known = exponent.operands[0].op if isinstance(exponent.op, g.layout.Reshape) else None
    if isinstance(known, g.leaves.Constant) and known.number in range(1, 9):  # exact, and much cheaper
        return reduce(Node.__mul__, [base] * int(known.number))
    base, exponent = broadcast_together(base, exponent)
    is_zero, parity = g.equal(base, 0), exponent - 2 * g.floor(exponent * 0.5)
    size = g.exp(exponent * g.log(g.select(is_zero, 1, abs(base))))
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
    """For this and the other logical operations, what is above 0 is true."""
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
