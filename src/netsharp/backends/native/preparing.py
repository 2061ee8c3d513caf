"""Work that is the same for every batch, such as transforming fixed weights, is done when they are set."""

from collections.abc import Sequence

from netsharp.backends.native.nests import Buffer, Nest


def mark_prepared(nests: Sequence[Nest]) -> None:
    """Move the buffers of such nests to the space "prepared"."""
    updated = {place.buffer for nest in nests for place in nest.writes() if place.buffer.space == "state"}

    def is_fixed(buffer: Buffer) -> bool:
        # A single number is a setting, such as a rate, which the caller may change before every batch.
        is_weight = buffer.space == "state" and bool(buffer.shape) and buffer not in updated
        return is_weight or buffer.space in ("constant", "prepared")

    for nest in nests:
        if (
            not any(axis.is_batch for axis in nest.all_axes)
            and all(place.buffer.space == "scratch" for place in nest.writes())
            and all(is_fixed(load.buffer) for load in nest.reads())
        ):
            for place in nest.writes():
                place.buffer.space = "prepared"


def is_preparation(nest: Nest) -> bool:
    return nest.stores[0].place.buffer.space == "prepared"
