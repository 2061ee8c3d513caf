import json

import numpy as np
import pytest

import netsharp as ns
from netsharp import graph as g
from netsharp.api.models import READY_MADE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_info_says_what_a_table_model_takes_gives_and_holds(customers, command):
    ns.train(
        "churn.csv", label="Churn", ignore=["shop", "zone"], learner="knn", validation_fraction=0, output="m"
    )
    found = json.loads(command("info m --json"))
    assert found == ns.info("m")
    assert (found["label"], found["classes"], found["holds_training_rows"]) == ("Churn", ["no", "yes"], True)
    months, plan, _ = found["columns"]
    assert months == {"name": "months", "kind": "number", "range": [1, 59]}
    assert sorted(plan["categories"]) == ["basic", "plus"]

    lines = [" ".join(line.split()) for line in command("info m").splitlines()]
    assert 'Gives "Churn": probabilities for "no", "yes"' in lines
    assert "months number about 1 to 59" in lines
    assert "rows of the training data" in lines[2]


def test_info_names_tensors_with_their_shapes_and_types(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    vectors = g.gather(g.state("table", (9, 4)), g.batch_input("words", (5,), "int32"))
    ns.Model.from_graph({"vectors": vectors}, {"table": np.ones((9, 4), np.float32)}).save("m")
    found = json.loads(command("info m --json"))
    assert found["inputs"] == [{"name": "words", "shape": [5], "dtype": "int32"}]
    assert found["outputs"] == [{"name": "vectors", "shape": [5, 4], "dtype": "float32"}]
    assert (found["task"], found["columns"], found["numbers"]) == (None, [], 36)
    assert "words" in command("info m").splitlines()[0]


def test_without_a_model_it_lists_the_ready_made_ones(command):
    assert [model["name"] for model in json.loads(command("info --json"))["models"]] == ["resnet18"]
    assert all(text in command("info") for text in ("46.8 MB", "Apache-2.0", READY_MADE[0].weights))
