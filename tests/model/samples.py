"""The made-up data and runs behind the files in saved/. Checkpoints resume on them, so never change one."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import sparse

import netsharp.cntk as C
from netsharp import Trainer, brainscript, nn
from netsharp.cntk.networks import maker_for
from netsharp.data.photos import as_photos, find_photos
from netsharp.model.inputs import as_dataset
from netsharp.training import Settings, train
from netsharp.training.checkpoint import resumed_schema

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
        "joined": str(np.datetime64("2021-01-01") + np.timedelta64(11 * n, "D")) if n % 9 else None,
        "serial": 1_700_000_000.25 + n * n % 50,
    }
    for n, (age, other, _) in enumerate(POINTS)
]
NAMES = np.array(["left", "paused", "stayed"])[KINDS]
TARGETS = np.stack([POINTS.sum(1), POINTS[:, 0] * 100 - 3000], 1)
SMALL = "input X auto; hidden H [4] tanh from X all; output Y auto linear from H all;"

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
    earlier = resumed_schema(options.get("checkpoint"), options.get("resume", False))
    data = as_dataset(CUSTOMERS, NAMES, for_training=True, earlier=earlier)
    return train(data, None, Settings(epochs=12, batch_size=16, learning_rate=0.05, **options), observer)


def train_photos(observer=None, **options):
    return train(as_photos(PHOTOS, NAMES), "cnn", Settings(epochs=6, batch_size=16, **options), observer)


def train_regression(observer=None, **options):
    """On sparse rows with weights of their own, and at a rate that falls."""
    rates = {"learning_rate": 0.05, "rate_reduction_ratio": 0.5, "rate_reduction_epochs": 1}
    settings = Settings(epochs=5, batch_size=16, optimizer="sgd", momentum=0.5, **rates, **options)
    data = as_dataset(sparse.csr_array(POINTS * (POINTS > 3)), TARGETS)
    return train(data, SMALL, settings, observer, sample_weight=KINDS + 0.5)


def train_layers(observer=None, **options):
    """With validation rows of the user's own."""
    parts = C.layers
    net = maker_for([parts.Dense(4, C.relu), parts.BatchNormalization(), parts.Dropout(0.2), parts.Dense(1)])
    settings = Settings(epochs=5, batch_size=16, class_weight={True: 2, False: 0.5}, seed=3, **options)
    data, held_out = (as_dataset(POINTS[rows], KINDS[rows] == 1) for rows in (slice(90), slice(90, None)))
    return train(data, net, settings, observer, validation=held_out)


def train_folder(observer=None, **options):
    """On files, in the current folder."""
    for number, (photo, name) in enumerate(zip(PHOTOS, NAMES, strict=True)):
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(f"photos/{name}/{number}.bmp")
    settings = Settings(epochs=5, batch_size=16, image_size=4, **options)
    return train(find_photos("photos", labelled=True), SMALL.replace("linear", "softmax"), settings, observer)


def _token_module():
    module = nn.Sequential(nn.Embedding(11, 2), nn.Flatten(), nn.Dropout(0.1), nn.Linear(6, 3))
    shapes = {name: array.shape for name, array in module.state_dict().items()}
    module.load_state_dict({name: np.resize(POINTS / 10 - 0.5, shape) for name, shape in shapes.items()})
    return module


def train_tokens(observer=None, **options):
    """A module, on integers that index a table."""
    data = as_dataset(POINTS.astype(int), NAMES, tensors=True)
    return train(data, _token_module(), Settings(epochs=5, batch_size=16, **options), observer)


def fit_trainer(**options):
    """The same module under `ns.Trainer`. Gives each epoch's loss."""
    module = _token_module()
    with Trainer(module, nn.CrossEntropyLoss(), nn.optim.AdamW(module.parameters(), lr=0.05)) as trainer:
        return trainer.fit(POINTS.astype(int), KINDS, epochs=4, batch_size=16, **options)


RUNS = {
    "table": train_table,
    "photos": train_photos,
    "regression": train_regression,
    "layers": train_layers,
    "folder": train_folder,
    "tokens": train_tokens,
}


def run_config(listener=None):
    """In the current folder."""
    lines = [
        f"|x {a:.1f} {b:.1f} {c:.1f} |y {kind}:1\n" for (a, b, c), kind in zip(POINTS, KINDS, strict=True)
    ]
    Path("points.ctf").write_bytes("".join(lines).encode())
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


class EveryLearner(Training):
    """Each parameter has a learner of another kind."""

    def __init__(self):
        x, self._y = C.input_variable(3, name="point"), C.input_variable(3)
        layers = [C.layers.Dense(3, C.tanh, name=f"layer{n}") for n in range(4)]
        self.function = z = C.layers.Sequential(layers)(x / 10)
        kinds = [
            partial(C.momentum_sgd, momentum=0.9),
            partial(C.nesterov, momentum=0.8),
            partial(C.adam, momentum=0.9, adamax=True),
            partial(C.fsadagrad, momentum=0.9),
            partial(C.rmsprop, gamma=0.9, inc=1.2, dec=0.7, max=10, min=0.1),
            C.adagrad,
            C.adadelta,
            C.sgd,
        ]
        parameters = [getattr(layer, name) for layer in layers for name in ("W", "b")]
        learners = [kind([x], 0.1) for kind, x in zip(kinds, parameters, strict=True)]
        self.trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, self._y), learners)


TRAININGS = {"trainer.checkpoint": Training, "learners.checkpoint.gz": EveryLearner}
