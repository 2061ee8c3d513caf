"""A training's epochs, with its checkpoints and the trials and setbacks of `autoAdjust`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec
import numpy as np

import netsharp.cntk as C
from netsharp.brainscript.actions.action import Epoch, Session, widest_in
from netsharp.brainscript.actions.passes import means_of, passes_of
from netsharp.brainscript.auto_adjust import Tuner, Tuning, Verdict, at_epoch
from netsharp.brainscript.limits import MAX_MINIBATCH_VALUES
from netsharp.brainscript.network import Network
from netsharp.brainscript.sgd import Sgd
from netsharp.cntk import files
from netsharp.cntk.io import MinibatchSource
from netsharp.cntk.learners.learner import moments_of
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model.graph_file import checking
from netsharp.training.checkpointer import CONFIG, Checkpointer
from netsharp.training.driver import DivergenceError, Driver, Pass, Position


@dataclass(kw_only=True)
class _Checkpoint(Position):
    """How far a training had come, with the digest of its config and the seconds that it had taken."""

    recipe: str | None = None
    seconds: float = 0.0
    tuning: Tuning | None = None
    values: Any = None
    """The network, the learners' moments, and any copies of both that `autoAdjust` may go back to."""

    @property
    def identity(self) -> Mapping[str, str]:
        return {CONFIG: str(self.recipe)}


def _read_checkpoint(path: Path) -> _Checkpoint:
    network, extra, facts = files.read(path)
    with checking(path):
        return replace(msgspec.convert(facts or {}, _Checkpoint), values=[network, *extra])


