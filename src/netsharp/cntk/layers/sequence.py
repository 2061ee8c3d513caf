"""The layers that run a step function along a sequence, or look along one."""

from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.core.functions import Function, close_loops, layer_of, trace
from netsharp.cntk.default_options import takes_defaults
from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.ops import sequence
from netsharp.cntk.variables import Variable, placeholder


def _as_function(given: Any, what: str) -> Function:
    if not callable(given):
        raise call_error(f"{what} must be a function, not {given!r:.80}")
    return given if isinstance(given, Function) else trace(given)


def _step(step_function: Any) -> Function:
    step = _as_function(step_function, "a recurrence's step")
    if len(step.signature) != len(step.outputs) + 1:
        counts = f"takes {len(step.signature)} and gives {len(step.outputs)}"
        raise call_error(
            f"a step takes its states and one input, and gives the new states; this one {counts}"
        )
    return step


def _states(
    step: Function, initial: Any, x: Variable, go_backwards: bool, all_of_them: bool
) -> list[Variable]:
    """The sequence of each state, or only of the first."""
    count = len(step.outputs)
    given = initial if isinstance(initial, tuple) else (initial,)
    if len(given) not in (1, count):
        raise call_error(f"the step has {count} states, but initial_state has {len(given)}")
    later = [placeholder() for _ in range(count)]
    pairs = zip(later, given * (count // len(given)), strict=True)
    states = step(*(sequence.delay(y, start, -1 if go_backwards else 1) for y, start in pairs), x).outputs
    close_loops(dict(zip(later, states, strict=True)))
    return list(states if all_of_them else states[:1])


@takes_defaults("go_backwards", "initial_state")
def Recurrence(
    step_function: Any,
    go_backwards: bool = False,
    initial_state: Any = 0,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Run a step (*states, x) -> states along a sequence, and give the sequence of its first state."""
    x = placeholder(name="x")
    states = _states(_step(step_function), initial_state, x, go_backwards, return_full_state)
    return layer_of(states, [x], "Recurrence", name)


@takes_defaults("go_backwards")
def RecurrenceFrom(
    step_function: Any, go_backwards: bool = False, return_full_state: bool = False, name: str = ""
) -> Function:
    """Like `Recurrence`, but the layer takes the initial states, and then the sequence."""
    step, x = _step(step_function), placeholder(name="x")
    initial = tuple(placeholder(name=y.name) for y in step.signature[:-1])
    return layer_of(
        _states(step, initial, x, go_backwards, return_full_state), [*initial, x], "Recurrence", name
    )


@takes_defaults("go_backwards", "initial_state")
def Fold(
    folder_function: Any,
    go_backwards: bool = False,
    initial_state: Any = 0,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Like `Recurrence`, but give only the final state."""
    x, final = placeholder(name="x"), sequence.first if go_backwards else sequence.last
    states = _states(_step(folder_function), initial_state, x, go_backwards, return_full_state)
    return layer_of([final(y) for y in states], [x], "Fold", name)


def UnfoldFrom(
    generator_function: Any, until_predicate: Any = None, length_increase: float = 1, name: str = ""
) -> Function:
    """Generate a sequence by state -> (output, state), or by a function whose output is its state.

    The layer takes the initial state, and a sequence whose length times `length_increase` is the limit.
    """
    generator = _as_function(generator_function, "the generator")
    if len(generator.signature) != 1 or len(generator.outputs) > 2:
        raise call_error("a generator takes its state, and gives an output or (output, state)")
    initial, like, later = (
        placeholder(name="initial_state"),
        placeholder(name="dynamic_axes_like"),
        placeholder(),
    )
    steps: Variable = like
    if length_increase != 1:
        steps = sequence._where(sequence.broadcast_as(length_increase, like), length_increase)
    results = generator(sequence.past_value(later, initial)).outputs
    close_loops({later: sequence.broadcast_as(results[-1], steps)})
    output = results[0]
    if until_predicate is not None:
        has_ended = sequence.past_value(_as_function(until_predicate, "until_predicate")(output))
        output = sequence.gather(output, Recurrence(ops.element_min, False, 1)(1 - has_ended))
    return layer_of(output, [initial, like], "UnfoldFrom", name)


@takes_defaults("initial_state")
def Delay(T: int = 1, initial_state: Any = 0, name: str = "") -> Function:
    """Give the value of `T` steps before, or for a negative `T` after."""
    x = placeholder(name="x")
    return layer_of(sequence.delay(x, initial_state, T), [x], "Delay", name)


@takes_defaults("go_backwards")
def PastValueWindow(window_size: int, axis: Any, go_backwards: bool = False, name: str = "") -> Function:
    """Lay a sequence's last steps along an axis, the latest first. Also give 1 for each step that exists."""
    x, final = placeholder(name="x"), sequence.first if go_backwards else sequence.last

    def window(y: Variable, name: str) -> Function:
        steps = [final(sequence.delay(y, 0, -age if go_backwards else age)) for age in range(window_size)]
        return ops.splice(*steps, axis=axis, name=name)

    return layer_of(
        [window(x, "value"), window(sequence.broadcast_as(1, x), "valid")], [x], "PastValueWindow", name
    )


export_definitions(__name__)
