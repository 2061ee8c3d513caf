"""Choosing who designs the network, from what the user gave as `net` and from the data."""

from functools import partial
from typing import TypeAlias

from netsharp.frontends.netsharp import Script
from netsharp.training.design import Designer, Problem
from netsharp.training.layered import NetworkMaker, design_from_maker, design_from_script
from netsharp.training.presets import PRESET_SCRIPT
from netsharp.training.scripts import DEFAULT_SCRIPT, ScriptSource, script_for
from netsharp.training.settings import Settings

Net: TypeAlias = ScriptSource | NetworkMaker | None


def script_of(net: Net, settings: Settings) -> Script | None:
    """The script that `net` or a preset stands for, if any."""
    if net is None:
        return script_for(PRESET_SCRIPT) if settings.preset else None
    return None if isinstance(net, NetworkMaker) else script_for(net)


def designer_for(net: Net, problem: Problem) -> Designer:
    if isinstance(net, NetworkMaker):
        return partial(design_from_maker, net)
    return partial(design_from_script, script_for(DEFAULT_SCRIPT if net is None else net))
