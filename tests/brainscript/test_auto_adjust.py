"""`autoAdjust`. The expected values follow CNTK's rules by hand."""

import math
import signal
from itertools import count

import pytest

from netsharp.brainscript import run
from netsharp.brainscript.auto_adjust import Tuner, Verdict
from netsharp.brainscript.network import load_network
from netsharp.brainscript.sgd import sgd_of
from netsharp.training import checkpointer


@pytest.fixture
def tuner_of(block_of):
    def tuner_of(adjusting, others="learningRatesPerSample = 1"):
        sgd = sgd_of(block_of(f"maxEpochs = 9 ; {others} ; autoAdjust = [{adjusting}]"))
        return Tuner(sgd.adjusting, sgd.rates, sgd.minibatch_sizes)

    return tuner_of


@pytest.mark.parametrize(
    ("settings", "criteria", "rates"),
    [
        ("", [9, 8, 8, 7, 9, 8], [1, 1, 1, 0.5, 0.5, 0.25]),
        ("reduceLearnRateIfImproveLessThan = 0.2", [9, 8, 4, 4], [1, 1, 0.5, 0.5]),
        ("increaseLearnRateIfImproveMoreThan = 0.2", [9, 8, 4, 3.9], [1, 1, 1, 1.382]),
        ("learnRateAdjustInterval = 2", [9, 7, 10, 7, 1], [1, 1, 1, 1, 0.5]),
        ("continueReduce = true", [9, 9, 5, 4, 4, 1], [1, 1, 0.5, 0.25, 0.125]),
    ],
)
def test_the_rate_follows_the_criterion(tuner_of, settings, criteria, rates):
    tuner = tuner_of(f"autoAdjustLR = after ; learnRateDecreaseFactor = 0.5 ; loadBestModel = 0 ; {settings}")
    chosen = []
    for epoch, criterion in enumerate(criteria):
        if not tuner.state.has_converged:
            tuner.choose(epoch, None, 1, 1)
            chosen.append(tuner.state.rate)
            assert tuner.judge(epoch, [-epoch], [criterion]) is not Verdict.UNDO
    assert chosen == pytest.approx(rates)


def test_a_search_finds_the_best_rate_and_later_the_largest_harmless_one(tuner_of):
    def trial(rate, size):
        return math.nan if rate > 0.02 else (1 - rate / 0.002) ** 2

    tuner = tuner_of("autoAdjustLR = searchBeforeEpoch", "minibatchSize = 64")
    tuner.choose(0, trial, 1, 1)
    assert 0.002 * 0.618 < tuner.state.rate < 0.002 / 0.618
    tuner.choose(1, trial, 1, 1)
    assert 0.004 * 0.618 < tuner.state.rate <= 0.004


def test_minibatches_grow_until_they_do_harm_and_at_most_double(tuner_of):
    tuner, sizes = tuner_of("autoAdjustMinibatch = true ; minibatchSizeTuningMax = 2500"), []
    for epoch, harmless in enumerate([0, 800, 9999, 9999, 0]):
        tuner.choose(epoch, lambda rate, size, harmless=harmless: 1 + size * (size > harmless), 1, 10**6)
        sizes.append(tuner.state.size)
    assert sizes[:2] == [256, 704] and 960 <= sizes[2] <= 1408 < sizes[3] <= 2500
    assert sizes[4] == pytest.approx(sizes[3] / 2, abs=32)


def train_on_square(folder, adjusting):
    """Each step multiplies the weight by 1 - 2 * rate."""
    (folder / "one.ctf").write_text("|x 1\n" * 2)
    (folder / "one.cntk").write_text(
        f"""command = T ; modelPath = m ; T = {{ BrainScriptNetworkBuilder = {{
            x = Input {{1}} ; w = ParameterTensor {{1, initValue = 1}} ; criterionNodes = w .* w .* x }}
        SGD = {{ maxEpochs = 3 ; minibatchSize = 1 ; momentumPerMB = 0 ; learningRatesPerSample = 0.25
            autoAdjust = {{ {adjusting} }} }}
        reader = {{ readerType = CNTKTextFormatReader ; file = one.ctf
            input = {{ x = {{ dim = 1 }} }} }} }}"""
    )
    history = run("one.cntk").history
    weight = load_network(folder / "m").nodes["w"].value.item()
    (folder / "m").unlink()
    return [epoch.number for epoch in history], weight


OVERSHOOTING = """autoAdjustLR = adjustAfterEpoch ; learnRateDecreaseFactor = 0.1
    increaseLearnRateIfImproveMoreThan = 0.5 ; learnRateIncreaseFactor = 16"""


def test_a_worse_epoch_is_undone_and_trained_again_at_a_lower_rate(folder):
    numbers, weight = train_on_square(folder, OVERSHOOTING)
    assert numbers == [1, 2, 3] and weight == pytest.approx(0.5**4 * 0.2**2)


@pytest.mark.parametrize(("way", "call"), [(OVERSHOOTING, 4), ("autoAdjustLR = searchBeforeEpoch", 5)])
def test_adjusting_resumes_to_the_same_weights(folder, monkeypatch, way, call):
    expected, calls, usual = train_on_square(folder, way)[1], count(), checkpointer.Checkpointer.between_steps

    def interrupted(self):
        if next(calls) == call:  # in the epoch that is to be undone, or in a trial
            signal.raise_signal(signal.SIGINT)
        usual(self)

    monkeypatch.setattr(checkpointer.Checkpointer, "between_steps", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train_on_square(folder, way)
    finally:
        signal.signal(signal.SIGINT, handler)
    numbers, weight = train_on_square(folder, way)
    assert numbers[0] > 1 and weight == expected


def test_output_nodes_may_be_listed_with_commas_and_do_nothing_in_a_test(folder):
    results = run(
        "c.cntk", "command=Train:Test:Write", "Test=[outputNodeNames=(z)]", "outputNodeNames=(z, y)"
    )
    assert list(results.test) == ["ce", "errs"]
    assert [path.name for path in results.written[1:]] == ["answers.z", "answers.y"]
