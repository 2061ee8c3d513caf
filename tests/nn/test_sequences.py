"""Recurrent layers, attention and `scan` beside PyTorch's."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from nn import sequence_models
from nn.twins import assert_alike, assert_one_distribution, close, drawn, inputs_for, integers, reals, twins

import netsharp as ns
from netsharp import NetsharpError, nn
from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.nn.tracing import Tracer, found
from netsharp.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

X, Y, LENGTHS = reals(3, 7, 4), reals(3, 5, 6), np.array([4, 7, 1])
PADDING = np.arange(7) >= LENGTHS[:, None]
TOKENS = np.where(PADDING, 0, 1 + integers(10, 3, 7))

T = "x.transpose(0, 1)"
PACKED = "R.pack_padded_sequence(x, n, True, False)"
ATTENTION, LATER = "MultiheadAttention(4, 2, batch_first=True)", "t.ones(7, 7).triu(1) > 0"
CASES = [
    ("RNN(4, 3, 2, bias=False, bidirectional=True)", f"m({T})"),
    ("RNN(4, 6, nonlinearity='relu', batch_first=True)", "m(x, y[None, :, 0])"),
    ("LSTM(4, 6, 2, True, True, 0, True, 2)", "m(x, (y.transpose(0, 1)[1:, :, :2], y.transpose(0, 1)[:4]))"),
    ("LSTM(4, 3, bias=False)", f"m({T}[:1])"),
    ("LSTM(4, 3, 2, bidirectional=True)", f"R.pad_packed_sequence(m({PACKED})[0], False, -2, 9)[0]"),
    ("GRU(4, 6, 2, batch_first=True)", "m(x, y.transpose(0, 1)[:2])"),
    ("GRU(4, 6, bias=False, bidirectional=True)", f"m({PACKED}, y.transpose(0, 1)[:2])[1]"),
    ("RNNCell(4, 3, False, 'relu')", "m(x[:, 0], m(x[:, 1]))"),
    ("LSTMCell(4, 3)", "m(x[:, 0], m(x[:, 1]))"),
    ("GRUCell(4, 3)", "m(x[:, 0], m(x[:, 1]))"),
    ("MultiheadAttention(4, 2)", f"m(*[{T}] * 3, p)"),
    ("MultiheadAttention(4, 4, bias=False, batch_first=True)", "m(x[:, :4], x, -x, attn_mask=x.sum(0).T)"),
    ("MultiheadAttention(6, 3, kdim=4, vdim=2, batch_first=True)", "m(y, x, x[..., :2], x[..., 0])"),
    (ATTENTION, "m(x, x, x, attn_mask=p[:, None].repeat_interleave(2, 0).expand(-1, 7, 7))"),
    (ATTENTION, "m(x, x, x, average_attn_weights=False)"),
    (
        "MultiheadAttention(4, 2, 0, True, True, True, None, None, True)",
        f"m(x, x, x, p, True, {LATER}, True, True)",
    ),
    ("Identity()", "attend(y[..., :4], x, x, ~p[:, None], scale=2)"),
    ("Identity()", "attend(y[..., :4], x, x[..., :1], is_causal=True)"),
    ("Identity()", "attend(x, x, x, p[:, None] & p[..., None])"),  # some queries see no key
    ("Identity()", "attend(t.stack([x, -x] * 2, 1), *[t.stack([x, x * x], 1)] * 2, enable_gqa=True)"),
    ("TransformerEncoderLayer(4, 2, 5, 0, t.tanh, 0.1, True, bias=False)", f"m(x, {LATER}, p)"),
    ("TransformerDecoderLayer(4, 2, 5, 0, norm_first=True)", f"m({T}[:2], {T}, memory_key_padding_mask=p)"),
]


def calling(library, layer, call):
    """A module that makes this call to this layer, and joins all the results."""
    t = nn if library is nn else torch
    names = {
        "t": t,
        "attend": library.functional.scaled_dot_product_attention,
        "R": library.utils.rnn,
        "library": library,
    }

    class Caller(library.Module):
        def forward(self, x, y, n, p):
            results = found(eval(call, names | {"m": self.m, "x": x, "y": y, "n": n, "p": p}), t.Tensor)
            rows = (part.transpose(0, part.shape.index(x.shape[0])) for part in results)
            return t.cat([part.reshape(x.shape[0], -1) for part in rows], 1)

    module = Caller()
    module.m = eval(f"library.{layer}", names)
    return module


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("layer", "call"), CASES)
def test_a_layer_computes_what_pytorchs_does(layer, call):
    assert_alike(*twins(lambda library: calling(library, layer, call)), X, Y, LENGTHS, PADDING)


def ported(name):
    """A model of `sequence_models`, for either library."""
    text = Path(sequence_models.__file__).read_text()
    text = re.sub("^import torch$", "from netsharp import nn as torch", text, flags=re.MULTILINE)
    exec(re.sub("^(from|import) torch", r"\1 netsharp", text, flags=re.MULTILINE), ours := {})
    return lambda library: (ours if library is nn else vars(sequence_models))[name]()


MODELS = [
    x for x, kind in vars(sequence_models).items() if isinstance(kind, type) and x != "PositionalEncoding"
]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_needs_only_its_imports_changed(name):
    assert_alike(*twins(ported(name)), TOKENS, X, LENGTHS)


@pytest.mark.parametrize(
    "call",
    [
        "LSTM(9, 90, proj_size=9)",
        "GRUCell(9, 90)",
        "MultiheadAttention(90, 2, add_bias_kv=True, kdim=9)",
        "Transformer(60, 2, 1, 1, 90, batch_first=True)",
    ],
)
def test_weights_start_as_in_pytorch(call):
    nn.manual_seed(0), torch.manual_seed(0)
    theirs = eval(f"torch.nn.{call}").state_dict()
    for key, array in eval(f"nn.{call}").state_dict().items():
        assert_one_distribution(array, theirs[key])


def test_what_the_padding_holds_changes_no_value_or_gradient():
    lstm = nn.LSTM(4, 3, 2, bidirectional=True)

    def results(x):
        (named, inputs), tracer = inputs_for([x, LENGTHS - 1]), Tracer()
        y = tracer.trace(lambda x, n: lstm(pack_padded_sequence(x, n, True))[1][0], *inputs)
        return evaluate([y, *g.gradients(y, g.parameters([y]))], tracer.arrays() | named)

    longer = np.pad(np.where(PADDING[..., None], np.nan, X), [(0, 0), (0, 2), (0, 0)], constant_values=np.inf)
    for padded, plain in zip(results(longer), results(X), strict=True):
        assert np.isfinite(padded).all()
        close(padded, plain)


def test_sequences_are_padded_as_in_pytorch():
    rows = [X[row, :length] for row, length in enumerate(LENGTHS)]
    for settings in [(), (True, -1, "left")]:
        close(
            pad_sequence(rows, *settings),
            torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], *settings),
        )
    assert pad_sequence([[3, 4], []], True).tolist() == [[3, 4], [0, 0]]
    close(pad_packed_sequence(pack_padded_sequence(X, LENGTHS, True))[0], pad_sequence(rows))


def test_dropout_falls_between_layers_and_on_attention_weights_in_training_only():
    gru, attention = (
        nn.GRU(4, 3, 2, dropout=1, batch_first=True),
        nn.MultiheadAttention(4, 1, 0.5, batch_first=True),
    )
    first, second = drawn(lambda x: gru(x)[1], X)
    assert (second == second[0]).all() and (first != first[0]).any()
    assert 0.4 < (drawn(lambda x: attention(x, x, x)[1], X) == 0).mean() < 0.6
    assert drawn(lambda x: attention.eval()(x, x, x)[1], X).all()
    assert np.ptp(drawn(lambda x: gru.eval()(x)[1][1], X), axis=0).all()


def test_scan_does_what_a_loop_would():
    def step(state, item):
        total = (state["total"] * item[0] + item[1]).tanh()
        return {"total": total}, (total.sum(1), None)

    def ours(x, real):
        state, (sums, _) = nn.scan(step, {"total": x[:, 0]}, (x, nn.arange(7)), reverse=True, mask=real)
        return nn.cat([state["total"], sums], 1)

    def theirs(x, real):
        total, sums = x[:, 0], []
        for time in reversed(range(7)):
            state, (output, _) = step({"total": total}, (x[:, time], time))
            total = torch.where(real[:, time, None], state["total"], total)
            sums.insert(0, output * real[:, time])
        return torch.cat([total, torch.stack(sums, 1)], 1)

    assert_alike(ours, theirs, X, ~PADDING)


def test_each_step_of_a_scan_draws_anew_and_has_its_indices_checked():
    noise = drawn(lambda x: nn.scan(lambda h, _: (h, nn.rand_like(h)), x[:, 0], length=5)[1], X)
    assert len(np.unique(noise)) == 3 * 5 * 4
    table, tracer = nn.Embedding(11, 4), Tracer()
    named, inputs = inputs_for([X, TOKENS])
    tracer.trace(lambda x, tokens: nn.scan(lambda h, k: (h + table(k), None), x[:, 0], tokens)[0], *inputs)
    tracer.check(named)
    with pytest.raises(NetsharpError, match="from 0 to 10, but was given 11 in row 1"):
        tracer.check(named | {"x1": np.where(PADDING, 11, TOKENS)})


@pytest.mark.parametrize(
    ("layer", "call", "message"),
    [
        ("LSTM(4, 3)", "m(x)", 'LSTM "m": .*time would run over the batch; pass batch_first=True'),
        ("GRU(4, 3, batch_first=True)", f"m({T})", "pass batch_first=False"),
        ("TransformerEncoderLayer(4, 2)", "m(x)", "pass batch_first=True"),
        ("GRU(4, 3)", "m(R.pack_padded_sequence(x, n))", "pass batch_first=True"),
        ("RNN(1, 3, batch_first=True)", "m(x[..., 0])", r"\[batch, time, 1\], not \[batch, 7\]; unsqueeze"),
        ("LSTM(4, 6, batch_first=True)", "m(x, y[None, :, 0])", r"a pair \(h, c\) of \[1, batch, 6\] and"),
        ("GRU(4, 6, batch_first=True)", "m(x, y[:, :1])", r"must be \[1, batch, 6\], not \[batch, 1, 6\]"),
        ("GRUCell(4, 6)", "m(x)", r"one step, as \[batch, 4\]"),
        ("GRU(4, 6)", f"m({PACKED})[0].data", "use pad_packed_sequence"),
        ("GRU(4, 6)", "m(R.pack_padded_sequence(x, n + 1, True))[1]", "0 to 7, but was given 8 in row 2"),
        ("MultiheadAttention(4, 3)", "", "3 heads cannot share a width of 4"),
        (ATTENTION, "m(x, y, y)", r"the key must be \[batch, time, 4\]"),
        (ATTENTION, "m(x, x, x, p.long())", "must hold bools or reals"),
        (ATTENTION, "m(x, x, x, attn_mask=p)", r"be \[7, 7\] or"),
        ("GRU(4, 4, batch_first=True)", "t.scan(lambda h, _: m(h), x, x)", "loops cannot nest"),
        ("BatchNorm1d(4)", "t.scan(lambda h, _: (m(h), h), x[:, 0], x)", "cannot change the buffer"),
        ("Linear(4, 2)", "t.scan(lambda h, _: (m(h), h), x[:, 0], x)", r"step gives float32\[batch, 2\]"),
        ("Linear(4, 4)", "t.scan(lambda h, _: m(h), x[:, 0], x)", "must return a pair"),
    ],
)
def test_mistakes_are_named(layer, call, message):
    with pytest.raises(NetsharpError, match=message):
        calling(nn, layer, call)(X, Y, LENGTHS, PADDING)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Sentiment", "TextEncoder"])
def test_training_follows_pytorch(name):
    (ours, theirs), labels = twins(ported(name)), np.array([2, 0, 1])
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1, 0.9)
    with ns.Trainer(ours, nn.CrossEntropyLoss(), nn.optim.SGD(ours.parameters(), 0.1, 0.9)) as trainer:
        for _ in range(3):
            optimizer.zero_grad()
            logits = theirs(*map(torch.from_numpy, (TOKENS, X, LENGTHS)))
            loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels))
            loss.backward()
            optimizer.step()
            close(trainer.step((TOKENS, X, LENGTHS), labels), loss, 1e-4)
    for key, array in ours.state_dict().items():
        close(array, theirs.state_dict()[key], 1e-4)


def test_calls_on_arrays_find_the_batch_in_states_and_masks():
    """The sizes are all alike, so that only the layers can tell."""
    x, h = reals(2, 2, 4), reals(2, 2, 4, seed=1)
    ours, theirs = twins(lambda nn: nn.GRU(4, 4, 2, batch_first=True))
    for mine, wanted in zip(ours(x, h), theirs(torch.tensor(x), torch.tensor(h)), strict=True):
        close(mine, wanted)
    ours, theirs = twins(lambda nn: nn.TransformerEncoderLayer(4, 2, 3, 0, batch_first=True))
    for mask in (reals(2, 2), reals(4, 2, 2)):
        close(ours(x, mask), theirs(torch.tensor(x), torch.tensor(mask)))


def test_a_model_gives_its_states_by_rows(tmp_path):
    ours, theirs = twins(lambda nn: nn.GRU(4, 2, 2, batch_first=True))
    trainer = ns.Trainer(ours, lambda out: out[0].mean(), nn.optim.SGD(ours.parameters(), 0.1))
    trainer.model(X).save(tmp_path / "gru.netsharp")
    close(
        ns.load(tmp_path / "gru.netsharp").run({"input": X})["output_1"],
        theirs(torch.tensor(X))[1].transpose(0, 1),
    )


@pytest.mark.slow
def test_a_net_that_reads_its_inputs_inside_a_loop_is_trained_and_has_them_checked():
    class Net(nn.Module):
        def __init__(self):
            self.words, self.mix = nn.Embedding(11, 2), nn.Linear(8, 2)

        def step(self, h, item):
            return self.mix(nn.cat([h, self.words(item[0]), item[1]], 1)).tanh(), None

        def forward(self, tokens, x, lengths):
            mask = pack_padded_sequence(x, lengths, True).mask
            return nn.scan(self.step, x.new_zeros(x.size(0), 2), (tokens, x), mask=mask)[0]

    nn.manual_seed(0)
    tokens, x, lengths = integers(11, 200, 7), reals(200, 7, 4) * 100 + 500, 1 + integers(7, 200)
    result = ns.train((tokens, x, lengths), x[range(200), lengths - 1, 0] > 500, net=Net(), epochs=60)
    assert result.training.accuracy > 0.9
    for inputs, limit in [((tokens + 1, x, lengths), 10), ((tokens, x, lengths + 1), 7)]:
        with pytest.raises(NetsharpError, match=f"takes 0 to {limit}"):
            result.model.predict(inputs)
