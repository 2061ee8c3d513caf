"""What the compiler is asked for, and what it says about the code that it made."""

from dataclasses import dataclass, field
from pathlib import Path

from netsharp import graph
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.layout import Layout
from netsharp.graph import Program, graph_to_json
from netsharp.llvm.cache import cache_key, source_digest
from netsharp.llvm.target import Target

DUMP_VARIABLE = "NETSHARP_DUMP"
"""The environment variable that lists the forms of a program to print while it is compiled."""
PREPARE = "prepare"
"""The entry point that runs the hoisted nests. It uses no word of its call but STATE."""
SOURCES = (Path(graph.__file__).parent, Path(__file__).parent)
"""The packages, besides `llvm`, whose source decides a program's code."""


@dataclass(frozen=True)
class Request:
    """Everything that decides a program's machine code."""

    program: Program
    capacity: int
    """The most rows in a batch."""
    most_parts: int
    """The most parts that a batch's work may be divided into, for as many threads."""
    sparse_inputs: tuple[str, ...]
    """The names of the inputs that are mostly zeros."""
    target: Target
    prepares: bool = False
    """Whether the caller will run PREPARE, which writes to the state's memory."""
    heuristics: Heuristics = field(default_factory=Heuristics)

    def key(self) -> str:
        facts = [
            graph_to_json(self.program.roots),
            list(self.program.outputs),
            [self.capacity, self.most_parts, self.sparse_inputs, self.prepares, repr(self.heuristics)],
            list(map(source_digest, SOURCES)),
        ]
        return cache_key(facts, self.target)


@dataclass(frozen=True)
class Manifest:
    """What the runtime needs to know about compiled code."""

    parts: int
    capacity: int
    independent_rows: bool
    """Whether rows affect neither each other nor the state, so that threads can take some rows each."""
    state_bytes: int
    scratch_bytes: int
    cycles: float
    """An estimate of one batch's time."""
    slots: dict[str, tuple[int, Layout]]
    """The byte offset and layout of each piece of state that the code uses."""
    prepared_from: list[str]
    """The names of the state that the hoisted nests read. PREPARE must run after any of it changes."""
