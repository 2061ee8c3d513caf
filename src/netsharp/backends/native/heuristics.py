"""The thresholds and decisions of scheduling, gathered in one object that every pass is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

MOST_DENSITY_FOR_SKIPPING = 0.3
"""The share of non-zeros up to which visiting only those is faster than a dense product."""
_Option = TypeVar("_Option")


@dataclass(frozen=True)
class Heuristics:
    """The scheduling choices. They decide only the speed, so tests pass in others to try every schedule."""

    cached_lines: int = 8192
    """About how many lines of one buffer a core's L2 cache keeps."""
    cached_weights: int = 100_000
    """A nest with no more weights than this is never weight-bound."""
    weights_to_a_row: int = 3
    """Nor is a nest with no more weights than this for each value of a row."""
    chunk_bytes: int = 512 * 1024
    """Cache blocking takes as many rows at a time as fit in this."""
    chunk_to_weights: float = 2
    """Or as fit in so many times the size of the weights that they meet."""
    small_stage: float = 0.01
    """Up to this share of their cycles, a stage that prefers many rows joins those that are blocked."""
    large_row: int = 2048
    """Flat rows of fewer elements are not blocked, because they feed products, whose tiles want many rows."""
    large_buffer: int = 100_000
    """Nests that read one buffer of this many elements are fused, so that it is fetched once."""
    large_image: int = 8192
    """From this many elements on, a value is computed straight into its padded buffer."""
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

        The decisions are "sparse update", "rows last", "winograd", "sum by lines", "packing", "pad round",
        "tile width", "data parallel" and "parallelisation". A subclass may take another option, but always
        the same for the same subject.
        """
        return best

    def either(self, decision: str, subject: object, best: bool) -> bool:
        """Settles a decision between yes and no."""
        return self.choose(decision, subject, best, lambda: (False, True))
