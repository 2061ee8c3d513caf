"""Padding changes no answer, loss or gradient: a masked batch beside each of its rows alone."""

import numpy as np
import pytest

from netsharp import NetsharpError, nn
from netsharp import graph as g
from netsharp.backends.any_length import AnyLength
from netsharp.backends.ragged import Ragged, padded_batch
from netsharp.backends.reference import evaluate
from netsharp.nn.lengths import AnyLengthTrace
from netsharp.nn.tracing import Tracer

RNG = np.random.default_rng(0)
LENGTHS, SIZE = [5, 9, 3, 1], 9
ROWS = [RNG.normal(size=(n, 4)).astype(np.float32) for n in LENGTHS]
LABELS = [RNG.integers(4, size=n).astype(np.int32) for n in LENGTHS]

LSTM, GRU = "LSTM(4, 3, 2, batch_first=True)", "GRU(4, 3, batch_first=True, bidirectional=True)"
ENCODER, LINEAR = "TransformerEncoderLayer(4, 2, 6, 0, batch_first=True)", "Linear(4, 4)"
CASES = [
    (LSTM, "m(x)[0][:, -1]"),
    (LSTM, "m(x)[1][1][-1]"),
    (LSTM, "m(x)[0][nn.arange(x.size(0)), n - 1]"),
    ("LSTM(4, 3)", "m(x.transpose(0, 1))[0][-1]"),
    (GRU, "m(x)[0]"),
    (GRU, "m(x)[1].transpose(0, 1)"),
    (GRU, "m(nn.utils.rnn.pack_padded_sequence(x, n, True))[1][0]"),
    (ENCODER, "m(x).mean(1)"),
    (ENCODER, "m(x, is_causal=True)"),
    (ENCODER, "m(nn.cat([x[:, :1] * 2, x], 1))[:, 0]"),
    (LINEAR, "m(x).max(1)[0] + m(x).amin(1)"),
    (LINEAR, "m(x).sum(1) / x.size(1) + m(x).var(1, unbiased=False)"),
    (LINEAR, "(m(x).softmax(1) * x).sum(1)"),
    (LINEAR, "m(x).log_softmax(1)"),
    (LINEAR, "(m(x).softmax(1) * m(x).softmax(1).log()).sum(1)"),
    (LINEAR, "(x / m(x).softmax(1).sqrt()).mean(1)"),
    (LINEAR, "m(x).logsumexp(1)"),
    (LINEAR, "m(x).cumsum(1)"),
    (LINEAR, "m(x)[:, :6].mean(1)"),
    (LINEAR, "m(x)[:, -4:]"),
    (GRU, "m(x[:, :4])[1][1]"),
    (LINEAR, "m(x) / n[:, None, None] ** 0.5"),
    (LINEAR, "m(x) - m(x).mean(1, keepdim=True)"),
    (LINEAR, "m(x) * m(x).argmax(1, keepdim=True)"),
    (LINEAR, "m(x.reshape(-1, 4)).view(x.size(0), -1, 4).mean(1)"),
    (LINEAR, "nn.scan(lambda s, y: (m(s + y).tanh(), None), x[:, 0], x)[0]"),
    ("Conv1d(4, 3, 3, padding=1)", "m(x.mT).mT"),
    ("Conv1d(4, 3, 3, padding='same', dilation=2)", "F.adaptive_avg_pool1d(m(x.mT), 1)"),
    ("Conv1d(4, 3, 3, stride=2, padding=1)", "F.adaptive_max_pool1d(m(m(x.mT)[:, [0, 1, 2, 0]]), 1)"),
    ("Conv1d(4, 3, 3)", "m(F.pad(x.mT, (2, 0)))[..., -1]"),
    ("Conv1d(4, 3, 3, padding=2)", "F.max_pool1d(m(x.mT), 2).mean(2)"),
    ("Conv1d(4, 3, 3, padding=2)", "F.avg_pool1d(m(x.mT), 2).amax(2)"),
    ("GroupNorm(2, 4)", "m(x.mT).mT"),
]


class Pair:
    """A function of a module, as one masked graph and as a plain graph for any shape."""

    def __init__(self, layer, formula):
        nn.manual_seed(0)
        self.module, self.formula = eval(f"nn.{layer}"), formula
        self.tracer = Tracer(self.module.named_tensors())

    def traced(self, leaves):
        def function(x, y, n):
            return eval(
                self.formula, {"nn": nn, "F": nn.functional, "m": self.module, "x": x, "y": y, "n": n}
            )

        return [self.tracer.trace(function, leaves["x"], leaves["y"], leaves["n"])]

    def masked(self, rows=ROWS, noise=5):
        inputs = {"x": Ragged.of(rows, "n"), "y": Ragged.of(LABELS, "n")}
        (root,) = AnyLengthTrace(self.tracer, self.traced, inputs).at(SIZE).roots
        batch = padded_batch(inputs, SIZE)
        is_padding = np.arange(SIZE) >= batch["n"][:, None]
        batch["x"][is_padding] = RNG.normal(size=(is_padding.sum(), 4)) * noise
        return root, batch

    def plain(self, x, y):
        batch = {"x": x[None], "y": y[None], "n": np.array([len(x)], np.int32)}
        leaves = {name: g.batch_input(name, x.shape[1:], str(x.dtype)) for name, x in batch.items()}
        return self.traced(leaves)[0], batch

    def values(self, root, batch, slope=None):
        """The result, the updates of any statistics, and the gradients, given that of the result."""
        (root,), updates = g.for_training([root])
        loss = root if slope is None else g.reduce_sum(root * g.batch_input("slope", root.shape[1:]))
        weights = sorted(g.parameters([loss]), key=g.name_of)
        roots = [root, *updates.values(), *g.gradients(loss, weights)]
        return evaluate(roots, {**self.tracer.arrays(), **batch, "slope": slope}, np.float64)


