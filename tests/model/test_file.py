import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from model.samples import CUSTOMERS, SAVED

import netsharp as ns

CLASSIFIER = SAVED / "format-1-softmax.netsharp"


def parts():
    with safetensors.safe_open(CLASSIFIER, "numpy") as file:
        return json.loads(file.metadata()["netsharp"]), safetensors.numpy.load_file(CLASSIFIER)


def rewritten(path, description, arrays):
    safetensors.numpy.save_file(arrays, path, {"netsharp": json.dumps(description)})
    return path


def test_a_saved_model_is_the_same_model_and_the_same_bytes(largest, tmp_path):
    model = largest(("naïve", 'a "b"', "日本"), names=("x", "y\n", "é"))
    model.save(tmp_path / "first")
    loaded = ns.load(str(tmp_path / "first"))
    loaded.save(tmp_path / "second")
    assert loaded.schema == model.schema
    np.testing.assert_array_equal(loaded.predict_proba(np.eye(3)), model.predict_proba(np.eye(3)))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.filterwarnings("ignore:classes with a single row")
@pytest.mark.parametrize(
    ("shape", "bundle"),
    [
        ([24_000], "mean pool { KernelShape = [12000]; }"),
        ([300, 300], "convolve { KernelShape = [50, 50]; Sharing = [true, false]; }"),
        ([2] * 16, f"mean pool {{ KernelShape = {[2] * 16}; }}"),
    ],
    ids=["many cells", "unshared kernels", "many axes"],
)
def test_windows_may_be_larger_than_any_array(tmp_path, shape, bundle):
    net = f"input X {shape}; hidden H auto from X {bundle} output Y [2] from H all;"
    rows = np.random.default_rng(0).normal(size=(2, np.prod(shape)))
    trained = ns.NeuralNetClassifier(net, epochs=1, random_state=0).fit(rows, [0, 1])
    trained.save(tmp_path / "model")
    np.testing.assert_allclose(ns.load(tmp_path / "model").predict_proba(rows), trained.predict_proba(rows))


def test_an_interrupted_save_leaves_the_old_file(largest, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        largest().save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


@pytest.mark.parametrize("name", ["missing/model", ""])
def test_unusable_paths_are_named(largest, tmp_path, name):
    with pytest.raises(ns.NetsharpError, match="cannot write"):
        largest().save(tmp_path / name)
    with pytest.raises(ns.NetsharpError, match="cannot read"):
        ns.load(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a netsharp model"),
        (b"label,a,b\n1,2,3\n", "not a netsharp model"),
        (CLASSIFIER.read_bytes()[:-5], "cut short"),
        (CLASSIFIER.read_bytes()[:-4] + b"\0\0\0\1", "checksum"),
        (safetensors.numpy.save({"w": np.zeros(2)}), "another program"),
        (safetensors.numpy.save({}, {"netsharp": "[" * 100_000}), "not JSON"),
    ],
    ids=["empty", "csv", "short", "altered", "foreign", "deep"],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ns.NetsharpError, match=message):
        ns.load(tmp_path / "file")


def add_huge_node(description, arrays):
    nodes, roots = description["graph"]["nodes"], description["graph"]["roots"]
    at = len(nodes)
    nodes += [
        {"op": "Iota", "attributes": {"size": 10**12}, "operands": []},
        {"op": "Reduce", "attributes": {"reducer": "minimum", "axes": [0]}, "operands": [at]},
        {"op": "Broadcast", "attributes": {"shape": [-1]}, "operands": [at + 1]},
    ]
    roots[0] = at + 2


