import gc
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from backends.test_other_processors import EMULATOR, IMAGE_ADDRESS, IMAGE_BYTES, LINKER, MAIN, NEON
from guard_pages import guarded
from scipy import sparse

import netsharp as ns
from netsharp.backends.native.neighbours import index
from netsharp.llvm import jit
from netsharp.llvm.abi import Call
from netsharp.llvm.routines import dispatch, routine, sparse_rows
from netsharp.solvers import kernels, linear, linear_loss


@routine
def exp_and_log(code, task, values, results):
    results[2 * task], results[2 * task + 1] = values[task].function("exp"), values[task].function("log")


def test_exp_and_log_in_float64():
    values = np.concatenate(
        [np.geomspace(1e-300, 700, 500), -np.geomspace(1e-9, 700, 99), [0, np.inf, -np.inf]]
    )
    results = np.empty((len(values), 2))
    exp_and_log(len(values), 2, values, results)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(results, np.column_stack([np.exp(values), np.log(values)]), rtol=1e-13)


class Emulated:
    """Lays a call's arrays out in a file, which the emulated program maps and changes."""

    def __init__(self, folder, compiled, *key):
        module_text = compiled.module_text(*key)
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        for name, text in (("routine.o", module_text), ("main.o", re.sub(".*@prepare.*", "", MAIN))):
            (self._folder / name).write_bytes(jit.object_code(text, NEON))
        subprocess.run(
            [LINKER, "-static", "main.o", "routine.o", "-o", "program"], cwd=self._folder, check=True
        )

    def launch(self, workers, *arrays):
        image = np.memmap(self._folder / "image", np.uint8, "w+", shape=IMAGE_BYTES)
        offsets = np.cumsum([4096, *(-(-array.nbytes // 64) * 64 for array in arrays)])[:-1]
        image[:4096].view(np.int64)[Call.ORDER :][: len(arrays)] = IMAGE_ADDRESS + offsets
        image[:4096].view(np.int64)[Call.WORKERS] = 1
        views = [
            np.ndarray(x.shape, x.dtype, image, offset) for x, offset in zip(arrays, offsets, strict=True)
        ]
        for view, array in zip(views, arrays, strict=True):
            view[...] = array
        with (self._folder / "image").open("r+b") as file:
            subprocess.run([EMULATOR, self._folder / "program"], stdin=file, check=True, timeout=60)
        for view, array in zip(views, arrays, strict=True):
            array[...] = view


WITHOUT_NEWTON = linear, "suits_newton", lambda *_: False
ARM_CASES = {  # each is named for a routine that it must reach
    "search": (ns.KNeighborsRegressor, 1100),
    "_project": (ns.KNeighborsRegressor, 1100, (index, "_PAIRS_A_COMPONENT", 1)),
    "_optimise_each": (ns.SVC, 150),
    "_optimise_one": (partial(ns.SVC, cache_size=0.05), 150),
    "_measure": (ns.LogisticRegression, 150),
    "_pass": (partial(ns.LogisticRegression, C=0.01), 150, WITHOUT_NEWTON),
    "_round": (partial(ns.LinearSVC, C=0.01), 100),
    "_boost": (
        partial(
            ns.GradientBoostingClassifier,
            max_iter=1,
            max_leaf_nodes=3,
            subsample=1,
            learning_rate=1,
            n_jobs=1,
        ),
        150,
    ),
    "_sum_part": (ns.LinearRegression, 150),
}


def run_on_arm(answers, monkeypatch, folder):
    """The answers, and the names of the routines that made them."""
    if not (shutil.which(LINKER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs {LINKER} and {EMULATOR}")
    for module in (dispatch, index, kernels, linear_loss, sparse_rows):
        monkeypatch.setattr(module, "host", lambda: NEON)
    routines = [found for found in gc.get_objects() if issubclass(type(found), routine)]
    for found in routines:
        monkeypatch.setattr(found, "_compiled", {})
    monkeypatch.setattr(dispatch, "_Compiled", partial(Emulated, folder))
    return answers(), {found._write.__name__ for found in routines if found._compiled}


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", ARM_CASES)
@pytest.mark.linux("runs a cross compiler and QEMU")
@pytest.mark.slow
def test_routines_give_the_same_answers_on_arm(name, is_sparse, monkeypatch, tmp_path):
    (make, rows, *patches), rng = ARM_CASES[name], np.random.default_rng(0)
    X = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, 41))
    y, X = X[:, :3].argmax(1), X * (X > 1.5) if is_sparse else X
    for patch in patches:
        monkeypatch.setattr(*patch)

    def answers():
        model = make().fit(X, y)
        return getattr(model, "decision_function", model.predict)(X[:20])

    expected = answers()
    found, reached = run_on_arm(answers, monkeypatch, tmp_path)
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert name in reached


@pytest.mark.parametrize("make", [ns.LinearSVC, partial(ns.LinearSVC, loss="hinge", C=0.01, tol=0.01)])
@pytest.mark.linux("runs a cross compiler and QEMU")
@pytest.mark.slow
def test_hinges_and_sparse_predictions_are_the_same_on_arm(make, monkeypatch, tmp_path):
    X = sparse.random_array((150, 9), density=0.4, rng=0).tocsr()
    y = X.toarray()[:, :3].argmax(1)
    expected = make().fit(X, y).decision_function(X)
    found, reached = run_on_arm(lambda: make().fit(X, y).decision_function(X), monkeypatch, tmp_path)
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert "_multiply" in reached


@pytest.mark.parametrize("outputs", [1, 3, 16, 37, 131])
def test_a_sparse_product_matches_the_dense_one(outputs, any_processor):
    rng, matrix = np.random.default_rng(0), sparse.random_array((131, 70), density=0.05, rng=0).tocsr()
    matrix, factors = matrix.astype(np.float32), rng.random(70, np.float32)
    matrix.data, matrix.indices = guarded(matrix.data), guarded(matrix.indices)
    weights = rng.standard_normal((70, outputs), np.float32)
    found = sparse_rows.Multiplier(weights, factors, 2)(matrix)
    np.testing.assert_allclose(found, (matrix.toarray() * factors) @ weights, atol=1e-5)
