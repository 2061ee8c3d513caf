"""The verdict and the notes beside it, as the command gives them."""

import html
import json

import numpy as np
import pandas as pd
import pytest


def sales(start, rows, **changes):
    rng = np.random.default_rng(start)
    frame = pd.DataFrame(
        {
            "day": np.datetime64("2020-01-01") + rng.integers(300, size=rows) + changes.get("later", 0),
            "size": rng.uniform(0, 1, rows) + changes.get("larger", 0),
            "shop": rng.choice(changes.get("shops", ["north", "south"]), rows),
        }
    )
    return frame.assign(label=(frame["size"] % 1 * 10 + rng.normal(size=rows)) * (-1 if changes else 1))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"later": 400}, 'column "day" has later dates'),
        ({"larger": 2}, 'column "size" lies outside the training range in 100%'),
        ({"shops": ["east"]}, 'column "shop" has a new category in 100%'),
        ({"later": 0}, "of the labels lie outside the training range"),
    ],
)
def test_every_route_says_why_the_test_rows_score_worse(run, folder, changes, reason):
    sales(0, 400).to_csv("old.csv", index=False)
    sales(1, 100, **changes).to_csv("new.csv", index=False)
    command = "train old.csv --test new.csv --learner linear -o m --report m.html"
    result = json.loads(run(f"{command} --json").out)
    assert result["verdict"] == "worse on test" and reason in (message := result["verdict_message"])
    assert f'<p class="notice">{message}</p>' in html.unescape((folder / "m.html").read_text("utf-8"))
    assert message in " ".join(run(command).out.split())


def test_columns_without_names_are_counted_as_in_the_file(run, folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2)).round(3)
    frame = pd.DataFrame({1: (x[:, 1] > 0) * 1, 2: x[:, 0], 3: rng.choice(["red", "blue"], 300), 4: x[:, 1]})
    frame.to_csv("bare.csv", index=False, header=False)
    told = " ".join(run("train bare.csv --label 1 --ignore 2 --net mlp --epochs 1 -o m").err.split())
    assert "column 4 alone gives" in told and "0-1: column 3" in told and "2 values of column 3" in told


@pytest.mark.slow
def test_a_comparison_with_a_rare_class_is_ranked_by_auc(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
    frame.assign(label=frame.a + rng.normal(size=600) > 1.9).to_csv("rare.csv", index=False)
    result = json.loads(run("compare rare.csv --json").out)
    areas = [entry["auc"] for entry in result["learners"]]
    assert result["ranked_by"] == "auc" and areas == sorted(areas, reverse=True)
