"""ns.Trainer gives PyTorch's results, and never leaves the module out of date."""

import copy
import pickle
import signal
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nn.twins import close, reals, twins

import netsharp as ns
from netsharp import nn
from netsharp.llvm import pacing
from netsharp.training import checkpointer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(53, 7)).astype(np.float32)
Y = (X[:, 0] > 0) + (X[:, 1] > 0).astype(np.int64)


def network(nn, dropout=0.0):
    layers = nn.Linear(7, 9, bias=False), nn.BatchNorm1d(9), nn.SiLU(), nn.Dropout(dropout), nn.Linear(9, 3)
    return nn.Sequential(*layers)


def trainer_of(dropout=0.0, seed=0, lr=0.02):
    nn.manual_seed(seed)
    module = network(nn, dropout)
    return ns.Trainer(module, nn.CrossEntropyLoss(), nn.optim.AdamW(module.parameters(), lr=lr))


class Twin:
    """The same training in PyTorch."""

    def __init__(self, trainer):
        self.module = network(torch.nn)
        self.module.load_state_dict({k: torch.tensor(v) for k, v in trainer.module.state_dict().items()})
        self.optimizer = torch.optim.AdamW(self.module.parameters(), lr=0.02)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.module(torch.tensor(x)), torch.tensor(y))
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def assert_matches(self, module):
        for name, array in module.state_dict().items():
            np.testing.assert_allclose(array, self.module.state_dict()[name], atol=2e-4, err_msg=name)


def test_fit_ends_with_pytorchs_weights_and_statistics():
    with trainer_of() as trainer:
        twin = Twin(trainer)
        losses = trainer.fit(X, Y, epochs=2, batch_size=16, shuffle=False)
    for loss in losses:
        parts = [twin.step(X[at : at + 16], Y[at : at + 16]) for at in range(0, 53, 16)]
        assert loss == pytest.approx(np.average(parts, weights=[16, 16, 16, 5]), abs=1e-4)
    twin.assert_matches(trainer.module)
    assert trainer.steps == 8


def test_steps_see_each_change_that_is_made_between_them():
    trainer = trainer_of()
    twin = Twin(trainer)
    changes = [
        lambda module, optimizer: None,
        lambda module, optimizer: optimizer.param_groups[0].update(lr=0.1),
        lambda module, optimizer: module.load_state_dict(module.state_dict()),
        lambda module, optimizer: (nn if module is trainer.module else torch.nn).init.constant_(
            module[4].bias, 2
        ),
        lambda module, optimizer: module[0].weight.requires_grad_(False),
        lambda module, optimizer: module.eval(),
        lambda module, optimizer: module.train(),
    ]
    for number, change in enumerate(changes):
        for side in (trainer, twin):
            change(side.module, side.optimizer)
        for rows in (slice(16), slice(20, 31 + 3 * number)):
            assert trainer.step(X[rows], Y[rows]) == pytest.approx(twin.step(X[rows], Y[rows]), abs=2e-4)
    twin.assert_matches(pickle.loads(pickle.dumps(trainer.module)))


def test_two_trainers_share_a_module():
    first, alone = trainer_of(), trainer_of()
    second = ns.Trainer(first.module, first.loss, first.optimizer)
    for trainer in (first, second, second, first):
        assert trainer.step(X[:16], Y[:16]) == alone.step(X[:16], Y[:16])
    np.testing.assert_equal(copy.deepcopy(first.module).state_dict(), alone.module.state_dict())


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 4), nn.Linear(6, 2)

    def forward(self, tokens, numbers):
        both = self.head(nn.cat([self.words(tokens).mean(1), numbers], 1))
        return {"stars": both[:, 0], "liked": both[:, 1]}


def test_named_inputs_and_outputs_become_a_model(tmp_path):
    inputs = {"tokens": RNG.integers(0, 11, (53, 5)), "numbers": X[:, :2]}
    targets = X[:, 0] * 2, (X[:, 1] > 0).astype(np.float32)

    def loss(out, target):
        liking = nn.functional.binary_cross_entropy_with_logits(out["liked"], target[1])
        return nn.functional.mse_loss(out["stars"], target[0]) + liking

    trainer = ns.Trainer(module := Ratings(), loss, nn.optim.Adam(module.parameters(), lr=0.05))
    losses = trainer.fit(inputs, targets, epochs=30, batch_size=16)
    assert losses[-1] < losses[0] / 10
    trainer.model().save(tmp_path / "ratings.netsharp")
    answers, expected = ns.load(tmp_path / "ratings.netsharp").run(inputs), module(**inputs)
    assert list(answers) == ["stars", "liked"]
    np.testing.assert_allclose(answers["stars"], expected["stars"], atol=1e-5)
    with pytest.raises(ns.NetsharpError, match="11"):
        trainer.fit(inputs | {"tokens": inputs["tokens"] + 1}, targets)


def test_a_loss_may_have_no_target():
    module = nn.Linear(7, 1)
    trainer = ns.Trainer(
        module, lambda out: ((out - 3) ** 2).sum(1), nn.optim.SGD(module.parameters(), lr=0.1)
    )
    trainer.fit(X, epochs=60, batch_size=53)
    np.testing.assert_allclose(module(X), 3, atol=0.02)


