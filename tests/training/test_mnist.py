from pathlib import Path
from statistics import mean

import pytest

from netsharp.data import read_dataset
from netsharp.training import Settings, train

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("script", "published"), [("digits.nn", 0.977), ("digits-deep.nn", 0.981)])
def test_defaults_reach_the_accuracy_that_azure_published(mnist_dir, script, published):
    training, test = (read_dataset(next(mnist_dir.glob(f"{part}-images*"))) for part in ("train", "t10k"))
    models = [train(training, EXAMPLES / script, Settings(seed=seed)).model for seed in range(3)]
    assert mean(model.evaluate(test).accuracy for model in models) >= published
