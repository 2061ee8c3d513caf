"""Raw tables, from the file to the predictions."""

import csv
import io
import json
import re
import shutil

import numpy as np
import pytest

from netsharp.api import prediction
from netsharp.data.formats import csv as csv_file
from netsharp.estimators.neural import NeuralNetRegressor

LABELS = {
    "adult-test.csv": "15",
    "adult-train.csv": "15",
    "california-housing.csv": "median_house_value",
    "concrete.csv": "strength",
    "letters.csv": "letter",
    "telco-churn.csv": "Churn",
    "titanic.csv": "Survived",
    "wine-white.csv": "quality",
}
TRAIN = "train shop.csv --net mlp --epochs 20 -o shop.netsharp"


@pytest.fixture
def tables(mnist_dir, folder):
    return shutil.copytree(mnist_dir.parent / "tables", folder / "tables")


@pytest.fixture
def shop(folder):
    """The town decides the label."""
    rows = [
        f'C{row},{town},"${row * 17 % 2000:,}.50",{1 + row % 28}/03/2024,,{label}'
        for row, (town, label) in enumerate([("Oslo", "in"), ("Rome", "out")] * 100)
    ]
    (folder / "shop.csv").write_text("\n".join(["customer,town,spent,day,unused,label", *rows]))


@pytest.mark.slow
def test_every_shared_table_trains_as_it_is(run, tables):
    assert sorted(path.name for path in tables.iterdir()) == list(LABELS)
    for name, label in LABELS.items():
        assert run(f"train tables/{name} --label {label} --net mlp --epochs 1 -o t.netsharp").code == 0, name


def test_adults_test_file_needs_no_options_and_its_dots_are_named(run, tables):
    assert run("train tables/adult-train.csv --label 15 --net mlp --epochs 1 -o a.netsharp").code == 0
    ending = run("evaluate a.netsharp tables/adult-test.csv --json")
    assert json.loads(ending.out)["accuracy"] > 0.8 and "end in an extra dot" in ending.err
    assert run("predict a.netsharp tables/adult-test.csv").out.count("\n") == 16_282


def test_training_says_what_it_understood(run, shop):
    err = run(TRAIN).err
    for line in (
        'set aside column "customer"',
        r"town +category +Oslo 50%, Rome 50%",
        r"spent +number +0.5 to 1,990, mean",
        r"day +date +2024-03-01 to 2024-03-28, read as dmy",
        r"unused +number +200 +none",
        r"because the labels are text \(see --task\)",
        r"in \(100 rows\)",
    ):
        assert re.search(line, err), line


def test_prediction_takes_new_gaps_unseen_categories_and_ambiguous_dates(run, shop, folder):
    run(TRAIN)
    (folder / "new.csv").write_text(
        "day,unused,spent,Town,customer\n01/03/2024,,,ROME,=1+1\n,x,$5,oslo,007\n,,7,Bern,\n,,,Bern,-3\n"
    )
    ending = run("predict shop.netsharp new.csv --keep customer")
    header, *rows = csv.reader(io.StringIO(ending.out))
    assert header == ["customer", "prediction", "probability_in", "probability_out"]
    assert [row[0] for row in rows] == ["'=1+1", "007", "", "-3"]
    assert [row[1] for row in rows[:2]] == ["out", "in"]
    assert ending.err.count("note:") == 1 and '"Bern" in 2 rows' in ending.err
    as_json = json.loads(run("predict shop.netsharp new.csv --keep customer --keep 1 --json").out)
    assert as_json["kept"]["customer"] == ["=1+1", "007", "", "-3"] and as_json["rows"] == 4


@pytest.mark.parametrize("option", ["", "--json"])
def test_blocks_change_no_prediction(run, shop, monkeypatch, option):
    run(TRAIN)
    whole = run(f"predict shop.netsharp shop.csv --keep customer {option}").out
    monkeypatch.setattr(csv_file, "TOP_BYTES", 20)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(prediction, "_ANSWERS_AT_ONCE", 50)
    assert run(f"predict shop.netsharp shop.csv --keep customer {option}").out == whole


def test_an_empty_row_among_the_others_keeps_the_answers_in_line(run, folder):
    (folder / "new.csv").write_text("width,height\n9,0\n,\n0,9\n,\n,\n")
    ending = run("predict pets.netsharp new.csv")
    assert [line[:3] for line in ending.out.splitlines()[1::2]] == ["cat", "dog"]
    assert ending.out.count("\n") == 4 and "answered 1 row with none" in ending.err


