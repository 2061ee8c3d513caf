"""Random numbers as a hash of the seed, the step, the row's number and the place in the row.

So they don't depend on the back end, on the threads, or on which other rows share the batch.
"""

from math import prod

from netsharp.graph.elementwise import apply, cast, select
from netsharp.graph.layout import reshape
from netsharp.graph.leaves import batch_input, iota, state
from netsharp.graph.modes import when_training
from netsharp.graph.node import BATCH, Node, Shape

SEED = "training/seed"
STEP = "training/step"
"""The number of steps taken. It and the seed are int32 state."""
ROW_NUMBERS = "training/row numbers"
"""An int32 input: each row's position in the data set."""

_GOLDEN = 0x9E3779B9 - 2**32
_BITS = 24
"""The bits in each random number: as many as a float32 holds exactly."""


def uniform(row_shape: Shape, stream: int, turn: Node | None = None, by_row: bool = True) -> Node:
    """Random numbers from 0 to below 1, as [batch, *row_shape]. Each use needs a `stream` of its own.

    In a loop, the number of its `turn` makes each turn draw anew. Unless they are drawn `by_row`, they have
    no batch axis, and all the rows of a step share them, as they share noise on a weight.
    """
    key = _mixed(_mixed(state(SEED, dtype="int32") + stream * 0x10001 % 2**31) + state(STEP, dtype="int32"))
    if by_row:
        row_keys = _mixed(key + batch_input(ROW_NUMBERS, (), "int32") * _GOLDEN)
        key = reshape(row_keys, (BATCH, *[1] * len(row_shape)))
    places = reshape(iota(prod(row_shape)), row_shape)
    places = (places if turn is None else places + turn * prod(row_shape)) * _GOLDEN
    bits = _mixed(key + places)
    return cast(apply("shift_right", bits, 32 - _BITS), "float32") * 2.0**-_BITS


def dropout(x: Node, rate: Node | float, stream: int) -> Node:
    """In training, each value is dropped with this chance, and the rest grow to keep the mean."""
    return when_training(select(uniform(x.shape[1:], stream) < rate, 0, x * (1 / (1 - rate))), x)


def _mixed(x: Node) -> Node:
    """The finaliser of MurmurHash3: each bit of x changes half the bits of the result."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = apply("xor", x, apply("shift_right", x, shift)) * (factor - 2**32)
    return apply("xor", x, apply("shift_right", x, 16))
