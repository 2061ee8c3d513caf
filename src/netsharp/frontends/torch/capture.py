"""Captures a function of PyTorch's tensors with `torch.export`, as one that `nn` can trace."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.proxy import TracerBase

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.torch import interpreter, side_effects
from netsharp.frontends.torch.fx_graphs import program_of
from netsharp.frontends.torch.program import Name, Operation, Program, UnsupportedError, is_users, users_line
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.frontends.torch.static import DEPENDS_ON_ROWS, generalised
from netsharp.frontends.torch.substitutes import Substitutes
from netsharp.nn.context import TRACER, setting
from netsharp.nn.shapes import BatchSize
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import found, mapped

_ROWS, _OTHER_ROWS = 37, 41
"""The example's size. Few layers have it, so that a shape which only fits by chance is an error."""
_FREE_UP_TO = 4096
"""PyTorch bounds the batch for its own kernels' sake. A bound below this is a branch in the user's code."""
_SYMBOL = re.compile(r"\bs\d+\b")
_ARRAYS = np.ndarray | torch.Tensor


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
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Puts a module in evaluation mode, and afterwards each of its parts back in its own."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def capture(
    function: Callable[..., Any],
    example: Sequence[Any],
    twins: Twins,
    modules: Iterable[Any] = (),
    tensors: Iterable[torch.Tensor] = (),
    *,
    for_training: bool = True,
) -> Captured:
    """Exports `function(*example)` for any number of rows, with its `modules` in their present modes.

    The example's arrays and tensors are batches, of which only the shapes and types matter. `tensors` are
    parameters that belong to no module. `for_training` refuses what would change the gradients unseen.
    """
    parts = torch.nn.ModuleList([x for x in (function, *modules) if isinstance(x, torch.nn.Module)])
    refuse_unready(parts)
    known = [*parts.parameters(), *parts.buffers(), *tensors]
    if for_training:
        side_effects.refuse_gradient_hooks(parts, known)
    export = _Export(function, tuple(example), parts, for_training, _ROWS)
    program, stored = export.program, export.stored
    if export.carried:  # A cache is filled by the first call only.
        for attribute in _Export(function, tuple(example), parts, for_training, _ROWS, calls=2).carried:
            raise UnsupportedError(
                f"each call changes {attribute} and the next reads it, which a compiled call would not; "
                "keep it in a buffer, or pass it as an input"
            )
    weights: dict[Name, Any] = {}
    if export.is_fixed:
        other = _Export(function, tuple(example), parts, for_training, _OTHER_ROWS)
        program = generalised(program, other.program)
        weights = _made_from_rows(program, stored, other.stored)

    # A parameter that the function reaches outside its modules comes back as a constant on the same memory.
    own, by_memory = set(known), {_memory(x): x for x in known}
    for name in stored.keys() - weights.keys():
        tensor = stored[name] if stored[name] in own else by_memory.get(_memory(stored[name]), stored[name])
        weights[name] = twins[tensor] if tensor.numel() else None
    return Captured(program, export.inputs, weights)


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


class _Export:
    """One export of a function, for an example with so many rows."""

    def __init__(
        self,
        function: Callable[..., Any],
        example: tuple[Any, ...],
        parts: torch.nn.ModuleList,
        for_training: bool,
        rows: int,
        calls: int = 1,
    ) -> None:
        seen = SimpleNamespace()

        class Whole(torch.nn.Module):
            def forward(self, *batches: torch.Tensor) -> list[torch.Tensor]:
                for batch in batches[1:]:
                    torch._check(batch.shape[0] == batches[0].shape[0])  # type: ignore[no-untyped-call]
                arguments = _filled(example, batches, _ARRAYS)
                with (
                    side_effects.attributes_restored(parts),
                    side_effects.no_other_randomness(),
                    Substitutes(),
                ):
                    for _ in range(calls):
                        with side_effects.carried_attributes(parts) as seen.carried:
                            seen.result = function(*arguments)
                if for_training:
                    side_effects.refuse_custom_gradients(found(seen.result, torch.Tensor))
                return found(seen.result, torch.Tensor)

        whole = Whole()
        whole.parts = parts
        exported = _exported(whole, tuple(_batch_like(x, parts, rows) for x in found(example, _ARRAYS)))
        program, names = program_of(exported.graph, rows)
        targets = [spec.target for spec in exported.graph_signature.input_specs]
        tensors = exported.state_dict | exported.constants
        self.program = replace(program, outputs=_filled(seen.result, program.outputs, torch.Tensor))
        self.inputs = [name for name, target in zip(names, targets, strict=True) if target is None]
        self.stored: dict[Name, Any] = {name: tensors[x] for name, x in zip(names, targets, strict=True) if x}
        self.carried: list[str] = seen.carried
        size = exported.graph.find_nodes(op="placeholder")[-1].meta["val"].shape[0]
        bounds = isinstance(size, torch.SymInt) and exported.range_constraints.get(size.node.expr)
        self.is_fixed = not bounds
        """Whether the batch's size became a plain number, as it does in `len(x)` and in a few operations."""
        if bounds and (bounds.lower > 2 or bounds.upper < _FREE_UP_TO):
            raise UnsupportedError(DEPENDS_ON_ROWS)


