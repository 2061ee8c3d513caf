"""The made-up data and runs behind the files in saved/. Checkpoints resume on them, so never change one."""

import gzip
import os
from pathlib import Path

import numpy as np

import netsharp.cntk as C
from netsharp import brainscript
from netsharp.data.photos import as_photos
from netsharp.model.inputs import as_dataset
from netsharp.training import Settings, train

SAVED = Path(__file__).parent / "saved"

# By arithmetic, since NumPy doesn't promise the same random numbers from release to release.
POINTS = (np.arange(360).reshape(120, 3) ** 2 * 37 % 101 / 10).astype(np.float32)
KINDS = (POINTS[:, 0] > 5) * 1 + (POINTS[:, 1] > 5)
PHOTOS = (
    np.arange(120 * 8 * 8 * 3).reshape(120, 8, 8, 3) * 37 % 101 + 60 * KINDS[:, None, None, None]
).astype(np.uint8)
CUSTOMERS = [
    {
        "age": float(age) if n % 7 else None,
        "plan": ["basic", "plus", "family", None][n % 4],
        "town": f"town {n % 19}",
        "member": ["yes", "no"][int(other > 5)],
        "joined": str(np.datetime64("2021-01-01") + 11 * n) if n % 9 else None,
        "serial": 1_700_000_000.25 + n * n % 50,
    }
    for n, (age, other, _) in enumerate(POINTS)
]
NAMES = np.array(["left", "paused", "stayed"])[KINDS]

_CONFIG = """
command = Train ; modelPath = "points.model"
Train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        x = Input {3} ; y = Input {3}
        h = Dropout (BatchNormalizationLayer {} (DenseLayer {6, activation = Tanh} (MeanVarNorm (x))))
        z = LinearLayer {3} (h)
        loss = CrossEntropyWithSoftmax (y, z)
        criterionNodes = (loss) ; outputNodes = (z)
    }
    SGD = { maxEpochs = 4 ; minibatchSize = 20 ; learningRatesPerSample = 0.05*3:0.01 ; dropoutRate = 0.1 }
    reader = {
        readerType = "CNTKTextFormatReader" ; file = "points.ctf"
        input = { x = { dim = 3 ; format = "dense" } ; y = { dim = 3 ; format = "sparse" } }
    }
}
"""


def copied(name):
    """A whole training step makes a long description, so those files are kept compressed."""
    content, path = (SAVED / name).read_bytes(), Path(name.removesuffix(".gz"))
    path.write_bytes(gzip.decompress(content) if name.endswith(".gz") else content)
    return path


def train_table(observer=None, **options):
    data = as_dataset(CUSTOMERS, NAMES, for_training=True)
    return train(data, None, Settings(epochs=12, batch_size=16, learning_rate=0.05, **options), observer)


def train_photos(observer=None, **options):
    return train(as_photos(PHOTOS, NAMES), "cnn", Settings(epochs=6, batch_size=16, **options), observer)


def run_config(listener=None):
    """In the current folder. A run knows its data file by the size and the time."""
    lines = [
        f"|x {a:.1f} {b:.1f} {c:.1f} |y {kind}:1\n" for (a, b, c), kind in zip(POINTS, KINDS, strict=True)
    ]
    Path("points.ctf").write_bytes("".join(lines).encode())
    os.utime("points.ctf", (1_700_000_000, 1_700_000_000))
    Path("points.cntk").write_bytes(_CONFIG.encode())
    return brainscript.run("points.cntk", listener=listener or brainscript.Listener())


class Training:
    """Of layers, with a learner that has moments and a schedule."""

    def __init__(self):
        x, self._y = C.input_variable(3, name="point"), C.input_variable(3)
        hidden = C.layers.Dense(5, C.tanh, name="hidden") >> C.layers.BatchNormalization()
        self.function = z = C.layers.Dense(3, name="scores")(hidden(x / 10))
        rates = C.learning_parameter_schedule([0.5, 0.4, 0.1], epoch_size=360)
        self.trainer = C.Trainer(
            z, C.cross_entropy_with_softmax(z, self._y), C.adam(z.parameters, rates, 0.9)
        )

    def losses(self, steps=4):
        def step():
            self.trainer.train_minibatch({"point": POINTS, self._y: np.eye(3)[KINDS]})
            return self.trainer.previous_minibatch_loss_average

        return [step() for _ in range(steps)]