@dataclass
class Training:
    """Trains a network on epochs of so many `samples`. `learners` has each one's factor on the rate."""

    network: Network
    monitored: dict[str, C.Variable]
    sgd: Sgd
    learners: dict[C.Learner, float]
    dropout_rate: C.Constant | None
    source: MinibatchSource
    samples: int
    validate: Callable[[], dict[str, float]]
    session: Session

    def __post_init__(self) -> None:
        sgd, nodes = self.sgd, list(self.monitored.values())
        self._passes_for = lru_cache(4)(partial(passes_of, nodes, self.source, learners=list(self.learners)))
        self._passes = self._passes_for(min(sgd.minibatch_sizes[0], self.samples))  # it makes the moments
        whole = C.combine(list(dict.fromkeys(self.network.nodes.values())))
        self._saved: list[Any] = [whole, *moments_of(self.learners)]
        self._stored = files.stored_in(self._saved)
        self._tuner = sgd.adjusting and Tuner(sgd.adjusting, sgd.rates, sgd.minibatch_sizes)
        rolls_back = sgd.adjusting and sgd.adjusting.rolls_back
        self._kept = [x.copied() for x in self._stored] if rolls_back else []
        self._before_trial: list[Array] = []
        self._driver, self._listener = Driver(), self.session.listener

    def run(self, model: Path, resumes: bool) -> None:
        """Train and save the model. A `DivergenceError` has the epoch, from 1, as its step."""
        path = model.with_name(f"{model.name}.resume")
        self._checkpointer = Checkpointer(path, lambda: {CONFIG: str(self.network.recipe)})
        self._start_at(self._resumed(path) if resumes else Position())
        self.session.results.history.clear()
        with self._checkpointer.writing(self._write):
            while (epoch := self._driver.position().epochs) < self.sgd.epochs and self._prepare(epoch):
                self._start_at(Position(following := self._trained(epoch)))
                if following < self.sgd.epochs:
                    self._checkpointer.between_steps()
            if not all(np.isfinite(x.current()).all() for x in self._stored if x.is_parameter):
                raise DivergenceError("the weights are no longer finite numbers", epoch)
            self._checkpointer.finish(lambda: self.network.save(model))

    def _start_at(self, position: Position) -> None:
        self._driver = Driver(self._passes.sums, position, self._checkpointer.between_steps)

    def _prepare(self, epoch: int) -> bool:
        """Let `autoAdjust` choose the epoch's rate and size, and say whether training goes on."""
        if not (tuner := self._tuner):
            return True
        state, size = tuner.state, tuner.state.size
        samples = min(self.samples, at_epoch(tuner.settings.trial_samples, epoch))
        trial = cache(partial(self._trial, epoch, samples))
        most = min(self.samples, MAX_MINIBATCH_VALUES // widest_in(self.monitored.values()))
        share = samples / self.samples if self.sgd.epoch_size else 0.3**2
        if not state.has_converged:
            tuner.choose(epoch, lambda rate, size: trial(rate, min(size, samples)), share, most)
        if state.has_converged or state.rate < tuner.settings.least_rate:
            reason = "the criterion has stopped improving" if state.has_converged else "the rate is too low"
            self._listener.note(f"training ends before epoch {epoch + 1}, as in CNTK, because {reason}")
            return False
        if epoch >= tuner.settings.scheduled or state.size != (size or state.size):
            self._listener.say(f"Rate {state.rate:.6g} per sample, in minibatches of {state.size:,}")
        return True

    def _epochs_passes(self, epoch: int, samples: int, rate: float, size: int) -> Iterator[Pass]:
        self._passes = self._passes_for(min(size, self.samples))
        self.source.position = epoch * self.samples
        for learner, multiplier in self.learners.items():
            learner.move_to(self.source.position, 0, 0)
            learner.reset_learning_rate(C.learning_parameter_schedule_per_sample(rate * multiplier))
        if self.dropout_rate:
            self.dropout_rate.value = at_epoch(self.sgd.dropout_rates, epoch)
        return self._passes.over(samples)

    def _trained(self, epoch: int) -> int:
        """Train one epoch, and give the next."""
        tuner, started, history = self._tuner, perf_counter(), self.session.results.history
        rate = tuner.state.rate if tuner else at_epoch(self.sgd.rates, epoch)
        size = tuner.state.size if tuner else at_epoch(self.sgd.minibatch_sizes, epoch)
        passes = self._epochs_passes(epoch, self.samples, rate, size)
        try:
            sums = self._driver.run(passes, lambda done: self._listener.advanced(done, self.samples))
        except DivergenceError as error:
            if not (tuner and self._kept and tuner.is_judged(epoch)):
                raise DivergenceError(error.fault, epoch + 1) from None
            training, validation = [math.nan], []
        else:
            means = means_of(self.monitored, sums, self.samples)
            history.append(Epoch(epoch + 1, self.samples, perf_counter() - started, means, self.validate()))
            self._listener.trained(history[-1], self.sgd.epochs)
            training, validation = list(means.values()), list(history[-1].validation.values())
        match tuner and tuner.judge(epoch, training, validation):
            case Verdict.KEEP:
                for kept, x in zip(self._kept, self._stored, strict=False):
                    kept.value = x.current()
            case Verdict.UNDO if tuner:
                self._restore([x.current() for x in self._kept])
                epoch -= tuner.settings.interval
                history[:] = [done for done in history if done.number <= epoch + 1]
                self._listener.say(f"That was worse, so training goes back to the start of epoch {epoch + 2}")
        return epoch + 1

    def _trial(self, epoch: int, samples: int, rate: float, size: int) -> float:
        self._before_trial = [x.value for x in self._stored]
        passes = self._epochs_passes(epoch, samples, rate, size)
        try:
            sums = Driver(self._passes.sums, None, self._checkpointer.between_steps).run(passes)
            return next(iter(means_of(self.monitored, sums, samples).values()))
        except DivergenceError:
            return math.nan
        finally:
            self._restore(self._before_trial)
            self._before_trial = []

    def _restore(self, values: list[Array]) -> None:
        for x, value in zip(self._stored, values, strict=False):
            x.value = value

    def _write(self, path: Path, identity: Mapping[str, str], seconds: float) -> None:
        position, (whole, *moments) = self._driver.position(), self._saved
        facts = asdict(position) | {"recipe": identity[CONFIG], "seconds": seconds}
        facts |= {"tuning": self._tuner.state} if self._tuner else {}
        in_trial = [x.current() for x in self._stored] if self._before_trial else []
        self._restore(self._before_trial)
        try:
            files.save(whole, path, [*moments, *self._kept], facts)
        finally:
            # A trial may have diverged already, and then its values no longer matter.
            self._restore([np.nan_to_num(value) for value in in_trial])
            if position.rows or in_trial:  # a pass is under way
                self._passes.hold_values()

    def _resumed(self, path: Path) -> Position:
        """The position to go on from. A checkpoint of this very training also restores the values."""
        try:
            if saved := self._checkpointer.resumed(_read_checkpoint, None):
                files.copy_values(files.stored_in(saved.values), [*self._stored, *self._kept], path)
        except NetsharpError as error:
            error.add_note("to start afresh, pass makeMode=false")
            raise
        if saved:
            self._listener.note(f"resuming in epoch {saved.epochs + 1}; to start afresh, pass makeMode=false")
            if self._tuner and saved.tuning:
                self._tuner.state = saved.tuning
        elif path.exists():
            self._listener.note(f"{path} came from other settings or data, so training starts afresh")
        return saved or Position()
