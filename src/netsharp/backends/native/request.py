"""What the compiler is asked for, and what it says about the code that it made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from netsharp import graph
from netsharp.backends.native.ir.layout import Layout
from netsharp.graph import Program, graph_to_json
from netsharp.llvm.cache import cache_key, source_digest
from netsharp.llvm.target import Target

DUMP_VARIABLE = "NETSHARP_DUMP"
"""The environment variable that lists the forms of a program to print while it is compiled."""
PREPARE = "prepare"
"""The entry point that runs the hoisted nests. It uses no word of its call but STATE."""
MOST_DENSITY_FOR_SKIPPING = 0.3
"""The share of non-zeros up to which visiting only those is faster than a dense product."""
SOURCES = (Path(graph.__file__).parent, Path(__file__).parent)
"""The packages, besides `llvm`, whose source decides a program's code."""

_Option = TypeVar("_Option")


@dataclass(frozen=True)
class Heuristics:
    """The scheduling choices. They decide only the speed, so tests pass in others to try every schedule."""

    cached_lines: int = 8192
    """About how many lines of one buffer a core's L2 cache keeps."""
    cached_weights: int = 100_000
    weights_to_a_row: int = 3
    """A nest is weight-bound with more weights than the former, and this many for each value of a row."""
    chunk_bytes: int = 512 * 1024
    """Cache blocking takes as many rows at a time as fit in this."""
    large_row: int = 2048
    """Flat rows of fewer elements are not blocked, because they feed products, whose tiles want many rows."""
    large_buffer: int = 100_000
    """Nests that read one buffer of this many elements are fused, so that it is fetched once."""
    least_reused_bytes: int = 1 << 19
    """A smaller shared buffer keeps its place, or its lines would come from whichever core had them last."""
    least_terms_by_rows: int = 16
    """With fewer terms to a row, adding each row's sum to memory costs more than it saves."""
    expressions_worth_a_branch: int = 12
    """From this size on, a concatenation branches round an operand that no lane wants."""
    cycles_worth_partial_sums: int = 1000
    """A cheaper reduction is never split between threads."""
    uses_every_thread: bool = False
    """Whether to use all the threads that were asked for, however small the work and few the cores."""

    def choose(
        self, decision: str, subject: object, best: _Option, options: Callable[[], Iterable[_Option]]
    ) -> _Option:
        """Settles a decision, for which the cost model favours `best` and any of the options is right.

        A subclass may take another option, but must always take the same for the same decision and subject.
        """
        return best

    def either(self, decision: str, subject: object, best: bool) -> bool:
        """Settles a decision between yes and no."""
        return self.choose(decision, subject, best, lambda: (False, True))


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
    heuristics: Heuristics = Heuristics()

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
