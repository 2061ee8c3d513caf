"""Training on rows that differ in length. nn/test_lengths.py checks the masking itself."""

import copy
import signal
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
from ragged_models import assert_outputs_close, assert_rows_close

import netsharp as ns
from netsharp import NetsharpError, nn
from netsharp.backends.ragged import Ragged
from netsharp.model.scaling import OFFSET
from netsharp.training.buckets import bucket_sizes
from netsharp.training.checkpointer import Checkpointer

RNG = np.random.default_rng(0)
ROWS = [RNG.normal(size=(n, 2)).astype(np.float32) for n in RNG.choice([2, 3, 4, 13, 16], 120)]
MEANS = np.array([row.mean(0) for row in ROWS])
LABELS = MEANS[:, 0] > 0


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        nn.manual_seed(0)
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        return self.layer(x.mean(1))


class Told(Pooled):
    def forward(self, x, lengths):
        return self.layer(x.sum(1) / lengths[:, None])


def trainer_for(module):
    return ns.Trainer(module, nn.MSELoss(), nn.optim.SGD(module.parameters(), 0.1, momentum=0.5), threads=1)


@pytest.fixture
def two_sizes(monkeypatch):
    monkeypatch.setattr("netsharp.training.buckets._STEPS_WORTH_COMPILING", 0)
    assert bucket_sizes(Ragged.of(ROWS, "").lengths, 1)[:1] == [4]


def test_only_sizes_that_pay_for_their_compiling_are_chosen():
    lengths = np.repeat([10, 11, 100, 1000], [5000, 5000, 1000, 100])
    assert bucket_sizes(lengths, 10) == [11, 100, 1000]
    assert bucket_sizes(lengths[::100], 1) == [1000]


def test_training_is_that_on_the_rows_means(two_sizes):
    """The rows are in order of length, so the state passes from one compiled size to the other and back."""
    rows = sorted(ROWS, key=len)
    means, plain, pooled = (
        np.array([row.mean(0) for row in rows]),
        trainer_for(Pooled().layer),
        trainer_for(Told()),
    )
    settings = {"epochs": 2, "batch_size": 7, "shuffle": False}
    assert pooled.fit(rows, MEANS, **settings) == pytest.approx(plain.fit(means, MEANS, **settings), 1e-5)
    assert pooled.step(ROWS[:5], MEANS[5:10]) == pytest.approx(plain.step(MEANS[:5], MEANS[5:10]), 1e-5)
    assert_outputs_close(pooled.module.layer.state_dict(), plain.module.state_dict())


@pytest.mark.slow
def test_a_step_has_a_target_for_each_step():
    steps, plain, ragged = np.concatenate(ROWS[:9]), trainer_for(Pooled().layer), trainer_for(Pooled().layer)
    for _ in range(2):
        assert ragged.step(ROWS[:9], [-x for x in ROWS[:9]]) == pytest.approx(plain.step(steps, -steps), 1e-5)
    with pytest.raises(NetsharpError, match="step by step together, but in row 1"):
        ragged.step(ROWS[:9], [x[1:] for x in ROWS[:9]])


@pytest.mark.slow
def test_batches_that_the_user_padded_share_a_few_sizes():
    plain, pooled = trainer_for(Pooled().layer), trainer_for(Pooled())
    for steps in range(5, 15):
        x = RNG.normal(size=(4, steps, 2))
        assert pooled.step(x, MEANS[:4]) == pytest.approx(plain.step(x.mean(1), MEANS[:4]), 1e-4)
    assert len(pooled._cache._compiled) == 3


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        nn.manual_seed(0)
        self.front = nn.Sequential(nn.Conv1d(2, 2, 3, padding=1), nn.BatchNorm1d(2))
        self.gru = nn.GRU(2, 1, batch_first=True, bidirectional=True)
        self.attention = nn.MultiheadAttention(2, 1, batch_first=True)

    def forward(self, x):
        x = self.gru(self.front(x.mT).mT)[0]
        return self.attention(x, x, x)[0].mean(1) + x.amax(1)


@pytest.mark.slow
def test_machine_code_learns_the_same_with_more_padding():
    """`fit` pads these rows to 5 steps, and `step` to 16."""
    rows, tight, loose = [row[:5] for row in ROWS[:11]], trainer_for(Mixture()), trainer_for(Mixture())
    losses = [loose.step(rows, MEANS[:11]) for _ in range(3)]
    assert tight.fit(rows, MEANS[:11], epochs=3) == pytest.approx(losses, 1e-4)
    assert_outputs_close(*({k: [x] for k, x in t.module.state_dict().items()} for t in (tight, loose)))


def by_trainer(**options):
    return trainer_for(Pooled()).fit(ROWS, MEANS, epochs=3, batch_size=7, **options)


def by_train(**options):
    result = ns.train(ROWS, LABELS, net=Pooled(), epochs=3, batch_size=7, threads=1, **options)
    return [epoch.loss for epoch in result.history]


@pytest.mark.slow
@pytest.mark.parametrize("run", [by_trainer, by_train])
def test_a_stopped_run_is_a_model_and_goes_on(run, two_sizes, tmp_path):
    usual, calls, path = Checkpointer.between_steps, count(1), tmp_path / "run.checkpoint"

    def interrupt(checkpointer):
        if next(calls) == 20:
            signal.raise_signal(signal.SIGINT)
        usual(checkpointer)

    with patch.object(Checkpointer, "between_steps", interrupt), pytest.raises(KeyboardInterrupt):
        run(checkpoint=path)
    assert len(ns.load(path).predict(ROWS)) == len(ROWS)
    assert run(checkpoint=path, resume=True) == run()


@pytest.mark.slow
def test_an_estimator_scales_by_the_real_steps_and_takes_longer_rows():
    rows = [row * [1, 100] + [0, 500] for row in ROWS]
    estimator = ns.NeuralNetClassifier(Told(), epochs=40, learning_rate=0.1, random_state=0, n_jobs=1)
    estimator.fit(rows[:100], LABELS[:100], X_val=rows[100:], y_val=LABELS[100:])
    offsets = estimator.model_.predictor.arrays[f"{OFFSET}/input"]
    np.testing.assert_allclose(offsets, np.concatenate(rows[:100]).mean(0), atol=1e-3)
    assert estimator.score(rows, LABELS) > 0.9
    repeated = [np.tile(row, (50, 1)) for row in rows[:2]]
    assert_rows_close(copy.deepcopy(estimator).predict_proba(repeated), estimator.predict_proba(rows[:2]))
    with pytest.raises(NetsharpError, match="partial_fit cannot take rows that differ"):
        estimator.partial_fit(rows, LABELS)


@pytest.mark.slow
def test_copies_of_a_sequence_stay_on_one_side():
    result = ns.train(ROWS * 2, np.tile(LABELS, 2), net=Pooled(), epochs=1, threads=1).outcome
    assert set(result.validation_rows % 120).isdisjoint(result.training_rows % 120)
