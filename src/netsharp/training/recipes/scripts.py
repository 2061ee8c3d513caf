"""Finding the script that a user means by `net`."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script, read_script
from netsharp.model.file import is_from_cntk

ScriptSource: TypeAlias = str | os.PathLike[str] | Script

DEFAULT_SCRIPT = """\
input Features auto;
hidden First [128] rlinear from Features all;
hidden Second [128] rlinear from First all;
output Result auto from Second all;
"""
_LONGEST_CACHED = 100_000


def script_for(net: ScriptSource) -> Script:
    if isinstance(net, Script):
        return net
    if isinstance(net, str) and _is_text(net):
        return _parsed(net) if len(net) <= _LONGEST_CACHED else _parsed.__wrapped__(net)
    if isinstance(net, str | os.PathLike):
        return script_at(Path(net))
    raise NetsharpError(
        f"net must be a path, Net# text, a built-in name, a module, layers or None, not {net!r:.60}"
    )


def script_at(path: Path) -> Script:
    if not path.suffix and not os.path.lexists(path):
        raise NetsharpError(
            f"cannot read the script {path}: there is no such file, "
            "and the built-in networks are mlp, cnn and resnet18"
        )
    if is_from_cntk(path):
        raise NetsharpError(
            f"{path} is a CNTK model, not a script; to train it further, open it in Python with "
            "netsharp.cntk.load_model, and give that to a Trainer or as an estimator's net"
        )
    return read_script(path)


def _is_text(net: str) -> bool:
    # Path.is_file would raise for a name as long as most scripts.
    looks_like_script = any(mark in net for mark in ";{\n") or net.startswith(("input ", "const "))
    return looks_like_script and not os.path.isfile(net)  # noqa: PTH113


@lru_cache(maxsize=8)
def _parsed(text: str) -> Script:
    """Parses through a cache, because a search over settings fits one script many times."""
    return parse_script(text, filename="net")
