"""The switch that prints a program's forms."""

from pathlib import Path

import numpy as np
import pytest
from random_graphs import KINDS, random_case
from random_networks import random_convolutional

from netsharp import NetsharpError
from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.backends.native.compile import generate
from netsharp.backends.native.printer import FORMS
from netsharp.backends.native.request import Request
from netsharp.llvm.target import Target, host

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")


def test_a_small_training_step_prints_as_it_did(monkeypatch, capsys):
    weights, biases = g.parameter("H/weights", (200, 48)), g.parameter("H/biases", (48,))
    y = g.relu(g.batch_input("x", (200,)) @ weights + biases).labelled("H")
    (slope,) = g.gradients(y * y, [weights])
    monkeypatch.setenv("NETSHARP_DUMP", "graph,loops,schedule")
    generate(Request(g.Program({"y": y}, {weights: weights - 0.1 * slope}), 32, 2, (), AVX2))
    assert capsys.readouterr() == ("", Path(__file__).with_name("dump.txt").read_text())


def test_code_that_is_cached_is_printed_too(monkeypatch, capsys):
    def doubled():
        return NativeRunner(g.Program({"y": g.batch_input("x", (3,)) * 2}), {}, 4).run({"x": np.ones((2, 3))})

    doubled()
    assert not capsys.readouterr().err
    monkeypatch.setenv("NETSHARP_DUMP", ", ".join(FORMS))
    assert (doubled()["y"] == 2).all()
    titles = [line for line in capsys.readouterr().err.splitlines() if line.startswith("== ")]
    assert titles == [f"== {form} ==" for form in FORMS]

    monkeypatch.setenv("NETSHARP_DUMP", "graph,lops")
    with pytest.raises(NetsharpError, match=r"must list some of graph, .*, not 'lops'"):
        doubled()


@pytest.mark.parametrize("kind", [*KINDS, "convolutions"])
@pytest.mark.slow
def test_every_nest_of_a_random_program_is_in_its_schedule(kind, monkeypatch, capsys):
    case = random_case(11, kind) if kind in KINDS else random_convolutional(1)
    monkeypatch.setenv("NETSHARP_DUMP", "graph,primitives,loops,schedule")
    generate(Request(case.program, case.batch_size, 2, (), host(), prepares=True))
    loops, schedule = capsys.readouterr().err.split("== schedule ==")
    nests = [line.partition(":")[0] for line in loops.splitlines() if line.startswith("nest ")]
    assert nests and all(f"    {nest} " in schedule for nest in nests)
