"""Has CNTK 2.7 save small models in both of its formats, so this file keeps to Python 3.6.

    PYTHONPATH=tests python -m cntk_files.recording

saved_by_cntk.zip has one JSON member: for each expression its value, and its files in base 64. It also has
the values that CNTK computes from the files of old_versions.py.
"""

import base64
import functools
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import cntk_programs
import numpy as np
from cntk_files.old_versions import OLD_FILES
from cntk_programs import numbers
from scipy.sparse import csr_matrix

ARCHIVE = Path(__file__).with_name("saved_by_cntk.zip")
INPUTS = dict(cntk_programs.INPUTS, photo=(3, 6, 7), big=(2, 12, 12), boxes=(2, 4))

MORE = """
C.clip(m, -0.5, C.abs(x))
C.clip(x, 0, np.inf)
C.less_equal(x, 0) + C.equal(C.floor(x), 0) * 2 + C.greater(x, y) * 4
C.hard_sigmoid(x, 0.3, 0.4) + C.elu(x, 0.5) + C.sum(x, y, x)
C.zeros_like(m) + x
C.eye_like(P(2, 3), sparse_output=False) + x
C.cast(x, np.float32) * C.straight_through_impl(y)
C.reconcile_dynamic_axes(P(2), x) + o
C.dropout(x, 0.5)
C.assign(P(3), P(3) * 2) + x
C.per_dim_mean_variance_normalize(x, np.float32([1, 2, 3]), np.float32([3, 2, 1]))
C.mean_variance_normalization(im, use_stats_across_channels=False, do_variance_scaling=True)
C.image_scaler(photo, 2.0, [1.0, 2.0, 3.0])
C.depth_to_space(C.splice(im, im * 2, axis=0), 2)
C.space_to_depth(big, 2)
C.reduce_max(im, axis=[1, 2], keepdims=False)
C.argmax(im, axis=1)
C.squeeze(im[0, 1], 1)
C.swapaxes(im, 0, -1)
C.transpose(cube, (2, 0, 3, 1))
C.slice(im, -1, -3, -1)
C.reshape(im, (2, -1), 2)
C.one_hot(C.floor(C.abs(m)), 3, axis=1)
C.times(C.one_hot(C.floor(C.abs(o)), 3, sparse_output=True), P(3, 2))
C.gather(P(3), C.floor(C.abs(m)))
C.times(o, P(1))
C.crop_manual(big, im, 2, 3)
C.crop_automatic(L.ConvolutionTranspose2D(4, 2, strides=2)(L.MaxPooling((2, 2), 2)(big)), big)
C.crop_automatic(big * 2, L.Convolution2D((5, 3), 2)(C.relu(big)))
C.crop_automatic_with_ancestors(big, L.Convolution2D(3, 2)(im), big, im)
C.roipooling(big, C.abs(boxes) * 3 + np.float32([0, 0, 6, 4]), C.MAX_POOLING, (2, 3), 1.0)
C.roipooling(big, C.abs(boxes) * 7 + np.float32([0, 0, 16, 14]), C.MAX_POOLING, (3, 2), 0.5)
C.convolution(P(1, 2, 2), C.reshape(plane, (1, 5, 6)), auto_padding=[False])
C.convolution(P(4, 2, 2, 2), im, strides=(2, 1, 1))
C.convolution(P(4, 3, 3), plane, reduction_rank=0, auto_padding=[True])
C.convolution_transpose(P(2, 3, 2, 3), im, auto_padding=[False])
L.ConvolutionTranspose2D(3, 3, strides=2, pad=True)(im)
L.ConvolutionTranspose1D(3, 2, strides=2)(plane)
L.Convolution2D(1, 3, strides=3, pad=True)(im)
C.convolution(P(4, 2, 3, 3), big, (1, 2), auto_padding=[False]), [1, 2, 0], [2, 0, 0]
C.pooling(big, C.MAX_POOLING, (3, 3), (2, 2)), [1], [2]
C.pooling(big, C.AVG_POOLING, (3, 3), (2, 2)), [2], [1]
C.pooling(photo, C.MAX_POOLING, (2, 2, 2), (1, 2, 2))
C.pooling(big, C.AVG_POOLING, (3, 3), (2, 2), ceil_out_dim=True, include_pad=True)
C.pooling(big, C.MAX_POOLING, (5, 5), (5, 2), [True], ceil_out_dim=True)
C.convolution(P(4, 3, 3, 3), photo, strides=(3, 1, 1))
C.convolution_transpose(P(2, 3, 2, 3), im)
L.BatchNormalization(map_rank=1)(im)
L.BatchNormalization(epsilon=0.1)(m)
L.BatchNormalization(map_rank=1, blend_time_constant=10)(x)
L.BatchNormalization(map_rank=1, epsilon=1e-9, use_cntk_engine=False)(im / 100)
L.Stabilizer()(x)
L.Dense(2)(C.input_variable(3, is_sparse=True, name="x"))
L.Dense(2)(C.sequence.input_variable(3, name="x"))
C.times(C.input_variable(3, np.float64, name="x"), C.parameter((3, 2), dtype=np.float64))
C.cast(C.cast(x, np.float16) * C.parameter(3, dtype=np.float16), np.float32) / 100
""".strip().splitlines()
"""Two lists after an expression are its lower and upper pads, in the file's order."""

