"""Switches that CNTK's programs set before they start."""

from netsharp.cntk.cntk_py import set_fixed_random_seed


def force_deterministic(seed: int) -> None:
    set_fixed_random_seed(seed)


def set_computation_network_trace_level(level: int) -> None:
    """Do nothing, since netsharp writes no such trace."""
