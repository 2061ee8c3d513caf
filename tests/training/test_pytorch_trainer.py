"""`ns.Trainer` on PyTorch's own modules, each beside a copy that PyTorch trains."""

import copy
import io
import itertools
import linecache
import pickle
import sys
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

import netsharp as ns
from netsharp.backends.reference import ReferenceRunner
from netsharp.trainer import compiled, links

ADAM = partial(optim.Adam, lr=0.05)
_GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(22, 4, generator=_GENERATOR), torch.randint(3, (22,), generator=_GENERATOR)


@pytest.fixture(autouse=True)
def compilations(request, monkeypatch):
    """The steps that have been made. The reference back end runs them, except in tests that are slow."""
    made, native = [], compiled.runner_on

    def runner_on(device, program, state, batch_size, **others):
        made.append(program)
        if request.node.get_closest_marker("slow"):
            return native(device, program, state, batch_size, **others)
        return ReferenceRunner(program, state, batch_size)

    monkeypatch.setattr(compiled, "runner_on", runner_on)
    return made


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


def normalised():
    return nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))


class Plain:
    """Trains in PyTorch, with a trainer's interface."""

    def __init__(self, module, loss, optimizer, max_grad_norm=None):
        self.module, self.loss, self.optimizer, self.max_grad_norm = module, loss, optimizer, max_grad_norm

    def step(self, x, y=None):
        self.optimizer.zero_grad()
        output = self.module(**x) if isinstance(x, dict) else self.module(*x if isinstance(x, tuple) else [x])
        loss = self.loss(output) if y is None else self.loss(output, y)
        loss.backward()
        if self.max_grad_norm:
            nn.utils.clip_grad_norm_(self.module.parameters(), self.max_grad_norm)
        self.optimizer.step()
        return loss.item()

    def fit(self, loader, epochs=1):
        losses = [[self.step(x, y) * len(x) for x, y in loader] for _ in range(epochs)]
        return [sum(x) / len(loader.dataset) for x in losses]


def same(program, build=network, optimizer=ADAM, loss=F.cross_entropy, **options):
    """Runs a program on a trainer and on `Plain`. What it gives and what it leaves must agree."""
    ends = []
    for kind in (ns.Trainer, Plain):
        torch.manual_seed(1)
        module = build()
        trainer = kind(module, loss, optimizer(module.parameters()), **options)
        result = program(trainer)
        state = trainer.optimizer.state_dict()["state"]
        ends.append([[] if result is None else result, trainer.module.state_dict(), state])
    torch.testing.assert_close(*ends, rtol=2e-4, atol=2e-5)


def steps(trainer, count=2):
    return [trainer.step(X[start : start + 8], Y[start : start + 8]) for start in range(0, 8 * count, 8)]


def grouped(kind, *settings):
    """An optimiser whose parameters take turns among these groups."""

    def make(parameters):
        every = list(parameters)
        return kind([{"params": every[at :: len(settings)], **x} for at, x in enumerate(settings)], lr=0.05)

    return make