@pytest.mark.parametrize("after", [1, 2, 5, 6])
def test_a_stopped_fit_resumes_to_the_same_bits(tmp_path, monkeypatch, after):
    options = {"epochs": 3, "batch_size": 16, "checkpoint": tmp_path / "run", "resume": True}
    whole = trainer_of(0.3)
    expected = whole.fit(X, Y, **options)
    usual, calls = checkpointer.Checkpointer.between_steps, iter(range(1, 99))

    def pressing_ctrl_c(self):
        if next(calls) == after:
            signal.raise_signal(signal.SIGINT)
        usual(self)

    monkeypatch.setattr(pacing.Pace, "batches", lambda self: 2)
    monkeypatch.setattr(checkpointer.Checkpointer, "between_steps", pressing_ctrl_c)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer_of(0.3).fit(X, Y, **options)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert ns.load(tmp_path / "run").predict(X).shape == (53, 3)
    with pytest.raises(ns.NetsharpError, match="a run with optimizer"):
        trainer_of(0.3, lr=0.5).fit(X, Y, **options)
    resumed = trainer_of(0.3, seed=1)
    assert resumed.fit(X, Y, **options) == expected
    np.testing.assert_equal(resumed.module.state_dict(), whole.module.state_dict())
    assert resumed.steps == 12 and not (tmp_path / "run").exists()


def test_a_module_that_draws_noise_is_no_model_but_its_fit_resumes(tmp_path, monkeypatch):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x + nn.randn_like(x))

    def trainer():
        nn.manual_seed(0)
        return ns.Trainer(module := Noisy(7, 3), nn.CrossEntropyLoss(), nn.optim.SGD(module.parameters()))

    options = {"epochs": 2, "checkpoint": tmp_path / "run", "resume": True}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpointer.Checkpointer, "between_steps", lambda self: (self._write(), 1 / 0))
        trainer().fit(X, Y, **options)
    with pytest.raises(ns.NetsharpError, match="can only be resumed"):
        ns.load(tmp_path / "run")
    assert trainer().fit(X, Y, **options) == trainer().fit(X, Y, epochs=2)
    with pytest.raises(ns.NetsharpError, match="draws random numbers"):
        trainer().model(X)


def test_a_model_refuses_a_number_that_one_hot_has_no_place_for(tmp_path):
    class Coded(nn.Linear):
        def forward(self, codes):
            return super().forward(nn.functional.one_hot(codes, 3).float())

    trainer = ns.Trainer(module := Coded(3, 3), nn.CrossEntropyLoss(), nn.optim.SGD(module.parameters()))
    trainer.fit(Y, Y)
    model = trainer.model()
    expected = module.weight.numpy().T[Y] + module.bias.numpy()
    np.testing.assert_allclose(model.predict(Y), expected, atol=1e-6)
    assert model.export(tmp_path / "coded.onnx")
    with pytest.raises(ns.NetsharpError, match="index 3"):
        model.predict(np.array([0, 3]))


GLOBAL_FACTOR = 1.0


def test_steps_see_changes_to_whatever_the_loss_names(monkeypatch):
    module, critic = nn.Linear(7, 2), nn.Sequential(nn.Identity())
    factor, listed, config = 1.0, {"factors": [1.0]}, SimpleNamespace(factor=1.0, count=0)

    class Scale:
        @property
        def factor(self):
            return config.factor * GLOBAL_FACTOR

    def scaled(value, scale=Scale()):  # noqa: B008
        return value * scale.factor * np.mean([1.0])

    def loss(output):
        return scaled(critic(output * 0 - 1).mean() * factor * listed["factors"][0])

    trainer = ns.Trainer(module, loss, nn.optim.SGD(module.parameters()))
    assert trainer.step(X) == -1
    factor = 2.0
    assert trainer.step(X) == -2
    listed["factors"][0] = 3.0
    assert trainer.step(X) == -6
    config.factor = 5.0
    assert trainer.step(X) == -30
    monkeypatch.setitem(globals(), "GLOBAL_FACTOR", 7.0)
    assert trainer.step(X) == -210
    critic[0] = nn.ReLU()
    assert trainer.step(X) == 0
    config.count, factor = 1, factor + 0
    monkeypatch.setattr(trainer._cache, "_compile", None)  # nothing that matters has changed
    assert trainer.step(X) == 0


def test_a_loss_may_be_a_method_or_a_partial_function():
    class Experiment:
        factor = 1.0

        def loss(self, output, offset):
            return output.sum() * 0 + self.factor + offset[0]

    module, experiment, offset = nn.Linear(7, 1), Experiment(), [0.0]
    trainer = ns.Trainer(module, partial(experiment.loss, offset=offset), nn.optim.SGD(module.parameters()))
    assert trainer.step(X) == 1
    Experiment.factor = 2.0
    assert trainer.step(X) == 2
    experiment.factor = 3.0
    assert trainer.step(X) == 3
    offset[0] = 1.0
    assert trainer.step(X) == 4


