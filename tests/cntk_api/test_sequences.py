"""Sequences and recurrences. The programs of cntk_sequence_programs.py give what they gave under CNTK 2.7."""

import json
import pickle
from pathlib import Path

import pytest
from cntk_sequence_programs import EXPRESSIONS, PROGRAMS, built, digests

import netsharp.cntk as C

RECORDED = json.loads(Path(__file__).with_name("recorded_sequences.json").read_text("utf-8"))


def check(source):
    result, expected = PROGRAMS[source](C, source), dict(RECORDED[source])
    assert result.get("shapes") == expected.get("shapes")
    assert result["numbers"] == pytest.approx(expected["numbers"], rel=3e-4, abs=3e-4)


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_program_gives_what_cntk_gave(source, without_compiling):
    check(source)


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_copies_and_files_give_the_same(source, without_compiling):
    z, data = built(C, source)
    z.save("z.model")
    given = [data[x] for x in z.arguments]
    for copy in z.clone("clone"), pickle.loads(pickle.dumps(z)), C.load_model("z.model").clone("freeze"):
        assert copy.shape == z.shape
        found = digests(copy.eval(dict(zip(copy.arguments, given, strict=True))))
        assert found == pytest.approx(RECORDED[source]["numbers"][: len(found)], rel=3e-4, abs=3e-4)