DECAY = {"weight_decay": 0.1}
OPTIMIZERS = {
    "SGD": [{}, {"momentum": 0.9, "dampening": 0.2, **DECAY}, {"momentum": 0.5, "nesterov": True}],
    "Adam": [{"amsgrad": True, "betas": (0.5, 0.6)}, DECAY, {"decoupled_weight_decay": True, **DECAY}],
    "AdamW": [{"lr": torch.tensor(0.01)}, {"eps": 0.01, "fused": False, **DECAY}],
    "RMSprop": [{}, {"centered": True, "momentum": 0.5, "alpha": 0.9, **DECAY}],
    "Adagrad": [{}, {"lr_decay": 0.1, **DECAY}],
    "Adadelta": [{"rho": 0.5}],
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_and_state_are_pytorchs_and_it_can_go_on_from_them(name):
    def program(trainer):
        plain = Plain(trainer.module, trainer.loss, trainer.optimizer)
        return [steps(trainer, 3), steps(plain), steps(trainer)]

    same(program, optimizer=grouped(getattr(optim, name), *OPTIMIZERS[name], {"maximize": True}))


def test_a_scheduler_that_cycles_the_betas_compiles_nothing_and_does_not_warn(compilations):
    def program(trainer):
        scheduler = optim.lr_scheduler.OneCycleLR(trainer.optimizer, 0.1, total_steps=8)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*lr_scheduler")
            for _ in range(6):
                steps(trainer, 1), scheduler.step()

    same(program, max_grad_norm=0.1)
    assert len(compilations) == 1


def saved(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_every_way_to_read_sees_the_newest_values_and_compiles_nothing(compilations):
    def program(trainer):
        module, optimizer, weight = trainer.module, trainer.optimizer, trainer.module[0].weight
        readers = [
            lambda: module.eval()(X),
            lambda: module[0](X),
            lambda: copy.deepcopy(module.state_dict()),
            lambda: [x.detach().numpy().copy() for x in module.parameters()],
            lambda: torch.cat([weight, weight]),
            lambda: module[1].running_var.tolist(),
            lambda: copy.deepcopy(module).state_dict(),
            lambda: pickle.loads(pickle.dumps(module))(X),
            lambda: saved(optimizer.state_dict())["state"],
            lambda: optimizer.state[weight]["step"].item(),
        ]
        results = []
        for read in readers:
            module.train(), steps(trainer, 1)
            with torch.no_grad():
                results.append(read())
        assert type(copy.deepcopy(weight)) is type(weight) is nn.Parameter
        return results

    same(program, normalised)
    assert len(compilations) == 1


def test_every_way_to_write_is_seen_by_the_next_step(compilations):
    def program(trainer):
        module, optimizer, weight = trainer.module, trainer.optimizer, trainer.module[0].weight
        first = copy.deepcopy(module.state_dict())
        for write in [
            lambda: weight.data.clamp_(-0.2, 0.2),
            lambda: nn.init.constant_(module[3].bias, 0.5),
            lambda: module.load_state_dict(first),
            lambda: setattr(weight, "data", torch.full((6, 4), 0.1) * torch.arange(4)),
            lambda: module[1].reset_running_stats(),
            lambda: optimizer.state[weight]["exp_avg"].zero_(),
            lambda: optimizer.param_groups[0].update(lr=0.01),
        ]:
            steps(trainer, 1), write()
        return steps(trainer)

    same(program, normalised)
    assert len(compilations) == 1


def test_tensors_on_the_same_memory_stay_live_in_both_directions():
    def program(trainer):
        live, array = trainer.module.state_dict(), trainer.module[2].bias.detach().numpy()
        steps(trainer)
        seen = copy.deepcopy([live, array])
        live["0.weight"].mul_(0.5)
        array[0] = 1
        steps(trainer)
        del live, array
        return seen, steps(trainer)

    same(program)


def test_a_constructor_that_passes_by_the_guard_gets_no_old_values():
    module = network()
    with ns.Trainer(module, F.cross_entropy, optim.SGD(module.parameters())) as trainer:
        steps(trainer)
        assert torch.asarray(module[0].weight, copy=True, requires_grad=False).isnan().all()
    assert torch.asarray(module[0].weight, copy=True, requires_grad=False).isfinite().all()


CHANGES = {
    "mode": lambda t: t.module.eval(),
    "frozen": lambda t: t.module[0].requires_grad_(False),
    "setting": lambda t: setattr(t.module[1], "momentum", 0.5),
    "layer": lambda t: t.module.__setitem__(2, nn.ReLU()),
    "hook": lambda t: t.module[0].register_forward_hook(lambda _, x, y: y.sin()),
    "state": lambda t: t.optimizer.state.clear(),
    "counter": lambda t: t.optimizer.state[t.module[0].weight]["step"].zero_(),
    "loaded": lambda t: t.optimizer.load_state_dict(saved(t.optimizer.state_dict())),
    "optimiser": lambda t: setattr(t, "optimizer", optim.SGD(t.module.parameters(), 0.1)),
}


@pytest.mark.parametrize(
    "name", [x if x in ("mode", "loaded") else pytest.param(x, marks=pytest.mark.slow) for x in CHANGES]
)
def test_a_change_of_structure_compiles_again(name, monkeypatch):
    monkeypatch.setattr(
        compiled, "runner_on", lambda _, p, s, batch_size, **o: ReferenceRunner(p, s, batch_size)
    )
    same(lambda trainer: [steps(trainer), CHANGES[name](trainer), steps(trainer)][::2], normalised)


def test_an_exception_leaves_plain_tensors_with_the_trained_values():
    module = network()
    before = module[0].weight.clone()
    with pytest.raises(KeyError), ns.Trainer(module, F.cross_entropy, optim.Adam(module.parameters())) as t:
        steps(t)
        raise KeyError
    every = [*module.parameters(), *t.optimizer.state[module[0].weight].values()]
    assert {type(x) for x in every} == {nn.Parameter, torch.Tensor} and not any(map(vars, every))
    assert 0 < (module[0].weight - before).abs().max() < 0.01


def test_ctrl_c_while_tensors_change_hands_loses_nothing():
    module = nn.Linear(4, 3, bias=False)
    trainer = ns.Trainer(module, F.cross_entropy, optim.SGD(module.parameters(), 0.1))
    trainer.step(X, Y)

    def interrupt(frame, event, _):
        # A signal is never handled between the end of a `with` block and its `__exit__`.
        is_line = event == "line" and "with " not in linecache.getline(links.__file__, frame.f_lineno)
        if is_line and next(lines) == stop:
            raise KeyboardInterrupt
        return interrupt if frame.f_code.co_filename == links.__file__ else None

    for stop in itertools.count():
        lines = itertools.count()
        sys.settrace(interrupt)
        try:
            trainer.step(X, Y), module.weight.sum()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        expected = F.cross_entropy(module(X), Y).item()
        assert trainer.step(X, Y) == pytest.approx(expected, 1e-5), stop
        module.weight.sum()
    assert stop > 20


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.frozen = nn.Embedding(3, 4), nn.Linear(4, 4).requires_grad_(False)
        self.head, self.unused = nn.Linear(4, 3), nn.Linear(1, 1)
        self.head.weight = self.words.weight

    def forward(self, tokens, x):
        hidden = self.frozen(x) + self.words(tokens)
        return {"scores": self.head(hidden), "hidden": hidden}


def test_tied_frozen_and_unused_weights_with_several_inputs_and_a_loss_with_no_target():
    def program(trainer):
        module, scale = trainer.module, torch.ones(3, requires_grad=True)
        trainer.optimizer.add_param_group({"params": [scale]})
        trainer.loss = lambda out: (
            (out["scores"] * scale).sin().mean() + out["hidden"].var() + module.head.bias.square().sum()
        )
        return [trainer.step((Y, X)) for _ in range(3)], scale

    same(program, Tied, partial(optim.AdamW, lr=0.05, weight_decay=0.5))


def test_values_outside_the_loss_may_change_and_a_tensor_of_them_compiles_nothing(compilations):
    def program(trainer):
        weights, number, array = torch.ones(3), torch.tensor(1.0), np.ones(3, np.float32)
        trainer.loss = lambda out, y: F.cross_entropy(out * torch.tensor(array), y, weights) * number.item()
        for change in (lambda: weights[:1].fill_(3), lambda: number.fill_(2), lambda: array.fill(3)):
            steps(trainer, 1), change()
        return steps(trainer, 1)

    same(program)
    assert len(compilations) == 3


def test_two_trainers_share_a_module_as_in_a_gan():
    def program(trainer):
        critic, maker = trainer.module, nn.Linear(4, 4)
        other = type(trainer)(maker, lambda x: critic(x).mean(), optim.SGD(maker.parameters(), 0.5))
        return [(steps(trainer, 1), other.step(X)) for _ in range(3)], maker.state_dict()

    same(program)


@pytest.mark.parametrize("collate", [None, lambda rows: torch.utils.data.default_collate(rows)])
def test_a_loader_gives_the_batches_that_it_gives_pytorch(collate, compilations):
    def program(trainer):
        rows = Subset(TensorDataset(X, Y), range(21, 1, -1))
        loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=collate)
        return trainer.fit(loader, epochs=2), trainer.fit(loader), torch.rand(1)

    same(program)
    assert len(compilations) == 1


class FixedBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3)

    def forward(self, x):
        """The rows are the steps of two sequences."""
        return self.lstm(x.view(-1, 2, 2), (torch.ones(1, 2, 3),) * 2)[0].sum(1)


