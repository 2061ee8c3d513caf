"""Turning an `SGD` block into learners of the layers API."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.auto_adjust import AutoAdjust, at_epoch, auto_adjust_of
from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.limits import MAX_EPOCH_SAMPLES, MAX_EPOCHS, MAX_MINIBATCH_VALUES
from netsharp.brainscript.places import Place, fail
from netsharp.cntk.learners import schedules
from netsharp.frontends.diagnostics import Code

_NEUTRAL = {
    **dict.fromkeys(["gradientCheck", "saveBestModelPerCriterion"], "false"),
    **dict.fromkeys(
        ["gaussianNoiseInjectStd", "adaptationRegWeight", "batchNormalizationBlendTimeConstant"], "0"
    ),
    **{"adaptationRegType": "none", "useAllDataForPreComputedNode": "true", "fsAdagradTargetAvDenom": "1"},
    **{"numSubminibatches": "1", "maxSamplesInRAM": "0"},
    **dict.fromkeys(["trainCriterionNodeName", "evalCriterionNodeName"], ""),
}
"""Settings that are not supported, each with the value at which it does nothing."""
IGNORED_SETTINGS = [
    *("numMBsToShowResult", "firstMBsToShowResult", "numMBsToCUDAProfile", "traceLevel", "syncPerfStats"),
    *("traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse", "perfTraceLevel"),
    *("tensorBoardLogDir", "tensorBoardNumMBsToLogResult", "keepCheckPointFiles", "executionEngine"),
    *("maxTempMemSizeInSamplesForCNN", "packThresholdSizeInKB"),
    "disableWkInBatchNormal",  # CNTK 2.7 doesn't read it
    "loadBestModel",  # it counts only in `autoAdjust`
    "truncationLength",  # it counts only with `truncated`
    "parallelTrain",  # CNTK too trains alone when it is one process
]
_RMS_PROP = {
    "rms_gamma": 0.99,
    "rms_wgt_inc": 1.2,
    "rms_wgt_dec": 0.75,
    "rms_wgt_max": 10,
    "rms_wgt_min": 0.1,
}
_RATES = "learningRatesPerSample", "learningRatesPerMB"
_LARGEST = 1e30


@dataclass(frozen=True)
class Sgd:
    """The settings of an `SGD` block. Each list is a schedule, with an item for each epoch."""

    epochs: int
    is_cut_short: bool
    """Whether `epochs` is below `maxEpochs`, because the learning rate then gets too low."""
    epoch_size: int
    """The samples in an epoch, or 0 for a whole sweep."""
    minibatch_sizes: list[int]
    rates: list[float]
    momenta: list[float]
    """The rates and the momenta are both per sample."""
    dropout_rates: list[float]
    method: str
    arguments: dict[str, Any]
    """The arguments of the learner that `method` names, beyond its rate and its momentum."""
    l1: float
    l2: float
    spares_batch_norm: bool
    adjusting: AutoAdjust | None

    def learner(self, parameters: list[C.Parameter], is_unregularised: bool, epoch_size: int) -> C.Learner:
        """Make a learner, whose rate is yet to be set for each epoch."""
        options = dict(self.arguments)
        if not is_unregularised:
            options |= {"l1_regularization_weight": self.l1, "l2_regularization_weight": self.l2}
        if self.method not in ("sgd", "adagrad", "rmsprop"):
            runs = [(len(list(run)), value) for value, run in groupby(self.momenta)]
            options["momentum"] = schedules.learning_parameter_schedule_per_sample(runs, epoch_size)
        make: Callable[..., C.Learner] = getattr(C, self.method)
        return make(parameters, schedules.learning_parameter_schedule_per_sample(0), **options)


def sgd_of(block: Block) -> Sgd:
    block.refuse(_NEUTRAL)
    block.refuse({"batchNormalizationTimeConstant": "0"}, "give each layer a `normalizationTimeConstant`")
    sizes = setting.counts(1, MAX_MINIBATCH_VALUES) if (setting := block.find("minibatchSize")) else [256]
    least_rate = block.number("minLearningRatePerSample", 1e-9)
    given = _only(block, *_RATES)
    adjusting = auto_adjust_of(block, sizes, len(given[1].items()) if given else 0, least_rate)
    rates = _rates(block, sizes) if given or not (adjusting and adjusting.searches) else []
    momenta = _momenta(block, sizes)
    _check_truncation(block, sizes, any(momenta))
    epochs = block.require("maxEpochs", "10").count(1, MAX_EPOCHS)
    method, arguments = _method(block, any(momenta))
    last = next((epoch for epoch, rate in enumerate(rates[:epochs]) if rate < least_rate), epochs)
    if not last:
        message = "the first rate is below `minLearningRatePerSample`, so nothing would be learned"
        fail(Code.TYPE, message, rates_place(block), "raise the rate, or lower that bound")
    sgd = Sgd(
        epochs=last,
        is_cut_short=last < epochs,
        epoch_size=epoch_size_in(block),
        minibatch_sizes=sizes,
        rates=rates,
        momenta=momenta,
        dropout_rates=_below_one(setting) if (setting := block.find("dropoutRate")) else [0],
        method=method,
        arguments=arguments,
        l1=block.number("L1RegWeight", 0, high=_LARGEST),
        l2=block.number("L2RegWeight", 0, high=_LARGEST),
        spares_batch_norm=block.boolean("disableRegInBatchNormalization", False),
        adjusting=adjusting,
    )
    block.finish(IGNORED_SETTINGS)
    return sgd


def epoch_size_in(block: Block) -> int:
    return block.count("epochSize", 0, high=MAX_EPOCH_SAMPLES)


def rates_place(block: Block) -> Place:
    return given[1].place if (given := _only(block, *_RATES)) else block.place


def minibatch_place(block: Block) -> Place:
    return setting.place if (setting := block.find("minibatchSize")) else block.place


def _check_truncation(block: Block, sizes: list[int], has_momentum: bool) -> None:
    """Accept `truncated` only where it would change no more than the order of single samples."""
    if not block.boolean("truncated", False):
        return
    length = block.require("truncationLength", "5").count(1)
    has_own_momentum = block.find("momentumAsTimeConstant") or block.find("momentumPerSample")
    if any(size % length for size in sizes):
        reason = "CNTK would round `minibatchSize` to a multiple of `truncationLength`"
    elif block.find("learningRatesPerMB") or (has_momentum and not has_own_momentum):
        reason = "CNTK would rescale a rate or a momentum that is given for a minibatch"
    else:
        return
    block.refuse({"truncated": "false"}, f"{reason}; remove it")


def _only(block: Block, *keys: str) -> tuple[str, Setting] | None:
    """The one of these settings that is given, with its key, or None. Several are an error."""
    found = [(key, setting) for key in keys if (setting := block.find(key))]
    if len(found) > 1:
        message = f"`{found[0][0]}` and `{found[1][0]}` cannot both be given"
        fail(Code.DUPLICATE, message, found[1][1].key, "remove one", [f"the other is at {found[0][1].key}"])
    return found[0] if found else None


def _with_sizes(values: list[float], sizes: list[int]) -> list[tuple[float, int]]:
    """Pair each epoch's value with that epoch's minibatch size."""
    return [
        (at_epoch(values, epoch), at_epoch(sizes, epoch)) for epoch in range(max(len(values), len(sizes)))
    ]


def _rates(block: Block, sizes: list[int]) -> list[float]:
    key = _RATES[0]
    given, setting = _only(block, *_RATES) or (key, block.require(key, "0.01"))
    rates = setting.numbers(0, _LARGEST)
    return rates if given == key else [rate / size for rate, size in _with_sizes(rates, sizes)]


def _momenta(block: Block, sizes: list[int]) -> list[float]:
    keys = "momentumAsTimeConstant", "momentumPerSample", "momentumPerMB"
    given, setting = _only(block, *keys) or ("", None)
    if setting and given == "momentumAsTimeConstant":
        return [math.exp(-1 / samples) if samples else 0.0 for samples in setting.numbers(0, 10**12)]
    values = _below_one(setting) if setting else [0.9]
    if given == "momentumPerSample":
        return values
    return [momentum ** (1 / size) for momentum, size in _with_sizes(values, sizes)]


def _below_one(setting: Setting) -> list[float]:
    if max(values := setting.numbers(0, 1)) > 1 - 1e-7:
        setting.refuse_value("below 1", setting.text)
    return values


def _method(block: Block, has_momentum: bool) -> tuple[str, dict[str, Any]]:
    """Choose the learner and its arguments. As in CNTK, AdaGrad and RMSProp have no momentum."""
    kind = block.choice(
        "gradUpdateType", ["none", "normal", "simple", "adagrad", "rmsProp", "fsAdaGrad"]
    ).lower()
    kind = "adagrad" if block.boolean("useAdagrad", False) else kind
    normalises, is_nesterov = block.boolean("normWithAveMultiplier", True), block.boolean("useNAG", False)
    rms_prop = [block.number(key, default, high=_LARGEST) for key, default in _RMS_PROP.items()]
    variance = schedules.momentum_as_time_constant_schedule(
        block.number("varianceTimeConstant", 720_000, high=10**12)
    )
    own: dict[str, dict[str, Any]] = {
        "adagrad": {"need_ave_multiplier": normalises},
        "rmsprop": dict(
            zip(["gamma", "inc", "dec", "max", "min"], rms_prop, strict=True), need_ave_multiplier=normalises
        ),
        "fsadagrad": {"variance_momentum": variance},
    }
    limit = block.number("clippingThresholdPerSample", math.inf)
    clipping = {
        "gradient_clipping_threshold_per_sample": limit if limit < _LARGEST else math.inf,
        "gradient_clipping_with_truncation": block.boolean("gradientClippingWithTruncation", True),
    }
    if kind in own:
        return kind, own[kind] | clipping
    return "sgd" if not has_momentum else "nesterov" if is_nesterov else "momentum_sgd", clipping
