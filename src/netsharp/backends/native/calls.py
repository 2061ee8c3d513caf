"""What Python and the compiled code agree on. The entry point is `run(call, worker)`."""

import json
from dataclasses import asdict, dataclass
from enum import IntEnum

from netsharp.backends.native.layout import Layout, Panels

ENTRY = "run"
FLAG_SPACING = 16
"""Words between two workers' barrier flags: two cache lines, since processors fetch lines in pairs."""


class Call(IntEnum):
    """The 64-bit words of a call. The addresses of the inputs and then of the outputs follow them."""

    FIRST = 0
    STOP = 1
    """The call runs the batches that cover `order[FIRST:STOP]`."""
    ORDER = 2
    STATE = 3
    SCRATCH = 4
    WORKERS = 5
    """Any number up to the program's parts gives the same bits."""
    FLAGS = 6
    YIELD = 7
    SLEEP = 8
    """Two of the system's functions, for a worker that has waited long."""
    ABANDONED = 9
    """Set when a worker will never arrive, after Ctrl-C say. The others then pass every barrier."""


@dataclass(frozen=True)
class Manifest:
    """What running compiled code needs to know about it."""

    parts: int
    state_bytes: int
    scratch_bytes: int
    cycles: float
    slots: dict[str, tuple[int, Layout]]
    """The byte offset and layout of each piece of state that the code uses."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: bytes) -> "Manifest":
        fields = json.loads(text)
        slots = {name: (offset, _layout(**layout)) for name, (offset, layout) in fields.pop("slots").items()}
        return Manifest(**fields, slots=slots)


def _layout(padded: list[int], panels: dict[str, int] | None, order: list[int]) -> Layout:
    return Layout(tuple(padded), Panels(**panels) if panels else None, tuple(order))
