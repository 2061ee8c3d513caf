"""Layers and losses beside PyTorch's: keys, values, gradients, running moments and starting weights."""

import numpy as np
import pytest
import torch
from nn.twins import assert_alike, assert_one_distribution, close, drawn, integers, reals, twins

from netsharp import NetsharpError, nn
from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.nn import activations, layers, losses, normalisation, resampling
from netsharp.nn.tracing import Tracer

ROWS, LINES, IMAGES = reals(5, 6), reals(3, 4, 9), reals(3, 4, 7, 10)
VOLUMES = reals(2, 4, 3, 4, 5)
POINTS = np.float32([[-90, -30, -6, -3.3, -1, -0.4, -1e-3, 0, 1e-3, 0.4, 1, 3.3, 6, 30, 90]])
LABELS, CHANCES = np.array([0, 5, 2, 2, 4]), 1 / (1 + np.exp(reals(5, 6, seed=1)))
WEIGHTS = torch.tensor([0.5, 2, 1, 3, 0.2, 1.5])

CASES = {
    # Every activation that needs no settings is tried, so a new one needs no line here.
    **{f"{name}()": [POINTS] for name in activations.__all__ if name[0].isupper() and "Softmax" not in name},
    "LeakyReLU(0.2, True)": [POINTS],
    "ELU(alpha=0.5)": [POINTS],
    "GELU('tanh')": [POINTS],
    "Softplus(2, 3)": [POINTS],
    "Softmax(1)": [IMAGES],
    "LogSoftmax(dim=-1)": [POINTS],
    "Linear(6, 3)": [ROWS],
    "Linear(10, 3, bias=False)": [IMAGES],
    "Embedding(7, 3)": [integers(7, 5)],
    "Embedding(4, 3, padding_idx=-1)": [integers(4, 5, 6)],
    "Conv1d(4, 6, 3, 2, 1, 2, 2)": [LINES],
    "Conv1d(4, 2, 4, padding='same')": [LINES],
    "Conv2d(4, 3, 3)": [IMAGES],
    "Conv2d(4, 8, (3, 2), stride=(2, 3), padding=(2, 0), dilation=(2, 1), groups=4, bias=False)": [IMAGES],
    "Conv2d(4, 2, 1, padding=2)": [IMAGES],
    "Conv2d(4, 2, (2, 3), padding='same', dilation=3)": [IMAGES],
    "Conv2d(4, 2, 2, padding='valid')": [IMAGES],
    "Conv2d(4, 2, 3, padding=(2, 1), padding_mode='reflect')": [IMAGES],
    "Conv1d(4, 2, 3, padding=2, padding_mode='circular')": [LINES],
    "Conv3d(4, 2, 2, padding=1, padding_mode='replicate')": [VOLUMES],
    "ConvTranspose1d(4, 2, 2, 2, 3)": [LINES],
    "ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2, dilation=(1, 2))": [IMAGES],
    "Upsample(scale_factor=2)": [IMAGES],
    "Upsample((5, 13), mode='nearest-exact')": [IMAGES],
    "Upsample(scale_factor=1.7, mode='linear')": [LINES],
    "Upsample(scale_factor=2, mode='bilinear')": [IMAGES],
    "Upsample((9, 1), mode='bilinear', align_corners=True)": [IMAGES],
    "Upsample((4, 15), mode='bicubic')": [IMAGES],
    "PixelShuffle(2)": [IMAGES],
    "PixelUnshuffle(2)": [IMAGES[:, :, :6]],
    "MaxPool3d(2)": [VOLUMES],
    "AvgPool3d(2, 1, 1)": [VOLUMES],
    "MaxPool1d(2)": [LINES],
    "MaxPool2d(3, 2, 1)": [np.round(IMAGES)],
    "MaxPool2d((2, 3), dilation=2, ceil_mode=True)": [IMAGES],
    "MaxPool2d(2, 2, 1, ceil_mode=True)": [IMAGES],
    "AvgPool1d(3, 2, 1)": [LINES],
    "AvgPool2d(3, 2, 1, ceil_mode=True)": [IMAGES],
    "AvgPool2d(3, 2, 1, True, count_include_pad=False)": [IMAGES],
    "AdaptiveAvgPool1d(3)": [LINES],
    "AdaptiveAvgPool2d(1)": [IMAGES],
    "AdaptiveAvgPool2d((9, 4))": [IMAGES],
    "AdaptiveMaxPool1d(1)": [LINES],
    "AdaptiveMaxPool2d((None, 3))": [IMAGES],
    "BatchNorm1d(6)": [ROWS],
    "BatchNorm1d(4, momentum=None, affine=False)": [LINES],
    "BatchNorm2d(4, 0.1, 0.3)": [IMAGES],
    "BatchNorm2d(4, track_running_stats=False)": [IMAGES],
    "LayerNorm(9)": [LINES],
    "LayerNorm([7, 10], bias=False)": [IMAGES],
    "GroupNorm(2, 4)": [IMAGES],
    "GroupNorm(2, 6, affine=False)": [ROWS],
    "Dropout(0)": [ROWS],
    "Dropout1d(0)": [LINES],
    "Dropout2d(0)": [IMAGES],
    "Flatten()": [IMAGES],
    "Flatten(0, 1)": [IMAGES],
    "Unflatten(1, (2, -1))": [ROWS],
    "Identity(3, unused=True)": [ROWS],
}
LOSSES = [
    ("MSELoss(", ROWS, CHANCES),
    ("L1Loss(", ROWS, CHANCES),
    ("HuberLoss(delta=0.7, ", ROWS, CHANCES),
    ("SmoothL1Loss(beta=0.7, ", ROWS, CHANCES),
    ("SmoothL1Loss(beta=0, ", ROWS, CHANCES),
    ("BCELoss(WEIGHTS, ", CHANCES[::-1].copy(), CHANCES),
    ("BCEWithLogitsLoss(", POINTS, np.float32(POINTS > 0.5)),
    ("BCEWithLogitsLoss(pos_weight=WEIGHTS, ", ROWS, CHANCES),
    ("NLLLoss(WEIGHTS, ignore_index=4, ", ROWS, LABELS),
    ("CrossEntropyLoss(", np.where(np.arange(6) == 1, -np.inf, ROWS), np.array([0, 5, -100, 2, 4])),
    ("CrossEntropyLoss(WEIGHTS, label_smoothing=0.2, ignore_index=4, ", ROWS, LABELS),
    ("CrossEntropyLoss(weight=WEIGHTS, label_smoothing=0.1, ", ROWS, CHANCES),
    ("CrossEntropyLoss( ", IMAGES, integers(4, 3, 7, 10)),
]
CASES |= {f"{call}reduction={how!r})": x for call, *x in LOSSES for how in ("mean", "sum", "none")}