def test_code_that_depends_on_the_number_of_rows_gets_a_step_for_each_number(compilations):
    def contrast(out, y):
        return F.cross_entropy(out @ out.T, torch.arange(len(out))) * (2 if len(y) == 8 else 1)

    def program(trainer):
        return trainer.fit(DataLoader(TensorDataset(X[:11], Y[:11]), batch_size=8), epochs=2), steps(trainer)

    same(program, FixedBatch, loss=contrast)
    assert len(compilations) == 2


@pytest.mark.slow
def test_a_step_takes_arrays_whose_first_axes_differ():
    def program(trainer):
        return [trainer.step(X[:20].view(5, 4, 4) * scale, Y[:20]) for scale in (1, 2)]

    same(program, loss=lambda out, y: F.cross_entropy(out.view(-1, 3), y))


def test_a_large_frozen_table_follows_a_write_that_pytorch_does_not_count():
    def program(trainer):
        table = torch.ones(2**15, 3)
        trainer.loss, array = lambda out, y: F.cross_entropy(out * table[7], y), table.numpy()
        return [steps(trainer), array.fill(2), steps(trainer)][::2]

    same(program)


def test_divergence_leaves_the_module_and_the_optimiser_as_they_were():
    module = network()
    trainer = ns.Trainer(module, lambda out: (1e30 * out).square().mean(), optim.Adam(module.parameters()))
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(ns.NetsharpError, match="diverged"), np.errstate(all="ignore"):
        trainer.fit(X)
    torch.testing.assert_close(module.state_dict(), before)
    assert trainer.optimizer.state[module[0].weight]["step"] == 0


