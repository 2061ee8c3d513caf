"""Switches that CNTK's programs set before they start."""

# ruff: noqa: F401
# mypy: implicit-reexport

from netsharp.cntk import cntk_py
from netsharp.cntk.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler

set_computation_network_trace_level = set_node_timing = set_checked_mode = cntk_py.no_effect


def force_deterministic(seed: int) -> None:
    cntk_py.set_fixed_random_seed(seed)
