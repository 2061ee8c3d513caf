"""Captures a function of PyTorch's tensors with `torch.export`, as one that `nn` can trace."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.torch import hidden_gradients, interpreter
from netsharp.frontends.torch.export import Export, export
from netsharp.frontends.torch.program import Name, Operation, Program, UnsupportedError
from netsharp.frontends.torch.python_state import PythonState, assigned_buffers_copied, refuse_carried_state
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.frontends.torch.static import DEPENDS_ON_ROWS, generalised
from netsharp.nn.context import TRACER, setting
from netsharp.nn.shapes import BatchSize
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import found

_ROWS, _OTHER_ROWS = 37, 41
"""The example's size. Few layers have it, so that a shape which only fits by chance is an error."""


class Twins:
    """The tensor of `nn` that stands for each of PyTorch's. It starts as a copy. Tied weights share it."""

    def __init__(self) -> None:
        self._twins: dict[torch.Tensor, nn.Tensor] = {}

    def __getitem__(self, tensor: torch.Tensor) -> nn.Tensor:
        if tensor not in self._twins:
            learns = tensor.is_floating_point() and (
                isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad
            )
            with setting(TRACER, None):  # It outlasts any trace that is running.
                self._twins[tensor] = (nn.Parameter if learns else nn.Tensor)(as_array(tensor))
        self._twins[tensor].requires_grad = tensor.requires_grad
        return self._twins[tensor]

    def pairs(self) -> list[tuple[torch.Tensor, nn.Tensor]]:
        return list(self._twins.items())

    def named(self, module: torch.nn.Module) -> list[tuple[str, nn.Tensor]]:
        named = [*module.named_parameters(), *module.named_buffers()]
        return [(name, self[tensor]) for name, tensor in named if tensor.numel()]


@dataclass(frozen=True)
class Captured:
    """Inside a trace, it takes and gives `nn`'s tensors where the function had PyTorch's."""

    program: Program
    inputs: Sequence[Name]
    weights: dict[Name, Any]

    def __call__(self, *args: Any) -> Any:
        inputs = dict(zip(self.inputs, found(args, nn.Tensor), strict=True))
        return interpreter.run(self.program, self.weights | inputs)


@contextmanager
def in_mode(module: torch.nn.Module, training: bool | None) -> Iterator[None]:
    """Puts a module in a mode, if one is given, and afterwards each of its parts back in its own."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        if training is not None:
            module.train(training)
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def capture(
    function: Callable[..., Any],
    example: Sequence[Any],
    twins: Twins,
    tensors: Iterable[torch.Tensor] = (),
    *,
    for_training: bool = True,
    is_exact: bool = False,
) -> Captured:
    """Exports `function(*example)`, with the modules that it reaches in their present modes.

    The example's arrays and tensors are batches, of which only the shapes and types matter. The result takes
    any number of rows, unless it `is_exact`. `tensors` are parameters that belong to no module.
    `for_training` refuses what would change the gradients unseen.
    """
    state = PythonState(function)
    parts = torch.nn.ModuleList(state.torch_modules)
    refuse_unready(parts)
    known = [*parts.parameters(), *parts.buffers(), *tensors, *filter(has_memory, state.torch_tensors)]
    if for_training:
        hidden_gradients.refuse_gradient_hooks(parts, known)
    may_carry_state = False

    def once(*arguments: Any) -> Any:
        nonlocal may_carry_state
        before = PythonState(function)  # Here the modules hold the export's stand-ins for their tensors.
        with (
            assigned_buffers_copied(parts),
            hidden_gradients.AutogradWatch() if for_training else nullcontext(),
        ):
            result = function(*arguments)
        before.refuse_draws()
        may_carry_state = before.may_have_changed()
        if for_training:
            hidden_gradients.refuse_custom_gradients(found(result, torch.Tensor))
        return result

    def twice(*arguments: Any) -> Any:
        refuse_carried_state(function, arguments, parts)
        return arguments

    def exported(call: Callable[..., Any], rows: int) -> Export:
        try:
            return export(call, tuple(example), parts, None if is_exact else rows)
        finally:
            state.restore()

    first = exported(once, _ROWS)
    if may_carry_state:
        exported(twice, _ROWS)
    program, stored, weights = first.program, first.stored, dict[Name, Any]()
    if first.is_fixed and not is_exact:
        other = exported(once, _OTHER_ROWS)
        program = generalised(program, other.program)
        weights = _made_from_rows(program, stored, other.stored)

    # A parameter that the function reaches outside its modules comes back as a constant on the same memory.
    own, by_memory = set(known), {_memory(x): x for x in known}
    for name in stored.keys() - weights.keys():
        tensor = stored[name] if stored[name] in own else by_memory.get(_memory(stored[name]), stored[name])
        weights[name] = twins[tensor] if tensor.numel() else None
    return Captured(program, first.inputs, weights)


def has_memory(x: torch.Tensor) -> bool:
    """A capture may leave its stand-ins where the code keeps a result out of sight."""
    return x.layout == torch.strided and not is_fake(x)


def refuse_unready(module: torch.nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise NetsharpError("a TorchScript module cannot be captured; pass the one it was made from")
        if any(map(torch.nn.parameter.is_lazy, part.parameters(recurse=False))):
            raise NetsharpError(f"{type(part).__name__} has no weights yet; call the module on a batch first")


def _memory(tensor: torch.Tensor) -> object:
    if tensor.layout != torch.strided:
        raise UnsupportedError("sparse tensors are not supported; use to_dense()")
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def _made_from_rows(program: Program, ours: dict[Name, Any], theirs: dict[Name, Any]) -> dict[Name, Any]:
    """What stands for the constants that differ between two exports: `range(len(x))`, or a row repeated."""
    made: dict[Name, Any] = {}
    for name, x in ours.items():
        if x is (y := theirs[name]) or x.equal(y):
            continue
        if x.tolist() == list(range(_ROWS)):
            made[name] = RowPlaces()
        elif (
            x.shape[:1] == (_ROWS,)
            and y.shape == (_OTHER_ROWS, *x.shape[1:])
            and (torch.cat([x, y]) == x[0]).all()
        ):
            with setting(TRACER, None):
                made[name], made[row := Name(f"row of {name.name}")] = None, nn.Tensor(as_array(x[0]))
            program.operations.insert(0, Operation("expand", [row, [BatchSize(), *x.shape[1:]]], {}, name))
        else:
            raise UnsupportedError(DEPENDS_ON_ROWS)
    return made
