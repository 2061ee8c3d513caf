"""The `autoAdjust` block, which chooses each epoch's rate and minibatch size once their schedules end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import fmean
from typing import TypeVar

from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.limits import MAX_EPOCH_SAMPLES, MAX_EPOCHS

T = TypeVar("T")

Trial = Callable[[float, int], float]
"""Trains on an epoch's first samples with a rate and a size, undoes that, and gives the mean criterion."""

_AFTER = ("adjustAfterEpoch", "afterEpoch", "after")
_BEFORE = ("searchBeforeEpoch", "beforeEpoch", "before")
_GOLDEN = 0.618
_TINY_RATE = 1e-30
"""Rates stop falling here, even if `minLearningRatePerSample` is 0."""


def at_epoch(schedule: Sequence[T], epoch: int) -> T:
    """The schedule's item for an epoch, counted from 0. The last item holds for ever."""
    return schedule[min(epoch, len(schedule) - 1)]


@dataclass(frozen=True)
class AutoAdjust:
    """The block's settings. Checkpoints keep their digest, so add any new one at the end."""

    judges: bool
    """Whether the rate changes after an epoch, by how much the criterion fell."""
    searches: bool
    """Whether trials before each epoch choose the rate."""
    grows: bool
    """Whether trials choose the minibatch size."""
    scheduled: int
    """The number of epochs whose rate is given."""
    least_rate: float
    interval: int
    too_little: float
    plenty: float
    """The relative improvements that lower and raise the rate."""
    decrease: float
    increase: float
    keeps_reducing: bool
    rolls_back: bool
    uses_validation: bool
    uses_metric: bool
    trial_samples: list[int]
    rates_remembered: int
    refined_epochs: int
    size_interval: int
    largest_size: int
    size_margin: float


def auto_adjust_of(sgd: Block, sizes: list[int], scheduled: int, least_rate: float) -> AutoAdjust | None:
    """Read the block, or give None if there is none or it adjusts nothing."""
    if not (setting := sgd.find("autoAdjust")):
        return None
    block = setting.block
    way = block.choice("autoAdjustLR", ["none", "false", *_AFTER, *_BEFORE])
    given, older = block.find("numSamples4Search"), block.find("numMiniBatch4LRSearch")
    if given and not older:
        samples = given.counts(1, MAX_EPOCH_SAMPLES)
    else:
        counts = older.counts(1, MAX_EPOCH_SAMPLES) if older else [500] * len(sizes)
        samples = [count * at_epoch(sizes, epoch) for epoch, count in enumerate(counts)]
    found = AutoAdjust(
        judges=way in _AFTER,
        searches=way in _BEFORE,
        grows=block.boolean("autoAdjustMinibatch", False),
        scheduled=scheduled,
        least_rate=max(least_rate, _TINY_RATE),
        interval=block.count("learnRateAdjustInterval", 1, 1, MAX_EPOCHS),
        too_little=block.number("reduceLearnRateIfImproveLessThan", 0),
        plenty=block.number("increaseLearnRateIfImproveMoreThan", math.inf),
        decrease=block.number("learnRateDecreaseFactor", _GOLDEN, high=1),
        increase=block.number("learnRateIncreaseFactor", 2 - _GOLDEN, high=1000),
        keeps_reducing=block.boolean("continueReduce", False),
        rolls_back=block.boolean("loadBestModel", True) and way in _AFTER,
        uses_validation=block.boolean("useCVSetControlLRIfCVExists", True),
        uses_metric=block.boolean("useEvalCriterionControlLR", False),
        trial_samples=samples,
        rates_remembered=block.count("numPrevLearnRates", 5, 1, MAX_EPOCHS),
        refined_epochs=block.count("numBestSearchEpoch", 1),
        size_interval=block.count("minibatchSizeTuningFrequency", 1, 1),
        largest_size=block.count("minibatchSizeTuningMax", 1 << 20, 1),
        size_margin=block.count("minibatchSearchCriterionErrorMargin", 1) / 100,
    )
    if found.rolls_back and found.decrease == 1:  # an undone epoch would repeat for ever
        block.require("learnRateDecreaseFactor").refuse_value("below 1", "1")
    block.finish()
    return found if found.judges or found.searches or found.grows else None


class Verdict(Enum):
    GO_ON = auto()
    KEEP = auto()
    """Go on, and let this be the model that a worse one gives way to."""
    UNDO = auto()
    """Go back to the model that was kept, and train its next epochs again."""


@dataclass
class Tuning:
    """What has been chosen and seen so far. A checkpoint keeps it."""

    epoch: int = -1
    """The epoch, from 0, for which the rate and the size were chosen."""
    rate: float = 0
    size: int = 0
    searched_rates: list[float] = field(default_factory=list)
    rate_change: float = 1
    """The factor by which the last search changed the rate."""
    criteria: list[float] = field(default_factory=list)
    """Each epoch's criterion in the present interval."""
    previous: float | None = None
    """Their mean over the last interval that was not undone."""
    judged_until: int = 0
    """The epochs before this one have had their verdict once, so the schedule no longer sets their rate."""
    is_reducing: bool = False
    has_converged: bool = False


