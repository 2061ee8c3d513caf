"""Modules as users write them: their members and state, and whole networks called on arrays."""

import copy
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from nn.twins import assert_alike, close, integers, reals, twins

from netsharp import NetsharpError, nn
from netsharp.nn import execution
from netsharp.nn.tracing import Tracer


def residual(nn):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(OrderedDict(conv=nn.Conv2d(1, 4, 3, padding=1), norm=nn.BatchNorm2d(4)))
            self.blocks = nn.ModuleList([nn.Conv2d(4, 4, 3, padding=1, groups=2) for _ in range(2)])
            self.heads = nn.ModuleDict({"digit": nn.Linear(4 * 3 * 3, 5)})
            self.gain = nn.Parameter(torch.ones(1))
            self.register_buffer("offset", torch.ones(6))
            self.register_buffer("scratch", torch.ones(1), persistent=False)

        def forward(self, x):
            x = self.stem(x - self.offset * self.scratch)
            for block in self.blocks:
                out = nn.functional.gelu(block(x))
                out += x
                x = out
            x = nn.functional.max_pool2d(x, 2)
            return self.heads["digit"](x.view(x.size(0), -1)) * self.gain

    return Residual()


def language_model(nn):
    class LanguageModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.norm, self.mix = nn.Embedding(11, 8), nn.LayerNorm(8), nn.Linear(8, 24)
            self.head = nn.Linear(8, 11, bias=False)
            self.head.weight = self.embedding.weight
            self.places = nn.ParameterList([torch.zeros(9, 8)])
            self.register_buffer("mask", torch.ones(9, 9).tril())

        def forward(self, tokens):
            rows, steps = tokens.shape
            x = self.embedding(tokens) + self.places[0][:steps]
            q, k, v = (y.view(rows, steps, 2, 4).transpose(1, 2) for y in self.mix(self.norm(x)).chunk(3, -1))
            scores = (q @ k.transpose(-2, -1) / 2).masked_fill(self.mask[:steps, :steps] == 0, -np.inf)
            x = x + (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(rows, steps, -1)
            return self.head(x).view(rows * steps, -1)

    return LanguageModel()


@pytest.mark.parametrize(
    ("build", "x"), [(residual, reals(70, 1, 6, 6)), (language_model, integers(11, 70, 5))]
)
def test_a_whole_network_matches_its_twin(build, x):
    ours, theirs = twins(build)
    for listing in ("named_parameters", "named_buffers", "named_modules", "named_children"):
        assert list(dict(getattr(ours, listing)())) == list(dict(getattr(theirs, listing)()))
    assert_alike(ours, theirs, x[:3])
    for training in (True, False):
        result = ours.train(training)(x)
        assert type(result) is np.ndarray
        close(result, theirs.train(training)(torch.from_numpy(x)), 1e-4)
    theirs.load_state_dict({key: torch.from_numpy(array) for key, array in ours.state_dict().items()})


def test_a_call_sees_every_change_and_compiles_only_for_a_new_graph(monkeypatch):
    compiled, runner_on = [], execution.runner_on
    monkeypatch.setattr(execution, "runner_on", lambda *args: compiled.append(1) or runner_on(*args))
    module, x = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.5)), np.float32([[1, -1], [2, -2]])
    module.load_state_dict({"0.weight": np.eye(2), "0.bias": np.zeros(2)})
    close(module(x), [[1, -0.5], [2, -1]])
    module[0].bias.data[0] = 10
    module[0].weight.data *= 2
    close(module([[1.0, -1]] * 3), [[12, -1]] * 3)
    assert module(x[:0]).shape == (0, 2) and len(compiled) == 1
    module[1].negative_slope = 0.25
    close(module(torch.from_numpy(x)), [[12, -0.5], [14, -1]])
    assert len(compiled) == 2


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", nn.zeros(()))

    def forward(self, pair, scale=1, *, shift):
        self.seen += pair[0].size(0)
        self.seen.data.mul_(2)
        self.last = pair[0] * scale + shift
        return {"both": (self.last, pair[1].float().mean()), "note": None}


def test_arguments_and_results_keep_their_structure_and_buffers_their_changes():
    module, x = Several(), reals(100, 3)
    for _ in range(2):
        result = module((x, np.arange(100)), 2, shift=np.arange(3))
    close(result["both"][0], x * 2 + np.arange(3))
    assert (result["both"][1], result["note"], module.seen.item()) == (49.5, None, 600)
    assert pickle.loads(pickle.dumps(module)).seen.item() == 600


