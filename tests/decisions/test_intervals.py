"""Prediction intervals, in every interface and export."""

import ctypes
import io
import json
import pickle

import numpy as np
import polars as pl
import pytest
from decisions.tables import prices
from dotnet_projects import Project
from onnx_running import exported
from series_data import cut, waves

import netsharp as ns

NEW = prices(8000, 1)


def inside(bounds, truth):
    return (bounds[0] <= truth) & (truth <= bounds[1])


@pytest.mark.parametrize("level", [0.8, 0.9, 0.975])
def test_they_cover_their_level_and_are_wider_where_rows_are_noisier(price, level):
    bounds, is_old = price.model.predict_interval(NEW, level), (NEW["kind"] == "old").to_numpy()
    widths, is_inside = bounds[1] - bounds[0], inside(bounds, NEW["price"].to_numpy())
    assert is_inside.mean() == pytest.approx(level, abs=0.03)
    assert is_inside[is_old].mean() == pytest.approx(level, abs=0.08)
    assert widths[is_old].mean() > 6 * widths[~is_old].mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"learner": "trees"}, {"learner": "knn"}, {"learner": "neural"}, {"net": "mlp"}]
)
def test_every_learner_has_them(options, tmp_path):
    ns.train(prices(6000), label="price", output=tmp_path / "m", **options)
    bounds = ns.load(tmp_path / "m").predict_interval(NEW)
    assert inside(bounds, NEW["price"].to_numpy()).mean() == pytest.approx(0.9, abs=0.035)


def test_counts_get_whole_bounds_that_stop_at_zero():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (3000, 1))
    y = rng.poisson(X[:, 0])
    model = ns.train(X[:1000], y[:1000], task="regress", learner="linear").model
    (lower, upper), answers = model.predict_interval(X), model.predict(X)
    assert set(lower[answers > 0] % 1) == set(upper[answers > 1] % 1) == {0} == {lower[answers > 0].min()}
    assert inside((lower, upper), y).mean() > 0.87


def test_several_numbers_far_from_zero_keep_their_detail(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2)).astype(np.float32)
    y = 1e9 + X.astype(float) + rng.normal(size=(4000, 2)) * [0.1, 2]
    model = ns.train(X[:1000], y[:1000], learner="linear").model
    bounds = model.predict_interval(X)
    assert inside(bounds, y).mean(0) == pytest.approx(0.9, abs=0.03)
    assert ns.predict(model, X[:1], interval=0.9).columns[2:] == ["lower_1", "lower_2", "upper_1", "upper_2"]
    found = exported(model.with_interval(0.9), tmp_path)[0].run(["lower", "upper"], {"input": X})
    np.testing.assert_allclose(found, bounds, rtol=0, atol=1e-3)


def test_the_command_adds_two_columns(price, run):
    price.model.save("m")
    NEW[:5].write_csv("new.csv")
    table = pl.read_csv(io.StringIO(run("predict m new.csv --interval 0.8").out))
    assert table.columns == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(table[:, 1:].to_numpy().T, price.model.predict_interval(NEW[:5], 0.8))
    assert json.loads(run("predict m new.csv --interval 0.8 --json").out)["upper"] == table["upper"].to_list()
    assert "such as 0.9" in run("predict m new.csv --interval 90", 1).err
    assert "gives prediction and lower and upper" in run("export m -o m.onnx --interval 0.8").err


def test_a_model_at_a_level_can_be_saved_and_pickled(price, tmp_path):
    price.model.with_interval(0.6).save(tmp_path / "m")
    for model in (ns.load(tmp_path / "m"), pickle.loads(pickle.dumps(price.model.with_interval(0.6)))):
        np.testing.assert_array_equal(
            model.run(NEW[:5])["upper"], price.model.predict_interval(NEW[:5], 0.6)[1]
        )


def test_machine_code_gives_them(price, tmp_path):
    path = tmp_path / ("homes.dll" if hasattr(ctypes, "WinDLL") else "homes.so")
    price.model.with_interval(0.9).export(path)
    library, found = ctypes.CDLL(str(path)), np.zeros((3, 1), np.float32)
    scratch = ctypes.create_string_buffer(library.homes_scratch_bytes())
    features = price.model.dataset(NEW[:1]).features
    arrays = (x.ctypes.data_as(ctypes.c_void_p) for x in (features, *found))
    assert library.homes_predict_features(*arrays, scratch, ctypes.c_size_t(len(scratch))) == 0
    np.testing.assert_allclose(found[1:], price.model.predict_interval(NEW[:1]), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.linux("the .NET SDK")
def test_c_sharp_gets_bounds_and_a_threshold(price, fraud, tmp_path):
    price.model.with_interval(0.9).export(tmp_path / "homes.so")
    fraud.model.with_threshold(0.01).export(tmp_path / "cards.so")
    program = """
    var home = HomesModel.Predict(new HomesModel.Row { Area = 100, Kind = "old", Floor = 2 });
    var card = CardsModel.Predict(new CardsModel.Row { Amount = 0.5f, Country = "US", Age = 30 });
    Console.WriteLine($"{card.Label} {card.Probabilities[0]} {home.Lower} {home.Upper}");"""
    (project := Project(tmp_path)).build(
        program, '<ItemGroup><None Update="*.so" CopyToOutputDirectory="Always" /></ItemGroup>'
    )
    label, chance, *bounds = project.run().split()
    assert label == "fraud" and float(chance) < 0.2
    expected = price.model.predict_interval([{"area": 100, "kind": "old", "floor": 2}])
    assert list(map(float, bounds)) == pytest.approx(np.ravel(expected), rel=1e-5)


@pytest.mark.slow
def test_series_of_any_length_have_them():
    (X, y), (new, truth) = waves(150), waves(600, 1)
    model = ns.train(cut(X), y + 0.5, task="regress").model
    assert inside(model.predict_interval(cut(new), 0.8), truth + 0.5).mean() == pytest.approx(0.8, abs=0.1)


def test_what_cannot_be_had_is_refused(fraud):
    with pytest.raises(ns.NetsharpError, match="for a model that predicts a number"):
        fraud.model.with_interval(0.9)
    with pytest.raises(ns.NetsharpError, match="this model has no intervals"):
        ns.train(prices(50), label="price", learner="linear", validation_fraction=0).model.with_interval(0.9)
    with pytest.raises(ns.NetsharpError, match=r"up to 0\.95, since few rows were held out"):
        ns.train(prices(20), label="price", learner="linear").model.with_interval(0.96)