def _filled(nest: Any, items: Iterable[Any], kind: Any) -> Any:
    pending = iter(items)
    return mapped(lambda _: next(pending), nest, kind)


def _batch_like(example: Any, module: torch.nn.Module, rows: int) -> torch.Tensor:
    """Reals take the type of the weights, and other numbers but bytes are int64, as PyTorch's indices are."""
    weight = next((x for x in module.parameters() if x.is_floating_point()), torch.empty(0))
    dtypes = {"float32": weight.dtype, "int32": torch.int64, "uint8": torch.uint8, "bool": torch.bool}
    dtype = dtypes[str(as_array(example[:0]).dtype)]
    return torch.empty(rows, *example.shape[1:], dtype=dtype, device=weight.device)


def _exported(whole: torch.nn.Module, batches: tuple[torch.Tensor, ...]) -> torch.export.ExportedProgram:
    shapes = (tuple({0: torch.export.Dim.AUTO} for _ in batches),)
    try:
        with (
            _quiet(),
            _recurrences_in_one_step(),
            torch.enable_grad(),
            # PyTorch keeps only the frames called `forward`, which would lose the lines of a loss.
            patch.object(TracerBase, "_filter_traceback_frames", _users_frame),
            # A distribution's checks of its arguments would read their values.
            patch.object(torch.distributions.Distribution, "_validate_args", False),
        ):
            return torch.export.export(whole, batches, dynamic_shapes=shapes, strict=False)
    except UnsupportedError as error:
        raise UnsupportedError(
            error.reason
        ) from None  # without PyTorch's frames, which would pass for the user's
    except Exception as error:
        line = users_line("".join(traceback.format_tb(error.__traceback__)))
        reason = _SYMBOL.sub("batch", str(error).strip().partition("\n")[0])
        if isinstance(error, GuardOnDataDependentSymNode):
            reason = "Python's flow or a size depends on a tensor's values; use torch.where, or a mask"
        elif "batch" in reason and line and "reduction dim" not in reason:
            reason += "; batches vary in size, so take theirs from x.size(0)"
        raise UnsupportedError(f"torch.export cannot capture {line or 'the module'}: {reason}") from error


@contextmanager
def _recurrences_in_one_step() -> Iterator[None]:
    """An export learns a recurrent layer's shapes by going through every step, at several ms for each."""

    def shapes(x: torch.Tensor, initial: Any, weights: Any, *options: Any) -> tuple[torch.Tensor, ...]:
        # The sums keep the path of the gradients, which is searched for the user's own.
        states, zero = found(initial, torch.Tensor), sum(y.sum() for y in (x, *weights))
        width = states[0].shape[-1] * (2 if options[4] else 1)
        return x.new_empty(*x.shape[:2], width) + zero + states[0].sum(), *(y + zero for y in states)

    with ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            op = getattr(torch.ops.aten, name).input
            stack.enter_context(patch.dict(op.py_kernels, dict.fromkeys(op.py_kernels, shapes)))
            stack.enter_context(patch.dict(op._dispatch_cache, clear=True))
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """An export logs each error, and prints the graph so far, before it raises it. Warnings still show."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("ignore", "The tensor attribute")
            yield
    finally:
        logging.disable(level)
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def _users_frame(tracer: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in frames if is_users(frame.filename)][-1:])
