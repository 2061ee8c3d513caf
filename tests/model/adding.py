"""Writes the files that saved/ lacks, and records their answers. It never writes one again.

PYTHONPATH=tests python -m model.adding
"""

import gzip
import json
import shutil
import signal
import time
from contextlib import chdir, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import msgspec
import numpy as np
import polars as pl
import ragged_models
import tensor_models
from cntk_files.recording import recorded
from exports.native_cases import SequenceNet
from model import samples
from model.recognising import DIGESTS, SOURCES, digest_of
from model.samples import CUSTOMERS, KINDS, NAMES, PHOTOS, POINTS, SAVED, SMALL, TARGETS
from text.messages import ODD_TEXTS, estimator_of_hours, repairs, tickets, write_encoder

import netsharp as ns
import netsharp.cntk as C
from netsharp import graph as g
from netsharp.cli import main
from netsharp.graph.composite import Composite
from netsharp.graph.elementwise import apply
from netsharp.model import Model, Schema
from netsharp.model.graph_file import FORMAT_VERSION
from netsharp.model.predictor import Predictor
from netsharp.training.checkpointer import Checkpointer
from netsharp.training.recipes.tables.ensemble import Size
from netsharp.web.studio.choices import Method, Order
from netsharp.web.studio.runs import LOG, MODEL, REPORT, Runs
from netsharp.web.studio.workspace import DataRecord, Workspace

TABLE_ROWS = [*CUSTOMERS[:4], {**CUSTOMERS[5], "plan": "unheard of", "town": " TOWN 3", "member": None}]
PHOTO_ROWS = PHOTOS[:4].transpose(0, 3, 1, 2).reshape(4, -1).tolist()
POINT_ROWS = POINTS[:4].astype(float).round(1).tolist()
FAR = POINTS + 10_000 * (np.arange(120) % 2)[:, None]
"""So far apart that a kernel takes differences, and not products."""
PRICED = [{"rate": f"{a:.1f}%", "price": f"${1000 * b:,.2f}", "share": c / 11} for a, b, c in POINTS.tolist()]
PRICED_ROWS = [
    {"rate": "2.5%", "price": "1,200", "share": "40%"},
    {"rate": 0.025, "price": 1200, "share": 0.4},
]
SHIFT_ROWS = [
    {"at": "9:30", "born": "03/17/36", "zip": 101},
    {"at": "23:05", "born": "12/24/99", "zip": "0104"},
]


def shifts(path):
    """Times, short years, codes and several labels, one of them far from zero."""
    lines = [
        f"{n % 24}:{n % 60:02},01/{13 + n % 9}/{30 + n % 70},0{100 + n % 5},{n % 24},{1e9 + n % 70 + n % 5}"
        for n in range(140)
    ]
    Path("shifts.csv").write_text("\n".join(["at,born,zip,hour,far", *lines]))
    with suppress(SystemExit):
        main(f"train shifts.csv --label hour --label far --learner linear -o {path}".split())


def fitted(estimator, X, y):
    rows = TABLE_ROWS if X is CUSTOMERS else POINT_ROWS
    return rows, lambda path: estimator.fit(X, y).save(path)


def trained(run):
    return lambda path: run().model.save(path)


def stopped(run):
    """By Ctrl-C, within the third epoch."""

    @patch("netsharp.llvm.pacing.Pace.batches", lambda _: 2)
    def write(path):
        observer = Mock(progressed=lambda epoch, rows: epoch == 3 and signal.raise_signal(signal.SIGINT))
        with suppress(KeyboardInterrupt):
            run(observer, checkpoint=path)
        return {"losses": [epoch.loss for epoch in run().history]}

    return write


@patch("netsharp.llvm.pacing.Pace.batches", lambda _: 2)
def stopped_trainer(path):
    """By Ctrl-C, within the second epoch."""
    usual, calls = Checkpointer.between_steps, count(1)

    def interrupt(checkpointer):
        if next(calls) == 6:
            signal.raise_signal(signal.SIGINT)
        usual(checkpointer)

    with patch.object(Checkpointer, "between_steps", interrupt), suppress(KeyboardInterrupt):
        samples.fit_trainer(checkpoint=path)
    return {"losses": samples.fit_trainer()}


def imported(path):
    Path("old.model").write_bytes(recorded()["L.Dense(3)(photo)"]["v2"])
    options = "--channels bgr --scale 1/255 --mean 100,110,120 --labels cat,dog,eel --softmax"
    with suppress(SystemExit):
        main(["import", "old.model", "-o", str(path), *options.split()])


def function(path):
    (training := samples.Training()).losses()
    training.function.save(path)


def trainer(kind):
    def write(path):
        (training := kind()).losses()
        training.trainer.save_checkpoint(path, {"epoch": 4})
        return {"losses": training.losses()}

    return write


def rare_operations(path):
    """Those that no other sample has."""
    x = g.batch_input("features", (3,))
    padded = g.layout.Pad(1, 1, 2)(g.select(apply("less_equal", x, 3.7), x, -x))
    answer = Composite("sigmoid_cross_entropy")(
        padded - g.cast(g.leaves.iota(6), "float32"), abs(padded) / 30
    )
    Model(Schema("regress", 3), Predictor({"prediction": answer}, {})).save(path)