def built(call):
    return lambda library: eval(f"library.{call}")


def test_every_module_has_a_case():
    public = {
        name for part in (activations, layers, losses, normalisation, resampling) for name in part.__all__
    }
    assert {call.partition("(")[0] for call in CASES} == {name for name in public if name[0].isupper()}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("call", CASES)
def test_it_computes_what_pytorch_does(call):
    ours, theirs = twins(built(call))
    for training in (True, True, False) if "BatchNorm" in call else (True,):
        assert_alike(ours.train(training), theirs.train(training), *CASES[call])


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_a_negative_width_crops(mode):
    widths = (-2, 3, 1, -1)
    close(
        nn.functional.pad(IMAGES, widths, mode), torch.nn.functional.pad(torch.tensor(IMAGES), widths, mode)
    )


def test_binary_cross_entropy_is_finite_at_certainty():
    x, y = np.float32([[0, 1, 0, 1]]), np.float32([[0, 0, 1, 1]])
    close(nn.functional.binary_cross_entropy(x, y, reduction="none"), [[0, 100, 100, 0]])


@pytest.mark.parametrize(
    "call",
    [
        *("Linear(7, 2000)", "Conv1d(3, 2000, 2)", "Conv2d(4, 2000, 3, groups=2)"),
        *("Embedding(3, 900, padding_idx=1)", "BatchNorm2d(90)", "LayerNorm(90)", "GroupNorm(3, 90)"),
    ],
)
def test_weights_start_as_in_pytorch(call):
    nn.manual_seed(0), torch.manual_seed(0)
    ours, theirs = built(call)(nn), built(call)(torch.nn).state_dict()
    for _ in range(2):
        for key, array in ours.state_dict().items():
            assert_one_distribution(array, theirs[key])
        ours.load_state_dict({key: array + 1 for key, array in theirs.items()})
        ours.reset_parameters()


