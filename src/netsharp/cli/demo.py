"""`netsharp demo`, which trains a reader of handwritten digits and shows some of its answers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.columns import Columns
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from netsharp.api.training import run_training
from netsharp.cli.progress import TrainingPrinter
from netsharp.cli.terminal import messages, results, show
from netsharp.cli.train import show_result
from netsharp.data import Dataset
from netsharp.data.digits import BRIGHTEST, SIDE, demo_digits
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.model.labels import labels_of

SCRIPT = """\
input Picture [8, 8];
hidden H [100] rlinear from Picture all;
output Digit [10] softmax from H all;"""
TEST_EVERY = 5


def run_demo(output: Path | None) -> None:
    notes = messages()
    notes.print("This Net# script is about to learn to read handwritten digits:")
    show(notes, Padding(Text(SCRIPT, "cyan"), (1, 0, 1, 4), expand=False))
    training_set, test_set = _digits()
    options = {"net": SCRIPT, "task": "classify", "test": test_set, "output": output}
    result = run_training(training_set, None, options, TrainingPrinter())
    show_result(result)
    _show_examples(results(), result.model, test_set)
    notes.print("\nNow with a file of your own:")
    notes.print("    netsharp train data.csv --label COLUMN -o model.netsharp", style="cyan")


def _digits() -> tuple[Dataset, Dataset]:
    digits = demo_digits()
    is_test = np.arange(digits.rows) % TEST_EVERY == 0
    training_set, test_set = (
        replace(digits, features=digits.features[rows], labels=labels_of(digits)[rows])
        for rows in (~is_test, is_test)
    )
    return training_set, test_set


def _show_examples(console: Console, model: Model, test_set: Dataset) -> None:
    answers, certainty = model.predict(test_set), model.predict_proba(test_set).max(axis=1)
    truths = labels_of(test_set)
    shades = " .:*#" if console.options.ascii_only else " ░▒▓█"
    cards = []
    for row in (*range(0, test_set.rows, test_set.rows // 3), certainty.argmin()):
        card = Text(_picture(test_set.features[row], shades))
        card.append(f"\nreads {answers[row]}, {certainty[row]:.0%} sure\n", "bold")
        is_right = answers[row] == truths[row]
        card.append("right" if is_right else f"wrong: it is {truths[row]}", "green" if is_right else "red")
        cards.append(card)
    console.print("\nThree test digits, and the one that it is least sure of:\n")
    show(console, Columns(cards, padding=(1, 2)))


def _picture(pixels: Array, shades: str) -> str:
    levels = np.rint(pixels.reshape(SIDE, SIDE) / BRIGHTEST * (len(shades) - 1)).astype(int)
    # Two characters for a pixel, since a character is twice as tall as it is wide.
    return "\n".join("".join(shades[level] * 2 for level in line) for line in levels)
