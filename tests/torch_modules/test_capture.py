"""Capturing modules: their state, writes in place, randomness, and what is refused."""

import functools
import itertools
import random
from collections import deque

import numpy as np
import pytest
import torch
from nn.twins import assert_one_distribution, integers, reals
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_modules.comparing import assert_alike, traced

from netsharp import NetsharpError

X, Y = reals(3, 4, 6), reals(3, 6)


class Calling(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def test_state_is_read_and_written_as_in_pytorch():
    def forward(self, y):
        hidden = self.norm(self.second(self.first(y)))
        with torch.no_grad():
            self.average = self.average.lerp(hidden.mean(0), 0.1)
        self.total.data[1:].add_(y.sum())
        earlier, self.total.data = self.total.data, self.total.data + 1
        with torch.inference_mode():
            target = self.first(y)
        hidden = hidden + target.clone() * earlier[0] + earlier[1]
        return self.spectral(hidden - self.average) * temperature * temperature.detach() * self.plain

    temperature = nn.Parameter(torch.tensor(2.0))
    layers = {"first": nn.Linear(6, 6), "second": nn.Linear(6, 6), "norm": nn.BatchNorm1d(6, momentum=0.3)}
    module = Calling(
        forward, **layers, spectral=nn.utils.spectral_norm(nn.Linear(6, 6)), plain=torch.arange(6.0)
    )
    module.average, module.total = nn.Buffer(torch.ones(6)), nn.Buffer(torch.zeros(3))
    module.second.weight = module.first.weight
    module.norm.bias.requires_grad_(False)
    assert_alike(module, Y, tensors=[temperature])


def test_a_write_shows_in_the_tensors_that_share_its_memory():
    def function(x):
        y = x * 2
        shared, copied, part = y.reshape(-1, 24), y.transpose(1, 2).reshape(-1, 24), y[:, 1:3]
        copied.add_(1)
        y[:, 0] = x[:, 1] * 3
        y[..., 1::2] += 1
        y[x > 1] = 7
        y.transpose(1, 2)[:, -1].neg_()
        part.narrow(2, 0, 2).zero_()
        with torch.no_grad():
            y.clamp_(max=5)
        return y * 1, shared * 1, copied, part * 1

    assert_alike(function, X)


def test_recurrent_layers_and_attention_match_with_time_first():
    def forward(self, x, k):
        x = x.transpose(0, 1)
        y, (h, _) = self.lstm(x)
        z = self.encoder(
            self.gru(y)[0], torch.ones(4, 4).triu(1) > 0, src_key_padding_mask=(k > 0) & (torch.arange(4) > 0)
        )
        return z, h, self.attention(z, x, x)[1], self.cell(x[0]), self.rnn(x, h[:1, :, :2])[1]

    layers = {
        "lstm": nn.LSTM(6, 5, 2, bidirectional=True, proj_size=3),
        "gru": nn.GRU(6, 6, bias=False),
        "rnn": nn.RNN(6, 2, nonlinearity="relu"),
        "cell": nn.LSTMCell(6, 2),
        "encoder": nn.TransformerEncoder(
            nn.TransformerEncoderLayer(6, 2, 8, 0), 1, enable_nested_tensor=False
        ),
        "attention": nn.MultiheadAttention(6, 3),
    }
    assert_alike(Calling(forward, **layers), X, integers(2, 3, 4))


def test_packed_sequences_stop_at_their_lengths():
    def forward(self, x, lengths):
        packed, (h, _) = self.lstm(pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False))
        packed, last = self.gru(packed, h[:1])
        return h, last, pad_packed_sequence(packed, padding_value=2, total_length=5)

    module = Calling(forward, lstm=nn.LSTM(6, 3, bidirectional=True), gru=nn.GRU(6, 3))
    assert_alike(module, X, np.array([2, 4, 1]))


def test_random_numbers_have_pytorchs_distributions():
    def function(x):
        chances = torch.tensor([0.1, 0.6, 0.3]).expand(x.size(0), 3)
        return [
            *(F.dropout(x, 0.3), F.alpha_dropout(x, 0.2, True), F.dropout1d(x[:, None], 0.4)[..., 0]),
            *(
                torch.randn_like(x),
                torch.normal(x, 2),
                torch.randn(2000),
                torch.empty_like(x).uniform_(-1, 3),
            ),
            *(torch.bernoulli(x / 4), torch.randint(2, 6, (x.size(0),)), torch.multinomial(chances, 1)),
            torch.randperm(2000) % 4,
            F.gumbel_softmax(chances.log())[:, 0],
        ]

    torch.manual_seed(0)
    x = np.ones((2000, 2), np.float32)
    nodes, *_, values_of = traced(function, [x])
    for ours, theirs in zip(values_of(nodes), function(torch.tensor(x)), strict=True):
        assert_one_distribution(ours.round(4), theirs.numpy().round(4))