class OwnSteps(optim.SGD):
    def step(self):
        pass


def sharing(module):
    module[2].weight = nn.Parameter(module[0].weight.data.view(-1)[:18].view(3, 6))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda t: setattr(t, "optimizer", optim.LBFGS(t.module.parameters())), "LBFGS cannot be compiled"),
        (lambda t: setattr(t, "optimizer", OwnSteps(t.module.parameters())), "OwnSteps cannot be compiled"),
        (lambda t: setattr(t, "loss", ns.nn.CrossEntropyLoss()), "loss must be one of torch.nn"),
        (lambda t: t.optimizer.register_step_post_hook(print), "step hook"),
        (lambda t: t.module[0].weight.register_hook(abs), "hook"),
        (lambda t: t.module[0].register_full_backward_hook(print), "hook"),
        (lambda t: t.module.double(), r"call module.float\(\)"),
        (lambda t: sharing(t.module), "share their memory"),
        (lambda t: t.fit(DataLoader(TensorDataset(X, Y)), batch_size=4), "leave out batch_size"),
        (lambda t: t.step((X, 2.0), Y), "each part of X must be an array"),
        (lambda t: t.fit(TensorDataset(X, Y)), "pass DataLoader"),
    ],
)
def test_what_cannot_give_pytorchs_result_is_refused(mistake, words):
    module = network()
    trainer = ns.Trainer(module, F.cross_entropy, optim.SGD(module.parameters()))
    with pytest.raises(ns.NetsharpError, match=words):
        mistake(trainer), steps(trainer)


@pytest.mark.slow
def test_machine_code_fits_arrays_and_gives_a_model():
    def program(trainer):
        if isinstance(trainer, Plain):
            losses = trainer.fit(DataLoader(TensorDataset(X, Y), batch_size=8), epochs=3)
            return losses, steps(trainer), trainer.module.eval()(X).detach().numpy()
        losses = trainer.fit(X.numpy(), Y, epochs=3, batch_size=8, shuffle=False)
        return losses, steps(trainer), trainer.model().predict(X)

    same(program, normalised)


@pytest.mark.slow
def test_an_estimator_trains_a_copy_of_a_pytorch_module():
    module, rows = normalised(), np.random.default_rng(0).normal(size=(400, 4))
    before, labels = copy.deepcopy(module.state_dict()), rows[:, :3].argmax(1)
    fitted = ns.NeuralNetClassifier(net=module, epochs=30, learning_rate=0.03, random_state=0).fit(
        rows, labels
    )
    assert fitted.score(rows, labels) > 0.9
    torch.testing.assert_close(module.state_dict(), before)
    assert module.training


def test_compiling_at_every_step_is_warned_of(monkeypatch):
    monkeypatch.setattr("netsharp.trainer.step_cache._WASTED_BEFORE_WARNING", 2)
    module, scale = nn.Linear(4, 1), 1
    trainer = ns.Trainer(module, lambda out: scale * out.sum(), optim.SGD(module.parameters()))
    with pytest.warns(UserWarning, match="compiled anew"):
        for scale in range(3):  # noqa: B007
            trainer.step(X)