def test_one_optimiser_serves_two_trainers_with_a_head_each():
    def parts(nn):
        return nn.ModuleList([nn.Linear(7, 4), nn.Linear(4, 3), nn.Linear(4, 3)])

    ours, theirs = parts(nn), parts(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    optimizer, twin = nn.optim.Adam(ours.parameters(), 0.1), torch.optim.Adam(theirs.parameters(), 0.1)
    trainers = {
        n: ns.Trainer(nn.Sequential(ours[0], ours[n]), nn.CrossEntropyLoss(), optimizer) for n in (1, 2)
    }
    for head in (1, 2, 1, 1, 2, 1):
        trainers[head].step(X, Y)
        twin.zero_grad()
        torch.nn.functional.cross_entropy(
            theirs[head](theirs[0](torch.tensor(X))), torch.tensor(Y)
        ).backward()
        twin.step()
    for name, array in ours.state_dict().items():
        np.testing.assert_allclose(array, theirs.state_dict()[name], atol=1e-3, err_msg=name)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_trainer_goes_on_by_itself(copied):
    trainer = trainer_of(0.3)
    trainer.step(X[:16], Y[:16])
    other = copied(trainer)
    assert other.fit(X, Y, batch_size=16) == trainer.fit(X, Y, batch_size=16)


@pytest.mark.parametrize("in_thread", [False, True])
def test_reading_the_module_during_a_fit_loses_no_training(monkeypatch, in_thread):
    alone, trainer = trainer_of(), trainer_of()
    alone.fit(X, Y, epochs=3, batch_size=16)
    readers = []

    def read(_):  # as a monitor's thread would, or a signal's handler
        readers.append(threading.Thread(target=trainer.module.state_dict))
        readers[-1].start() if in_thread else readers[-1].run()

    monkeypatch.setattr(checkpointer.Checkpointer, "between_steps", read)
    trainer.fit(X, Y, epochs=3, batch_size=16)
    for reader in readers if in_thread else ():
        reader.join()
    np.testing.assert_equal(trainer.module.state_dict(), alone.module.state_dict())
    assert trainer.steps == alone.steps


def test_a_refused_read_inside_a_loss_loses_no_training():
    trainer, alone = trainer_of(), trainer_of()
    for each in (trainer, alone):
        each.step(X[:16], Y[:16])
    trainer.loss = lambda output, target: output.sum() * trainer.module[4].bias.numpy()[0]
    with pytest.raises(ns.NetsharpError, match="has no values"):
        trainer.step(X[:16], Y[:16])
    np.testing.assert_equal(trainer.module.state_dict(), alone.module.state_dict())


def test_divergence_leaves_the_module_as_it_was():
    module = nn.Linear(7, 1)
    before, optimizer = module.state_dict(), nn.optim.SGD(module.parameters(), lr=1e6)
    trainer = ns.Trainer(module, nn.MSELoss(), optimizer)
    with pytest.raises(ns.DivergenceError, match="lower the learning rate"):
        trainer.fit(X, X[:, :1], epochs=9, batch_size=16)
    np.testing.assert_equal(module.state_dict(), before)
    optimizer.param_groups[0]["lr"] = 0.1
    assert np.isfinite(trainer.step(X[:16], X[:16, :1]))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t: ns.Trainer(network(torch.nn), t.loss, t.optimizer), "an optimiser of torch.optim"),
        (lambda t: ns.Trainer(t.module, nn.MSELoss, t.optimizer), "loss must be a function"),
        (lambda t: ns.Trainer(network(nn), t.loss, t.optimizer).step(X, Y), "none of the optimiser's"),
        (lambda t: ns.Trainer(t.module, lambda a, b: a, t.optimizer).step(X, Y), r"not float32 \[batch, 3\]"),
        (lambda t: t.fit(X, Y[1:]), "53 rows, but y has 52"),
        (lambda t: t.fit(X, Y, epochs=0), "epochs must be"),
        (lambda t: t.fit(X[:0], Y[:0]), "no rows"),
        (lambda t: t.step(X[:4], [0, 2, 3, 1]), "was given 3 in row 3"),
        (lambda t: t.step(X[:, :5], Y), "test_modules_trainer.py"),
        (lambda t: t.model(), "pass an example"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ns.NetsharpError, match=words):
        mistake(trainer_of())


def test_gradients_are_clipped_together_as_in_pytorch():
    ours, theirs = twins(lambda nn: nn.Linear(3, 2))
    x, y, optimizer = reals(5, 3), reals(5, 2), torch.optim.SGD(theirs.parameters(), 0.1)
    trainer = ns.Trainer(ours, nn.MSELoss(), nn.optim.SGD(ours.parameters(), 0.1), max_grad_norm=5)
    for scale in (100, 1):  # only the first needs clipping
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(theirs(torch.tensor(x)), torch.tensor(y * scale)).backward()
        assert (torch.nn.utils.clip_grad_norm_(theirs.parameters(), 5) > 5) == (scale > 1)
        optimizer.step()
        trainer.step(x, y * scale)
        close(ours.weight, theirs.weight)
