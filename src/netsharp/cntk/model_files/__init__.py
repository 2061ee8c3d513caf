"""Reading the model files that CNTK itself wrote. See docs/cntk-models.md.

`v1.py` and `v2.py` parse a file into a `SavedGraph`. `builder.py` makes a function of that, with one rule for
each operation from `rules.py`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from netsharp.cntk.core.functions import Function, combine
from netsharp.cntk.model_files.builder import build
from netsharp.cntk.model_files.saved_graph import (
    MOST_OUTPUTS,
    SavedGraph,
    Unsupported,
    named,
    without_losses,
    without_own_losses,
)
from netsharp.cntk.model_files.v1 import read_v1
from netsharp.cntk.model_files.v2 import read_v2
from netsharp.cntk.variables import Variable
from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph.node import require
from netsharp.model.file import CNTK_V1_START
from netsharp.model.graph_file import checking

_MOST_BYTES = 4 << 30


def read_function(source: Path | bytes, output: str | Sequence[str] | None = None) -> Function:
    """Load the nodes that `output` names, or else the file's own outputs without its losses."""
    with _opened(source) as saved:
        if output:
            names = [output] if isinstance(output, str) else output
            outputs = build(saved, [named(saved, name) for name in names])
        else:
            outputs = without_own_losses(build(saved, without_losses(saved)))
    return outputs[0] if len(outputs) == 1 and isinstance(outputs[0], Function) else combine(outputs)


def read_groups(path: Path) -> dict[str, list[Variable]]:
    """Load a v1 file's whole network, by groups such as "CriterionNodes". Losses are minibatch sums."""
    with _opened(path) as saved:
        groups = {**saved.groups, "OutputNodes": saved.groups.get("OutputNodes") or without_losses(saved)}
        uids = [uid for group in groups.values() for uid in group]
        made = dict(zip(uids, build(saved, uids), strict=True))
    return {name: [made[uid] for uid in group] for name, group in groups.items()}


@contextmanager
def _opened(source: Path | bytes) -> Iterator[SavedGraph]:
    """Parse a file, and name it in any error from here or from the `with` block."""
    content, title = (source, "the model") if isinstance(source, bytes) else (_content(source), source)
    try:
        saved = (read_v1 if content.startswith(CNTK_V1_START) else read_v2)(content)
        require(0 < len(saved.outputs) <= MOST_OUTPUTS, f"it has {len(saved.outputs):,} outputs")
        yield saved
    except Unsupported as error:
        raise NetsharpError(f"{title} {error}") from None
    except ShapeError as error:
        raise NetsharpError(f"{title} is not a sound CNTK model: {error}") from None


def _content(path: Path) -> bytes:
    with checking(path):
        if (size := path.stat().st_size) > _MOST_BYTES:
            raise NetsharpError(f"{path} has {size:,} bytes, and the limit is {_MOST_BYTES >> 30} GiB")
        return path.read_bytes()
