"""CNTK's profiler timed the parts of its own engine, so here its calls do nothing."""

from netsharp.cntk.cntk_py import no_effect

start_profiler = stop_profiler = enable_profiler = disable_profiler = no_effect
