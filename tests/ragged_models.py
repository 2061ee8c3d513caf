"""A module and data whose rows differ in length, and the saved model of it."""

from functools import cache

import numpy as np
from model.samples import SAVED

import netsharp as ns
from netsharp import nn

WORDS = [(np.arange(n) ** 2 + n) % 7 for n in (3, 12, 1, 8)]


class Tagger(nn.Module):
    """It has an output for each step, one for every other step, and one for the row. It takes 40 steps."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(7, 2), nn.Embedding(40, 2)
        self.gru = nn.GRU(2, 1, batch_first=True, bidirectional=True)

    def forward(self, words):
        tags, _ = self.gru(self.words(words) + self.places(nn.arange(words.size(1))))
        peaks = nn.functional.max_pool1d(tags.mT, 3, 2, 1).mT
        return {"tags": tags, "peaks": peaks, "mean": tags.mean(1)}


def model_of(module, example=WORDS):
    return ns.Trainer(module, nn.MSELoss(), nn.optim.SGD(module.parameters())).model(example)


@cache
def saved_tagger():
    return ns.load(SAVED / "format-4-sequences.netsharp")


def assert_rows_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def assert_outputs_close(found, wanted):
    assert list(found) == list(wanted)
    for name in wanted:
        assert_rows_close(found[name], wanted[name])
