"""Hoisting, or loop-invariant code motion, for the loop over batches.

Work that is the same for every batch, such as packing fixed weights, is done only when the state is set.
"""

from collections.abc import Sequence

from netsharp.backends.native.ir.nests import Buffer, Nest


def hoist(nests: Sequence[Nest]) -> list[Nest]:
    """Gives the nests that can run when the state is set, and moves their buffers to the space "prepared"."""
    updated = {place.buffer for nest in nests for place in nest.writes() if place.buffer.space == "state"}

    def is_fixed(buffer: Buffer) -> bool:
        # A single number is a setting, such as a rate, which the caller may change before every batch.
        is_weight = buffer.space == "state" and bool(buffer.shape) and buffer not in updated
        return is_weight or buffer.space == "prepared"

    for nest in nests:
        if (
            not (nest.loop or any(axis.is_batch for axis in nest.all_axes))
            and all(place.buffer.is_temporary for place in nest.writes())
            and all(is_fixed(load.buffer) for load in nest.reads())
        ):
            for place in nest.writes():
                place.buffer.space = "prepared"
    return [nest for nest in nests if nest.stores[0].place.buffer.space == "prepared"]
