"""The `train` action."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import numpy as np

import netsharp.cntk as C
from netsharp.brainscript.actions.action import (
    Action,
    Epoch,
    Session,
    check_minibatch,
    checked_passes,
    means_of,
)
from netsharp.brainscript.builders import build, builder_in
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.digest import recipe_digest
from netsharp.brainscript.network import looks_like_model, recipe_of
from netsharp.brainscript.places import fail, is_file, warning
from netsharp.brainscript.sgd import at_epoch, minibatch_place, rates_place, sgd_of
from netsharp.cntk import files
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.learners.learner import moments_of
from netsharp.cntk.train.step import Passes
from netsharp.cntk.variables import walk
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code
from netsharp.model.graph_file import checking
from netsharp.training.checkpointer import CONFIG, Checkpointer
from netsharp.training.driver import DivergenceError, Driver, Pass, Position
from netsharp.wording import counted

_LEAST_VARIANCE = 1e-10
_VALIDATED_AT_ONCE = 256


@dataclass(kw_only=True)
class _Checkpoint(Position):
    """How far a training had come, with the digest of its config and the seconds that it had taken."""

    recipe: str | None = None
    seconds: float = 0.0
    values: Any = None
    """The network and the learners' moments."""

    @property
    def identity(self) -> Mapping[str, str]:
        return {CONFIG: str(self.recipe)}


def _read_checkpoint(path: Path) -> _Checkpoint:
    network, moments, facts = files.read(path)
    with checking(path):
        return replace(msgspec.convert(facts or {}, _Checkpoint), values=[network, *moments])


