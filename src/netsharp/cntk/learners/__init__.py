"""CNTK's learners, each of which picks a rule of `nn.update_rules`. All of them also take `Options`."""


# ruff: noqa: F401, F403
# mypy: implicit-reexport

from collections.abc import Iterable
from typing import Any

from netsharp.cntk.exports import export_definitions
from netsharp.cntk.learners import schedules
from netsharp.cntk.learners.learner import IGNORE, Learner, Numbers, Options
from netsharp.cntk.learners.schedules import *
from netsharp.cntk.variables import Parameter
from netsharp.nn.update_rules import SGD, Adadelta, CntkAdagrad, CntkAdam, CntkRMSProp, FSAdagrad

_VARIANCE_MOMENTUM = schedules.momentum_as_time_constant_schedule(720_000)
_ONE_PER_SAMPLE = schedules.learning_parameter_schedule_per_sample(1)


def default_unit_gain_value() -> bool:
    return True


def sgd(parameters: Iterable[Parameter], lr: Any, *more: Any, **options: Any) -> Learner:
    return Learner(parameters, lr, lambda _: SGD(), Options(*more, **options))


def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    *more: Any,
    **options: Any,
) -> Learner:
    """With unit gain, a new gradient counts 1 - momentum, so steps are that much smaller than PyTorch's."""
    common = Options(*more, **options)
    return Learner(parameters, lr, lambda n: SGD(n["momentum"]), common, {"momentum": momentum}, unit_gain)


def nesterov(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    *more: Any,
    **options: Any,
) -> Learner:
    common = Options(*more, **options)
    return Learner(
        parameters, lr, lambda n: SGD(n["momentum"], True), common, {"momentum": momentum}, unit_gain
    )


def adagrad(
    parameters: Iterable[Parameter], lr: Any, need_ave_multiplier: bool = True, *more: Any, **options: Any
) -> Learner:
    return Learner(parameters, lr, lambda _: CntkAdagrad(need_ave_multiplier), Options(*more, **options))


def adadelta(
    parameters: Iterable[Parameter],
    lr: Any = _ONE_PER_SAMPLE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    *more: Any,
    **options: Any,
) -> Learner:
    return Learner(parameters, lr, lambda _: Adadelta(rho, epsilon), Options(*more, **options))


def adam(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _VARIANCE_MOMENTUM,
    *more: Any,
    epsilon: float = 1e-8,
    adamax: bool = False,
    **options: Any,
) -> Learner:
    """As in CNTK, a plain `lr` is divided by the minibatch's size, so steps are smaller than PyTorch's."""

    def rule(numbers: Numbers) -> CntkAdam:
        return CntkAdam(numbers.decay("momentum"), numbers.decay("variance"), epsilon, adamax)

    momenta = {"momentum": momentum, "variance": variance_momentum}
    return Learner(parameters, lr, rule, Options(*more, **options), momenta, unit_gain)


def fsadagrad(
    parameters: Iterable[Parameter],
    lr: Any,
    momentum: Any,
    unit_gain: bool = True,
    variance_momentum: Any = _VARIANCE_MOMENTUM,
    *more: Any,
    **options: Any,
) -> Learner:
    def rule(numbers: Numbers) -> FSAdagrad:
        decays = numbers.decay("momentum"), numbers.decay("variance")
        return FSAdagrad(*decays, numbers["recent rows"])

    momenta = {"momentum": momentum, "variance": variance_momentum}
    return Learner(parameters, lr, rule, Options(*more, **options), momenta, unit_gain)


def rmsprop(
    parameters: Iterable[Parameter],
    lr: Any,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    *more: Any,
    **options: Any,
) -> Learner:
    rule = CntkRMSProp(gamma, inc, dec, max, min, need_ave_multiplier)
    return Learner(parameters, lr, lambda _: rule, Options(*more, **options))


export_definitions(__name__, "IGNORE")
