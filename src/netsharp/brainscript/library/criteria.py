"""Losses and metrics. Each takes the labels first, and gives one sum for the whole minibatch."""

from math import prod

import netsharp.cntk as C
from netsharp.brainscript.language.values import show_shape
from netsharp.brainscript.library.operations import python_axis
from netsharp.brainscript.library.registry import builtin
from netsharp.cntk import Variable
from netsharp.cntk.ops.legacy import fitted, on_one_axis, total
from netsharp.frontends.diagnostics import Code, Mistake


def _flat(labels: Variable, output: Variable) -> tuple[Variable, Variable]:
    """Flatten both, and give them in the order of the layers API, which takes the output first."""
    size = prod(output.shape)
    if prod(labels.shape) != size:
        message = f"the labels are {show_shape(labels.shape)}, but the output is {show_shape(output.shape)}"
        raise Mistake(Code.SIZE, message, "give the last layer the size of the labels")
    output, labels = on_one_axis([output, labels])
    return fitted(output, (size,)), fitted(labels, (size,))


def _check_order(labels: Variable, output: Variable) -> None:
    if output.is_input and not labels.is_input:
        raise Mistake(Code.TYPE, "the labels must come first, and then the output", "swap the two arguments")


@builtin("CrossEntropyWithSoftmax")
def cross_entropy_with_softmax(labels: Variable, output: Variable, *, axis: int = 0) -> Variable:
    _check_order(labels, output)
    if axis:
        return C.cross_entropy_with_softmax(output, labels, python_axis(axis))
    return total(C.cross_entropy_with_softmax(*_flat(labels, output)))


@builtin("CrossEntropy")
def cross_entropy(labels: Variable, probabilities: Variable) -> Variable:
    _check_order(labels, probabilities)
    p, y = _flat(labels, probabilities)
    return -total(y * C.log(p))


@builtin("SquareError")
def square_error(labels: Variable, output: Variable) -> Variable:
    return total(C.squared_error(*_flat(labels, output)))


@builtin("Logistic")
def logistic(labels: Variable, probabilities: Variable) -> Variable:
    _check_order(labels, probabilities)
    return total(C.binary_cross_entropy(*_flat(labels, probabilities)))


@builtin("WeightedLogistic")
def weighted_logistic(labels: Variable, probabilities: Variable, weights: Variable) -> Variable:
    _check_order(labels, probabilities)
    return C.weighted_binary_cross_entropy(*_flat(labels, probabilities), _flat(weights, probabilities)[1])


@builtin("ClassificationError", "ErrorPrediction")
def classification_error(labels: Variable, output: Variable, *, top_n: int = 1, axis: int = 0) -> Variable:
    _check_order(labels, output)
    if axis:
        return C.classification_error(output, labels, C.Axis(python_axis(axis)), top_n)
    return total(C.classification_error(*_flat(labels, output), topN=top_n))


@builtin("MatrixL1Reg")
def l1_norm(x: Variable) -> Variable:
    return total(C.abs(x))


@builtin("MatrixL2Reg")
def l2_norm(x: Variable) -> Variable:
    return C.sqrt(total(x * x))
