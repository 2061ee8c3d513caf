"""The `train` action."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import netsharp.cntk as C
from netsharp.brainscript.actions.action import Action, Session, check_minibatch, checked_passes
from netsharp.brainscript.actions.epochs import Training
from netsharp.brainscript.actions.passes import mean_at
from netsharp.brainscript.builders import build, builder_in
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.digest import recipe_digest
from netsharp.brainscript.network import looks_like_model, recipe_of
from netsharp.brainscript.places import fail, is_file, warning
from netsharp.brainscript.sgd import minibatch_place, rates_place, sgd_of
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.variables import walk
from netsharp.frontends.diagnostics import Code
from netsharp.training.driver import DivergenceError, Driver
from netsharp.wording import counted

_LEAST_VARIANCE = 1e-10
_VALIDATED_AT_ONCE = 256


class Train(Action):
    """Builds a network, trains it and saves it. It goes on from a checkpoint of the same training."""

    def __init__(self, name: str, block: Block, session: Session) -> None:
        super().__init__(name, block, session)
        builder = builder_in(block) or block.require("BrainScriptNetworkBuilder", "{ ... }")
        self._settings = block.require("SGD", "{ maxEpochs = 10 ; learningRatesPerSample = 0.01 }").block
        self._sgd, self._resumes = sgd_of(self._settings), block.boolean("makeMode", True)
        seed = block.count("randomSeedOffset", 0)
        C.cntk_py.set_fixed_random_seed(seed)
        network, self._context = build(builder, any(self._sgd.dropout_rates), session.planned, trains=True)
        if self._context.has_sequences:
            help = "remove it, and cut long sequences in the file; here a gradient spans a whole sequence"
            self._settings.refuse({"truncated": "false"}, help)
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
        parts = self._network, self._monitored, self._sgd, self._learners(samples), self._context.dropout_rate
        try:
            Training(*parts, source, samples, self._validator(), self.session).run(self._path, self._resumes)
        except DivergenceError as error:
            message = f"training diverged in epoch {error.step}, so no model was saved"
            help = "lower the learning rate, or scale the inputs to about 1"
            fail(Code.ARITHMETIC, message, rates_place(self._settings), help)
        self.session.results.written.append(self._path)
        self.listener.say(f"Saved {self._path}")

    def _take_statistics(self, source: MinibatchSource, size: int) -> None:
        """Compute the constants of `Mean` and `InvStdDev` nodes over the training data."""
        samples = source.samples_per_sweep

        def mean(x: C.Variable) -> C.Constant:
            source.position = 0
            passes = checked_passes([x], source, size, self._context.place)
            sums = Driver(passes.sums).run(passes.over(samples))
            return C.Constant(mean_at(0, sums, samples).reshape(x.shape))

        for constant, x, is_deviation in self._context.statistics:
            found = mean(C.square(x - mean(x))) if is_deviation else mean(x)
            constant.value = np.maximum(found.value, _LEAST_VARIANCE) ** -0.5 if is_deviation else found.value

    def _learners(self, epoch_size: int) -> dict[C.Learner, float]:
        """Make a learner, with its factor on the rate, for each group of like parameters."""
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
        return {
            self._sgd.learner(group, is_unregularised, epoch_size): multiplier
            for (multiplier, is_unregularised), group in groups.items()
        }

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