@dataclass
class Tuner:
    """Follows CNTK's rules, from the schedules of rates per sample and of sizes."""

    settings: AutoAdjust
    rates: list[float]
    sizes: list[int]
    state: Tuning = field(default_factory=Tuning)

    def choose(self, epoch: int, trial: Trial, share: float, most: int) -> None:
        """Set the state's rate and size. A trial takes this `share` of an epoch, and `most` samples fit."""
        settings, state = self.settings, self.state
        if state.epoch == epoch:  # before a checkpoint
            return
        rate, size, change = state.rate, at_epoch(self.sizes, epoch), state.rate_change
        searched = state.searched_rates
        if state.judged_until <= epoch < settings.scheduled or not (settings.judges or settings.searches):
            rate = at_epoch(self.rates, epoch)
        elif settings.searches:
            rate = self._searched_rate(epoch, lambda rate: trial(rate, size), size, share)
            change = rate / (state.rate or 0.5 / size)
            searched = [*searched, rate][-settings.rates_remembered :]
        if settings.grows and epoch >= len(self.sizes) and rate >= settings.least_rate:
            fallen = change * (at_epoch(self.rates, epoch) / self.rates[0] if any(self.rates[:1]) else 1)
            size = self._searched_size(epoch, lambda size: trial(rate, size), fallen, most)
        # All at once, because a checkpoint may be written during a trial.
        state.epoch, state.rate, state.size = epoch, rate, size
        state.searched_rates, state.rate_change = searched, change

    def _searched_rate(self, epoch: int, trial: Callable[[float], float], size: int, share: float) -> float:
        """The largest rate that does no harm. In the first epochs, the best one below that."""
        state, idle = self.state, trial(0)
        bound = idle if state.previous is None else max(idle, idle + share**0.5 * (state.previous - idle))
        high = max(state.searched_rates, default=_GOLDEN / 8 / size**0.5) / _GOLDEN
        while not (at_high := trial(high)) <= bound and high > 0.3 * self.settings.least_rate:
            high *= _GOLDEN
        if epoch >= self.settings.refined_epochs:
            return high
        at_low = trial(low := 0.01 / size)
        while high > 1.2 * low:
            if at_high > at_low:
                at_high = trial(high := high * _GOLDEN)
            else:
                at_low = trial(low := low / _GOLDEN)
        return low if at_low < at_high else high

    def _searched_size(self, epoch: int, trial: Callable[[int], float], fallen: float, most: int) -> int:
        """The largest size that is about as good as the smallest. A rate that has `fallen` allows more."""
        settings, given = self.settings, self.sizes[-1]
        last = 0 if epoch < 2 else self.state.size if epoch > len(self.sizes) else self.sizes[0]
        if last and epoch >= settings.size_interval and (epoch + 1) % settings.size_interval:
            return last
        size: float = max(int(given / min(1, fallen) ** 0.5), last // 2)
        largest = min(settings.largest_size, 2 * last or most, most)
        chosen, first = largest, None
        while size <= largest:
            rounded = min(64 * int(size / 64 + 0.5) or int(size), most)
            criterion = trial(rounded)
            if first is not None and not criterion <= first * (1 + settings.size_margin):
                break
            chosen, first, size = rounded, criterion if first is None else first, size * 2**0.5
        return chosen

    def is_judged(self, epoch: int) -> bool:
        settings = self.settings
        return settings.judges and epoch >= settings.scheduled and (epoch + 1) % settings.interval == 0

    def judge(self, epoch: int, training: Sequence[float], validation: Sequence[float]) -> Verdict:
        """Take an epoch's means, the criterion's first, and set the next rate. NaN means divergence."""
        settings, state = self.settings, self.state
        means = (settings.uses_validation and validation) or training
        state.criteria.append(means[settings.uses_metric and len(means) > 1])
        if (epoch + 1) % settings.interval:
            return Verdict.GO_ON
        mean, previous, state.criteria = fmean(state.criteria), state.previous, []
        if self.is_judged(epoch) and (previous is not None or math.isnan(mean)):
            before = previous or 0.0
            gain = before - mean
            is_stuck = not gain > settings.too_little * abs(before)
            state.has_converged = is_stuck and state.is_reducing
            state.is_reducing |= is_stuck and settings.keeps_reducing
            if is_stuck or state.is_reducing:
                state.rate *= settings.decrease
            elif gain > settings.plenty * abs(before) and not settings.keeps_reducing:
                state.rate *= settings.increase
            if settings.rolls_back and not gain >= 0:
                state.epoch, state.judged_until = -1, epoch + 1
                return Verdict.UNDO
        state.previous = mean
        return Verdict.KEEP
