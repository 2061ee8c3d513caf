"""Whole runs with the original trainers' options, against their formulas in NumPy and against PyTorch."""

import numpy as np
import pytest

from netsharp import NetsharpError
from netsharp.model.inputs import as_dataset
from netsharp.model.scaling import FILLS
from netsharp.training import Settings, train

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 3)).astype(np.float32), RNG.normal(3, size=24)
START = {
    "H.weights": RNG.normal(0, 0.5, (3, 4)),
    "H.biases": RNG.normal(0, 0.5, 4),
    "Y.weights": RNG.normal(0, 0.5, (4, 1)),
    "Y.biases": RNG.normal(0, 0.5, 1),
}
SCRIPT = """
input X [3];
hidden H [4] tanh {{ from X all {{ Weights = {}; }} Biases = {}; }}
output Y [1] linear {{ from H all {{ Weights = {}; }} Biases = {}; }}
""".format(*(array.T.ravel().tolist() for array in START.values()))
EPOCHS, RATE = 6, 0.02


def trained(batch_size, **options):
    rate = {} if options.get("optimizer") == "adadelta" else {"learning_rate": RATE}
    settings = Settings(
        task="regress",
        preset="microsoftml",
        epochs=EPOCHS,
        batch_size=batch_size,
        shuffle=False,
        **(rate | options),
    )
    return train(as_dataset(X, Y), SCRIPT, settings).model.predictor.arrays


def loss_and_gradients(w, x, y):
    hidden = np.tanh(x @ w["H.weights"] + w["H.biases"])
    error = hidden @ w["Y.weights"] + w["Y.biases"] - y[:, None]
    outer = 2 * error / len(x)
    inner = outer @ w["Y.weights"].T * (1 - hidden**2)
    slopes = x.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)
    return np.square(error).sum(), dict(zip(w, slopes, strict=True))


def by_the_formulas(
    batch_size,
    optimizer="sgd",
    momentum=0,
    nesterov=False,
    weight_decay=0,
    max_norm=np.inf,
    rate_reduction_ratio=1,
    rate_reduction_epochs=100,
    rate_reduction_error_ratio=0,
    adadelta_decay=0.95,
    adadelta_conditioning=1e-6,
):
    w, rate, last_loss = dict(START), RATE, None
    v, G, D = (dict.fromkeys(w, 0) for _ in range(3))
    for epoch in range(1, EPOCHS + 1):
        loss = 0
        for first in range(0, len(X), batch_size):
            part, slopes = loss_and_gradients(w, X[first : first + batch_size], Y[first : first + batch_size])
            loss += part
            for name, g in slopes.items():
                if optimizer == "adadelta":
                    G[name] = adadelta_decay * G[name] + (1 - adadelta_decay) * g**2
                    u = -g * np.sqrt((D[name] + adadelta_conditioning) / (G[name] + adadelta_conditioning))
                    D[name] = adadelta_decay * D[name] + (1 - adadelta_decay) * u**2
                else:
                    v[name] = momentum * v[name] - rate * g
                    u = momentum * v[name] - rate * g if nesterov else v[name]
                w[name] = w[name] * (1 - rate * weight_decay * name.endswith("weights")) + u
            w["H.weights"] *= np.minimum(1, max_norm / np.linalg.norm(w["H.weights"], axis=0))
        stalled = last_loss is not None and last_loss - loss < rate_reduction_error_ratio * last_loss
        if stalled or epoch % rate_reduction_epochs == 0:
            rate *= rate_reduction_ratio
        last_loss = loss
    return w


def assert_same_weights(found, expected):
    assert found.keys() - {FILLS} == expected.keys()  # so nothing was scaled
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.5, "rate_reduction_ratio": 0.3, "rate_reduction_epochs": 2},
        {"momentum": 0.5, "nesterov": True, "weight_decay": 0.3},
        {"rate_reduction_ratio": 0.5, "rate_reduction_error_ratio": 0.5},
        {"rate_reduction_ratio": 0.5, "rate_reduction_error_ratio": 0.5, "rate_reduction_epochs": 3},
        {"weight_decay": 0.3, "max_norm": 0.6},
        {"optimizer": "adadelta"},
        {"optimizer": "adadelta", "adadelta_decay": 0.8, "adadelta_conditioning": 1e-3, "max_norm": 0.6},
    ],
    ids=str,
)
def test_a_run_follows_the_formulas(batch_size, options):
    assert_same_weights(trained(batch_size, **options), by_the_formulas(batch_size, **options))