def with_loop(length=4, slot=0, axis=1, update=2, root=4):
    """Adds an output from a loop that doubles the features. The defaults make a sound loop."""

    def damage(description, arrays):
        nodes = description["graph"]["nodes"]
        at, x = len(nodes), next(n for n, node in enumerate(nodes) if node["op"] == "Input")
        added = [
            ("Carry", {"slot": slot}, [x]),
            ("Step", {"axis": axis}, [x]),
            ("Elementwise", {"function": "add"}, [at, at]),
            ("Elementwise", {"function": "negate"}, [x]),
            ("Final", {"length": length, "reverse": False, "slot": 0}, [x, at + update]),
            ("Stack", {"length": length + 1, "reverse": False, "axis": 1}, [at + 1]),
            ("Step", {"axis": 1}, [at]),
        ]
        nodes += [dict(zip(("op", "attributes", "operands"), node, strict=True)) for node in added]
        description["graph"]["roots"].append(at + root)
        description["outputs"].append("loop")

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d, a: d.update(format=6), "needs a newer netsharp: it has format 6"),
        (lambda d, a: d["graph"]["nodes"][-1].update(op="Wavelet"), 'newer netsharp.*"Wavelet"'),
        (lambda d, a: d["schema"]["label"]["classes"].pop(), "outputs don't suit"),
        (lambda d, a: d["schema"]["features"].update(count=5, names=None), "doesn't take 5 features"),
        (lambda d, a: a.pop("H.biases"), 'disagree about "H.biases"'),
        (lambda d, a: a.update({"H.biases": np.zeros(9, np.float32)}), r'"H.biases" is F32 \[9\]'),
        (lambda d, a: a.update({"H.biases": a["H.biases"].astype(np.float64)}), '"H.biases" is F64'),
        (lambda d, a: a["H.biases"].fill(np.nan), '"H.biases" holds NaN'),
        (add_huge_node, "too large"),
        (with_loop(length=0), "at least one step"),
        (with_loop(length=2**31, update=3), "loop of 2,147,483,648 steps, which is too long"),
        (with_loop(length=10**30), "too long"),
        (with_loop(slot=1), "no such state"),
        (with_loop(slot=-1), "no such state"),
        (with_loop(axis=0), "no axis of steps"),
        (with_loop(update=1), "keep the shapes and types"),
        (with_loop(root=2), "used outside its loop"),
        (with_loop(root=6), "used outside its loop"),
        (with_loop(root=5), "differ in length"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    description, arrays = parts()
    damage(description, arrays)
    with pytest.raises(ns.NetsharpError, match=message):
        ns.load(rewritten(tmp_path / "model", description, arrays))


def test_unknown_keys_are_ignored(tmp_path):
    description, arrays = parts()
    description["comment"] = description["schema"]["comment"] = "from a later release"
    assert ns.load(rewritten(tmp_path / "model", description, arrays)).schema == ns.load(CLASSIFIER).schema


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, True, -1, 0, 2, 10**30, 1.5, "", "add", "bool", [], [[]], [-1], {}]))
def test_any_altered_description_opens_or_is_refused(tmp_path_factory, data, junk):
    description, arrays = parts()
    candidates = list(places(description))
    parent, key = candidates[data.draw(st.integers(0, len(candidates) - 1))]
    parent[key] = junk
    path = rewritten(tmp_path_factory.getbasetemp() / "altered", description, arrays)
    try:
        assert ns.load(path).schema.feature_count == 4
    except ns.NetsharpError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("", {"numpy", "llvmlite", "sklearn", "polars"}),
        (f"ns.load({str(CLASSIFIER)!r}).predict([[1, 2, 3, 4]])", {"sklearn", "scipy", "polars"}),
    ],
    ids=["import", "load"],
)
def test_heavy_libraries_stay_unimported(code, unwanted):
    program = f"import sys, netsharp as ns\n{code}\nprint(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not unwanted & set(modules.split())


def test_a_checkpoint_opens_as_the_model_so_far(tmp_path):
    (path := tmp_path / "checkpoint").write_bytes(
        gzip.decompress((SAVED / "format-1-table.checkpoint.gz").read_bytes())
    )
    model = ns.load(path)
    assert model.predict_proba(CUSTOMERS[:1]).shape == (1, 3)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < path.stat().st_size


def test_a_model_on_another_device_and_as_a_module():
    import torch

    rows = np.float32([[1, 2, 3, 4], [0, -1, 2, 0]])
    model, other = ns.load(CLASSIFIER), ns.load(CLASSIFIER, device="torch-cpu")
    expected = model.predict_proba(rows)
    assert other.predictor.device == "torch-cpu"
    assert other.predict_proba(rows) == pytest.approx(expected, abs=1e-5)
    assert model.to_torch()(torch.from_numpy(rows)).detach().numpy() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ns.NetsharpError, match="device must be"):
        ns.load(CLASSIFIER, device="gpu")
