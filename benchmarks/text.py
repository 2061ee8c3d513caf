"""Learning from text, beside scikit-learn, fastText, transformers and ONNX Runtime. It needs an idle machine.

    python -m benchmarks.text ngrams [--avx2]     about a minute
    python -m benchmarks.text encoder [--avx2]    about a minute
    python -m benchmarks.text growth              about a minute

The data sets are in `text/` of NETSHARP_DATA. scikit-learn has TF-IDF of words, their pairs and runs of 2 to
5 characters, and a linear SVM. fastText has pairs of words, the same runs, 25 epochs and a rate of 1. Our fit
includes five folds and the calibration, which the peers don't do, and its code is compiled already. The
encoders' times include tokenising.
"""

import argparse
import resource
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import netsharp as ns
from benchmarks import machine
from benchmarks.datasets import FOLDER
from benchmarks.processes import call_afresh, peak_bytes
from benchmarks.report import Report
from netsharp.learners.sentence_encoders import USUAL_ENCODER, find_encoder

SETS = {"banking": ".csv", "sms": ".csv", "reviews": ".csv.xz"}
Predict = Callable[[list[str]], Any]


def read(name: str, part: str) -> tuple[list[str], list[str]]:
    table = pd.read_csv(FOLDER / "text" / f"{name}-{part}{SETS[name]}")
    return table.pop("text").tolist(), table.iloc[:, 0].astype(str).tolist()


def ours(texts: list[str], labels: list[str]) -> Predict:
    return ns.train(pl.DataFrame({"text": texts, "y": labels}), label="y", text_model="none").model.predict


def scikit_learn(texts: list[str], labels: list[str]) -> Predict:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, runs), LinearSVC()).fit(texts, labels).predict


def fast_text(texts: list[str], labels: list[str]) -> Predict:
    import fasttext

    def plain(text: str) -> str:
        return " ".join(text.lower().split())

    with tempfile.TemporaryDirectory() as folder:
        order = np.random.default_rng(0).permutation(len(texts))
        (path := Path(folder, "rows")).write_text(
            "".join(f"__label__{labels[n]} {plain(texts[n])}\n" for n in order)
        )
        model = fasttext.train_supervised(
            str(path), wordNgrams=2, minn=2, maxn=5, epoch=25, lr=1, thread=2, verbose=0
        )
    return lambda rows: [x[0].removeprefix("__label__") for x in model.predict(list(map(plain, rows)))[0]]


def least(call: Callable[[], Any], repeats: int) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeats))


def ngrams(report: Report) -> None:
    report.table("N-grams", "Data", "Library", "Accuracy", "Fit, s", "Predict all, ms", "One text, µs")
    for name in SETS:
        training, (texts, labels) = read(name, "train"), read(name, "test")
        ours(*training)
        for library, fit in {"netsharp": ours, "scikit-learn": scikit_learn, "fastText": fast_text}.items():
            start, predict = time.perf_counter(), fit(*training)
            seconds, right = time.perf_counter() - start, np.mean(np.array(predict(texts)) == labels)
            every, one = least(partial(predict, texts), 2), least(partial(predict, texts[:1]), 30)
            report.row(
                name, library, f"{right:.2%}", f"{seconds:.2f}", f"{every * 1e3:.1f}", f"{one * 1e6:.0f}"
            )


def encoder(report: Report) -> None:
    import onnxruntime
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, AutoTokenizer

    tokenizer, network = (
        AutoTokenizer.from_pretrained(USUAL_ENCODER),
        AutoModel.from_pretrained(USUAL_ENCODER),
    )
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def in_batches(run: Callable[[Any], Any], kind: str, texts: Sequence[str]) -> None:
        ordered = sorted(texts, key=len)
        for start in range(0, len(texts), 32):
            batch = tokenizer(
                ordered[start : start + 32],
                padding=True,
                truncation=True,
                max_length=256,
                return_tensors=kind,
            )
            (run(batch)[0] * batch["attention_mask"][..., None]).sum(1)

    calls = {
        "netsharp": find_encoder(USUAL_ENCODER).encode,
        "transformers": partial(in_batches, torch.inference_mode()(lambda x: network(**x)), "pt"),
        "ONNX Runtime": partial(in_batches, lambda x: session.run(None, dict(x)), "np"),
    }
    report.table("MiniLM, ms", "Texts", *calls)
    short, long = read("banking", "test")[0], read("reviews", "test")[0]
    for title, texts in {
        "1 short": short[:1],
        "32 short": short[::97],
        "1,027 short": short[::3],
        "32 long": long[:32],
    }.items():
        times = []
        for call in calls.values():
            time.sleep(0.5)  # until the last library's threads have stopped spinning
            times.append(least(partial(call, texts), 2 + 50 // len(texts)))
        report.row(title, *(f"{x * 1e3:.1f}" for x in times))


def grown(rows: int) -> tuple[float, int]:
    """Each text is the start of one message and the end of another, and has the first one's class."""
    (texts, labels), rng = read("sms", "train"), np.random.default_rng(0)
    ours(texts, labels)
    firsts, seconds = rng.integers(len(texts), size=(2, rows))
    texts = [f"{texts[a][:50]} {texts[b][-20:]}" for a, b in zip(firsts, seconds, strict=True)]
    return least(partial(ours, texts, [labels[a] for a in firsts]), 1), peak_bytes(
        resource.getrusage(resource.RUSAGE_SELF)
    )


def growth(report: Report) -> None:
    report.table("Short texts of two classes", "Rows", "Fit, s", "Peak, MB")
    for rows in (10_000, 100_000, 1_000_000):
        seconds, peak = call_afresh(grown, rows)
        report.row(f"{rows:,}", f"{seconds:.1f}", f"{peak / 1e6:,.0f}")


def main() -> None:
    parts = {"ngrams": ngrams, "encoder": encoder, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--avx2", action="store_true")
    options = parser.parse_args()
    if options.avx2:
        machine.limit_to_avx2()
    warnings.simplefilter("ignore")
    parts[options.part](Report(machine.description()))


if __name__ == "__main__":
    main()
