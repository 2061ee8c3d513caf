"""The parts of training on several ranks that need no second process."""

import mmap
from types import SimpleNamespace

import numpy as np
import pytest
from random_graphs import assert_same_arrays
from random_networks import random_convolutional, random_perceptron

from netsharp import graph as g
from netsharp.backends.reference import ReferenceRunner
from netsharp.data import ReadOptions, read_dataset
from netsharp.data import spool as spooling
from netsharp.errors import ShapeError
from netsharp.graph.data_parallel import cut_at_sums
from netsharp.training.distributed import Share


def shares(total, count):
    return [Share.of(total, SimpleNamespace(rank=rank, count=count)) for rank in range(count)]


@pytest.mark.parametrize("count", [2, 3, 8])
def test_shares_are_even_and_mix_labels_that_repeat(count):
    parts = [share.rows for share in shares(4800, count)]
    assert sorted(np.concatenate(parts)) == list(range(4800))
    for rows in parts:
        assert abs(len(rows) - 4800 / count) <= 3
        assert np.bincount(rows % count).min() > 0.8 * len(rows) / count


@pytest.mark.parametrize("case", [*(random_perceptron(n, 1.0) for n in range(6)), random_convolutional(1)])
def test_halves_on_parts_of_a_batch_make_the_same_step(case):
    assert_halves_make_the_same_step(*case[:3])


def assert_halves_make_the_same_step(program, state, inputs):
    step, batch = g.Program(updates=program.updates), np.arange(3)
    whole = ReferenceRunner(step, state, len(batch))
    whole.run(inputs, batch)

    halves, sums = cut_at_sums(step), {}
    for part in (batch[:1], batch[1:]):
        summing = ReferenceRunner(halves.summing, state, len(batch))
        summing.run(inputs, part)
        for name, value in summing.read(map(g.name_of, halves.summing.updates)).items():
            sums[name] = sums.get(name, 0) + value
    updating = ReferenceRunner(halves.updating, state | sums, 1)
    updating.run({"any": np.zeros(1)})
    names = list(map(g.name_of, step.updates))
    assert not halves.updating.inputs
    assert_same_arrays(updating.read(names), whole.read(names))


def test_only_sums_can_be_shared():
    with pytest.raises(ShapeError, match="not a sum"):
        cut_at_sums(g.Program(updates={g.state("most"): g.reduce_max(g.batch_input("x", ()))}))


def test_a_spooled_table_is_the_same_and_lies_in_a_file(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("label,a,b\n" + "".join(f"{n % 2},{n % 200},{n % 7}\n" for n in range(500)) + "1,0.5,2\n")
    with spooling.spooling():
        owner = features = read_dataset(path, ReadOptions()).features
    spooling.release()
    np.testing.assert_array_equal(features, read_dataset(path, ReadOptions()).features)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