def test_several_targets_get_a_column_each(run, folder):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = NeuralNetRegressor("mlp", epochs=1, random_state=0).fit(X, X * 2)
    model.save("two.netsharp")
    np.savez("x.npz", X=X)
    header, *rows = csv.reader(io.StringIO(run("predict two.netsharp x.npz").out))
    assert header == ["prediction_1", "prediction_2"]
    np.testing.assert_allclose(np.array(rows, float), model.predict(X), rtol=1e-6)
    np.testing.assert_allclose(
        json.loads(run("predict two.netsharp x.npz --json").out)["predictions"], np.array(rows, float)
    )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--split-by day", 'whose "day" is 2024-03-2'),
        ("--split-by customer", 'whole groups of "customer"'),
        ("--validation shop.csv --ignore town", "200 rows to train on, 200 to validate"),
        ("--category customer --class-weight balanced", "C0 0%"),
        ("--validation shop.csv --split-by day", "--split-by doesn't apply"),
        ("--number label", "for the label, use --task"),
        ("--date-order mdy", 'doesn\'t fit "13/03/2024"'),
        ("-o shop.parquet", "would be taken for data"),
        ("--validation more.csv -o more.csv", "would overwrite the input"),
    ],
)
def test_table_options(run, shop, options, said):
    assert said in run(f"{TRAIN} --epochs 1 {options}").err


def test_predictions_do_not_replace_a_workbook(run):
    assert "plain text" in run("predict pets.netsharp more.csv -o sales.xlsx").err


def test_digits_in_quotes_and_ratings_get_a_stated_task_and_keep_their_spelling(run, folder):
    rows = [f'{row % 5},"{1 + row % 5}.0"' for row in range(100)]
    (folder / "r.csv").write_text("\n".join(["a,label", *rows]))
    assert "only 5 values (see --task)" in run("train r.csv --net mlp --epochs 1 -o r.netsharp").err
    assert re.match(r"[1-5]\.0,", run("predict r.netsharp r.csv").out.splitlines()[1])
    assert "RMSE" in run("train r.csv --net mlp --epochs 1 --task regress -o r.netsharp").out


@pytest.mark.parametrize(
    "command", ["train a.ctf -o m.netsharp --validation b.ctf", "train a.ctf -o m.netsharp", "compare a.ctf"]
)
@pytest.mark.slow
def test_one_hot_labels_are_classes_in_a_second_file_too(run, folder, command):
    for name in "a.ctf", "b.ctf":
        (folder / name).write_text(
            "".join(f"|x {n % 2} {n} |labels {n % 2} {1 - n % 2}\n" for n in range(60))
        )
    ending = run(f"{command} --test b.ctf")
    assert ending.code == 0 and "100.00%" in ending.out


def test_several_values_are_no_label_for_a_classifier(run, folder):
    (folder / "a.ctf").write_text("".join(f"|x {n} |labels {n % 2}\n" for n in range(60)))
    (folder / "b.ctf").write_text("|x 1 |labels 0.5 2\n")
    ending = run("train a.ctf --test b.ctf --learner linear -o m.netsharp")
    assert ending.code == 1 and "2 values in each row" in ending.err


def test_a_model_remembers_its_currency(run, folder):
    (folder / "a.csv").write_text("label,price\n" + "".join(f"{n > 30},${n}.50\n" for n in range(60)))
    assert run("train a.csv --learner linear -o m.netsharp").code == 0
    (folder / "b.csv").write_text("price\n$7.50\nUSD 7.50\n7.50\n")
    assert len(set(run("predict m.netsharp b.csv").out.splitlines()[1:])) == 1
    (folder / "b.csv").write_text("price\n¥750\n¥900\n", "utf-8")
    ending = run("predict m.netsharp b.csv")
    assert ending.code == 1 and "expected a number in $, as in training" in ending.err


@pytest.mark.parametrize(
    ("form", "alike", "other", "words"),
    [
        ("{}.5%", "0.{:02}5", "{}.5", "training had percentages"),
        ("{}.5", "${}.5", "{}.5%", "12% could be 12 or 0.12"),
        ("${}.5", "{}.5", "{}.5 EUR", "expected a number in $, as in training"),
    ],
)
def test_a_model_remembers_the_unit_of_its_labels(run, folder, form, alike, other, words):
    for name, spelled in (("a", form), ("alike", alike), ("other", other)):
        (folder / f"{name}.csv").write_text(
            "x,label\n" + "".join(f"{n},{spelled.format(n)}\n" for n in range(60))
        )
    assert run("train a.csv --learner linear -o m.netsharp").code == 0
    assert "1.0000" in run("evaluate m.netsharp alike.csv").out
    assert ("0.12 is 12%" in run("predict m.netsharp a.csv").err) == form.endswith("%")
    for command in ("evaluate m.netsharp other.csv", "train a.csv --test other.csv -o m.netsharp"):
        ending = run(command)
        assert ending.code == 1 and words in ending.err
