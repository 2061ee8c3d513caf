"""The calling convention between Python and compiled code. Each entry point takes `(call, worker)`."""

from enum import IntEnum

ENTRY = "run"
FLAG_SPACING = 16
"""The words between two workers' barrier flags. That is two cache lines, which processors fetch together."""


class Call(IntEnum):
    """The 64-bit words of a call. The addresses of the inputs and then of the outputs follow them."""

    STATE = 0
    FLAGS = 1
    YIELD = 2
    SLEEP = 3
    """YIELD and SLEEP are the system's functions, for a worker that has waited long."""
    WORKERS = 4
    """The number of threads in the call. Any number up to the program's parts gives the same bits."""
    FIRST = 5
    STOP = 6
    """The call runs the batches that cover `order[FIRST:STOP]`."""
    SCRATCH = 7
    ORDER = 8


class Job(IntEnum):
    """The words that `launch` takes before those of a call, which end before ORDER."""

    ENTRY = 0
    SCRATCH_EACH = 1
    """If not 0, each worker takes some of the rows, with this many bytes of scratch to itself."""
    POOL = 2
    LEAVE_PYTHON = 3
    ENTER_PYTHON = 4
    MAKE_RESULT = 5
    """These three are the interpreter's functions that release the GIL, take it back, and make an integer."""
    ARRAYS = 6
    ARRAY_COUNT = 7
    """`launch` sets these two from its arguments: the arrays of the order, the inputs and the outputs."""


class Seat(IntEnum):
    """A worker's words in the pool, FLAG_SPACING after the last worker's."""

    STATUS = 0
    """What the worker is doing. The caller is worker 0, whose status says whether the pool is in use."""
    JOB = 1
    LOCK = 2
    """A lock that is held, so that the worker can sleep by asking for it."""
    ACQUIRE = 3
    RELEASE = 4
    YIELD = 5
