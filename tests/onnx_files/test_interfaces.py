"""An ONNX file through the API, the commands, the server, the exports and training."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
import tensor_models
from onnx_files.writing import DENSE, KERAS_LOOP, LOGISTIC, TAGGER, assert_same, in_runtime, reals
from web.conftest import served

import netsharp as ns
from netsharp import nn
from netsharp.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(command, status=0):
        with pytest.raises(SystemExit) as ending:
            main(command.split())
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return err if status else out

    monkeypatch.chdir(tmp_path)
    return run


def test_the_commands_take_a_network(file, run, uncompiled):
    x = reals(30, 4)
    wanted = in_runtime(file(DENSE), {"x": x})["y"]
    pl.from_numpy(x).write_csv("rows.csv")
    pl.from_numpy(x).with_columns(label=wanted.argmax(1)).write_csv("known.csv")
    np.testing.assert_allclose(
        json.loads(run("predict net.onnx rows.csv --json"))["outputs"]["y"], wanted, 1e-4
    )
    assert json.loads(run("evaluate net.onnx known.csv --json --report scores.html"))["accuracy"] == 1
    assert '"x" (float32 [rows, 4])' in run("info net.onnx")
    run("import net.onnx -o plain.netsharp")
    assert_same(ns.load("plain.netsharp").run({"x": x}), {"y": wanted})
    run("import net.onnx -o named.netsharp --labels a,b,c")
    assert list(ns.predict("named.netsharp", "rows.csv")["prediction"]) == [
        "abc"[at] for at in wanted.argmax(1)
    ]
    assert "--channels is for CNTK's models" in run("import net.onnx -o x.netsharp --channels rgb", 1)
    file(TAGGER)
    assert "such as --sizes steps=32" in run("export net.onnx -o out.onnx", 1)
    run("export net.onnx -o out.onnx --sizes steps=3")
    tokens = {"tokens": np.int32([[1, 8, 0]])}
    assert_same(ns.load("out.onnx").run(tokens), ns.load("net.onnx").run(tokens))


def test_a_file_with_labels_is_a_classifier(file, tmp_path, uncompiled):
    model, X = ns.load(path := file(LOGISTIC)), reals(20, 2)
    wanted = in_runtime(path, {"X": X})
    model.save(tmp_path / "saved.netsharp")
    for each in model, ns.load(tmp_path / "saved.netsharp"), pickle.loads(pickle.dumps(model)):
        assert list(each.predict(X)) == list(wanted["label"])
        np.testing.assert_allclose(each.predict_proba(X), wanted["shares"], 1e-5)
        assert each.evaluate(X, wanted["label"]).accuracy == 1


def test_a_last_softmax_or_sigmoid_gives_probabilities(file, uncompiled):
    x = reals(5, 4)
    wanted = in_runtime(path := file(DENSE), {"x": x})["y"]
    for options in ({"labels": "a,b,c"}, {"softmax": True}):
        np.testing.assert_allclose(ns.load(path, **options).predict_proba(x), wanted, 1e-4)
    path = file("(float[N,4] x) => (float[N,1] y) { z = MatMul(x, w_4x1) y = Sigmoid(z) }")
    assert ns.load(path).evaluate(x, (in_runtime(path, {"x": x})["y"] > 0.5) * 1).accuracy == 1


def test_the_files_own_label_counts_under_any_name(file, uncompiled):
    path = file(
        """(float[N,2] x) => (int64[N] label, float[N,2] y) <int64[2] classes = {4, 9}> {
        y = Softmax(x) at = ArgMin<axis = 1, keepdims = 0>(x) c = Gather(classes, at)
        real = Cast<to = 1>(c) label = Cast<to = 7>(real) }"""
    )
    x = np.float32([[0, 1], [1, 0]])
    assert list(ns.load(path).predict(x)) == [4, 9]
    assert list(ns.load(path, labels="a,b").predict(x)) == ["a", "b"]


def test_gaps_are_taken_only_if_they_are_filled_before_a_layer(file, uncompiled):
    text = "(float[N,2] x) => (float[N,2] y) {{ h = {} gap = IsNaN(h) y = Where(gap, b_2, h) }}"
    x = np.float32([[1, np.nan]])
    assert np.isfinite(ns.load(file(text.format("Neg(x)"))).predict(x)).all()
    with pytest.raises(ns.NetsharpError, match="is nan"):
        ns.load(file(text.format("MatMul(x, w_2x2)"))).predict(x)


def test_inputs_that_are_columns_are_matched_by_name(file, tmp_path, uncompiled):
    model = ns.load(
        file("(float[N,1] a, int64[N,1] n) => (float[N,1] y) { f = Cast<to = 1>(n) y = Sub(a, f) }")
    )
    table = pl.DataFrame({"n": [1, 2], "other": ["x", "y"], "a": [0.5, 7]})
    table.write_csv(path := tmp_path / "rows.csv")
    assert model.predict(table).tolist() == model.predict(path).tolist() == [[-0.5], [5]]
    with pytest.raises(ns.NetsharpError, match=r'row 2: "n" takes whole numbers'):
        model.predict(table.with_columns(n=pl.Series([1, 2**24 + 1])))


def test_the_server_takes_open_sizes(file, uncompiled):
    tokens = {"tokens": np.array([[1, 2, 3], [4, 5, 6]])}
    with served(ns.load(path := file(TAGGER))) as client:

        def post(rows):
            return client.post("/predict", json={"inputs": {"tokens": rows}})

        tags = post(tokens["tokens"].tolist()).json()["outputs"]["tags"]
        np.testing.assert_allclose(tags, in_runtime(path, tokens)["tags"], atol=1e-5)
        assert [post(rows).status_code for rows in ([], [[1], [1, 2]], [[]], [[9]], [1])] == [200, *[422] * 4]


def test_the_pages_example_has_a_size_that_the_network_takes(file, uncompiled):
    with served(ns.load(file("(float[N,width] x) => (float[N,2] y) { y = MatMul(x, w_16x2) }"))) as client:
        example = json.loads(client.get("/panel.json").json()["example"])
        assert client.post("/predict", json=example).status_code == 200


def test_our_own_exports_read_back(tmp_path, uncompiled):
    tensor_models.several().export(path := tmp_path / "several.onnx")
    model, given = ns.load(path), tensor_models.rows(5)
    found = model.run(tuple(given.values()))
    tensor_models.assert_outputs(
        dict(zip(tensor_models.outputs_of(given), found.values(), strict=True)), given
    )
    with pytest.raises(ns.NetsharpError, match="row 1"):
        model.run(tuple((given | {"tokens": given["tokens"] + 7}).values()))
    tensor_models.classifier().export(path)
    assert list(ns.load(path).predict(given["tokens"])) == list(
        tensor_models.classifier().predict(given["tokens"])
    )


@pytest.mark.parametrize(
    ("text", "name", "rows"), [(KERAS_LOOP, "x", reals(3, 5, 3)), (LOGISTIC, "X", reals(3, 2))]
)
def test_machine_code_gives_the_same(file, text, name, rows):
    assert_same(ns.load(path := file(text)).run({name: rows}), in_runtime(path, {name: rows}))


def test_a_module_has_the_files_weights_and_learns(file):
    model, X = ns.load(file(DENSE)), reals(64, 4)
    module, y = model.to_module(), np.eye(3, dtype=np.float32)[X[:, :3].argmax(1)]
    assert list(module.state_dict()) == ["w_5x4", "b_5", "w_5x3"]
    before = model.predict(X)
    with ns.Trainer(module, nn.MSELoss(), nn.optim.Adam(module.parameters(), 0.03)) as trainer:
        trainer.fit(X, y, epochs=60, batch_size=32)
    assert np.square(module(X) - y).mean() < np.square(before - y).mean() / 3
    np.testing.assert_array_equal(model.predict(X), before)


def test_masks_and_moments_do_not_learn(file):
    text = """(float[N,3] x) => (float[N,3] y) <float[3] mask = {1, 0, 1}, float[1] half = {0.5},
        float[3] spread = {1, 2, 3}> {
        a = Mul(x, mask) b = Mul(a, half) y = BatchNormalization(b, w_3, b_3, mean_3, spread) }"""
    assert list(ns.load(file(text)).to_module().state_dict()) == ["w_3", "b_3"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("text", "width"), [(DENSE, 4), (LOGISTIC, 2)])
def test_as_net_it_starts_from_its_own_answers(file, text, width):
    X, path = 1 + 3 * reals(60, width), file(text)
    wanted = list(in_runtime(path, {"xX"[width == 2]: X}).values())[-1]
    for net in (path, ns.load(path)):
        fitted = ns.NeuralNetClassifier(net, epochs=1, learning_rate=1e-9, validation_fraction=0)
        np.testing.assert_allclose(fitted.fit(X, np.arange(60) % 3).predict_proba(X), wanted, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_net_its_classes_keep_their_names(file):
    X, model = reals(60, 4), ns.load(file(DENSE), labels="c,a,b")
    fitted = ns.NeuralNetClassifier(model, epochs=1, learning_rate=1e-9, validation_fraction=0)
    fitted.fit(X, np.array(list("abc") * 20))
    np.testing.assert_allclose(fitted.predict_proba(X), model.predict_proba(X)[:, [1, 2, 0]], atol=1e-4)


def test_data_that_does_not_fit_a_net_is_blamed_on_no_line_of_code(file):
    with pytest.raises(ns.NetsharpError, match=r'^[^,]*net\.onnx: the input "x" must be \[batch, 4\]'):
        ns.train(reals(30, 5), np.arange(30) % 3, net=file(DENSE))


@pytest.mark.slow
def test_a_recurrent_network_learns_and_checks_its_tokens(file):
    module, tokens = ns.load(file(TAGGER)).to_module(), np.arange(160).reshape(32, 5) ** 2 % 9
    y = np.eye(3, dtype=np.float32)[tokens % 3]
    with ns.Trainer(module, nn.MSELoss(), nn.optim.Adam(module.parameters(), 0.03)) as trainer:
        assert trainer.step(tokens, y) > 3 * [trainer.step(tokens, y) for _ in range(100)][-1]
        with pytest.raises(ns.NetsharpError, match="from 0 to 8, but was given 9"):
            trainer.step(tokens + 9, y)