def linear(labels, path, **options):
    ns.train(POINTS, labels, learner="linear", output=path, **options)


def with_alarm(path):
    labels = np.arange(4 * len(PHOTOS)) % len(PHOTOS) % 2
    photos = np.concatenate([np.roll(PHOTOS, step, 1) for step in range(4)])
    ns.train(photos, labels, net="cnn", task="classify", epochs=2, validation_fraction=0.5, output=path)
    assert ns.load(path).schema.false_alarms


def with_encoder(path):
    ns.train(tickets(60), label="topic", text_model=write_encoder(Path()), output=path)


def intervals(path):
    linear(TARGETS[:, 0] + POINTS[:, 1] * np.cos(np.arange(120)), path)
    model = ns.load(path)
    return {
        "bounds": np.array(model.predict_interval(POINT_ROWS)).tolist(),
        "reasons": model.reasons(POINT_ROWS).values.tolist(),
    }


def unapplied(path):
    """A function that still waits for its input."""
    x = C.placeholder(3, name="point")
    C.softmax(C.times(x, C.parameter(init=POINTS[:3] / 50)) - C.constant([1, 2, 3])).save(path)


def recurrent(path):
    """A function of sequences whose sizes are still open."""
    model = C.layers.Sequential([C.layers.Fold(C.layers.LSTM(2)), lambda h: h[..., 1:], C.layers.Dense(2)])
    scores = model(C.sequence.input_variable(3)).eval([POINTS[:4] / 50, POINTS[4:6] / 50])
    model.save(path)
    return {"scores": scores.tolist()}


def script(path):
    ns.NeuralNetRegressor(SMALL, random_state=0).fit(POINTS, TARGETS).export(path)


def studio(path):
    """Its folder, with a table, a run that is done, and one that was stopped."""
    space = Workspace(Path("studio"))
    runs, table = Runs(space), space.data.path(space.data.add()) / "customers.csv"
    pl.DataFrame(CUSTOMERS).with_columns(label=NAMES).write_csv(table)
    space.data.write(1, DataRecord(table.name, {}))
    order = Order(data=1, script=SMALL.replace("linear", "softmax"), method=Method(epochs=5, batch_size=16))
    for _ in range(2):
        runs.submit(order, table)
    while runs.activity():
        time.sleep(0.1)
    record, second = space.runs.read(2), space.runs.path(2)
    log = (second / LOG).read_text()
    losses = [event["loss"] for event in map(json.loads, log.splitlines()) if event["event"] == "epoch"]
    for name in (MODEL, REPORT):
        (second / name).unlink()

    def interrupt(_, epoch):
        return epoch.epoch == 2 and signal.raise_signal(signal.SIGINT)

    with (
        chdir(space.folder),
        patch("netsharp.cli.progress._Display.epoch_finished", interrupt),
        suppress(SystemExit),
    ):
        main([*record.arguments, "-o", f"runs/2/{MODEL}", "--log", f"runs/2/{LOG}"])
    space.runs.write(2, msgspec.structs.replace(record, status="stopped", scores={}))
    shutil.move(shutil.make_archive("studio", "zip", "studio"), path)
    return {"losses": losses}


def config_model(path):
    samples.run_config()
    shutil.copy("points.model", path)


