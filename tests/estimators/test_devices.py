"""Training and predicting through PyTorch, and handing a network over to it."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits

import netsharp as ns

DEVICES = ["torch-cpu", *["cuda"] * torch.cuda.is_available()]
X, Y = (part[:200] for part in load_digits(return_X_y=True))
CONVOLVING = """input In [1, 8, 8];
hidden C [4, 8, 8] tanh from In
  convolve { KernelShape = [1, 3, 3]; Padding = [false, true, true]; MapCount = 4; }
hidden P [4, 4, 4] from C max pool { KernelShape = [1, 2, 2]; Stride = [1, 2, 2]; }
hidden Near [4, 4, 4] from P where (s, d) => s[1] == d[1] && s[2] == d[2];
output Out [10] softmax from Near all;"""
TABLE = pd.DataFrame({"ink": X.sum(1), "corner": X[:, 10], "kind": [f"k{int(x)}" for x in X[:, 20]]})
CASES = {
    "script": (X, {"net": CONVOLVING}),
    "sparse": (sparse.csr_array(X), {"net": "mlp"}),
    "table": (TABLE, {}),
    "photos": ((X * 15).astype(np.uint8).reshape(-1, 8, 8), {"net": "cnn", "batch_size": 100}),
}


def fitted(name, **more):
    rows, options = CASES[name]
    return ns.NeuralNetClassifier(epochs=1, random_state=0, **options, **more).fit(rows, Y), rows


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_the_model_is_the_same_on_any_device(name, device, tmp_path):
    (native, rows), (other, _) = fitted(name), fitted(name, device=device)
    expected = native.predict_proba(rows)
    np.testing.assert_allclose(other.predict_proba(rows), expected, atol=2e-3)
    other.save(tmp_path / "other.netsharp")
    opened = ns.load(tmp_path / "other.netsharp")
    np.testing.assert_allclose(opened.predict_proba(rows), other.predict_proba(rows), atol=1e-5)
    np.testing.assert_allclose(native.set_params(device=device).predict_proba(rows), expected, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_partial_fit_and_pickling(device):
    nets = [ns.NeuralNetRegressor(random_state=0, device=name).partial_fit(X, Y) for name in ("cpu", device)]
    native, other = (pickle.loads(pickle.dumps(net)).partial_fit(X, Y).predict(X) for net in nets)
    np.testing.assert_allclose(other, native, atol=1e-2)


@pytest.mark.parametrize("name", ["script", "table", "photos"])
@pytest.mark.slow
def test_to_torch_predicts_the_same_and_trains(name):
    net, rows = fitted(name)
    module, before = net.to_torch(), net.predict_proba(rows)
    features = torch.tensor(net.model_.dataset(rows).features, dtype=torch.float32)
    np.testing.assert_allclose(module(features).detach(), before, atol=1e-5)
    assert module(features[:1]).shape == (1, 10)

    optimiser, losses = torch.optim.Adam(module.parameters(), 1e-3), []
    for _ in range(5):
        losses.append(torch.nn.functional.nll_loss(module(features).log(), torch.tensor(Y)))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    np.testing.assert_array_equal(net.predict_proba(rows), before)


@pytest.mark.parametrize("name", ["script", "table", "photos"])
@pytest.mark.slow
def test_the_module_changes_type_exports_and_refuses_other_shapes(name):
    net, rows = fitted(name)
    module, expected = net.to_torch(), net.predict_proba(rows)
    features = torch.tensor(net.model_.dataset(rows).features)  # of photos, bytes
    exported = torch.export.export(module, (features[:5],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    np.testing.assert_allclose(exported.module()(features).detach(), expected, atol=1e-5)
    for wrong in (features[0], features[:, :1]):
        with pytest.raises(AssertionError, match=rf"shape \[rows, {features.shape[1]}\]"):
            module(wrong)
    for dtype, tolerance in ((torch.float64, 1e-5), (torch.bfloat16, 0.1)):
        answers = module.to(dtype)(features).detach()
        assert answers.dtype == dtype
        np.testing.assert_allclose(answers.double(), expected, atol=tolerance)


def test_the_module_needs_nothing_of_netsharp(tmp_path):
    net, _ = fitted("script")
    module = net.to_torch()
    assert {"C", "Out"} <= {name.split("_")[0] for name in module.state_dict()}
    torch.save((module, torch.tensor(X, dtype=torch.float32)), tmp_path / "net.pt")
    script = (
        "import sys, torch; sys.modules['netsharp'] = None;"
        "net, x = torch.load('net.pt', weights_only=False); print(net(x).argmax(1).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(net.predict(X).tolist())


@pytest.mark.parametrize("name", ["class", "training", "forward", "a'); import os #", "9", "é", "a/b", "_x"])
def test_any_name_is_safe_in_the_modules_code(name):
    from netsharp import graph as g
    from netsharp.backends.pytorch.lowering import as_module

    y = g.batch_input("x", (1,)) * g.parameter(name, ()) + g.parameter("a.b", ())
    module = as_module(y, {name: np.float32(3), "a.b": np.float32(1)})
    assert module(torch.ones(1, 1)).item() == 4 and "import" not in module.code.split()


def test_a_function_without_inputs_is_no_module():
    import netsharp.cntk as C

    with pytest.raises(ns.NetsharpError, match="a function that has an input"):
        (C.parameter(3) * 2).to_torch()


def test_a_missing_device_says_what_to_install(monkeypatch):
    def refusal(device):
        with pytest.raises(ns.NetsharpError) as caught:
            ns.NeuralNetClassifier(device=device).fit(X, Y)
        return str(caught.value)

    assert 'device must be "cpu", "cuda"' in refusal("gpu")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "a build of PyTorch with CUDA" in refusal("cuda")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "NVIDIA's driver" in refusal("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "last GPU is cuda:1" in refusal("cuda:2")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "`torch` extra" in refusal("cuda")
