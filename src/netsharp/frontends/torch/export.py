"""One call of `torch.export`, with what it takes to make that record the user's code faithfully."""

import builtins
import io
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.proxy import TracerBase

from netsharp.frontends.torch.fx_graphs import program_of
from netsharp.frontends.torch.program import (
    Name,
    Program,
    UnsupportedError,
    calling_line,
    is_users,
    users_line,
)
from netsharp.frontends.torch.static import DEPENDS_ON_ROWS
from netsharp.frontends.torch.substitutes import Constants, Substitutes
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import found, mapped

_FREE_UP_TO = 4096
"""PyTorch bounds the batch for its own kernels' sake. A bound below this comes from the user's code."""
_SYMBOL = re.compile(r"\bs\d+\b")
_ARRAYS = np.ndarray | torch.Tensor
_DEPENDS_ON_VALUES = (
    "Python's flow, a size or a number depends on a tensor's values; use torch.where or a mask in place of "
    "`if`, and leave out int() and float()"
)


@dataclass(frozen=True)
class Export:
    program: Program
    inputs: list[Name]
    stored: dict[Name, Any]
    """The parameters, buffers and constants."""
    is_fixed: bool
    """Whether the batch's size became a plain number, as it does in `range(len(x))` and a few operations."""


def export(
    function: Callable[..., Any], example: tuple[Any, ...], parts: torch.nn.Module, rows: int | None
) -> Export:
    """Exports `function(*example)` with so many rows standing for any number, or else for its very shapes.

    `parts` holds the modules that the function uses.
    """
    results = []

    class Whole(torch.nn.Module):
        def forward(self, *batches: torch.Tensor) -> list[torch.Tensor]:
            for batch in batches[1:] if rows else ():
                torch._check(batch.shape[0] == batches[0].shape[0])  # type: ignore[no-untyped-call]
            with Substitutes(), Constants(), _no_branches_on_rows():
                results.append(function(*_filled(example, batches, _ARRAYS)))
            return found(results, torch.Tensor)

    whole = Whole()
    whole.parts = parts
    batches = tuple(_batch_like(x, parts, rows or len(x)) for x in found(example, _ARRAYS))
    exported = _exported(
        whole, batches, (tuple({0: torch.export.Dim.AUTO} for _ in batches),) if rows else None
    )
    size = exported.graph.find_nodes(op="placeholder")[-1].meta["val"].shape[0]
    bounds = isinstance(size, torch.SymInt) and exported.range_constraints.get(size.node.expr)
    if bounds and (bounds.lower > 2 or bounds.upper < _FREE_UP_TO):
        raise UnsupportedError(DEPENDS_ON_ROWS)
    program, names = program_of(exported.graph, rows or 1)
    targets = dict(zip(names, [spec.target for spec in exported.graph_signature.input_specs], strict=True))
    tensors = exported.state_dict | exported.constants
    return Export(
        replace(program, outputs=_filled(results[0], program.outputs, torch.Tensor)),
        inputs=[name for name, target in targets.items() if target is None],
        stored={name: tensors[target] for name, target in targets.items() if target},
        is_fixed=not bounds,
    )


def _filled(nest: Any, items: Iterable[Any], kind: Any) -> Any:
    pending = iter(items)
    return mapped(lambda _: next(pending), nest, kind)


def _batch_like(example: Any, module: torch.nn.Module, rows: int) -> torch.Tensor:
    """Reals take the type of the weights, and other numbers but bytes are int64, as PyTorch's indices are."""
    weight = next((x for x in module.parameters() if x.is_floating_point()), torch.empty(0))
    dtypes = {"float32": weight.dtype, "int32": torch.int64, "uint8": torch.uint8, "bool": torch.bool}
    dtype = dtypes[str(as_array(example[:0]).dtype)]
    return torch.empty(rows, *example.shape[1:], dtype=dtype, device=weight.device)


def _exported(whole: torch.nn.Module, batches: tuple[Any, ...], shapes: Any) -> torch.export.ExportedProgram:
    try:
        with (
            _quiet(),
            _recurrences_in_one_step(),
            torch.enable_grad(),
            # PyTorch keeps only the frames called `forward`, which would lose the lines of a loss.
            patch.object(TracerBase, "_filter_traceback_frames", _users_frame),
            # A distribution's checks of its arguments would read their values.
            patch.object(torch.distributions.Distribution, "_validate_args", False),
            # An export records `no_grad`, but not `inference_mode`.
            patch.object(torch._C, "_InferenceMode", lambda mode: torch.set_grad_enabled(not mode)),
        ):
            return torch.export.export(whole, batches, dynamic_shapes=shapes, strict=False)
    except UnsupportedError as error:
        raise UnsupportedError(error.reason) from None  # PyTorch's frames would pass for the user's
    except Exception as error:
        line = users_line("".join(traceback.format_tb(error.__traceback__)))
        reason = _SYMBOL.sub("batch", str(error).strip().partition("\n")[0])
        if isinstance(error, GuardOnDataDependentSymNode):
            reason = _DEPENDS_ON_VALUES
        elif "batch" in reason and line and "reduction dim" not in reason:
            reason += "; batches vary in size, so take theirs from x.size(0)"
        raise UnsupportedError(f"torch.export cannot capture {line or 'the module'}: {reason}") from error


@contextmanager
def _no_branches_on_rows() -> Iterator[None]:
    """Refuses the likes of `if len(x) > 1`. An export would take its own example's branch for every batch."""
    length, lines = len, list[str]()

    def is_users_call() -> bool:
        return is_users(sys._getframe(2).f_code.co_filename)

    def symbolic_length(x: Any) -> Any:
        """Python makes a plain number of what `__len__` gives, and a branch on that could not be seen."""
        return x.shape[0] if type(x) is FakeTensor and is_users_call() and x.ndim else length(x)

    def watched(decide: Callable[[Any], bool]) -> Callable[[Any], bool]:
        def watch(value: Any) -> bool:
            result = decide(value)
            if is_users_call():
                test: Any = getattr(value if isinstance(value, torch.SymBool) else value != 0, "node", None)
                # Each input has a symbol for its rows. SymPy settles what holds for any positive number.
                symbols = list(test._expr.free_symbols) if test else []
                if symbols and test._expr.xreplace(dict.fromkeys(symbols, symbols[0])).free_symbols:
                    lines.append(calling_line())
            return result

        return watch

    with (
        patch.object(builtins, "len", symbolic_length),
        patch.object(torch.SymBool, "__bool__", watched(torch.SymBool.__bool__)),
        patch.object(torch.SymInt, "__bool__", watched(torch.SymInt.__bool__)),
    ):
        yield
    if lines:
        raise UnsupportedError(f"at {lines[0]}, {DEPENDS_ON_ROWS}")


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
        text = _SYMBOL.sub("batch", str(warning.message))
        warnings.warn_explicit(text, warning.category, warning.filename, warning.lineno)


def _users_frame(tracer: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in frames if is_users(frame.filename)][-1:])
