"""Files of sequences give the values that CNTK 2.7 computed from them."""

import numpy as np
import pytest
from cntk_files.recording import recorded
from cntk_files.recording_sequences import ARCHIVE, data_for

import netsharp.cntk as C
from netsharp.cntk.conversion import Conventions, as_model

RECORDED = recorded(ARCHIVE)
FILES = [(source, version) for source in RECORDED for version in ("v1", "v2")]


def assert_rows(actual, expected):
    assert [np.size(row) for row in actual] == list(map(len, expected))
    flat = np.concatenate([np.ravel(row) for row in actual])
    assert flat == pytest.approx(np.concatenate(expected), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("source", "version"), FILES)
def test_a_file_gives_what_cntk_gave(source, version, without_compiling):
    z, expected = C.load_model(RECORDED[source][version]), RECORDED[source]
    assert bool(z.output.sequence_axis) == expected["is_sequence"]
    assert_rows(z.eval({x: data_for(x) for x in z.arguments}), expected["rows"])


@pytest.mark.parametrize("source", RECORDED)
def test_and_so_does_its_model(source, without_compiling):
    z = C.load_model(RECORDED[source]["v2"])
    model = as_model(z, Conventions(task="regress"))
    assert_rows(model.predict({x.name: data_for(x) for x in z.arguments}), RECORDED[source]["rows"])
