"""Running a config's commands. Every command is checked before the first one starts."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from dataclasses import replace
from pathlib import Path

from netsharp.brainscript.actions.action import Action, Listener, Results, Session, prepare_output
from netsharp.brainscript.actions.dump import Dump
from netsharp.brainscript.actions.inference import Test, Write
from netsharp.brainscript.actions.train import Train
from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.limits import MAX_ACTIONS
from netsharp.brainscript.places import COMMAND_LINE, Files, Place, fail, is_file, warning
from netsharp.brainscript.sgd import IGNORED_SETTINGS
from netsharp.cntk import cntk_py
from netsharp.frontends.diagnostics import MAX_ERRORS, Code, did_you_mean
from netsharp.wording import shortened

_ACTIONS: dict[str, type[Action]] = {"train": Train, "test": Test, "eval": Test, "write": Write}
_ACTIONS |= {"dumpNode": Dump, "dumpNodes": Dump}
_CONFIG_FILE = re.compile("^configFile=", re.IGNORECASE)
_IGNORED = [
    *IGNORED_SETTINGS,
    *("deviceId", "stderr", "timestamping", "progressTracing", "forceDeterministicAlgorithms", "prefetch"),
    *("distributedMBReading", "enableDistributedMBReading", "numCPUThreads", "traceGPUMemoryAllocations"),
    *("shareNodeValueMatrices", "hyperCompressMemory", "optimizeGradientAccumulation", "profilerEnabled"),
    "defaultHiddenActivity",  # CNTK reads it only in a network builder
    *("outputNodeNames", "outputPath"),  # CNTK's examples have them in other actions than `write` too
    *("maxSamplesInRAM", "numSubminibatches"),  # the `SGD` block refuses them for training
]
"""These settings only choose hardware or logging, so they are accepted and do nothing."""


def run(config: str | os.PathLike[str], *settings: str, listener: Listener | None = None) -> Results:
    """Run a config's commands. Each of the `settings` is `key=value`, as on the command line.

    `currentDirectory` changes the process's working directory until the run ends.
    """
    session, top = Session(listener or Listener()), read_config(os.fspath(config), settings)
    with ExitStack() as stack:
        stack.callback(vars(cntk_py.SETTINGS).update, vars(replace(cntk_py.SETTINGS)))
        if folder := top.find("currentDirectory"):
            if not os.path.isdir(folder.path()):  # noqa: PTH112
                fail(Code.STRUCTURE, f"there is no folder {folder.path()}", folder.place)
            stack.enter_context(chdir(folder.path()))
        if (threads := top.count("numCPUThreads", 0, low=-1024)) > 0:
            cntk_py.set_max_num_cpu_threads(threads)
        actions = plan(top, session)
        for path, setting in session.saved:
            prepare_output(path, setting, [*session.inputs, *top.files.paths])
        for path, setting in session.outputs:
            prepare_output(path, setting, [*session.inputs, *top.files.paths, *session.models])
        for action in actions:
            action.run()
    return session.results


def read_config(config: str, settings: tuple[str, ...]) -> Block:
    files = Files()
    named = next((x for x in settings if _CONFIG_FILE.match(x)), None)
    if named and "=" in config and not _CONFIG_FILE.match(config) and not is_file(Path(config)):
        config, settings = named, (config, *(x for x in settings if x != named))  # as CNTK allowed
    names = [config] if is_file(Path(config)) else _CONFIG_FILE.sub("", config).split("+")
    bodies = [files.read(Path(name)) for name in names]
    bodies += (Place.whole(setting, COMMAND_LINE) for setting in settings)
    return Block("the config", bodies[0].part(0, 0), bodies, files)


def plan(top: Block, session: Session) -> list[Action]:
    """Make the commands' actions, each of which checks its own settings."""
    command = top.require("command", "Train:Test")
    wanted: list[tuple[str, str, Block]] = []
    for name in command.items():
        if not (setting := top.own(name)):
            help = did_you_mean(name, (x.name for x in top.settings.values() if x.is_block))
            fail(Code.STRUCTURE, f"no block is named `{shortened(name)}`", command.place, help)
        block = setting.block
        block.refuse({"precision": "float"}, "netsharp computes in float32; pass precision=float")
        for item in kinds.items() if (kinds := block.find("action")) else ["train"]:
            wanted.append((kinds.choice(list(_ACTIONS), item) if kinds else item, setting.name, block))
        if len(wanted) > MAX_ACTIONS:
            fail(Code.LIMIT, f"there are more than the limit of {MAX_ACTIONS} actions", command.place)
    actions = [_ACTIONS[kind](name, block, session) for kind, name, block in wanted]
    _check_unread(top, list(dict.fromkeys(block for _, _, block in wanted)), session.listener)
    return actions


def _check_unread(top: Block, blocks: list[Block], listener: Listener) -> None:
    """Refuse unused settings in the commands' blocks, and warn of some in the top block.

    The top block may define what only other commands use, so there only likely typos and settings from the
    command line get a warning.
    """
    for block in blocks:
        block.finish(_IGNORED)
    meant = [
        x
        for x in top.unread(_IGNORED)
        if x.place.source.filename == COMMAND_LINE or (not x.is_block and _is_typo(x, top))
    ]
    for setting in meant[:MAX_ERRORS]:
        message = f"nothing uses `{shortened(setting.name)}`"
        listener.warn(warning(Code.UNUSED_LAYER, message, setting.key, _help(setting, [top, *blocks])))


def _is_typo(unread: Setting, top: Block) -> bool:
    return bool(did_you_mean(unread.name, (key for key in top.asked if key.lower() not in top.settings)))


def _help(unread: Setting, blocks: list[Block]) -> str | None:
    for block in blocks:
        for path in _paths_to(unread, block):
            nested = "".join(f"{name}=[" for name in path) + f"{unread.name}=..." + "]" * len(path)
            return f"a block's own setting comes first; to change that one, write `{nested}`"
    return did_you_mean(unread.name, (key for block in blocks for key in block.asked if key != unread.name))


def _paths_to(unread: Setting, block: Block) -> Iterator[list[str]]:
    """The names of the blocks, among those that were read, that lead to another setting of this name."""
    for setting in block.settings.values():
        if setting.is_read and setting.name.lower() == unread.name.lower():
            yield []
        elif "block" in vars(setting):
            yield from ([setting.name, *path] for path in _paths_to(unread, setting.block))