@pytest.mark.parametrize(
    "call",
    [
        *("uniform_(x, 1, 4)", "normal_(x, 2, 3)", "trunc_normal_(x, 1, 2)", "trunc_normal_(x, 0, 1, 2, 3)"),
        *("xavier_uniform_(x, 2)", "xavier_normal_(x)", "kaiming_uniform_(x, 0.5)", "orthogonal_(x, 2)"),
        *("kaiming_normal_(x, mode='fan_out', nonlinearity='tanh')", "constant_(x, 3)", "ones_(x)"),
    ],
)
def test_initialisers_draw_as_pytorchs_do(call):
    nn.manual_seed(0), torch.manual_seed(0)
    theirs = eval(f"torch.nn.init.{call}", {"torch": torch, "x": torch.empty(40, 30, 5)})
    for x in (nn.empty(40, 30, 5), np.empty((40, 30, 5), np.float32)):
        assert eval(f"nn.init.{call}") is x
        assert_one_distribution(x, theirs)


def test_orthogonal_weights_are_so():
    x = nn.init.orthogonal_(np.empty((4, 9)))
    close(x @ x.T, np.eye(4))


def test_dropout_drops_its_share_and_keeps_the_mean():
    x, layer = np.ones((50, 20, 3, 4), np.float32), nn.Dropout(0.2)
    assert set(drawn(layer, x).flat) == {0, 1.25}
    assert abs(drawn(layer, x).mean() - 1) < 0.02
    assert abs(drawn(lambda x: layer(layer(x.flatten(0, 1)).t()) > 0, x).mean() - 0.64) < 0.02
    assert not drawn(nn.Dropout(1), x).any() and drawn(layer.eval(), x).all()
    maps = drawn(nn.Dropout2d(), x)
    assert (maps == maps[..., :1, :1]).all() and 0.45 < (maps > 0).mean() < 0.55


def test_noise_in_forward_is_normal():
    noise = drawn(nn.randn_like, np.ones((50, 80), np.float32))
    assert_one_distribution(noise, reals(4000))


@pytest.mark.parametrize(
    ("call", "arrays", "message"),
    [
        ("Linear(5, 3)", [ROWS], r"in Linear: the input must be \[..., 5\], not \[batch, 6\]"),
        ("Linear(6, 3)", [ROWS[0]], "the first axis is the batch"),
        ("Conv2d(3, 3, 3)", [IMAGES], r"\[batch, 3, height, width\], not \[batch, 4, 7, 10\]"),
        ("Conv2d(4, 3, 8)", [IMAGES], "a kernel of 8 does not fit in a size of 7"),
        ("Conv2d(4, 3, 3, padding_mode='mirror')", [], "padding_mode='mirror' is not supported"),
        ("Conv2d(4, 3, 3, groups=2)", [], "groups=2 must divide"),
        ("MaxPool2d(2, return_indices=True)", [], "MaxPool2d: .*return_indices"),
        ("Embedding(4, 3, max_norm=1)", [], "max_norm"),
        ("Embedding(4, 3)", [ROWS], "an embedding takes integers, not float32"),
        ("Embedding(4, 3)", [LABELS], "from 0 to 3, but was given 5 in row 2"),
        ("BatchNorm2d(3)", [IMAGES], "must have 3 channels"),
        ("LayerNorm(3)", [IMAGES], r"must end in \[3\]"),
        ("Dropout(2)", [ROWS], "from 0 to 1"),
        ("MSELoss()", [ROWS[:, :1], ROWS[:, 0]], r"\[batch, 1\] and the target is \[batch\]"),
        ("MSELoss(reduction='avg')", [ROWS, ROWS], "reduction must be"),
        ("CrossEntropyLoss()", [ROWS, LABELS + 1], "6 classes takes integers from 0 to 5, but was given 6"),
        ("CrossEntropyLoss()", [ROWS, ROWS[:, 0]], "must be class numbers"),
    ],
)
def test_mistakes_are_named(call, arrays, message):
    with pytest.raises((NetsharpError, TypeError), match=message):
        built(call)(nn)(*arrays)


def test_batch_norm_that_is_used_twice_moves_twice():
    ours, theirs = twins(lambda nn: nn.Sequential(*[nn.BatchNorm1d(6), nn.Tanh()] * 2))
    assert_alike(ours, theirs, ROWS)
    assert ours[0].num_batches_tracked.item() == 2


def test_one_graph_holds_both_modes_and_a_frozen_norm_stays_frozen():
    module = nn.Sequential(nn.BatchNorm1d(6).eval(), nn.BatchNorm1d(6), nn.Dropout())
    tracer = Tracer(module.named_tensors())
    y = module.trace_modes(tracer, g.batch_input("x", (6,)))
    assert {g.name_of(old)[0] for old in g.for_training([y])[1]} == {"1"}
    close(evaluate(g.for_prediction([y]), tracer.arrays() | {"x": ROWS})[0], ROWS)
    assert [x.training for x in module] == [False, True, True]
