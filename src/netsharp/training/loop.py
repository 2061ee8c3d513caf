"""A recipe's epochs: set the rate, train, watch for divergence, validate, and keep the best weights."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import count, islice

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Program
from netsharp.model.runners import runner_for
from netsharp.training.buckets import BucketRunner, in_buckets
from netsharp.training.checkpoint import Run
from netsharp.training.checkpointer import Checkpointer
from netsharp.training.distributed import Share, parallel_runner
from netsharp.training.driver import (
    DivergenceError,
    Driver,
    Pass,
    Sums,
    are_finite,
    epoch_orders,
    mean_loss,
    require_finite,
)
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.progress import Epoch, Observer
from netsharp.training.recipes.design import inputs_for
from netsharp.training.recipes.objectives import Objective
from netsharp.training.step import PEAK_RATE, STEP
from netsharp.training.validation import Scorer

_RUNAWAY_LOSS = 1e6
"""A loss that grows to this many times that of guessing never comes back."""
_HOPELESS = 100
"""A run that ends with this many times the loss of guessing has diverged too, only more slowly."""
_PROBE_ROWS = 256


class Loop:
    """Takes a run from its state to its end, and keeps its history up to date."""

    def __init__(
        self,
        run: Run,
        problem: Problem,
        objective: Objective,
        scorer: Scorer,
        observer: Observer | None,
        steps_by_size: dict[int, Program],
    ) -> None:
        self.run, self.settings, self.observer = run, problem.settings, observer
        self.rows, self.guessing_loss = problem.training_rows, objective.guessing_loss
        self.validates = bool(len(problem.validation_rows))
        self._rng = stream(self.settings, "shuffle")
        self._at_last_step: Run | None = None
        changing = {g.name_of(leaf) for leaf in run.step.updates}
        self._weight_names = [name for name in scorer.predictor.arrays if name in changing]

        settings, held_out, size = problem.settings, problem.validation_rows, run.recipe.batch_size
        inputs = inputs_for(run.step, problem.dataset, objective.targets, problem.row_weights)
        if steps_by_size:
            make = partial(runner_on, settings.device, batch_size=size, threads=settings.threads, sample={})
            runner: Runner = BucketRunner(steps_by_size, run.state, size, make)
        elif settings.ranks.count == 1:
            runner = runner_for(run.step, run.state, size, settings.threads, inputs, settings.device, True)
        else:
            share = Share.of(problem.dataset.rows, settings.ranks)
            inputs, held_out = share.taken_from(inputs), share.own(held_out)
            scorer = scorer.on(share.rows, {name: inputs[name] for name in problem.dataset.inputs})
            runner = parallel_runner(run.step, run.state, size, inputs, share, settings)
        self.runner, self.inputs, self._scorer, self._held_out = runner, inputs, scorer, held_out

    def now(self) -> Run:
        """The run as a checkpoint is to hold it."""
        return self._at_last_step or replace(self.run, state={**self.run.state, **self.runner.read()})

    def finish(self, checkpointer: Checkpointer) -> None:
        """Trains the epochs that are left. Without validation, the last weights are the best."""
        history = self.run.history
        least = reduce(_lesser, history.epochs, Epoch(0, math.inf, math.inf))
        try:
            for epoch, weights in self._epochs(checkpointer):
                history.epochs.append(epoch)
                least = _lesser(least, epoch)
                if self._is_best(epoch, weights, least):
                    history.best_weights, history.best_epoch = weights, epoch.epoch
                if self.observer:
                    self.observer.epoch_finished(epoch)
                has_stalled = self.validates and epoch.epoch - least.epoch >= self.run.recipe.patience
                if self.settings.early_stopping and has_stalled:
                    break
            # The last check spoils the state. A run resumed from before it scores its last epoch again.
            if checkpointer.path:
                earlier = replace(history, epochs=history.epochs[:-1])
                self._at_last_step = replace(self.now(), history=earlier)
            self._check(weights, epoch.loss)
        except DivergenceError as error:
            raise self._explained(error) from None
        if not self.validates:
            history.best_weights, history.best_epoch = weights, epoch.epoch

    def _is_best(self, epoch: Epoch, weights: Mapping[str, Array], least: Epoch) -> bool:
        if epoch.validation_loss is None or least.validation_loss is None:
            return epoch.loss < _HOPELESS * self.guessing_loss and are_finite(weights)
        return epoch.validation_loss <= least.validation_loss * (1 + self.run.recipe.tolerance)

    def _epochs(self, checkpointer: Checkpointer) -> Iterator[tuple[Epoch, dict[str, Array]]]:
        """Trains each epoch that the history lacks, and gives its scores and the weights after it."""
        recipe, done = self.run.recipe, self.run.history.epochs
        orders = epoch_orders(self.rows, self.settings.shuffle, self._rng, len(done))
        rates = islice(self._rates(), len(done), None)  # a resumed run works out its rate again

        def passes(number: int) -> list[Pass]:
            self.runner.write({PEAK_RATE: next(rates)})
            order = in_buckets(self.runner, self.inputs, next(orders), self.settings.shuffle)
            return [Pass(self.runner, self.inputs, order)]

        progress = self.observer.progressed if self.observer else None
        driver = Driver(start=self.run.position(len(self.rows)), between_steps=checkpointer.between_steps)
        for number, sums in driver.epochs(recipe.epochs, passes, progress):
            yield self._scored(number, self._checked_loss(sums))

    def _rates(self) -> Iterator[float]:
        """The peak rate of each epoch, which may depend on the losses of those before it."""
        rate = self.run.recipe.learning_rate or 1.0
        for epochs in count(1):
            yield rate
            if reduction := self.run.recipe.reduction:
                rate *= reduction.factor_after([epoch.loss for epoch in self.run.history.epochs[:epochs]])

    def _scored(self, number: int, loss: float) -> tuple[Epoch, dict[str, Array]]:
        weights = self.runner.read(self._weight_names)
        if not self.validates:
            return Epoch(number, loss), weights
        self._scorer.predictor.write(weights)
        scores = self._scorer.loss_and_score(self._held_out, self.settings.ranks)
        if not math.isfinite(scores[0]):
            self._check(weights, loss)
            raise NetsharpError(
                "the network's answer overflows on a validation row, though not on the training rows; "
                "look for a value far outside the range of the others"
            )
        return Epoch(number, loss, *scores), weights

    def _checked_loss(self, sums: Sums) -> float:
        if not (loss := mean_loss(sums)) < _RUNAWAY_LOSS * self.guessing_loss:
            raise DivergenceError(f"the loss has grown to {loss:.2g}", self._steps_taken())
        return loss

    def _steps_taken(self) -> int:
        return int(self.runner.read([STEP])[STEP])

    def _check(self, weights: Mapping[str, Array], last_loss: float) -> None:
        """Checks for divergence in the last update, which no loss has seen, by trying it on some rows."""
        step = self._steps_taken()
        require_finite(weights, step)
        self.runner.write({PEAK_RATE: 0})
        probe = self._rng.choice(self.rows, min(_PROBE_ROWS, len(self.rows)), replace=False)
        try:
            loss = self._checked_loss(Driver().run([Pass(self.runner, self.inputs, probe)]))
        except DivergenceError as error:
            error.step = step  # the probe's own steps don't count
            raise
        # Both must be high: the epoch's loss may come from its first steps, and the probe's from one outlier.
        if min(loss, last_loss) > _HOPELESS * self.guessing_loss:
            raise DivergenceError(f"the loss has grown to {last_loss:.2g}", step)

    def _explained(self, symptom: DivergenceError) -> DivergenceError:
        """Returns the same error, with when it arose and what to do."""
        recipe, step = self.run.recipe, symptom.step or 0
        advice = (
            f"Lower the learning rate from {rate:g}, to {min(rate / 10, 0.01):g} or less"
            if (rate := recipe.learning_rate)
            else "Lower Adadelta's conditioning, or let a normalizer scale the features"
        )
        when = f"step {step:,} (epoch {math.ceil(step / recipe.steps_per_epoch):,} of {recipe.epochs:,})"
        error = DivergenceError(f"training diverged at {when}: {symptom}. {advice}", step)
        error.weights = self.run.history.best_weights
        return error


def _lesser(least: Epoch, later: Epoch) -> Epoch:
    """Returns the epoch with the lesser validation loss."""
    if later.validation_loss is None or least.validation_loss is None:
        return least
    return later if later.validation_loss <= least.validation_loss else least
