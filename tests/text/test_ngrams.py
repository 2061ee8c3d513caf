"""The routines that hash text and fit it, beside plain references."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from text.messages import ODD_TEXTS, tickets

from netsharp.data.columns.free_text import are_sentences
from netsharp.data.texts import Texts
from netsharp.model.export.onnx_text import hashes_of
from netsharp.model.text.ngrams import find_ngrams, letters_for
from netsharp.solvers import bags

plain_hashes = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "text_hashes.py"))["hashes"]


def hashes(text):
    texts = Texts.of([text])
    return set(hashes_of(texts, letters_for(texts))[0].tolist()) - {0}


@settings(max_examples=150)
@given(st.text())
@example(" ".join(ODD_TEXTS))
@example(" ".join(ODD_TEXTS[:2] + ODD_TEXTS[3:]))
def test_the_example_makes_the_routine_s_hashes(text):
    assert hashes(text) == set(plain_hashes(text, len(letters_for(Texts.of([text])))))


def test_case_accents_and_spacing_make_no_difference():
    assert (
        hashes("  CAFÉ\t\ndon\u2019t Москва")
        == hashes("cafe\u0301 don't " + "Москва".upper())
        != hashes("cafe don't")
    )


@pytest.mark.parametrize("are_signs", [True, False])
def test_each_fold_s_model_is_scikit_learn_s(are_signs):
    rng, texts = np.random.default_rng(0), Texts.of(tickets(53)["message"])
    keys, numbers, starts, _ = find_ngrams(texts, np.arange(53), letters_for(texts))
    squares, X = rng.uniform(1, 4, len(keys)).astype(np.float32), np.zeros((53, len(keys) + 1))
    X[np.arange(53).repeat(np.diff(starts)), numbers] = np.sqrt(squares[numbers])
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:, -1], y, folds = 1, rng.choice([-1, 1], (53, 7)), np.arange(53) % 3
    rows = bags.bags_of(numbers, starts, np.arange(len(keys), dtype=np.int32), squares)
    found = bags.solve_bags(rows, y, are_signs, np.ones(53), folds, rng, 2, tolerance=1e-3).left_out
    peer = LinearSVC(fit_intercept=False) if are_signs else Ridge(0.5, fit_intercept=False)
    for fold, output in [(0, 0), (1, 3), (2, 6)]:
        weights = peer.fit(X[folds != fold], y[folds != fold, output]).coef_.ravel()
        np.testing.assert_allclose(found[folds == fold, output], X[folds == fold] @ weights, atol=0.01)


@pytest.mark.parametrize(
    ("spelled", "is_text"),
    [
        ("my order {n} has not come", True),
        ("我的包裹还没有到{n}", True),
        ("где мой заказ {n}", True),
        ("ORD-{n}-AB", False),
        ("user{n}@example.com", False),
        ("Ann Marie Smith{n}", False),
        ("{n} High Street, Old Town", False),
        ("the customer gave no reason", False),
    ],
)
def test_text_is_told_from_ids_names_and_categories(spelled, is_text):
    assert are_sentences(pl.Series([spelled.format(n=n) for n in range(100)])) == is_text
