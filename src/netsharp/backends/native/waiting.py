"""Code in which one thread waits for another."""

from collections.abc import Callable

from netsharp.llvm.builder import INT, Function, Value, Variable, constant
from netsharp.llvm.target import Target

SPINS_BEFORE_YIELDING = 2000
SPINS_BEFORE_SLEEPING = 6000
SPINS_BEFORE_SLEEPING_ON_WINDOWS = 1_000_000
"""Its shortest nap lasts until the clock's next tick, up to 15.6 ms, and the others then wait for the napper.

So they must yield for several ticks, or they too would nap, and hold each other up at every barrier.
"""


def wait_while(
    f: Function, target: Target, condition: Callable[[], Value], yielding: Value, sleeping: Value
) -> None:
    """Spin, then yield, then sleep in short naps. The two values are the system's functions."""
    spins = Variable(constant(0))
    patience = SPINS_BEFORE_SLEEPING_ON_WINDOWS if target.is_windows else SPINS_BEFORE_SLEEPING
    with f.while_(condition, [spins]):
        waited_long = f.compare("gt", spins.value, patience)
        pause(f, target, spins, f.select(waited_long, sleeping, yielding))


def pause(f: Function, target: Target, spins: Variable, giving_way: Value) -> None:
    """One round of a waiting loop, counted in `spins`. Later rounds call `giving_way(1)`."""
    if target.is_x86:
        f.effect(f.call("llvm.x86.sse2.pause", "void"))
    else:
        f.effect(f.call("llvm.aarch64.isb", "void", constant(15, INT)))
    spins.value = f.add(spins.value, 1)
    with f.when(f.compare("gt", spins.value, SPINS_BEFORE_YIELDING)):
        f.effect(f"call void {giving_way.name}(i32 1)")
