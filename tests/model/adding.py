"""Writes the files that saved/ lacks, and records their answers. It never writes one again.

PYTHONPATH=tests python -m model.adding
"""

import gzip
import json
import shutil
import signal
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import numpy as np
from cntk_files.recording import recorded
from model import samples
from model.samples import CUSTOMERS, KINDS, NAMES, PHOTOS, POINTS, SAVED

import netsharp as ns
from netsharp.cli import main
from netsharp.training.tables.sizing import Size

TABLE_ROWS = [*CUSTOMERS[:4], {**CUSTOMERS[5], "plan": "unheard of", "town": " TOWN 3", "member": None}]
PHOTO_ROWS = PHOTOS[:4].transpose(0, 3, 1, 2).reshape(4, -1).tolist()
POINT_ROWS = POINTS[:4].astype(float).round(1).tolist()
TARGETS = np.stack([POINTS.sum(1), POINTS[:, 0] * 100 - 3000], 1)


def fitted(estimator, X, y):
    rows = TABLE_ROWS if X is CUSTOMERS else POINT_ROWS
    return rows, lambda path: estimator.fit(X, y).save(path)


def trained(run):
    return lambda path: run().model.save(path)


def stopped(run):
    """By Ctrl-C, after the second epoch."""

    def write(path):
        observer = Mock(epoch_finished=lambda epoch: epoch.epoch == 2 and signal.raise_signal(signal.SIGINT))
        with suppress(KeyboardInterrupt):
            run(observer, checkpoint=path)
        return {"losses": [epoch.loss for epoch in run().history]}

    return write


def imported(path):
    Path("old.model").write_bytes(recorded()["L.Dense(3)(photo)"]["v2"])
    options = "--channels bgr --scale 1/255 --mean 100,110,120 --labels cat,dog,eel --softmax"
    with suppress(SystemExit):
        main(["import", "old.model", "-o", str(path), *options.split()])


def function(path):
    (training := samples.Training()).losses()
    training.function.save(path)


def trainer(path):
    (training := samples.Training()).losses()
    training.trainer.save_checkpoint(path, {"epoch": 4})
    return {"losses": training.losses()}


def config_model(path):
    samples.run_config()
    shutil.copy("points.model", path)


def config_checkpoint(path):
    listener = Mock(trained=lambda epoch, epochs: epoch.number == 3 and signal.raise_signal(signal.SIGINT))
    with patch("netsharp.brainscript.actions.checkpoint.SECONDS_BETWEEN", 0), suppress(KeyboardInterrupt):
        samples.run_config(listener)
    shutil.move("points.model.resume", path)
    return {"losses": [epoch.means["loss"] for epoch in samples.run_config().history]}


SMALL = "input X auto; hidden H [4] tanh from X all; output Y auto linear from H all;"
KINDS_OF_FILE = {
    "table.netsharp": (TABLE_ROWS, trained(samples.train_table)),
    "table.checkpoint.gz": (TABLE_ROWS, stopped(samples.train_table)),
    "photos.netsharp": (PHOTO_ROWS, trained(samples.train_photos)),
    "photos.checkpoint.gz": (PHOTO_ROWS, stopped(samples.train_photos)),
    "targets.netsharp": fitted(ns.NeuralNetRegressor(SMALL, random_state=0), POINTS, TARGETS),
    "knn.netsharp": fitted(ns.KNeighborsClassifier(3), POINTS, NAMES),
    "knn-regression.netsharp": fitted(ns.KNeighborsRegressor(3, metric="manhattan"), POINTS, TARGETS[:, 0]),
    "rbf-svm.netsharp": fitted(ns.SVC(probability=True, random_state=0), POINTS, NAMES),
    "poly-svm.netsharp": fitted(ns.SVC(kernel="poly", degree=2), POINTS, KINDS),
    "linear-svm.netsharp": fitted(ns.LinearSVC(), POINTS, KINDS == 2),
    "logistic.netsharp": fitted(ns.LogisticRegression(), CUSTOMERS, NAMES),
    "linear.netsharp": fitted(ns.LinearRegression(), CUSTOMERS, TARGETS),
    "imported.netsharp": ((np.arange(252).reshape(2, -1) ** 2 % 251).tolist(), imported),
    "function.model": (POINT_ROWS, function),
    "trainer.checkpoint": (POINT_ROWS, trainer),
    "brainscript.model": (POINT_ROWS, config_model),
    "brainscript.resume": (None, config_checkpoint),
}


def answers_of(path, rows):
    model = ns.load(path)
    predictions, numbers = model.answers(rows)
    answers = {"rows": rows, "predictions": predictions.tolist()}
    if numbers is not None:
        answers["scores" if model.schema.has_scores else "probabilities"] = (
            numbers.astype(float).round(7).tolist()
        )
    return answers


# The default networks are made narrow, to keep their files small.
@patch("netsharp.frontends.vision.cnn._MAPS", (6, 8, 8))
@patch("netsharp.training.tables.designer.choose_size", lambda *_: Size(2, 8, 12, 16))
def add_missing():
    expected = json.loads((SAVED / "expected.json").read_text())
    for kind, (rows, write) in KINDS_OF_FILE.items():
        if not (path := SAVED.absolute() / f"format-1-{kind}").exists():
            with TemporaryDirectory() as folder, chdir(folder):
                more = write(file := Path("sample")) or {}
                expected[path.name] = (answers_of(file, rows) if rows else {}) | more
                content = file.read_bytes()
            path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items())
    (SAVED / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    add_missing()
