"""Sequences and recurrences. The programs of cntk_sequence_programs.py give what they gave under CNTK 2.7."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from cntk_sequence_programs import CONTINUED, EXPRESSIONS, PROGRAMS, built, digests, sequences

import netsharp as ns
import netsharp.cntk as C
from netsharp import graph as g
from netsharp.backends.reference import ReferenceRunner
from netsharp.cntk.core.sizes import SizeChooser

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


def test_compiled_code_carries_the_state_and_the_weights_from_one_size_to_another():
    check(CONTINUED[0])


def test_a_function_of_open_placeholders_is_saved_and_applied_later(without_compiling):
    L, x, data = C.layers, C.sequence.input_variable(3), sequences([4, 2], (3,), 0)
    head = [lambda h: h[..., 1:], L.Convolution(2, 3, pad=True, reduction_rank=0), L.Dense(2)]
    model = L.Sequential([L.Fold(L.LSTM(4)), head])
    with pytest.raises(ns.NetsharpError, match="not known yet"):
        model.save("z.model")
    expected = model(x).eval(data)
    model.save("z.model")
    np.testing.assert_allclose(C.load_model("z.model")(x).eval(data), expected, atol=1e-6)


def test_a_call_gives_a_tuple_for_several_outputs_and_a_skipped_class_is_zeros(without_compiling):
    x = C.sequence.input_variable(3, is_sparse=True)
    both = C.combine(C.sequence.reduce_sum(x), C.times(x, np.arange(1, 4).reshape(3, 1)))
    counts, steps = both(C.Value.one_hot([[2, C.Value.ONE_HOT_SKIP, 0], [1]], 3))
    assert counts.tolist() == [[1, 0, 1], [0, 1, 0]]
    assert [own.ravel().tolist() for own in steps] == [[3, 0, 1], [2]]


def test_few_sizes_are_compiled_and_a_long_sequence_does_not_slow_the_rest_for_good():
    chooser, rng, axes = SizeChooser(), np.random.default_rng(0), (C.Axis("a"), C.Axis("b"))

    def chosen(*longest):
        sizes = chooser({axis: np.array([1, n]) for axis, n in zip(axes, longest, strict=True)})
        assert all(sizes[axis] >= n for axis, n in zip(axes, longest, strict=True))
        return tuple(sizes.values())

    assert len({chosen(*rng.integers(2, 200, 2)) for _ in range(1000)}) <= 8
    chosen(100_000, 100_000)
    assert max(chosen(20, 20)) <= 256
    assert [chosen(1000, 20) for _ in range(20)][-1] == (1024, 24)


@pytest.mark.parametrize(
    ("x_lengths", "y_lengths", "starts", "words"),
    [
        ([3, 2], [3, 1], None, "sequence 1 has 1 step for .* and 2 for"),
        ([3, 2], [3], None, "has 1 sequence, but the one before has 2"),
        ([3, 0], [3, 0], None, "at least one step"),
        ([3, 1], [3, 1], None, "Slice .* cannot take sequence 1"),
        ([3, 2], [3, 2], [True], "a flag for each of 2 sequences"),
        ([3, 2], [3, 2], [True, False], "cannot go on"),
    ],
)
def test_bad_sequences_are_refused_with_the_cause(x_lengths, y_lengths, starts, words, without_compiling):
    x, y = C.sequence.input_variable(3), C.sequence.input_variable(3)
    data = {x: [np.ones((n, 3)) for n in x_lengths], y: [np.ones((n, 3)) for n in y_lengths]}
    with pytest.raises(ns.NetsharpError, match=words):
        C.sequence.slice(C.layers.Recurrence(C.plus)(x + y), 1, 0).eval((data, starts) if starts else data)


@pytest.mark.parametrize("takes_sequences", [False, True])
def test_sparse_data_trains_as_dense_data_does_without_ever_being_dense(takes_sequences, monkeypatch):
    programs = []

    def runner(program, *others):
        programs.append(program)
        return ReferenceRunner(program, *others[:2])

    monkeypatch.setattr("netsharp.backends.native.NativeRunner", runner)
    rows = scipy.sparse.random(6, 3000, 0.002, "csr", np.float32, np.random.default_rng(0))
    x = (C.sequence if takes_sequences else C).input_variable(3000, is_sparse=True)
    first = (C.layers.Fold(C.layers.GRU(2)) if takes_sequences else C.layers.Dense(2))(x)
    results = []
    for z, data in (first.clone("clone"), rows.toarray()), (first, rows):
        programs.clear()
        given = {x: [data[:2], data[2:]] if takes_sequences else data}
        C.Trainer(z, C.square(z - 1), C.sgd(z.parameters, 0.1)).train_minibatch(given)
        results.append([z.eval(given), *(weights.value for weights in z.parameters)])
    nodes = g.walk(
        [y for program in programs for y in (*program.outputs.values(), *program.updates.values())]
    )
    assert not any(3000 in node.shape and min(node.shape) < 0 for node in nodes)
    for dense, sparse in zip(*results, strict=True):
        np.testing.assert_allclose(sparse, dense, atol=1e-6)
    assert np.abs(first.grad(given, [x])[0]).min() > 0
