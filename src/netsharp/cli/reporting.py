"""The files that a command writes beside its result: --report, --diagram and --log."""

import os
from collections.abc import Sequence
from pathlib import Path

from netsharp.cli.paths import checked_output
from netsharp.cli.terminal import messages, plain
from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.files import write_whole
from netsharp.model import Evaluation, Model
from netsharp.training import Outcome
from netsharp.views.findings import Findings
from netsharp.views.report import report_page

_SUFFIXES = {"--report": (".html", ".htm"), "--diagram": (".svg",), "--log": (".jsonl",)}


def checked_extra(option: str, path: Path | None, others: Sequence[Path | None]) -> Path | None:
    """Its suffix is fixed, so that a slip can't put it in the place of data or of a model."""
    if path is None:
        return None
    if path.suffix.lower() not in _SUFFIXES[option]:
        raise NetsharpError(f"{option} needs a name that ends in {_SUFFIXES[option][0]}, not {path}")
    if any(other and os.path.realpath(other) == os.path.realpath(path) for other in others):
        raise NetsharpError(f"{path} is another file of this command; give {option} a name of its own")
    return checked_output(path, others, option)


def report_training(
    path: Path, name: str, outcome: Outcome, test_set: Dataset | None, test: Evaluation | None
) -> None:
    subtitle = f"Trained on {outcome.problem.dataset.origin}" + (
        f", tested on {test_set.origin}" if test_set else ""
    )
    _write_report(path, Findings.of_training(outcome, test_set, test), name, subtitle)


def report_scoring(path: Path, name: str, model: Model, dataset: Dataset, scores: Evaluation) -> None:
    _write_report(
        path, Findings.of_scoring(model, dataset, {"Score": scores}), name, f"Scored on {dataset.origin}"
    )


def _write_report(path: Path, findings: Findings, title: str, subtitle: str) -> None:
    write_whole(path, [report_page(findings, title, subtitle).encode()])
    messages().print(plain(f"Wrote {path}, which shows some rows of the data"))