def assert_all_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, 1e-6, 1e-8)


@pytest.mark.parametrize(("layer", "formula"), CASES)
def test_a_row_s_answer_and_gradient_are_those_of_the_row_alone(layer, formula):
    pair = Pair(layer, formula)
    root, batch = pair.masked()
    slopes, alone = np.zeros((len(ROWS), *root.shape[1:])), []
    for at, (x, y) in enumerate(zip(ROWS, LABELS, strict=True)):
        own, row = pair.plain(x, y)
        place = at, *map(slice, own.shape[1:])
        slopes[place] = RNG.normal(size=own.shape[1:])
        alone.append((place, *pair.values(own, row, slopes[place][None])))
    answers, *gradients = pair.values(root, batch, slopes)
    assert_all_close([answers[place] for place, *_ in alone], [answer[0] for _, answer, *_ in alone])
    assert_all_close(gradients, [sum(parts) for parts in list(zip(*alone, strict=True))[2:]])


def test_attention_that_overflows_only_in_the_padding_leaves_the_gradients_alone():
    pair = Pair(ENCODER, "m(x).mean(1)")
    assert_all_close(*(pair.values(*pair.masked(noise=noise)) for noise in (1e5, 0)))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (LINEAR, "F.cross_entropy(m(x).mT, y)"),
        (LINEAR, "F.cross_entropy(m(x).flatten(0, 1), y.flatten(), label_smoothing=0.1)"),
        (LINEAR, "F.cross_entropy(m(x).mT, y, nn.tensor([1.0, 2, 3, 4]), ignore_index=0)"),
        (LINEAR, "F.mse_loss(m(x), x)"),
        (LINEAR, "F.binary_cross_entropy_with_logits(m(x)[..., 0], (y > 1).float(), reduction='sum')"),
        ("BatchNorm1d(4)", "(m(x.mT).mT - y[..., None]).pow(3).mean()"),
        ("BatchNorm1d(4)", "(m(x.flatten(0, 1)) - y.view(-1, 1)).pow(3).mean()"),
    ],
)
def test_losses_and_statistics_over_steps_are_those_of_the_real_steps(layer, formula):
    pair = Pair(layer, formula)
    joined = pair.plain(np.concatenate(ROWS), np.concatenate(LABELS))
    assert_all_close(pair.values(*pair.masked()), pair.values(*joined))


@pytest.mark.parametrize(
    ("formula", "alone"),
    [
        ("(x[:, 1:] * x[:, :-1]).sum(1)", lambda x: (x[1:] * x[:-1]).sum(0)),
        ("x[:, 3:].mean(1)", lambda x: x[3:].mean(0) if len(x) > 3 else np.zeros(4)),
        ("x.var(1)", lambda x: x.var(0, ddof=1) if len(x) > 1 else np.zeros(4)),
    ],
)
def test_sums_and_means_of_no_steps_are_zero(formula, alone):
    root, batch = Pair(LINEAR, formula).masked()
    assert_all_close(evaluate([root], batch, np.float64)[0], [alone(x.astype(float)) for x in ROWS])


def test_targets_that_are_all_ignored_have_no_loss_and_no_gradient():
    pair = Pair(LINEAR, "F.cross_entropy(m(x).mT, y * 0 - 100)")
    assert [np.abs(x).max() for x in pair.values(*pair.masked())] == [0, 0, 0]


def test_the_inputs_that_must_have_the_same_steps_are_named():
    given = {"a": ROWS, "b": ROWS[::-1], "c": [x[:2] for x in ROWS]}
    inputs = {name: Ragged.of(rows, f"{name}/lengths") for name, rows in given.items()}
    graphs = AnyLength(lambda x: [g.reduce_sum(x["a"], 1), x["b"] + x["c"]], inputs, dict)
    with pytest.raises(
        NetsharpError, match='"b" and "c" step by step together, but in row 1 they have 1 and 2'
    ):
        graphs.at(SIZE)


def test_a_number_that_appears_only_at_a_larger_size_is_tried_too():
    pair = Pair(LINEAR, "m(x).sum(1) * (x.size(1) // 20)")
    graphs = AnyLengthTrace(
        pair.tracer, pair.traced, {"x": Ragged.of(ROWS, "n"), "y": Ragged.of(LABELS, "n")}
    )
    assert graphs.fits(16)
    assert not graphs.fits(32)


@pytest.mark.parametrize(
    ("layer", "formula", "message"),
    [
        ("Linear(36, 2)", "m(x.flatten(1))", "only one number of steps"),
        (LINEAR, "sum(m(x[:, t]) for t in range(x.size(1)))", "Give `forward` an argument `lengths`"),
        (LINEAR, "m(x)[:, x.size(1) // 2]", "padding would change"),
        (LINEAR, "m(x).flip(1)", "padding would change"),
        (LINEAR, "m(x) / x.size(1) ** 0.5", "padding would change"),
        (LINEAR, "m(x).sum(1) / max(x.size(1), 2)", "padding would change"),
        (LINEAR, "F.adaptive_avg_pool1d(m(x).mT, 2)", "padding would change"),
    ],
)
def test_what_cannot_be_masked_is_refused(layer, formula, message):
    with pytest.raises(NetsharpError, match=message):
        Pair(layer, formula).masked()
