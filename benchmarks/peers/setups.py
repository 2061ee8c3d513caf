"""The ways to run a peer. No one way is fastest on every net, so each choice is a switch to be tried."""

from itertools import combinations
from typing import NamedTuple

from benchmarks.layers import Convolution, MaxPool, MeanPool
from benchmarks.networks import Net
from benchmarks.peers import PEERS

ONE_THREAD = "one thread"
EIGEN = "Eigen"
"""The other of JAX's two matrix libraries."""
PATCHES = "patches"
"""JAX convolves by copying the windows into a matrix, as it always does in a scan."""
REDUCE_WINDOW = "reduce_window"
"""JAX pools with it, in place of the maximum of a reshaped array or of slices."""
CHANNELS_FIRST = "channels first"
GROUPED = "grouped"
"""A depthwise layer is a grouped convolution, in place of a full one with a block-diagonal kernel."""

SLOW_TO_START = "torch.compile"
"""From a cold start, it compiles for longer than the others train."""

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_ARENA_MAX": "1"}
"""Without these variables glibc hands large arrays back after each step, and the next one faults them in."""


class Setup(NamedTuple):
    peer: str
    switches: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.peer} ({', '.join(sorted(self.switches))})" if self.switches else self.peer

    @property
    def library(self) -> str:
        return PEERS[self.peer][0]

    @property
    def environment(self) -> dict[str, str]:
        """Thread pools take their size when the process starts."""
        from benchmarks.machine import CORES  # the timed scripts import this file, and shouldn't pay for that

        pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC")
        return dict.fromkeys(pools, "1" if ONE_THREAD in self.switches else str(CORES))


def switches_for(peer: str, net: Net) -> list[str]:
    library = PEERS[peer][0]
    applies = {
        GROUPED: any(isinstance(layer, Convolution) and layer.depthwise for layer in net.layers),
        CHANNELS_FIRST: library == "torch" and net.convolves,
        PATCHES: peer == "jax.jit" and net.convolves,
        REDUCE_WINDOW: library == "jax"
        and any(isinstance(layer, MaxPool | MeanPool) for layer in net.layers),
        EIGEN: library == "jax",
        ONE_THREAD: True,
    }
    return [switch for switch, wanted in applies.items() if wanted]


def every_setup(peer: str, net: Net) -> list[Setup]:
    switches = switches_for(peer, net)
    sizes = range(len(switches) + 1)
    return [Setup(peer, frozenset(chosen)) for size in sizes for chosen in combinations(switches, size)]
