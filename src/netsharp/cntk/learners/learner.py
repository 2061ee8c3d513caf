"""A learner holds some parameters, their update rule, its schedules, and how many samples it has seen."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from netsharp import graph as g
from netsharp.cntk.core.execution import Executable
from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.learners.schedules import Schedule, learning_parameter_schedule, momentum_schedule
from netsharp.cntk.variables import Constant, Parameter, Stored
from netsharp.graph import Node, Program
from netsharp.nn.update_rules import SGD, Decay, OnSums, Regularised, UpdateRule
from netsharp.ranks import ALONE, Ranks

IGNORE = 0
"""A learner with this `minibatch_size` works on the mean gradient, and not on the sum."""
_OWN = "own step"


@dataclass(frozen=True)
class Options:
    """What every learner takes after its own arguments."""

    l1_regularization_weight: float = 0.0
    l2_regularization_weight: float = 0.0
    gaussian_noise_injection_std_dev: float = 0.0
    gradient_clipping_threshold_per_sample: float = math.inf
    gradient_clipping_with_truncation: bool = True
    use_mean_gradient: bool | None = None
    minibatch_size: int | None = None
    epoch_size: int | None = None


@dataclass(frozen=True)
class Numbers:
    """Gives a learner's settings as graph state, so that a new rate needs no new machine code."""

    prefix: str

    def __getitem__(self, name: str) -> Node:
        return g.state(f"{self.prefix}/{name}")

    def decay(self, name: str) -> Decay:
        return Decay(self[name], self[f"{name} gain"], self[f"{name} logarithm"])


