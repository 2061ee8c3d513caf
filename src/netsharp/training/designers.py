"""What the user may give as `net`, and the choice of the recipe that makes a design of it and the data."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script, read_script
from netsharp.model.file import is_from_cntk
from netsharp.options import Settings
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.custom import NetworkMaker, design_from_maker, design_from_script
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.modules import design_from_module
from netsharp.training.recipes.photos import NAMES, design_for_photos
from netsharp.training.recipes.photos.saved import SavedNetwork
from netsharp.training.recipes.recipe import PRESET_SCRIPT
from netsharp.training.recipes.series.designer import design_for_series
from netsharp.training.recipes.tables.designer import design_for_table, suits_table

ScriptSource: TypeAlias = str | os.PathLike[str] | Script

DEFAULT_SCRIPT = """\
input Features auto;
hidden First [128] rlinear from Features all;
hidden Second [128] rlinear from First all;
output Result auto from Second all;
"""
_LONGEST_CACHED = 100_000

Net: TypeAlias = ScriptSource | NetworkMaker | nn.Module | SavedNetwork | None
"""A string is a built-in name, Net# text or a path."""
PLAIN = "mlp"
"""The built-in name of the default script, which an ensemble would otherwise replace for a table."""


def is_built_in(net: Net) -> bool:
    """Whether it names one of the networks for photos."""
    return isinstance(net, str) and net in NAMES


def with_script_read(net: Net, settings: Settings) -> Net:
    """The same network, with whatever stands for a script, a preset included, read as one."""
    if net is None:
        return script_for(PRESET_SCRIPT) if settings.preset else None
    if is_built_in(net) or isinstance(net, nn.Module | NetworkMaker | SavedNetwork):
        return net
    return script_for(DEFAULT_SCRIPT if isinstance(net, str) and net == PLAIN else net)


def design_for(net: Net, problem: Problem) -> Design:
    settings, has_photos = problem.settings, problem.schema.image is not None
    if isinstance(net, SavedNetwork):
        if not has_photos:
            raise NetsharpError(f"the saved model takes photos, but {problem.dataset.origin} holds none")
        return design_for_photos(net.name, problem, net)
    if not has_photos and (is_built_in(net) or settings.image_size):
        raise NetsharpError(
            f"{f'the network {net}' if is_built_in(net) else 'an image size'} is for photos, but "
            f"{problem.dataset.origin} holds rows of features. Give a folder of photos, or in Python a "
            "uint8 array of [photos, height, width] or [photos, height, width, 3]"
        )
    if is_built_in(net):
        return design_for_photos(str(net), problem)
    if settings.weights:
        raise NetsharpError("weights names the folder of a pretrained network, but this network is not one")
    if isinstance(net, nn.Module):
        return design_from_module(net, problem)
    if isinstance(net, NetworkMaker):
        return design_from_maker(net, problem)
    if isinstance(net, Script):
        return design_from_script(net, problem)
    if problem.dataset.is_series:
        return design_for_series(problem)
    # The table recipe needs the whole table before it starts.
    if not problem.is_partial and suits_table(problem.dataset, settings):
        return design_for_table(problem)
    return design_from_script(script_for(DEFAULT_SCRIPT), problem)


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
            "and the built-in networks are mlp, cnn, mobilenet and resnet18"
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
