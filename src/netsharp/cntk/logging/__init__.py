"""Progress reports, and searching a network."""

# ruff: noqa: F401
# mypy: implicit-reexport

from netsharp.cntk.cntk_py import TraceLevel, get_trace_level, set_trace_level
from netsharp.cntk.logging.graph import (
    depth_first_search,
    find_all_with_name,
    find_by_name,
    find_by_uid,
    get_node_outputs,
    plot,
)
from netsharp.cntk.logging.progress_print import (
    ProgressPrinter,
    ProgressWriter,
    TrainingSummaryProgressCallback,
    log_number_of_parameters,
)
from netsharp.cntk.logging.tensorboard import TensorBoardProgressWriter