@pytest.mark.parametrize(
    ("options", "name", "theirs"),
    [
        ({"momentum": 0.5, "nesterov": True}, "SGD", {"lr": RATE, "momentum": 0.5, "nesterov": True}),
        ({"weight_decay": 0.3}, "SGD", {"lr": RATE, "weight_decay": 0.3}),
        ({"optimizer": "adadelta"}, "Adadelta", {"rho": 0.95, "eps": 1e-6}),
        (
            {"optimizer": "adamw", "weight_decay": 0.3},
            "AdamW",
            {"lr": RATE, "betas": (0.9, 0.999), "weight_decay": 0.3},
        ),
    ],
    ids=["nesterov", "decay", "adadelta", "adamw"],
)
def test_a_run_matches_pytorch(options, name, theirs):
    import torch

    w = {key: torch.tensor(array, requires_grad=True) for key, array in START.items()}
    groups = [
        {"params": [w["H.weights"], w["Y.weights"]]},
        {"params": [w["H.biases"], w["Y.biases"]], "weight_decay": 0},
    ]
    optimiser = getattr(torch.optim, name)(groups, **theirs)
    batches = list(zip(torch.tensor(X).double().split(5), torch.tensor(Y).split(5), strict=True))
    for x, y in batches * EPOCHS:
        optimiser.zero_grad()
        answers = torch.tanh(x @ w["H.weights"] + w["H.biases"]) @ w["Y.weights"] + w["Y.biases"]
        torch.nn.functional.mse_loss(answers[:, 0], y).backward()
        optimiser.step()
    assert_same_weights(trained(5, **options), {key: array.detach().numpy() for key, array in w.items()})


@pytest.mark.parametrize(
    ("preset", "labels", "rate", "normalizer"),
    [
        ("azureml", Y > 3, 0.1, "min-max"),
        ("azureml", Y, 0.005, "min-max"),
        ("microsoftml", Y > 3, 0.001, "max-min"),
    ],
)
def test_a_preset_has_the_original_settings(preset, labels, rate, normalizer):
    result = train(as_dataset(X, labels), settings=Settings(preset=preset))
    plan = result.plan
    assert (plan.optimizer, plan.batch_size, plan.learning_rate, plan.normalizer) == (
        "sgd",
        1,
        rate,
        normalizer,
    )
    assert (plan.training_rows, result.best_epoch, plan.notes) == (24, 100, ())
    assert [(layer.nodes, layer.activation) for layer in plan.network.layers[1:-1]] == [(100, "sigmoid")]


@pytest.mark.parametrize(("diameter", "expected"), [(None, 0.1), (3, 3)])
def test_weights_and_biases_start_within_the_diameter(diameter, expected):
    settings = Settings(preset="azureml", epochs=1, learning_rate=1e-20, init_diameter=diameter)
    arrays = train(as_dataset(X, Y), settings=settings).model.predictor.arrays
    for name in ("H.weights", "H.biases"):
        assert (arrays[name].min(), arrays[name].max()) == pytest.approx(
            (-expected / 2, expected / 2), rel=0.1
        )


def test_max_norm_holds_for_each_kernel_and_each_filtered_node():
    script = """
    input X [3];
    hidden C auto from X convolve { KernelShape = [2]; MapCount = 3; }
    hidden F [6] from C where (s, d) => s[1] == d % 2;
    output Y [1] linear from F all;
    """
    settings = Settings(epochs=1, batch_size=24, learning_rate=1e-9, init_diameter=5, max_norm=0.05)
    arrays = train(as_dataset(X, Y), script, settings).model.predictor.arrays
    np.testing.assert_allclose(np.linalg.norm(arrays["C.weights"].reshape(3, 2), axis=1), 0.05, rtol=1e-5)
    np.testing.assert_allclose(
        np.linalg.norm(arrays["F.weights"] * arrays["F.mask"], axis=0), 0.05, rtol=1e-5
    )
    assert abs(arrays["Y.weights"]).max() > 1 and abs(arrays["C.kernel_biases"]).max() > 1


@pytest.mark.parametrize(
    ("script", "options"),
    [(SCRIPT, {"init_diameter": 1}), ("input X [3]; output Y [1] from X all;", {"max_norm": 1})],
)
def test_an_option_that_the_script_leaves_no_room_for_is_refused(script, options):
    with pytest.raises(NetsharpError, match=next(iter(options))):
        train(as_dataset(X, Y), script, Settings(**options))
