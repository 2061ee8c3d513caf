"""Optimisers beside PyTorch's: weights and state over several steps."""

import pickle

import numpy as np
import pytest
import torch
from nn.twins import close, inputs_for, reals, twins

from netsharp import NetsharpError, Trainer, nn
from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.nn.tracing import Tracer

CALLS = [
    *("SGD(p, 0.1)", "SGD(p, 0.1, 0.9, 0.3, 0.2)", "SGD(p, 0.1, momentum=0.5, nesterov=True)"),
    *("Adam(p)", "Adam(p, 0.1, (0.5, 0.8), 0.01, 0.2)", "AdamW(p)", "AdamW(p, 0.1, weight_decay=0.3)"),
    *(
        "Adam(p, 0.1, (0.0, 0.5), amsgrad=True)",
        "Adam(p, 0.1, weight_decay=0.3, decoupled_weight_decay=True)",
    ),
    *(f"{name}(p, 0.1, weight_decay=0.2, maximize=True)" for name in ("SGD", "AdamW", "RMSprop", "Adagrad")),
    *("RMSprop(p)", "RMSprop(p, 0.05, 0.8, 0.01, 0.2, 0.5, True)"),
    *(
        "Adagrad(p)",
        "Adagrad(p, 0.1, 0.2, 0.3, 0.4, 0.01)",
        "Adadelta(p)",
        "Adadelta(p, 0.5, 0.7, 0.01, 0.2)",
    ),
    *("Muon(p, 0.02)", "Muon(p, 0.02, 0.3, 0.5, False, ns_steps=3, adjust_lr_fn='match_rms_adamw')"),
]


def network(nn):
    return nn.Sequential(nn.Linear(4, 6, bias=False), nn.Tanh(), nn.Linear(6, 3, bias=False))


def optimiser(call, library, module):
    groups = [{"params": module[0].parameters()}, {"params": module[2].weight, "lr": 0.03}]
    return eval(f"library.{call}", {"library": library, "p": groups})


def step(module, optimizer, seed):
    x = reals(8, 4, seed=seed)
    if isinstance(module, torch.nn.Module):
        optimizer.zero_grad()
        module(torch.from_numpy(x)).square().mean().backward()
        optimizer.step()
        return
    named, inputs = inputs_for([x])
    tracer = Tracer(module.named_tensors())
    loss = tracer.trace(lambda x: module(x).square().mean(), *inputs)
    weights = g.parameters([loss])
    updates = optimizer.updates(tracer, dict(zip(weights, g.gradients(loss, weights), strict=True)))
    values = evaluate(list(updates.values()), tracer.arrays() | optimizer.settings() | named)
    tracer.write(dict(zip(map(g.name_of, updates), values, strict=True)))


def assert_equal_state(modules, optimizers, tolerance=2e-5):
    for a, b in zip(*(module.parameters() for module in modules), strict=True):
        close(a, b, tolerance)
    ours, theirs = (optimizer.state_dict()["state"] for optimizer in optimizers)
    for number, state in theirs.items():
        assert ours[number].keys() == {*state, "step"}
        for kind in state:
            close(ours[number][kind], state[kind], 5 * tolerance)


def test_every_optimiser_has_a_case():
    assert {call.partition("(")[0] for call in CALLS} | {"SparseAdam"} == {
        x.__name__ for x in nn.optim.Optimizer.__subclasses__()
    }


@pytest.mark.parametrize("call", CALLS)
def test_steps_match_pytorchs_as_rates_change_and_a_layer_rests(call, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # or Muon would keep only 3 digits
    modules = twins(network)
    optimizers = optimiser(call, nn.optim, modules[0]), optimiser(call, torch.optim, modules[1])
    for module, optimizer in zip(modules, optimizers, strict=True):
        for seed in range(5):
            module[0].requires_grad_(seed != 2)
            step(module, optimizer, seed)
            optimizer.param_groups[0]["lr"] *= 0.7
    assert_equal_state(modules, optimizers, 2e-4 if "Muon" in call else 2e-5)


def test_sparse_adam_moves_only_the_rows_that_a_step_looks_up_as_pytorchs_does():
    modules = twins(lambda nn: nn.Embedding(200, 3, padding_idx=0, sparse=True))
    optimizers = [
        x.SparseAdam(list(m.parameters()), 0.1, eps=0.01)
        for x, m in zip((nn.optim, torch.optim), modules, strict=True)
    ]
    trainer = Trainer(modules[0], lambda y: y.sin().mean(), optimizers[0])
    for tokens in np.random.default_rng(0).integers(12, size=(6, 2, 4)):
        trainer.step(tokens)
        optimizers[1].zero_grad()
        modules[1](torch.from_numpy(tokens)).sin().mean().backward()
        optimizers[1].step()
    assert_equal_state(modules, optimizers)


@pytest.mark.parametrize("call", ["SGD(p, 0.1, 0.9, 0.3)", "AdamW(p, 0.1)"])
def test_training_goes_on_from_pytorchs_state_and_from_a_pickle(call):
    ours, theirs = twins(network)
    original = optimiser(call, torch.optim, theirs)
    step(theirs, original, 0)
    ours.load_state_dict(theirs.state_dict())
    taken_over = optimiser(call.partition(",")[0] + ")", nn.optim, ours)
    taken_over.load_state_dict(original.state_dict())
    taken_over.load_state_dict(taken_over.state_dict())
    ours, taken_over = pickle.loads(pickle.dumps((ours, taken_over)))
    step(theirs, original, 1), step(ours, taken_over, 1)
    assert_equal_state((ours, theirs), (taken_over, original))


def test_only_some_changes_need_new_code():
    optimizer = nn.optim.SGD(network(nn).parameters(), 0.1, momentum=0.9)
    before = optimizer.structure()
    optimizer.param_groups[0].update(lr=0, momentum=0.5)
    assert optimizer.structure() == before and optimizer.settings()["optimizer/0/momentum"] == 0.5
    optimizer.param_groups[0].update(weight_decay=0.1)
    assert optimizer.structure() != before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("SGD([])", "needs some parameters"),
        ("SGD(p, -1)", "lr=-1 is outside"),
        ("SGD(p, np.nan)", "lr=nan is outside"),
        ("SGD(p, nesterov=True)", "needs a momentum"),
        ("Adam(p, betas=(0.9, 1))", "betas="),
        ("Adam(p, fused=True)", "fused"),
        ("Adam([{'params': p, 'momentum': 0.9}])", "does not support the setting momentum"),
        ("Adam([{'params': p}, {'params': p[0]}])", "two groups"),
        ("Adam(torch.nn.Linear(1, 1).parameters())", "a module of netsharp.nn"),
        ("Muon(p)", "two axes"),
        ("Adam(p).step()", "ns.Trainer"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((NetsharpError, TypeError), match=message):
        eval(f"nn.optim.{call}", {"nn": nn, "np": np, "torch": torch, "p": [*nn.Linear(2, 2).parameters()]})


def test_a_weight_that_is_read_only_through_detach_is_not_decayed():
    module = network(nn)
    before = module[0].weight.numpy()
    detached = nn.Sequential(module[0], Detach(), module[2])
    step(detached, nn.optim.AdamW(module.parameters(), 0.1, weight_decay=0.5), 0)
    assert np.array_equal(module[0].weight, before)


class Detach(nn.Module):
    def forward(self, x):
        return x.detach()
