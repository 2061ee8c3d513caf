"""Settings of the whole process, under the name of CNTK's own low-level module."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class TraceLevel(IntEnum):
    Error = 0
    Warning = 1
    Info = 2


@dataclass
class _Settings:
    seed: int = 0
    seeds_taken: int = 0
    threads: int | None = None
    device: str = "cpu"
    trace_level: TraceLevel = TraceLevel.Warning


SETTINGS = _Settings()


def set_fixed_random_seed(value: int) -> None:
    """Set the seed of the starting weights and the dropout of all that is made from now on."""
    SETTINGS.seed, SETTINGS.seeds_taken = int(value), 0


def next_seed() -> int:
    """Give a new seed. Their order is fixed, so a program draws the same numbers in every run."""
    SETTINGS.seeds_taken += 1
    return (SETTINGS.seed * 1_000_003 + SETTINGS.seeds_taken) % 2**31


def set_max_num_cpu_threads(count: int) -> None:
    """Limit the threads of the code that is compiled from now on."""
    SETTINGS.threads = int(count)


set_max_num_cputhreads = set_max_num_cpu_threads  # as CNTK 2.7 spells it


def set_trace_level(value: TraceLevel) -> None:
    """Keep the level for `get_trace_level`. netsharp writes no trace."""
    SETTINGS.trace_level = TraceLevel(value)


def get_trace_level() -> TraceLevel:
    return SETTINGS.trace_level


def no_effect(*arguments: Any, **options: Any) -> None:
    """Stands for the calls that only tuned or traced CNTK's own machinery."""


force_deterministic_algorithms = no_effect  # results always repeat on one machine with one number of threads
set_computation_network_trace_level = set_gpumemory_allocation_trace_level = no_effect
enable_forward_values_sharing = disable_forward_values_sharing = no_effect
enable_gradient_accumulation_optimization = disable_gradient_accumulation_optimization = no_effect
