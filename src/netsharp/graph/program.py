"""Programs, which are what a back end runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from netsharp.forking import cached_property
from netsharp.graph.leaves import Input, State, named_leaves
from netsharp.graph.node import BATCH, Node, batch_axes, require


@dataclass(frozen=True, eq=False)
class Program:
    """A pure function from state and one batch of inputs to outputs and new state."""

    outputs: Mapping[str, Node] = field(default_factory=dict)
    updates: Mapping[Node, Node] = field(default_factory=dict)
    """The value that each piece of state has after the batch."""

    def __post_init__(self) -> None:
        for name, output in self.outputs.items():
            leads = batch_axes(output.shape) == ([0] if output.shape[:1] == (BATCH,) else [])
            require(leads, f"the batch must be the first axis of the output {name!r}, and not be merged")
        for old, new in self.updates.items():
            if not (isinstance(old.op, State) and (old.shape, old.dtype) == (new.shape, new.dtype)):
                require(False, f"{old} cannot be updated to {new}")
        require(len({old.op for old in self.updates}) == len(self.updates), "some state is updated twice")

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *self.updates.keys(), *self.updates.values()]

    @cached_property
    def inputs(self) -> dict[str, Node]:
        return named_leaves(self.roots, Input)

    @cached_property
    def state(self) -> dict[str, Node]:
        return named_leaves(self.roots, State)

    def transformed(self, graph_pass: Callable[[Sequence[Node]], list[Node]]) -> "Program":
        roots = iter(graph_pass(self.roots))
        outputs = {name: next(roots) for name in self.outputs}
        targets = [next(roots) for _ in self.updates]
        return Program(outputs, dict(zip(targets, roots, strict=True)))