class Learner:
    """Updates some parameters by one rule. Functions such as `sgd` and `adam` make one."""

    ranks: Ranks = ALONE
    """The processes whose gradients it adds up."""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: Any,
        rule: Callable[[Numbers], UpdateRule],
        options: Options,
        momenta: Mapping[str, Any] | None = None,
        unit_gain: bool = True,
    ) -> None:
        self.parameters = tuple(dict.fromkeys(parameters))
        if not self.parameters or not all(isinstance(x, Parameter) for x in self.parameters):
            raise call_error("a learner needs a list of parameters, such as model.parameters")
        if options.gaussian_noise_injection_std_dev:
            refuse("gaussian_noise_injection_std_dev")
        size = (
            IGNORE if options.use_mean_gradient and options.minibatch_size is None else options.minibatch_size
        )
        self._rule, self._options, self._unit_gain, self._size = rule, options, unit_gain, size
        self.rate = learning_parameter_schedule(lr, size, options.epoch_size)
        self.momenta = {
            name: momentum_schedule(value, options.epoch_size, size)
            for name, value in (momenta or {}).items()
        }
        self.samples = self.sweeps = self.rate_start = 0
        self.moments: dict[str, Stored] = {}
        self._own_step: Executable | None = None
        self._forget()

    def _forget(self) -> None:
        """Drop the cached settings."""
        self._settings: dict[int, dict[str, float]] = {}
        self._valid_until = 0.0

    def _count(self, schedule: Schedule) -> int:
        return self.sweeps if schedule.counts_sweeps else self.samples

    def learning_rate(self) -> float:
        return self.rate[self._count(self.rate) - self.rate_start]

    def momentum(self, name: str = "momentum") -> float:
        return self.momenta[name][self._count(self.momenta[name])]

    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Replace the schedule of rates. The new one starts from its beginning."""
        self.rate = learning_parameter_schedule(learning_rate, self._size, self._options.epoch_size)
        self.move_to(self.samples, self.sweeps, self._count(self.rate))

    def move_to(self, samples: int, sweeps: int, rate_start: int) -> None:
        """Set the samples and the sweeps seen, and the count at which the rate's schedule began."""
        self.samples, self.sweeps, self.rate_start = samples, sweeps, rate_start
        self._forget()

    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Take one step without a trainer, from each parameter's gradient summed over so many samples."""
        if training_sample_count < 1:
            raise call_error("a step needs at least 1 sample")
        if self._own_step is None:
            lowered, numbers = Lowering(self.parameters), Numbers(_OWN)
            sums = {f"gradient {index}": x for index, x in enumerate(self.parameters)}
            slopes = {lowered.nodes[x]: g.state(name, x.shape) / numbers["rows"] for name, x in sums.items()}
            program = Program({}, self.updates(slopes, lowered, numbers))
            self._own_step = Executable(program, lowered.stored, sums)
        settings = self.settings(training_sample_count)
        self._own_step.write({f"{_OWN}/{name}": value for name, value in settings.items()})
        self._own_step.run(*self._own_step.feed(gradient_values))
        self.advance(training_sample_count, is_sweep_end)
        return True

    def advance(self, rows: int, is_sweep_end: bool | None) -> None:
        self.samples += rows
        if is_sweep_end:
            self.move_to(self.samples, self.sweeps + 1, self.rate_start)

    def settings(self, rows: int) -> dict[str, float]:
        """The rate and the other numbers for the next minibatch.

        The same dictionary comes back until they change, so that a trainer need not compare its values.
        """
        if self.samples >= self._valid_until:
            self._forget()
            starts = [(self.rate, self.rate_start), *((schedule, 0) for schedule in self.momenta.values())]
            changes = (
                start + s.next_change(self.samples - start) for s, start in starts if not s.counts_sweeps
            )
            self._valid_until = min(changes, default=math.inf)
        if rows not in self._settings:
            self._settings[rows] = self._computed(rows)
        return self._settings[rows]

    def _computed(self, rows: int) -> dict[str, float]:
        options, size = self._options, self.rate.minibatch_size
        rate = self.learning_rate() * (rows / size if size else 1)
        numbers = {
            "rate": rate,  # for the mean gradient
            "rows": rows,
            "samples": 1 if self._size == IGNORE else rows,
            "l1 step": rate * options.l1_regularization_weight,
            "l2": options.l2_regularization_weight,
            "limit": options.gradient_clipping_threshold_per_sample,
        }
        for name, schedule in self.momenta.items():
            kept = self.momentum(name) ** (rows / schedule.minibatch_size if schedule.minibatch_size else 1)
            gain = 1 - kept if self._unit_gain or name != "momentum" else 1
            numbers |= {name: kept, f"{name} gain": gain, f"{name} logarithm": math.log(max(kept, 1e-30))}
        return numbers

    def updates(self, slopes: Mapping[Node, Node], lowered: Lowering, numbers: Numbers) -> dict[Node, Node]:
        """The new state, from mean gradients. The learner keeps the moments, which join `lowered.stored`."""
        options = self._options
        inner, rate = self._rule(numbers), numbers["rate"]
        if not isinstance(inner, SGD):
            inner = OnSums(inner, numbers["samples"])
        elif inner.momentum is not None:
            rate = rate * numbers["momentum gain"]
        rule = Regularised(
            inner,
            numbers["l1 step"] if options.l1_regularization_weight else None,
            numbers["l2"] if options.l2_regularization_weight else None,
            numbers["limit"] if options.gradient_clipping_threshold_per_sample < math.inf else None,
            options.gradient_clipping_with_truncation,
        )
        by_name = {g.name_of(weight): (weight, slope) for weight, slope in slopes.items()}
        steps = numbers["steps"]
        updates, owners = {steps: steps + 1}, {numbers.prefix: "learner"}
        for index, parameter in enumerate(self.parameters):
            name = g.name_of(lowered.nodes[parameter]) if parameter in lowered.nodes else None
            if name in by_name:
                updates |= rule.update(*by_name[name], rate, updates[steps])
                owners[name] = f"parameter {index}"
        for old in updates:
            owner, _, kind = g.name_of(old).partition("/")
            if kind:
                key = f"{owners[owner]} {kind}"
                lowered.stored[g.name_of(old)] = self.moments.setdefault(
                    key, Constant(0, old.shape, name=key)
                )
        return updates


def moments_of(learners: Iterable[Learner]) -> list[Stored]:
    """The learners' moments sorted by name, so that a checkpoint doesn't depend on which came first."""
    return [learner.moments[name] for learner in learners for name in sorted(learner.moments)]
