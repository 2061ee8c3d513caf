"""A function's values and gradients. These are the methods of `Function` that run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from netsharp import graph as g
from netsharp.backends.devices import require_torch
from netsharp.cntk.cntk_py import next_seed
from netsharp.cntk.core.execution import Executable, SizedExecutable, executable_for
from netsharp.cntk.core.functions import Function, as_variable, as_variables, operation
from netsharp.cntk.core.lowering import Lowering, read_results
from netsharp.cntk.core.rules import as_result, broadcast_together
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.variables import Variable, input_variable
from netsharp.graph import Array, Node, Program
from netsharp.graph.random import SEED

if TYPE_CHECKING:
    import torch
Variables = tuple[Variable, ...]


def evaluate(
    function: Function, arguments: Any = None, outputs: Any = None, device: Any = None, as_numpy: bool = True
) -> Any:
    """Compute the function's value as an array, or for several outputs a dictionary of arrays."""
    _check_as_numpy(as_numpy)
    wanted = function.outputs if outputs is None else as_variables(outputs)
    return _unwrapped(_values(function, wanted, arguments))


def gradients(
    function: Function,
    at: Any,
    wrt: Any = None,
    outputs: Any = None,
    device: Any = None,
    as_numpy: bool = True,
    grad_root: Variable | None = None,
) -> Any:
    """The gradients of the sum of the output's values. With `outputs`, it also gives their values."""
    _check_as_numpy(as_numpy)
    sources = tuple(x for x in function.arguments if x.needs_gradient) if wrt is None else as_variables(wrt)
    if not sources:
        raise call_error("no input has needs_gradient=True; name the variables in `wrt`")
    root, seed = as_variable(function if grad_root is None else grad_root), next_seed()
    found = _unwrapped(_gradients(function, (root,), sources, at, seed))
    return (found, _unwrapped(_values(function, as_variables(outputs), at, seed))) if outputs else found


@dataclass(frozen=True)
class ForwardState:
    """What `backward` needs in order to repeat a forward pass."""

    arguments: Any
    seed: int


def forward(
    function: Function,
    arguments: Any,
    outputs: Any = None,
    keep_for_backward: Any = None,
    device: Any = None,
    as_numpy: bool = True,
) -> tuple[ForwardState | None, dict[Variable, Array]]:
    """Compute the outputs, and with `keep_for_backward` also the state that `backward` takes."""
    _check_as_numpy(as_numpy)
    wanted = function.outputs if outputs is None else as_variables(outputs)
    state = ForwardState(arguments, next_seed()) if keep_for_backward else None
    return state, _values(function, wanted, arguments, state.seed if state else None)


def backward(
    function: Function,
    state: ForwardState,
    root_gradients: Mapping[Variable, Any],
    variables: Iterable[Variable],
    as_numpy: bool = True,
) -> dict[Variable, Array]:
    """The gradients for `variables`, given those of the outputs of a `forward` call."""
    _check_as_numpy(as_numpy)
    given = state.arguments
    at = dict(given) if isinstance(given, Mapping) else dict.fromkeys(function.arguments[:1], given)
    roots = as_variables(root_gradients)
    at |= {_weight_name(index): data for index, data in enumerate(root_gradients.values())}
    return _gradients(function, roots, as_variables(variables), at, state.seed, is_weighted=True)


def to_torch(function: Function) -> torch.nn.Module:
    """Make a PyTorch module with copies of the weights. It takes a batch for each input, in their order."""
    require_torch("to_torch")
    from netsharp.backends.pytorch.lowering import as_module

    lowered = Lowering([function.output])
    if not all(x.has_batch_axis for x in function.arguments):
        refuse("to_torch of a function with an input that has no batch axis")
    if lowered.sequences:
        refuse("to_torch of a function of sequences")
    (output,) = g.for_prediction([as_result(lowered[function.output])])
    return as_module(output, {name: x.current() for name, x in lowered.stored.items()})


def _check_as_numpy(as_numpy: bool) -> None:
    if not as_numpy:
        refuse("as_numpy=False", "results are always NumPy arrays")


def _unwrapped(values: dict[Variable, Array]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values


def _values(
    function: Function, wanted: Variables, arguments: Any, seed: int | None = None
) -> dict[Variable, Array]:
    """Compute the wanted values: as in training if there is a seed, and otherwise as in prediction."""

    def build(lowered: Lowering) -> Program:
        program = Program(lowered.results(wanted), lowered.assigned)
        return program.transformed(g.for_prediction if seed is None else lambda x: g.for_training(x)[0])

    key = (wanted, seed is None)
    if key not in function.executables:
        function.executables[key] = executable_for(Lowering(wanted, within=function), build)
    return _run(function.executables[key], wanted, arguments, seed)


@operation("ElementTimes")
def _weighted(x: Node, weights: Node) -> Node:
    return Node.__mul__(*broadcast_together(x, weights))


def _gradients(
    function: Function, roots: Variables, sources: Variables, at: Any, seed: int, is_weighted: bool = False
) -> dict[Variable, Array]:
    def build(lowered: Lowering) -> Program:
        for x in sources:
            if x.is_output or x not in lowered.nodes:
                raise call_error(f"{x} is not an input or a parameter of the function")
        total = sum((g.reduce_sum(lowered[x]) for x in terms), g.constant(0))
        others = lowered.bookkeeping(sources)
        (total, *values), _ = g.for_training([total, *others.values()])
        nodes = g.gradients(total, [lowered.nodes[x] for x in sources])
        return Program(
            {str(at): node for at, node in enumerate(nodes)} | dict(zip(others, values, strict=True))
        )

    key = (roots, sources, is_weighted)
    if key not in function.executables:
        terms = [
            _weighted(x, input_variable(x.shape, dynamic_axes=x.dynamic_axes, name=_weight_name(index)))
            if is_weighted
            else x
            for index, x in enumerate(roots)
        ]
        function.executables[key] = executable_for(Lowering(terms, within=function), build, dense=sources)
    return _run(function.executables[key], sources, at, seed)


def _weight_name(index: int) -> str:
    return f"root gradient {index}"


def _run(
    executable: Executable | SizedExecutable, keys: Variables, arguments: Any, seed: int | None
) -> dict[Variable, Array]:
    if executable.is_random:
        executable.write({SEED: next_seed() if seed is None else seed})
    return read_results(executable.run(*executable.feed(arguments)), keys)
