"""Attaches the methods of `Variable` and `Function` that need the modules above those classes.

`x + y` is a call of `ops.plus`, and `z.save(path)` one of `files`, yet both modules are built on the classes.
So the classes only declare such methods, and this module fills them in. The package's `__init__` imports it,
which Python runs before any submodule, so they are always there.
"""

from netsharp.cntk import files, ops
from netsharp.cntk.core import evaluation
from netsharp.cntk.core.functions import Function, Operation
from netsharp.cntk.errors import refuse
from netsharp.cntk.logging import graph
from netsharp.cntk.train import sessions
from netsharp.cntk.variables import Operator, Variable


def _operator(operation: Operation) -> Operator:
    return lambda *operands: operation(*operands)


def _operator_pair(operation: Operation) -> tuple[Operator, Operator]:
    """A binary operator, and its reflection for when the variable is on the right."""
    return _operator(operation), lambda right, left: operation(left, right)


def _repr_svg_(function: Function) -> str | None:
    """The diagram that a notebook shows."""
    from netsharp.cntk.diagram import sketch_of_function
    from netsharp.views.diagram import diagram_file

    boxes = sketch_of_function(function)
    return diagram_file(boxes) if len(boxes) > 1 else None


Variable.__add__, Variable.__radd__ = _operator_pair(ops.plus)
Variable.__sub__, Variable.__rsub__ = _operator_pair(ops.minus)
Variable.__mul__, Variable.__rmul__ = _operator_pair(ops.element_times)
Variable.__truediv__, Variable.__rtruediv__ = _operator_pair(ops.element_divide)
Variable.__matmul__, Variable.__rmatmul__ = _operator_pair(ops.times)
Variable.__pow__, Variable.__rpow__ = _operator_pair(ops.pow)
Variable.__neg__, Variable.__abs__ = _operator(ops.negate), _operator(ops.abs)
Variable.__getitem__ = _operator(ops.subscript)

Function.eval, Function.grad = evaluation.evaluate, evaluation.gradients
Function.forward, Function.backward = evaluation.forward, evaluation.backward
Function.to_torch = evaluation.to_torch
Function.find_by_name, Function.find_all_with_name = graph.find_by_name, graph.find_all_with_name
Function.train, Function.test = sessions.train, sessions.test
Function.save, Function.restore = files.save_model, files.restore
Function.load = staticmethod(files.load_model)
Function.set_attribute = lambda *given: refuse("set_attribute", "build the network with the new value")
Function._repr_svg_ = _repr_svg_
