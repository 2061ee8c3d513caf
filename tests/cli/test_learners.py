import json

import numpy as np
import pytest
from PIL import Image

import netsharp as ns

CLASSIC = ["knn", "rbf-svm", "linear-svm", "linear"]


@pytest.fixture
def houses(folder):
    rng = np.random.default_rng(0)
    area, year, town = (
        rng.uniform(30, 200, 300),
        rng.integers(1950, 2020, 300),
        rng.choice(["Ayr", "Ely"], 300),
    )
    price = 1500 * area + 200 * year + 9000 * (town == "Ely") - 1e5
    rows = (f"{a:.6f},{b},{c},{d:.3f}" for a, b, c, d in zip(area, year, town, price, strict=True))
    (folder / "houses.csv").write_text("\n".join(["area,year,town,price", *rows]))


@pytest.mark.parametrize("learner", CLASSIC)
def test_each_learner_trains_and_predicts_like_a_network(run, learner):
    trained = run(f"train pets.csv --learner {learner} --test more.csv -o m.netsharp --json")
    assert json.loads(trained.out)["test"]["accuracy"] == 1
    assert "scaled to a common size" in trained.err
    for said in (trained.err, run("export m.netsharp -o m.onnx").err):
        assert ("contains rows of the training data" in said) == (learner in ("knn", "rbf-svm"))
    assert run("predict m.netsharp more.csv").out.startswith(
        "prediction,probability_cat,probability_dog,probability_eel\ncat,"
    )


def test_coefficients_are_in_the_users_units(run, houses):
    command = "train houses.csv --label price --learner linear -o m.netsharp"
    found = json.loads(run(f"{command} --json").out)
    assert found["coefficients"] == pytest.approx(
        {"area": 1500, "year": 200, "town=Ayr": -4500, "town=Ely": 4500}, rel=1e-5
    )
    assert found["intercept"] == pytest.approx(-95_500, rel=1e-4)
    assert ["area", "1,500"] in [line.split() for line in run(command).out.splitlines()]


def test_the_table_explains_dates_and_leaves_rare_categories_out(run, folder):
    rows = (f"2020-01-{1 + at % 28:02},shop {at % 20},{at * 1.5}" for at in range(200))
    (folder / "sales.csv").write_text("\n".join(["day,shop,sold", *rows]))
    printed = run("train sales.csv --label sold --learner linear -o m.netsharp").out
    assert "days since 1970" in printed
    assert printed.count("shop=") == 12


def test_coefficients_of_classes_give_the_models_probabilities(run):
    found = json.loads(run("train pets.csv --learner linear -o m.netsharp --json").out)
    odds = np.exp(np.array([3.0, 4.0]) @ np.array(list(found["coefficients"].values())) + found["intercept"])
    np.testing.assert_allclose(ns.load("m.netsharp").predict_proba([[3, 4]])[0], odds / odds.sum(), atol=1e-5)


def test_scores_are_never_called_probabilities(run):
    ns.LinearSVC().fit([[0, 0], [9, 0], [0, 9]], ["eel", "cat", "dog"]).save("m.netsharp")
    assert run("predict m.netsharp more.csv").out.startswith("prediction,score_cat,score_dog,score_eel\n")
    assert "scores" in json.loads(run("predict m.netsharp more.csv --json").out)
    assert json.loads(run("evaluate m.netsharp more.csv --json").out)["log_loss"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("pets.csv --k 3", "--k is for --learner knn, not auto"),
        ("pets.csv --learner knn --C 3", "--C is for --learner rbf-svm or"),
        ("pets.csv --learner linear --epochs 3", "--epochs is for networks"),
        ("pets.csv --learner knn --net pets.nn", "--net is for networks"),
        ("pets.csv --learner knn --class-weight balanced", "--class-weight is for --learner auto or"),
        ("pets.csv --learner knn --k 500", "k is 500, but the model has only 120 training rows"),
        ("pets.csv --learner rbf-svm --C 0", "C must be a positive number"),
        ("houses.csv --label price --learner rbf-svm", "predicts classes"),
        ("houses.csv --label price --learner linear --C 2", "predicts classes"),
        ("pets.csv --net resnet", "the built-in networks are mlp, cnn, mobilenet and resnet18"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(run, houses, folder, options, message):
    result = run(f"train {options} -o m.netsharp")
    assert (result.code, message in result.err, (folder / "m.netsharp").exists()) == (1, True, False)


def test_compare_ranks_the_learners_and_saves_the_best(run, houses):
    result = run("compare houses.csv --label price -o best.netsharp --json")
    found = json.loads(result.out)
    assert [entry["learner"] for entry in found["learners"]] == ["linear", "auto", "neural", "trees", "knn"]
    assert {entry["rows"] for entry in found["learners"]} == {300}
    assert set(found["skipped"]) == {"linear-svm", "rbf-svm"}
    assert json.loads(run("evaluate best.netsharp houses.csv --json").out)["rmse"] < 1


@pytest.mark.slow
def test_compare_skips_what_would_take_too_long(run):
    result = run("compare pets.csv --test more.csv --max-seconds 0")
    assert "skipped rbf-svm: it could take about" in result.err
    assert {"auto", "neural", "trees", "linear", "linear-svm"} == {
        line.split()[0] for line in result.out.splitlines() if "B" in line[-2:]
    }
    assert "too few rows to hold some out" in run("compare more.csv --validation-fraction 0.1").err


def test_photos_are_pixels_to_a_classic_learner(run, folder):
    rng = np.random.default_rng(0)
    for shade, name in ((40, "dark"), (200, "light")):
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(8):
            Image.fromarray(rng.integers(shade, shade + 50, (9, 12, 3), np.uint8)).save(
                folder / "photos" / name / f"{number}.png"
            )
    assert "(intercept)" not in run("train photos --learner linear -o m.netsharp").out
    assert run("train photos --learner knn --k 3 -o m.netsharp").code == 0
    assert run("predict m.netsharp photos/light/0.png").out.splitlines()[1].endswith("light,0.0,1.0")