def config_checkpoint(path):
    listener = Mock(trained=lambda epoch, epochs: epoch.number == 3 and signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        samples.run_config(listener)
    shutil.move("points.model.resume", path)
    return {"losses": [epoch.means["loss"] for epoch in samples.run_config().history]}


def tensors(path):
    """A model with no task, and with inputs and outputs of every type."""
    tensor_models.several().save(path)
    inputs = {name: x.tolist() for name, x in tensor_models.rows(2).items()}
    return {"inputs": inputs, "outputs": {name: y.tolist() for name, y in ns.load(path).run(inputs).items()}}


def sequences(path):
    """Rows that differ in length."""
    ragged_models.model_of(ragged_models.Tagger()).save(path)
    rows = [row.tolist() for row in ragged_models.WORDS]
    return {
        "inputs": rows,
        "outputs": {k: [x.tolist() for x in y] for k, y in ns.load(path).run(rows).items()},
    }


FILTERS = """
    input X auto;
    hidden Masked [330] tanh from X where (s, d) => s != d % 3;
    hidden Tiers [320] tanh from Masked where (s, d) => d == 5 || s == d;
    hidden Blocks [32] tanh from Tiers where (s, d) => s < 40 && s / 20 == d / 16 && s != d;
    output Y auto softmax from Blocks where (s, d) => s % 11 == d && s != 0;
"""
WITH_GELU = ns.nn.Sequential(ns.nn.Linear(3, 4), ns.nn.GELU(), ns.nn.Linear(4, 3))
KINDS_OF_FILE = {
    "table.netsharp": (TABLE_ROWS, trained(samples.train_table)),
    "table.checkpoint.gz": (TABLE_ROWS, stopped(samples.train_table)),
    "photos.netsharp": (PHOTO_ROWS, trained(samples.train_photos)),
    "photos.checkpoint.gz": (PHOTO_ROWS, stopped(samples.train_photos)),
    "regression.checkpoint.gz": (POINT_ROWS, stopped(samples.train_regression)),
    "layers.checkpoint.gz": (POINT_ROWS, stopped(samples.train_layers)),
    "folder.checkpoint.gz": (None, stopped(samples.train_folder)),
    "rare.netsharp": (POINT_ROWS, rare_operations),
    "far-svm.netsharp": (FAR[:4].tolist(), lambda path: ns.SVC(gamma=0.1).fit(FAR, NAMES).save(path)),
    "script.nn": (POINT_ROWS, script),
    "studio.zip": (None, studio),
    "unapplied.model": (None, unapplied),
    "recurrent.model": (None, recurrent),
    "targets.netsharp": fitted(ns.NeuralNetRegressor(SMALL, random_state=0), POINTS, TARGETS),
    "gelu.netsharp": fitted(ns.NeuralNetClassifier(WITH_GELU, random_state=0), POINTS, KINDS),
    "loops.netsharp": fitted(ns.NeuralNetClassifier(SequenceNet(1), random_state=0), POINTS, KINDS),
    "filters.netsharp": fitted(ns.NeuralNetClassifier(FILTERS, random_state=0), POINTS, NAMES),
    "knn.netsharp": fitted(ns.KNeighborsClassifier(3), POINTS, NAMES),
    "knn-regression.netsharp": fitted(ns.KNeighborsRegressor(3, metric="manhattan"), POINTS, TARGETS[:, 0]),
    "rbf-svm.netsharp": fitted(ns.SVC(probability=True, random_state=0), POINTS, NAMES),
    "poly-svm.netsharp": fitted(ns.SVC(kernel="poly", degree=2), POINTS, KINDS),
    "linear-svm.netsharp": fitted(ns.LinearSVC(), POINTS, KINDS == 2),
    "logistic.netsharp": fitted(ns.LogisticRegression(), CUSTOMERS, NAMES),
    "trees.netsharp": fitted(ns.GradientBoostingClassifier(max_iter=3, max_leaf_nodes=4), CUSTOMERS, NAMES),
    "threshold.netsharp": (POINT_ROWS, partial(linear, KINDS == 2, threshold=0.03)),
    "factors.netsharp": (
        POINT_ROWS,
        partial(linear, KINDS * (np.arange(120) < 40), metric="balanced-accuracy"),
    ),
    "intervals.netsharp": (POINT_ROWS, intervals),
    "text.netsharp": (
        repairs(3, 1).drop("hours").to_dicts(),
        lambda path: estimator_of_hours().model.save(path),
    ),
    "alarm.netsharp": (PHOTO_ROWS, with_alarm),
    "encoder.netsharp": ([{"message": x} for x in ODD_TEXTS[:4]], with_encoder),
    "linear.netsharp": fitted(ns.LinearRegression(), CUSTOMERS, TARGETS),
    "units.netsharp": (PRICED_ROWS, lambda path: ns.LinearRegression().fit(PRICED, TARGETS[:, 0]).save(path)),
    "shifts.netsharp": (SHIFT_ROWS, shifts),
    "imported.netsharp": ((np.arange(252).reshape(2, -1) ** 2 % 251).tolist(), imported),
    "function.model": (POINT_ROWS, function),
    **{name: (POINT_ROWS, trainer(kind)) for name, kind in samples.TRAININGS.items()},
    "brainscript.model": (POINT_ROWS, config_model),
    "brainscript.resume": (None, config_checkpoint),
    "config.resume": (None, config_checkpoint),
    "tokens.checkpoint.gz": ([[0, 1, 10]], stopped(samples.train_tokens)),
    "module.checkpoint.gz": (None, stopped_trainer),
    "tensors.netsharp": (None, tensors),
    "sequences.netsharp": (None, sequences),
    "tokens.netsharp": ([[0, 1, 4], [6, 6, 2]], lambda path: tensor_models.classifier().save(path)),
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
@patch("netsharp.frontends.vision._MAPS", (6, 8, 8))
@patch("netsharp.training.recipes.tables.designer.choose_size", lambda *_: Size(2, 8, 12, 16))
def add_missing():
    expected = json.loads((SAVED / "expected.json").read_text())
    for kind, (rows, write) in KINDS_OF_FILE.items():
        if not any(SAVED.glob(f"format-?-{kind}")):
            path = SAVED.absolute() / f"format-{FORMAT_VERSION}-{kind}"
            with TemporaryDirectory() as folder, chdir(folder):
                more = write(file := Path(f"sample{path.suffix}".removesuffix(".gz"))) or {}
                expected[path.name] = (answers_of(file, rows) if rows else {}) | more
                content = file.read_bytes()
            path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    write_json(SAVED / "expected.json", expected)
    known = json.loads(DIGESTS.read_text())
    with TemporaryDirectory() as folder, chdir(folder):
        new = {source: digest_of(source) for source in SOURCES if source not in known}
    write_json(DIGESTS, known | new)


def write_json(path, entries):
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    add_missing()