def test_a_cache_or_a_log_is_no_state():
    def forward(self, y):
        if self.mask is None:
            self.mask = torch.arange(6) % 2
        self.latest = y
        log.append(y.sum().item())
        return y * self.mask + places(6)

    module, log, places = Calling(forward, mask=None), [], functools.cache(torch.arange)
    traced(module, [Y])
    assert (module.mask, log) == (None, [])
    assert_alike(module, Y)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


def counting(self, y):
    self.calls += 1
    return y * self.calls


def remembering(self, y):
    self.last = y.mean(0) if self.last is None else self.last + y.mean(0)
    return y - self.last


def queueing(self, y):
    self.queue.append(y.mean(0))
    return y - torch.stack(list(self.queue)).mean(0)


def decaying(self, y):
    self.scale = self.scale * 0.5
    return y * self.scale


def resetting_once(self, y):
    if self.last is None:
        self.last = "done"
        self.total.zero_()
    return y * self.total.add_(1)


def centring_once(self, y):
    if self.last is None:
        self.last = y.mean(0)
    return y - self.last


def from_outside(source, function):
    return lambda self, y: y * function(source)


def written_to_a_constant(self, y):
    constant = torch.zeros(6)
    constant[:3] = y.sum()
    return y * int(constant.sum())


ITERATING = from_outside(itertools.count(), next)
HERE = r"test_capture\.py:\d+"


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, y: torch.fft.fft(y).abs(), f"aten.fft_fft, called at {HERE}: it is not among"),
        (lambda self, y: y[y > 0].sum(), f"aten.index, called at {HERE}: a mask gives a size"),
        (lambda self, y: y[1:] - y[:1], f"aten.slice, called at {HERE}: .* is the batch"),
        (lambda self, y: y.t().flatten() + y.flatten(), f"aten.add, called at {HERE}: it pairs values"),
        (lambda self, y: y if y.sum() > 0 else -y, f"cannot capture {HERE}: Python's flow"),
        (lambda self, y: y.view(32, -1), f"cannot capture {HERE}: .*take theirs from x.size"),
        (lambda self, y: y if y.size(0) > 100 else -y, "depends on the number of rows"),
        (lambda self, y: y if len(y) > 1 else -y, f"at {HERE}, the code depends on the number of rows"),
        (lambda self, y: y * (len(range(len(y))) % 5), "depends on the number of rows"),
        (lambda self, y: y * random.random(), "draws from Python's random"),
        (lambda self, y: y * np.random.rand(), "draws from numpy.random"),
        (lambda self, y: Reversal.apply(y * self.weight), f"Reversal, at {HERE}: it has a `backward`"),
        (lambda self, y: y * self.weight.data.clamp_(0, 1), "cannot change the parameter"),
        (
            lambda self, y: pack_padded_sequence(y, y[:, 0], True).data * 2,
            f"{HERE}: a packed sequence's `data`",
        ),
        (counting, "each call changes `calls`"),
        *[
            (forward, f"{HERE} depends on what an earlier call left")
            for forward in (
                remembering,
                queueing,
                decaying,
                centring_once,
                from_outside(itertools.count(), next),
            )
        ],
        (resetting_once, "the code depends on what an earlier call left"),
        (from_outside(np.random.default_rng(0), np.random.Generator.random), "draws from numpy.random"),
        (written_to_a_constant, f"cannot capture {HERE}: Python's flow"),
        (lambda self, y: y * int(torch.rand(2).sum()), f"cannot capture {HERE}: Python's flow"),
        (lambda self, y: (y * self.weight).register_hook(abs), f"register_hook, called at {HERE}"),
        (lambda self, y: y * self.requires_grad_(False).weight, f"requires_grad, called at {HERE}"),
        (lambda self, y: F.max_pool1d(y[:, None], 2, return_indices=True), "result number 2 is not"),
        (lambda self, y: torch.cat([y, y]), r"rows in the order \[time \* batch\]"),
    ],
)
def test_what_cannot_be_compiled_is_refused(forward, message, capfd):
    module = Calling(forward, weight=nn.Parameter(torch.ones(6)), calls=0, last=None, queue=deque(maxlen=2))
    module.scale, module.total = torch.ones(6), nn.Buffer(torch.ones(6))
    with pytest.raises(NetsharpError, match=message.replace(HERE, f".*{HERE}")):
        traced(module, [Y])
    assert (module.calls, module.last, *module.queue, capfd.readouterr().err) == (0, None, "")


def test_a_hook_on_a_gradient_is_refused():
    module = nn.Linear(6, 2)
    module.weight.register_hook(torch.sign)
    with pytest.raises(NetsharpError, match="hook on its gradient"):
        traced(module, [Y])
