"""Settings of the whole process, under the name of CNTK's own low-level module."""

from dataclasses import dataclass


@dataclass
class _Settings:
    seed: int = 0
    seeds_taken: int = 0
    threads: int | None = None
    device: str = "cpu"


SETTINGS = _Settings()


def set_fixed_random_seed(value: int) -> None:
    """Set the seed of the starting weights and the dropout of all that is made from now on."""
    SETTINGS.seed, SETTINGS.seeds_taken = int(value), 0


def next_seed() -> int:
    """Give a new seed. Their order is fixed, so a program draws the same numbers in every run."""
    SETTINGS.seeds_taken += 1
    return (SETTINGS.seed * 1_000_003 + SETTINGS.seeds_taken) % 2**31


def force_deterministic_algorithms() -> None:
    """Do nothing, since results always repeat on one machine with one number of threads."""


def set_max_num_cpu_threads(count: int) -> None:
    """Limit the threads of the code that is compiled from now on."""
    SETTINGS.threads = int(count)
