"""Damages ONNX files at random. Each must be refused with a message, or open and run, and quickly.

PYTHONPATH=tests python -m onnx_files.fuzzing SECONDS SEED [FILE.onnx...]
"""

import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx_files.writing import DENSE, KERAS_LOOP, LOGISTIC, TAGGER, model_of

import netsharp as ns
from netsharp.backends.reference import evaluate
from netsharp.frontends.onnx.lowering import RULES
from netsharp.frontends.onnx.network import made_up_rows

IMAGES = """(float[N,2,6,6] x) => (float[N,M] y)
<float[4] scales = {1, 1, 2, 2}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1},
 int64[1] one = {1}, int64[1] far = {9}> {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2], group = 2>(x, w_4x1x3x3, b_4)
    b = ConvTranspose<strides = [2, 2]>(a, w_4x2x2x2)
    c = Resize<mode = "linear">(b, , scales)
    d = Pad<mode = "reflect">(c, pads)
    e = MaxPool<kernel_shape = [2, 2], dilations = [1, 2]>(d)
    f = Slice(e, one, far, one)
    y = Flatten(f)
}"""
NUMBERS = [0, 1, -1, 2, 3, -3, 7, 64, 10**4, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
KINDS = [kind for kind in RULES if "." not in kind]


def seeds():
    return [model_of(text).SerializeToString() for text in (DENSE, KERAS_LOOP, LOGISTIC, TAGGER, IMAGES)]


def graphs_in(graph):
    bodies = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
    return [graph, *(inner for body in bodies for inner in graphs_in(body))]


def damaged(content, rng):
    if rng.random() < 0.2:
        data = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(min(len(data), rng.choice([600, 10**9])))] = rng.randrange(256)
        return bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])
    model = onnx.ModelProto.FromString(content)
    for _ in range(rng.randint(1, 2)):
        with suppress(IndexError, ValueError):  # the part to change may be missing
            change(rng.choice(graphs_in(model.graph)), rng)
    return model.SerializeToString()


def change(graph, rng):
    node, number = rng.choice(graph.node), rng.choice(NUMBERS)
    names = [
        "",
        *(x.name for x in (*graph.input, *graph.initializer)),
        *(y for x in graph.node for y in x.output),
    ]

    def put(values, value):
        values[rng.randrange(len(values))] = value

    match rng.randrange(10):
        case 0 | 1:
            node.op_type = rng.choice(KINDS)
            del node.attribute[: rng.choice([0, 99])]
        case 2:
            put(node.input, rng.choice(names))
        case 3:
            node.input.append(rng.choice(names)) if rng.random() < 0.5 else node.input.pop()
        case 4 | 5:
            attribute = rng.choice(node.attribute)
            attribute.i, attribute.f = number, rng.choice([number, np.nan, np.inf])
            put(attribute.ints, number)
        case 6 | 7:
            tensors = [*graph.initializer, *(x.t for y in graph.node for x in y.attribute if x.HasField("t"))]
            tensor = rng.choice([x for x in tensors if np.prod(x.dims) < 9])
            array = onnx.numpy_helper.to_array(tensor).copy()
            put(array.reshape(-1), np.array(number).astype(array.dtype))
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        case 8:
            rng.choice(rng.choice(graph.input).type.tensor_type.shape.dim).dim_value = number
        case 9:
            rng.choice(graph.output).name = rng.choice(names)


def tried(path):
    """Whether the file opens. Its graph is then run, if it is small."""
    try:
        model = ns.load(path)
        program = model.predictor.program
        ns.info(model)
        if sum(abs(np.prod(x.shape, dtype=float)) for x in ns.graph.walk(program.roots)) < 1e6:
            evaluate(program.roots, model.predictor.arrays | made_up_rows(program.inputs, 2))
    except ns.NetsharpError:
        return False
    return True


if __name__ == "__main__":
    rng, deadline = random.Random(sys.argv[2]), time.process_time() + float(sys.argv[1])
    originals, outcomes = [onnx.load(x).SerializeToString() for x in sys.argv[3:]] or seeds(), []
    folder = Path(tempfile.mkdtemp())
    while (started := time.process_time()) < deadline:
        (path := folder / "case.onnx").write_bytes(damaged(rng.choice(originals), rng))
        try:
            outcomes.append(tried(path))
            assert time.process_time() - started < 3, "it is slow"
        except Exception as error:
            print(path.rename(folder / f"{started}.onnx"), repr(error)[:200], flush=True)
    print(f"{len(outcomes):,} files, of which {sum(outcomes):,} opened")
