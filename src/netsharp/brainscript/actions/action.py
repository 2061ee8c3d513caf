"""What all actions share: the session's state, its listener, and checks of the files to be written."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import NoReturn

from netsharp.brainscript.actions.passes import AnyPasses, means_of, passes_of
from netsharp.brainscript.builders import BUILDER_KEYS, build, builder_in
from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.limits import MAX_MINIBATCH_VALUES
from netsharp.brainscript.network import Network, load_network
from netsharp.brainscript.places import Place, fail
from netsharp.brainscript.readers import Reader, reader_of
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.variables import Variable, walk
from netsharp.files import check_writable
from netsharp.frontends.diagnostics import Code, Diagnostic
from netsharp.training.driver import Driver


@dataclass(frozen=True)
class Epoch:
    number: int
    """The epoch's number, from 1."""
    samples: int
    seconds: float
    means: dict[str, float]
    """The mean of the criterion and of each evaluation node, from before each minibatch's step."""
    validation: dict[str, float]
    """The same means on the `cvReader`'s data after the epoch, if there is such a reader."""


class Listener:
    """Hears of a run's progress. This base class ignores everything."""

    def warn(self, warning: Diagnostic) -> None: ...

    def note(self, text: str) -> None: ...

    def say(self, text: str) -> None:
        """Report a stage that begins or has ended."""

    def advanced(self, done: int, total: int) -> None:
        """Report the samples done in the present epoch or test, about ten times a second."""

    def trained(self, epoch: Epoch, epochs: int) -> None: ...

    def tested(self, command: str, samples: int, means: dict[str, float]) -> None: ...


@dataclass
class Results:
    test: dict[str, float] | None = None
    """Each criterion and evaluation node's mean over the last test action."""
    history: list[Epoch] = field(default_factory=list)
    """The epochs of the last training."""
    written: list[Path] = field(default_factory=list)


@dataclass
class Session:
    """The state that the actions of one run share."""

    listener: Listener
    results: Results = field(default_factory=Results)
    planned: dict[Path, Network] = field(default_factory=dict)
    """The models that earlier commands will save."""
    inputs: list[Path] = field(default_factory=list)
    """The files that must not be written."""
    models: list[Path] = field(default_factory=list)
    """The model files, which only training may replace."""
    saved: list[tuple[Path, Setting]] = field(default_factory=list)
    outputs: list[tuple[Path, Setting]] = field(default_factory=list)
    """The models and the other files that will be written, each with the setting that names it."""


class Action:
    """One action of a command. Making it checks its settings, and `run` does the work."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        self.name, self.block, self.session, self.listener = name, block, session, session.listener
        self.model = block.require("modelPath", '"models/net.model"')
        session.models.append(self.model.path())

    def run(self) -> None:
        raise NotImplementedError

    def network(self, planned: Mapping[Path, Network]) -> Network:
        """The saved model, or one built on it. Before the run, a `planned` one has its names and shapes."""
        if not (builder := next(filter(None, map(self.block.own, BUILDER_KEYS)), None)):
            return planned.get(self.model.path().absolute()) or load_network(self.model.existing_path())
        network, context = build(builder_in(self.block) or builder, False, planned)
        if not context.loaded or context.statistics:
            help = "remove it: the network comes from `modelPath`; or start from `BS.Network.Load`"
            fail(Code.UNSUPPORTED, "only a `train` action can build a new network", builder.key, help)
        self.session.models += context.files
        return network

    def reader(self, setting: Setting | None = None) -> Reader:
        reader = reader_of(setting or self.block.require("reader", "{ ... }"))
        self.session.inputs += reader.paths
        return reader

    def means(self, names: Iterable[str], passes: AnyPasses, samples: int) -> dict[str, float]:
        sums = Driver(passes.sums).run(
            passes.over(samples), lambda done: self.listener.advanced(done, samples)
        )
        return means_of(names, sums, samples)


def check_minibatch(nodes: Iterable[Variable], size: int, place: Place) -> None:
    widest = widest_in(nodes)
    if size * widest > MAX_MINIBATCH_VALUES:
        message = f"{size:,} samples of {widest:,} values are more than the limit of {MAX_MINIBATCH_VALUES:,}"
        fail(Code.LIMIT, message, place, f"set `minibatchSize` to at most {MAX_MINIBATCH_VALUES // widest:,}")


def widest_in(nodes: Iterable[Variable]) -> int:
    """The most values for one sample in these nodes, or in any that they depend on."""
    return max((prod(x.shape) for x in walk(nodes) if x.has_batch_axis), default=1)


def checked_passes(
    nodes: Collection[Variable], source: MinibatchSource, size: int, place: Place
) -> AnyPasses:
    check_minibatch(nodes, size, place)
    return passes_of(list(nodes), source, size)


def prepare_output(path: Path, setting: Setting, inputs: Iterable[Path]) -> None:
    """Refuse now what would fail, or destroy an input, after the work. As in CNTK, folders are made."""

    def refuse(message: str, help: str | None = "choose another name") -> NoReturn:
        fail(Code.STRUCTURE, message, setting.place, help)

    try:
        if path.exists() and not path.is_file():
            refuse(f"cannot write {path}: it is a folder or a device", "name a file")
        if any(os.path.realpath(path) == os.path.realpath(source) for source in inputs):
            refuse(f"this would overwrite {path}, which the run needs")
        if path.exists() and not os.access(path, os.W_OK):
            refuse(f"cannot write {path}: it is read-only")
        path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)
    except OSError as error:
        refuse(f"cannot write {path}: {error.strerror}", None)