NOT_EVALUATED = """
classifier(x, y)
C.Trainer(*checkpointed(x, y))
C.cross_entropy_with_softmax(L.Dense(3, name="z")(x), y)
(lambda z: C.combine(z, C.reduce_sum(C.square(z - y))))(L.Dense(3, name="z")(x))
C.combine(L.Dense(2, name="left")(x), L.Dense(1, C.sigmoid, name="right")(x), C.tanh(x))
L.Dense(3, C.softmax)(photo)
L.Dense(3)(photo)
C.softmax(L.Dense(3)(x), axis=0)
L.Convolution2D(3, 2, dilation=2)(im)
C.random.normal_like(x, 5, 2) + C.random.uniform_like(x, -1, 3) + C.random.bernoulli_like(x, 0.25)
C.random.gumbel((3,), loc=1, scale=2) + x
L.Recurrence(L.GRU(2))(C.sequence.input_variable(3))
C.sequence.reduce_sum(C.sequence.input_variable(3))
C.convolution(P(4, 3, 3, 3), photo)
C.sequence.last(C.sequence.input_variable(3))
C.to_batch(C.unpack_batch(x))
C.relu(C.input_variable((3, C.FreeDimension, C.FreeDimension)))
C.convolution(P(3, 2, 1, 3, 5), C.reshape(plane[:, :5], (1, 5, 5)), sharing=[True, False, True])
""".strip().splitlines()
"""For tests of their own."""

EVALUATED = cntk_programs.EXPRESSIONS + cntk_programs.WITHOUT_GRADIENTS + MORE


@functools.lru_cache(2)
def recorded(path=ARCHIVE):
    """By expression: "value" and "shape" if it was evaluated, and the files "v2" and perhaps "v1"."""
    with zipfile.ZipFile(str(path)) as archive:
        results = json.loads(archive.read("models.json"))
    for result in results.values():
        result.update({key: base64.b64decode(text) for key, text in result.items() if isinstance(text, str)})
    return results


def write_archive(path, results):
    with zipfile.ZipFile(str(path), "w", zipfile.ZIP_LZMA) as archive:
        text = json.dumps(results, default=lambda content: base64.b64encode(content).decode())
        archive.writestr("models.json", text)


def data_for(x):
    return numbers((4, *x.shape), sorted(INPUTS).index(x.name))


def helpers(C):
    def classifier(x, y):
        z = C.layers.Dense(3, name="z")(C.layers.Dense(4, C.tanh, name="hidden")(x))
        return C.combine(C.cross_entropy_with_softmax(z, y), C.classification_error(z, y), z)

    def checkpointed(x, y):
        loss, error, z = (output.owner for output in classifier(x, y).outputs)
        return z, (loss, error), [C.sgd(z.parameters, 0.1)]

    return dict(locals(), L=C.layers, np=np, P=lambda *shape: C.parameter(shape))


def with_pads(content, lower, upper):
    """C# and BrainScript can ask for these, and Python cannot."""
    for key, sizes in [(b"lowerPad", lower), (b"upperPad", upper)]:
        start = content.index(bytes([10, len(sizes)] + [0] * len(sizes)), content.index(key)) + 2
        content = content[:start] + bytes(sizes) + content[start + len(sizes) :]
    return content


def as_fed(x, data):
    if x.is_sparse:
        return csr_matrix(data)
    return list(data[:, None]) if len(x.dynamic_axes) > 1 else data.astype(x.dtype)


def evaluated(z):
    at = {x: as_fed(x, data_for(x)) for x in z.arguments}
    value = np.asarray(z.eval(at) if at else z.eval(), np.float64)
    order = {"arguments": [x.name for x in z.arguments], "parameters": [x.shape for x in z.parameters]}
    return dict(order, shape=z.shape, value=[float(format(number, ".7g")) for number in value.flat])


def record_old(C, content, path):
    Path(path).write_bytes(content)
    (z,) = (y for y in C.load_model(path).outputs if y.name == "z")
    return dict(evaluated(C.combine(z)), v1=content)


def record(C, source, path):
    inputs = {name: C.input_variable(shape, name=name) for name, shape in INPUTS.items()}
    z, result = eval(source, dict(inputs, **helpers(C))), {}
    if isinstance(z, C.Trainer):
        z.save_checkpoint(path)
        return {"v2": Path(path).read_bytes(), "state": Path(path + ".ckp").read_bytes()}
    z, *pads = z if isinstance(z, tuple) else [z]
    statistics = [x for x in z.constants if x.name.startswith("aggregate")]
    for salt, x in enumerate(list(z.parameters) + statistics):
        value = numbers(x.shape, 20 + salt) / 2
        value = value**2 / (1e4 if "1e-9" in source else 1) if x in statistics else value
        x.value = np.asarray(value, x.dtype)
    z.save(path)
    if pads:
        Path(path).write_bytes(with_pads(Path(path).read_bytes(), *pads))
        z = C.load_model(path)
    result["v2"] = Path(path).read_bytes()
    if source in EVALUATED:
        result.update(evaluated(z))
    try:
        C.debugging.save_as_legacy_model(z, path)
        result["v1"] = Path(path).read_bytes()
    except (RuntimeError, ValueError) as error:
        print("only v2:", source, str(error)[:100], file=sys.stderr)
    return result


if __name__ == "__main__":
    import cntk

    with tempfile.TemporaryDirectory() as folder:
        results = {source: record(cntk, source, folder + "/model") for source in EVALUATED + NOT_EVALUATED}
        results.update({name: record_old(cntk, old, folder + "/model") for name, old in OLD_FILES.items()})
    write_archive(ARCHIVE, results)
