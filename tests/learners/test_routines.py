import numpy as np
import pytest
from backends.test_other_processors import NEON
from scipy import sparse

import netsharp as ns
from netsharp.backends.native import jit
from netsharp.backends.native.neighbours import projection, search
from netsharp.backends.native.routines import routine
from netsharp.solvers import kernels, linear_loss, moments, smo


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


@pytest.mark.parametrize(
    "compiled",
    [
        search.search,
        projection._project,
        kernels._fill,
        smo._optimise,
        linear_loss._pass,
        moments._add_products,
    ],
)
def test_routines_are_vector_code_on_arm_too(compiled):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1100, 3)) @ rng.normal(size=(3, 40)), rng.integers(3, size=1100)
    for make in (ns.KNeighborsClassifier, ns.SVC, ns.LogisticRegression, ns.LinearRegression):
        make().fit(X, y).predict(X[:2])
    ns.SVC().fit(sparse.csr_array(X[:50]), y[:50])
    texts = [
        jit.assembly(compiled.module_text(NEON, kinds), NEON) for _, kinds in list(compiled._compiled)[-2:]
    ]
    assert any(
        line.split()[0] in ("fmla", "fmls") and (".4s" in line or ".2d" in line)
        for text in texts
        for line in text.splitlines()
        if line.strip()
    )
    assert not any(name in text for text in texts for name in ("memcpy", "memset", "bl\texp"))
