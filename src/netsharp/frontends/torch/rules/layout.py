"""Rules for views, copies, joins and indexing."""

from functools import partial
from typing import Any

from netsharp import nn
from netsharp.frontends.torch import rearranging as r
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.frontends.torch.rules.adapters import Rule, as_tensor, broadcast_all, named, one_or_each
from netsharp.nn import shapes
from netsharp.nn.tensors import Tensor


def _same(x: Tensor, *_: Any) -> Tensor:
    return x


VIEWS: dict[str, Rule] = {
    **named(Tensor, "permute transpose swapaxes t unsqueeze expand expand_as narrow detach"),
    **named(r, "select squeeze split chunk unbind unfold diagonal"),
    "alias": _same,
    "slice": r.slice_,
    "split_with_sizes": r.split,
    "unsafe_chunk": r.chunk,
    "swapdims": Tensor.transpose,
    "numpy_T": Tensor.t,
    "mT": lambda x: x.mT,
    "broadcast_to": Tensor.expand,
    "movedim": lambda x, source, destination: Tensor(
        shapes.move_axis(x.node, *map(one_or_each, (source, destination)))
    ),
}
"""Those whose results share the memory of their first argument."""

RESHAPES: dict[str, Rule] = {
    **dict.fromkeys(("view", "reshape", "_unsafe_view"), r.reshape),
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: r.reshape(x, other.shape)),
    **named(r, "flatten unflatten"),
}
"""Those that share it if its strides allow."""

RULES: dict[str, Rule] = {
    **VIEWS,
    **RESHAPES,
    # Copying, joining and indexing
    **dict.fromkeys(
        ("to", "_to_copy", "type_as", "contiguous", "clone", "lift_fresh_copy", "lift_fresh"), _same
    ),
    **dict.fromkeys(("cat", "concat", "concatenate"), r.cat),
    **named(r, "stack repeat repeat_interleave index index_put gather scatter"),
    **named(Tensor, "flip take_along_dim masked_fill"),
    "index_select": lambda x, dim, index: r.index(
        x, [*[None] * (dim % x.ndim), index if isinstance(index, RowPlaces) else index.flatten()]
    ),
    "tile": r.repeat,
    "roll": lambda x, shifts, dims=(): (
        x.roll(shifts, dims) if dims else x.flatten().roll(shifts, 0).view_as(x)
    ),
    "copy": lambda x, source, non_blocking=False: as_tensor(source).expand_as(x),
    "netsharp.set_data": lambda x, new: new,
    "scatter_add": partial(r.scatter, reduce="add"),
    "index_add": lambda x, dim, index, source, alpha=1: r.index_put(
        x, [*[None] * (dim % x.ndim), index], source * alpha, True
    ),
    "slice_scatter": r.with_slice,
    "select_scatter": lambda x, values, dim, at: r.with_slice(
        x, values.unsqueeze(dim), dim, at, at + 1 or None
    ),
    "broadcast_tensors": broadcast_all,
    "where": nn.where,
}
