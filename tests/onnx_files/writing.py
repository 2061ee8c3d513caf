"""Small ONNX files, written as text, and what ONNX Runtime makes of them."""

import re

import numpy as np
import onnx
import onnxruntime

HEAD = '<ir_version: 9, opset_import: ["" : {}, "ai.onnx.ml" : 2, "local" : 1]>'
DENSE = """(float[N,4] x) => (float[N,3] y) {
    h = Gemm<transB = 1>(x, w_5x4, b_5)
    r = Relu(h)
    z = MatMul(r, w_5x3)
    y = Softmax(z)
}"""
LOGISTIC = """(float[N,2] X) => (string[N] label, float[N,3] shares) {
    s = ai.onnx.ml.Scaler<offset = [1.0, -1.0], scale = [0.5, 2.0]>(X)
    label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["cat", "dog", "eel"],
        post_transform = "SOFTMAX",
        coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.1, 0.2, 0.3]>(s)
    shares = ai.onnx.ml.Normalizer<norm = "L1">(p)
}"""
TAGGER = """(int64[batch,steps] tokens) => (float[batch,steps,3] tags) {
    e = Gather(table_9x4, tokens)
    t = Transpose<perm = [1, 0, 2]>(e)
    o = LSTM<hidden_size = 2, direction = "bidirectional">(t, w_2x8x4, r_2x8x2, b_2x16)
    p = Transpose<perm = [2, 0, 1, 3]>(o)
    shape = Constant<value_ints = [0, 0, -1]>()
    f = Reshape(p, shape)
    tags = MatMul(f, w_4x3)
}"""
KERAS_LOOP = """(float[N,5,3] x) => (float[5,N,2] y, float[N,2] last)
<int64 most = {9}, bool go = {1}, int32 zero = {0}, int32 one = {1}, int32 five = {5}, int64[1] two = {2}> {
    t = Transpose<perm = [1, 0, 2]>(x)
    rows = Shape<end = 1>(x)
    shape = Concat<axis = 0>(rows, two)
    start = ConstantOfShape(shape)
    count, last, same, y = Loop(most, go, zero, start, r_2x2) <body = step
        (int64 i, bool c, int32 n, float[N,2] h, float[2,2] r) => (bool more, int32 m, float[N,2] new,
        float[2,2] kept, float[N,2] out) {
            item = Gather(t, n)
            a = MatMul(item, w_3x2)
            b = MatMul(h, r)
            s = Add(a, b)
            new = Tanh(s)
            out = Identity(new)
            kept = Identity(r)
            m = Add(n, one)
            more = Less(m, five)
        }>
}"""


def model_of(text, opset=18):
    """A name such as `w_5x4` stands for random weights of that shape."""
    model, rng = onnx.parser.parse_model(f"{HEAD.format(opset)} net {text}"), np.random.default_rng(0)
    for name in dict.fromkeys(re.findall(r"\b[a-z]+_\d+(?:x\d+)*\b", text)):
        shape = [int(size) for size in name.partition("_")[2].split("x")]
        array = rng.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def written(text, path, opset=18):
    path.write_bytes(model_of(text, opset).SerializeToString())
    return path


def reals(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def in_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip([y.name for y in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_same(found, wanted):
    assert list(found) == list(wanted)
    for name, y in wanted.items():
        assert found[name].shape == y.shape
        if y.dtype.kind == "f":
            np.testing.assert_allclose(found[name], y, 1e-4, 1e-5)
        else:
            np.testing.assert_array_equal(found[name], y)
