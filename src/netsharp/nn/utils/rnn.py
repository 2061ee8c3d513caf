"""Sequences of different lengths. Shapes are static, so a packed one stays padded, beside its lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph.node import require
from netsharp.nn.functions import where
from netsharp.nn.tensors import Tensor, as_array, as_tensor, expect_range


class PackedSequence(NamedTuple):
    """Values of [batch, time, ...], of which each row's first `lengths` steps are real."""

    padded: Tensor
    lengths: Tensor

    @property
    def mask(self) -> Tensor:
        """Which steps of [batch, time] are real."""
        return Tensor(g.iota(self.padded.shape[1])) < as_tensor(self.lengths).unsqueeze(1)

    def filled(self, value: float) -> Tensor:
        """The values, with this one as the padding."""
        x, mask = as_tensor(self.padded), self.mask
        return where(mask.view(*mask.shape, *[1] * (x.ndim - 2)), x, value).to(x)

    @property
    def data(self) -> NoReturn:
        raise NetsharpError(
            "a packed sequence has no `data`, whose size would depend on the lengths; "
            "use pad_packed_sequence, and a mask or a loss's ignore_index"
        )


def batch_major(x: Tensor, batch_first: bool, features: int | None = None, name: str = "the input") -> Tensor:
    """Sequences as [batch, time, ...]. It refuses to take the batch for time, which would mix the rows."""
    x, axes = as_tensor(x), "batch, time" if batch_first else "time, batch"
    fits = x.ndim > 1 if features is None else x.shape[2:] == (features,)
    hint = "; unsqueeze(-1) adds an axis of one feature" * (x.ndim == 2 and features == 1)
    require(fits, f"{name} must be [{axes}, {features or '...'}], not {list(x.shape)}{hint}")
    require(
        isinstance(x.shape[1 if batch_first else 0], int),
        f"{name} is {list(x.shape)}, but batch_first={batch_first} reads it as [{axes}, ...], so time would "
        f"run over the batch; pass batch_first={not batch_first}",
    )
    return x if batch_first else x.transpose(0, 1)


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The rows may come in any order, whatever `enforce_sorted` says, and may be empty."""
    x, lengths = batch_major(input, batch_first), as_tensor(lengths).long()
    require(lengths.shape == x.shape[:1], f"lengths must be {list(x.shape[:1])}, not {list(lengths.shape)}")
    expect_range(lengths.node, x.shape[1] + 1, "`lengths`")
    # As a lookup, since a model and its exports refuse an index outside the table that it looks up.
    lengths = Tensor(g.gather(g.iota(x.shape[1] + 1), lengths.node))
    # Even a NaN in the padding must not reach a gradient.
    return PackedSequence(PackedSequence(x, lengths).filled(0), lengths)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The values and the lengths. There are as many steps as were packed, even if no row is that long."""
    require(isinstance(sequence, PackedSequence), "this sequence is not packed; see pack_padded_sequence")
    (x, lengths), steps = map(as_tensor, sequence), sequence.padded.shape[1]
    if total_length is not None:
        expect_range(lengths.node, total_length + 1, f"`lengths`, for total_length={total_length},")
        x = Tensor(g.pad(x.node, 1, 0, total_length - steps)) if total_length > steps else x[:, :total_length]
    x = PackedSequence(x, lengths).filled(padding_value)
    return x if batch_first else x.transpose(0, 1), lengths


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pads arrays of [time, ...] to the longest of them, and stacks them. It is for data, not `forward`."""
    arrays = [as_array(x) for x in sequences]
    require(
        padding_side in ("left", "right"), f'padding_side must be "left" or "right", not {padding_side!r}'
    )
    alike = len({x.shape[1:] for x in arrays}) == 1 and all(x.ndim for x in arrays)
    require(alike, "pad_sequence needs some arrays of [time, ...] that differ only in their first axis")
    steps, dtype = (
        max(map(len, arrays)),
        np.result_type(*{x.dtype for x in arrays if x.size} or {arrays[0].dtype}),
    )
    padded = np.full((len(arrays), steps, *arrays[0].shape[1:]), padding_value, dtype)
    for row, x in zip(padded, arrays, strict=True):
        start = steps - len(x) if padding_side == "left" else 0
        row[start : start + len(x)] = x
    return Tensor(padded if batch_first else padded.swapaxes(0, 1))
