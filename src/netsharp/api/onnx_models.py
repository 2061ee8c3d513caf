"""Opens an ONNX file with the options of `netsharp import`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from netsharp.api.cntk_models import conventions_in
from netsharp.errors import NetsharpError, Option, needs_extra
from netsharp.model import Model
from netsharp.options import given, is_whole
from netsharp.wording import listed

_SIZE = re.compile(r"\s*(.+?)\s*=\s*([0-9]{1,9})\s*")


def import_onnx(path: Path, output: int | str | None, options: Mapping[str, Any]) -> Model:
    if not find_spec("onnx"):
        raise NetsharpError(needs_extra(f"opening {path}", "onnx"))
    from netsharp.frontends.onnx.files import read_file
    from netsharp.frontends.onnx.layouts import network_of
    from netsharp.model.onnx_model import onnx_model

    for spec in given({name: options.get(name) for name in ("channels", "scale", "mean")}):
        raise NetsharpError(Option(spec.name), f" is for CNTK's models; {path} takes arrays as they are")
    conventions, sizes, file = conventions_in(options), _sizes(options.get("sizes")), read_file(path)
    if output is not None:
        names = file.graph.outputs
        name = names[output] if isinstance(output, int) and 0 <= output < len(names) else str(output)
        if not any(name in x.outputs for x in file.graph.operators):
            raise NetsharpError(f"{path} has no value {output!r:.60}; its outputs are {listed(names)}")
        file = replace(file, graph=file.graph.giving(name))
    return onnx_model(network_of(file, sizes), conventions)


def _sizes(value: Any) -> Mapping[str, int]:
    """Take a dict, or text such as "height=64,width=48"."""
    sizes = {} if value is None else value
    if isinstance(value, str) and all(pairs := [_SIZE.fullmatch(x) for x in value.split(",")]):
        sizes = {pair[1]: int(pair[2]) for pair in pairs if pair}
    if not (isinstance(sizes, Mapping) and all(isinstance(x, str) and is_whole(sizes[x], 1) for x in sizes)):
        raise NetsharpError(
            Option("sizes"), f" needs a size for each name, such as steps=30, not {value!r:.60}"
        )
    return {name: int(size) for name, size in sizes.items()}