def test_the_seed_decides_weights_and_dropout():
    def run(seed):
        nn.manual_seed(seed)
        with nn.init.drawing_from(np.random.default_rng()):
            nn.Linear(2, 2)
        weights, layer = nn.Linear(2, 2).weight.tolist(), nn.Dropout()
        return weights, *(layer(np.ones((2, 20))).tolist() for _ in range(2))

    first, again, other = run(0), run(0), run(1)
    assert first == again and first[1] != first[2] and all(a != b for a, b in zip(first, other, strict=True))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties_modes_and_frozen_weights(duplicate):
    module = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3), nn.MaxPool1d(2), nn.BatchNorm1d(2)).eval()
    module[1].weight = module[0].weight.requires_grad_(False)
    twin = duplicate(module)
    assert repr(twin) == repr(module) and not twin[3].training and len([*twin.parameters()]) == 4
    assert twin[1].weight is twin[0].weight and not twin[1].weight.requires_grad
    close(twin[0].weight, module[0].weight)
    twin.apply(lambda m: isinstance(m, nn.Linear) and nn.init.zeros_(m.weight))
    assert module[0].weight.numpy().all() and not twin[0].weight.numpy().any()


def test_a_state_dict_that_does_not_fit_changes_nothing():
    module = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    given = {"0.weight": np.zeros((3, 2)), "0.bias": np.zeros(4), "1.bias": np.zeros(1), "extra": 0}
    with pytest.raises(
        NetsharpError, match=r"0.bias is \[4\].*missing keys: 1.weight.*unexpected keys: extra"
    ):
        module.load_state_dict(given)
    module.state_dict()["0.weight"][...] = 0
    assert module[0].weight.numpy().all()
    del given["0.bias"]
    assert module.load_state_dict(given, strict=False) == (["0.bias", "1.weight"], ["extra"])


def test_a_tensor_that_a_trainer_holds_is_never_stale():
    layer = nn.Linear(1, 1)
    tracer = Tracer(layer.named_tensors())
    tracer.leaf(layer.bias)
    for read in (layer.state_dict, lambda: copy.deepcopy(layer).state_dict()):
        layer.bias.zero_().refresh = lambda: tracer.write({"bias": np.full(1, 7, np.float32)})
        assert read()["bias"] == 7 and layer.bias.refresh is None


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.Tanh(), nn.Dropout(0.1)))[0:2]).split(
        "\n"
    ) == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3, bias=True)",
        "  (1): Sequential(",
        "    (0): Tanh()",
        "    (1): Dropout(p=0.1)",
        "  )",
        ")",
    ]


def test_a_wrong_shape_names_the_line_and_the_layer():
    class Net(nn.Module):
        def __init__(self):
            self.body = nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1))

        def forward(self, x):
            return self.body(x)

    line = Net.forward.__code__.co_firstlineno + 1
    with pytest.raises(NetsharpError, match=rf'test_modules.py:{line}, in Linear "body.1": .*5.*batch, 4'):
        Net()(reals(2, 3))


def test_misused_modules_are_refused():
    class Replacing(Several):
        def forward(self, x):
            self.seen = x.sum()

    for mistake, message in [
        (lambda: nn.Sequential(torch.nn.ReLU()), "not a module of netsharp.nn"),
        (lambda: Replacing()(reals(1, 1)), r"use self.seen.copy_\("),
        (lambda: setattr(nn.Linear(2, 2).weight, "data", np.ones(2)), r"cannot take data of \[2\]"),
        (lambda: nn.Sequential(nn.ReLU), "not a module of netsharp.nn"),
        (lambda: nn.ModuleList([])(reals(1, 1)), "no `forward`"),
        (lambda: setattr(nn.Linear(1, 1), "weight", np.ones((1, 1))), "assign an nn.Parameter"),
        (lambda: nn.Linear(1, 1).weight.data[0].zero_(), "would not change it"),
        (lambda: nn.Linear(1, 1)(np.array([["a"]])), "holds numbers"),
    ]:
        with pytest.raises(NetsharpError, match=message):
            mistake()


def test_it_needs_neither_pytorch_nor_the_compiler_to_build_a_module():
    code = (
        "import sys; from netsharp import nn; nn.Linear(1, 1); print({'torch', 'llvmlite'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_slice_of_a_module_list_keeps_its_parameters():
    holder = nn.Module()
    holder.first = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])[:1]
    assert list(holder.state_dict()) == ["first.0.weight", "first.0.bias"]


def test_a_buffer_that_was_made_as_a_view_can_be_loaded():
    module = nn.Module()
    module.register_buffer("mask", nn.tril(nn.ones(2, 2)).view(1, 2, 2))
    module.load_state_dict({"mask": np.full((1, 2, 2), 3.0)})
    assert module.mask.tolist() == [[[3, 3], [3, 3]]]


def test_functional_has_only_names_that_pytorchs_has():
    assert {name for name in vars(nn.functional) if name[0] != "_"} <= set(dir(torch.nn.functional))
