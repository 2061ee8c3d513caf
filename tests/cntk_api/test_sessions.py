"""Training sessions. tests/cli/test_ranks.py runs one on two ranks."""

from pathlib import Path

import numpy as np
import pytest

import netsharp as ns
import netsharp.cntk as C

pytestmark = pytest.mark.usefixtures("without_compiling")

X = np.random.default_rng(0).standard_normal((10, 3), np.float32)
Y = X @ np.float32([[1], [-2], [3]])


def network():
    C.cntk_py.set_fixed_random_seed(0)
    x, y = C.input_variable(3), C.input_variable(1)
    loss = C.squared_error(C.layers.Dense(1)(C.dropout(x, 0.2)), y)
    return loss, C.momentum_sgd(loss.parameters, 0.05, 0.5)


def run(samples, **configs):
    loss, learner = network()
    sizes = C.minibatch_size_schedule([4, 3], epoch_size=10)
    trainer = C.Trainer(None, (loss, loss), learner)
    C.training_session(trainer, (X, Y), sizes, None, max_samples=samples, **configs).train()
    return trainer, loss.W.value


@pytest.mark.parametrize("preserve_all", [False, True])
def test_a_session_goes_on_from_its_checkpoint_as_if_it_had_not_stopped(preserve_all):
    config = C.CheckpointConfig("new/run[1]", (1, C.DataUnit.sweep), preserve_all=preserve_all)
    run(20, checkpoint_config=config)
    names = sorted(path.name for path in Path("new").iterdir())
    assert names == ["run[1]", "run[1]0", "run[1]1"][: 3 if preserve_all else 1]
    if preserve_all:
        Path("new/run[1]").unlink()
    trainer, weights = run(35, checkpoint_config=config)
    assert trainer.total_number_of_samples_seen == 35
    np.testing.assert_array_equal(weights, run(35)[1])


def test_callbacks_validate_stop_and_test():
    loss, learner = network()
    criterion, calls = C.combine(loss, loss * 2), []

    def validated(*figures):
        calls.append(figures)
        return len(calls) < 2

    callbacks = [
        C.CrossValidationConfig((X, Y), 20, 4, validated, criterion=criterion),
        C.TestConfig((X[:5], Y[:5]), criterion=criterion),
    ]
    record = criterion.train((X, Y), 4, parameter_learners=[learner], callbacks=callbacks, max_epochs=9)
    assert [epoch.samples for epoch in record.epoch_summaries] == [10] * 4
    assert [(index, *counts) for index, _, *counts in calls] == [(0, 10, 3), (1, 10, 3)]
    errors = 2 * loss(X, Y)
    assert (calls[1][1], record.test_summary.metric) == pytest.approx((errors.mean(), errors[:5].mean()))


def test_a_session_without_an_end_is_refused():
    with pytest.raises(ns.NetsharpError, match="never end"):
        run(None)


def test_tensorboard_gets_cntks_tags():
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    loss, learner = network()
    writer = C.logging.TensorBoardProgressWriter(2, "log")
    record = loss.train((X, Y), 4, parameter_learners=[learner], callbacks=[writer])
    writer.close()
    content, found = next(Path("log").iterdir()).read_bytes(), {}
    while content:  # each record is a length, a checksum, the event and a checksum
        end = 12 + int.from_bytes(content[:8], "little")
        event, content = events.Event.FromString(content[12:end]), content[end + 4 :]
        found |= {value.tag: (event.step, value.simple_value) for value in event.summary.value}
    assert found["minibatch/avg_loss"][0] == 2
    assert found["summary/avg_loss"] == pytest.approx((1, record.epoch_summaries[0].loss))


def test_a_map_serves_another_source_and_ranks_get_parts():
    first, second = (C.io.MinibatchSourceFromData({"x": np.arange(5) + start}) for start in (0, 10))
    parts = [second.next_minibatch(size, {0: first["x"]}, None, 2, 1) for size in (4, 1)]
    assert parts[0][0].asarray().ravel().tolist() == [12, 13] and parts[1] == {}