class Train(Action):
    """Builds a network, trains it and saves it. It goes on from a checkpoint of the same training."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        super().__init__(name, block, session)
        builder = builder_in(block) or block.require("BrainScriptNetworkBuilder", "{ ... }")
        self._settings = block.require("SGD", "{ maxEpochs = 10 ; learningRatesPerSample = 0.01 }").block
        self._sgd, self._resumes = sgd_of(self._settings), block.boolean("makeMode", True)
        seed = block.count("randomSeedOffset", 0)
        C.cntk_py.set_fixed_random_seed(seed)
        network, self._context = build(builder, any(self._sgd.dropout_rates))
        self._reader = self.reader()
        self._validation = self.reader(setting) if (setting := block.find("cvReader")) else None
        if not network.criteria:
            fail(Code.STRUCTURE, "the network has no criterion", builder.key, "add `criterionNodes = (loss)`")
        self._monitored = network.among([network.criteria[0], *network.evaluations])
        self._loss = network.nodes[network.criteria[0]]
        self._parameters = [x for x in walk([self._loss]) if isinstance(x, C.Parameter)]
        if not self._parameters:
            place = self._context.places.get(self._loss, builder.key)
            fail(Code.STRUCTURE, "the criterion depends on no parameter, so nothing can be learned", place)
        self._reader.check([x for _, x, _ in self._context.statistics], self._context.places)
        for reader in filter(None, [self._reader, self._validation]):
            reader.check(self._monitored.values(), self._context.places)
        self._warn_of_idle_dropout()
        session.inputs += self._context.files
        self._network = replace(network, recipe=recipe_digest(self._context, self._sgd, self._reader, seed))
        self._path = self.model.path()
        self._is_kept = self._resumes and self._path.absolute() not in session.planned and self._keeps_model()
        if not self._is_kept:
            self._refuse_other_file()
            session.planned[self._path.absolute()] = self._network
            session.saved.append((self._path, self.model))

    def _warn_of_idle_dropout(self) -> None:
        context = self._context
        if context.has_dropout != bool(context.dropout_rate):
            rate = self._settings.find("dropoutRate")
            if context.has_dropout and not rate:
                message, help = "`Dropout` does nothing without a rate", "add `dropoutRate = 0.5` here"
                self.listener.warn(warning(Code.UNUSED_LAYER, message, self._settings.place, help))
            elif rate and not context.has_dropout:
                message = "`dropoutRate` does nothing, since the network has no `Dropout`"
                self.listener.warn(warning(Code.UNUSED_LAYER, message, rate.key))

    def _keeps_model(self) -> bool:
        """Whether to skip training. CNTK keeps any model; ours is replaced if its config or data changed."""
        return is_file(self._path) and recipe_of(self._path) in (None, self._network.recipe)

    def _refuse_other_file(self) -> None:
        """Refuse to replace a file that is not a model, as a typo in `modelPath` might."""
        if is_file(self._path) and self._path.stat().st_size and not looks_like_model(self._path):
            message = f"this would overwrite {self._path}, which is not a model"
            fail(Code.STRUCTURE, message, self.model.place, "choose another name, or delete that file")

    def run(self) -> None:
        if self._is_kept:
            self.listener.note(
                f"{self._path} exists, so {self.name} is skipped; "
                "to train again, pass makeMode=false, which replaces it"
            )
            return
        if self._resumes and is_file(self._path):
            self.listener.note(f"{self._path} came from other settings or data, so this training replaces it")
        source = self._reader.open(self.listener.note)
        samples = self._sgd.epoch_size or source.samples_per_sweep
        sizes = [min(size, samples) for size in self._sgd.minibatch_sizes]
        check_minibatch(self._monitored.values(), max(sizes), minibatch_place(self._settings))
        weights = counted(sum(math.prod(x.shape) for x in self._parameters), "parameter")
        self.listener.say(f"{self.name}: training {weights} on {counted(source.samples_per_sweep, 'sample')}")
        if self._sgd.is_cut_short:
            self.listener.note(
                f"training ends after {counted(self._sgd.epochs, 'epoch')}, as in CNTK, because the rate "
                "then falls below minLearningRatePerSample"
            )
        self._take_statistics(source, min(sizes))
        self._train(source, samples, sizes)
        self.session.results.written.append(self._path)
        self.listener.say(f"Saved {self._path}")

    def _take_statistics(self, source: MinibatchSource, size: int) -> None:
        """Compute the constants of `Mean` and `InvStdDev` nodes over the training data."""
        samples = source.samples_per_sweep

        def mean(x: C.Variable) -> C.Constant:
            source.position = 0
            passes = checked_passes([x], source, size, self._context.place)
            (total,) = Driver(passes.sums).run(passes.over(samples)).values()
            return C.Constant(np.reshape(total / samples, x.shape))

        for constant, x, is_deviation in self._context.statistics:
            found = mean(C.square(x - mean(x))) if is_deviation else mean(x)
            constant.value = np.maximum(found.value, _LEAST_VARIANCE) ** -0.5 if is_deviation else found.value

    def _learners(self, epoch_size: int) -> list[C.Learner]:
        """Make one learner for each group of parameters that share a rate and a regularisation."""
        unregularised = set(self._context.unregularised)
        for x in walk([self._loss]):
            if (
                self._sgd.spares_batch_norm
                and isinstance(x, C.Function)
                and x.op_name == "BatchNormalization"
            ):
                unregularised.update(x.inputs[:2])  # its scale and its bias
        groups = defaultdict(list)
        for x in self._parameters:
            groups[self._context.multipliers.get(x, 1), x in unregularised].append(x)
        return [self._sgd.learner(group, *key, epoch_size) for key, group in groups.items()]

    def _train(self, source: MinibatchSource, samples: int, sizes: list[int]) -> None:
        learners, nodes = self._learners(samples), list(self._monitored.values())

        @cache
        def passes_for(size: int) -> Passes:
            return Passes(nodes, source, size, learners)

        passes = passes_for(sizes[0])  # which gives the learners their moments
        whole, moments = C.combine(list(dict.fromkeys(self._network.nodes.values()))), moments_of(learners)
        path = self._path.with_name(f"{self._path.name}.resume")
        checkpointer = Checkpointer(path, lambda: {CONFIG: str(self._network.recipe)})
        start = self._resumed(checkpointer, [whole, *moments]) if self._resumes else Position()
        source.position = start.epochs * samples
        for learner in learners:
            learner.move_to(start.epochs * samples, 0, 0)
        driver = Driver(passes.sums, start, checkpointer.between_steps)

        def passes_of(number: int) -> Iterator[Pass]:
            nonlocal passes
            passes = passes_for(at_epoch(sizes, number - 1))
            if self._context.dropout_rate:
                self._context.dropout_rate.value = at_epoch(self._sgd.dropout_rates, number - 1)
            return passes.over(samples)

        def write(path: Path, identity: Mapping[str, str], seconds: float) -> None:
            position = driver.position()
            facts = asdict(position) | {"recipe": identity[CONFIG], "seconds": seconds}
            try:
                files.save(whole, path, moments, facts)
            finally:
                if position.rows:  # a pass is under way
                    passes.hold_values()

        def progress(number: int, done: int) -> None:
            self.listener.advanced(done, samples)

        validate, history, started = self._validator(), self.session.results.history, perf_counter()
        history.clear()
        with checkpointer.writing(write):
            try:
                for number, sums in driver.epochs(self._sgd.epochs, passes_of, progress):
                    means = means_of(self._monitored, passes, sums, samples)
                    history.append(Epoch(number, samples, perf_counter() - started, means, validate()))
                    self.listener.trained(history[-1], self._sgd.epochs)
                    started = perf_counter()
            except DivergenceError:
                self._refuse_divergence(driver.position().epochs)
            if not all(np.isfinite(x.current()).all() for x in self._parameters):
                self._refuse_divergence(self._sgd.epochs - 1)
            checkpointer.finish(lambda: self._network.save(self._path))

    def _resumed(self, checkpointer: Checkpointer, values: list[C.Variable]) -> Position:
        """The position to go on from. A checkpoint of this very training also restores the values."""
        path = checkpointer.path
        assert path
        try:
            if saved := checkpointer.resumed(_read_checkpoint, None):
                files.copy_values(files.stored_in(saved.values), files.stored_in(values), path)
        except NetsharpError as error:
            error.add_note("to start afresh, pass makeMode=false")
            raise
        if saved:
            epoch = saved.epochs + 1
            self.listener.note(f"resuming in epoch {epoch}; to start afresh, pass makeMode=false")
        elif path.exists():
            self.listener.note(f"{path} came from other settings or data, so training starts afresh")
        return saved or Position()

    def _validator(self) -> Callable[[], dict[str, float]]:
        """A function that gives the means on the `cvReader`'s data, or none if there is no such reader."""
        if not self._validation:
            return dict
        source = self._validation.open(self.listener.note, in_order=True)
        samples = source.samples_per_sweep
        passes = checked_passes(
            self._monitored.values(), source, min(samples, _VALIDATED_AT_ONCE), self._validation.place
        )
        return lambda: self.means(self._monitored, passes, samples)

    def _refuse_divergence(self, epoch: int) -> None:
        message = f"training diverged in epoch {epoch + 1}, so no model was saved"
        help = "lower the learning rate, or scale the inputs to about 1"
        fail(Code.ARITHMETIC, message, rates_place(self._settings), help)
