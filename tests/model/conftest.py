import numpy as np
import pytest

from netsharp import graph as g
from netsharp.data.dataset import FEATURES
from netsharp.model import Model, Schema
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor


@pytest.fixture
def largest():
    """Makes a classifier that answers with the position of a row's largest feature."""

    def make(classes=("a", "b", "c"), names=None):
        count = len(classes)
        probabilities = g.softmax(g.batch_input(FEATURES, (count,)) @ g.parameter("weights", (count, count)))
        outputs = {PREDICTION: g.argmax(probabilities), PROBABILITIES: probabilities}
        predictor = Predictor(outputs, {"weights": np.eye(count, dtype=np.float32)})
        return Model(Schema("classify", count, tuple(classes), names), predictor)

    return make
