"""What Python and the compiled code agree on. Each entry point takes `(call, worker)`."""

import json
from dataclasses import asdict, dataclass
from enum import IntEnum

from netsharp.backends.native.layout import Layout, Panels

ENTRY = "run"
PREPARE = "prepare"
"""Computes what depends only on state that no batch changes. It uses no word of the call but STATE."""
FLAG_SPACING = 16
"""Words between two workers' barrier flags: two cache lines, since processors fetch lines in pairs."""


class Call(IntEnum):
    """The 64-bit words of a call. The addresses of the inputs and then of the outputs follow them."""

    STATE = 0
    FLAGS = 1
    YIELD = 2
    SLEEP = 3
    """Two of the system's functions, for a worker that has waited long. One worker never waits."""
    WORKERS = 4
    """Any number up to the program's parts gives the same bits."""
    FIRST = 5
    STOP = 6
    """The call runs the batches that cover `order[FIRST:STOP]`."""
    SCRATCH = 7
    ORDER = 8


@dataclass(frozen=True)
class Manifest:
    """What running compiled code needs to know about it."""

    parts: int
    capacity: int
    rows_apart: bool
    """Whether rows affect neither each other nor the state, so that threads can take some rows each."""
    state_bytes: int
    scratch_bytes: int
    cycles: float
    slots: dict[str, tuple[int, Layout]]
    """The byte offset and layout of each piece of state that the code uses."""
    prepared_from: list[str]
    """The state after a change to which PREPARE must run."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: bytes) -> "Manifest":
        fields = json.loads(text)
        slots = {name: (offset, _layout(**layout)) for name, (offset, layout) in fields.pop("slots").items()}
        return Manifest(**fields, slots=slots)


def _layout(padded: list[int], panels: dict[str, int] | None, order: list[int]) -> Layout:
    return Layout(tuple(padded), Panels(**panels) if panels else None, tuple(order))


class Job(IntEnum):
    """The words that `launch` takes before those of a call, which end before ORDER."""

    ENTRY = 0
    SCRATCH_EACH = 1
    """If not 0, each worker takes some of the rows, with this many bytes of scratch to itself."""
    POOL = 2
    LEAVE_PYTHON = 3
    ENTER_PYTHON = 4
    MAKE_RESULT = 5
    """Three of the interpreter's functions."""
    ARRAYS = 6
    ARRAY_COUNT = 7
    """Set by `launch` from its arguments: NumPy's objects for the order, the inputs and the outputs."""


class Seat(IntEnum):
    """A worker's words in the pool, FLAG_SPACING after the last worker's."""

    STATUS = 0
    """The caller is worker 0, and there this says whether there is a caller."""
    JOB = 1
    LOCK = 2
    """Held, so that the worker can sleep by asking for it."""
    ACQUIRE = 3
    RELEASE = 4
    YIELD = 5
