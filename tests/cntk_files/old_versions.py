"""v1 files as BrainScript and NDL wrote them in 2016 and 2017, which CNTK 2.7 reads but cannot write."""

from cntk_files.writing import data, matrix, pack, parameter, shape, text, v1_file
from cntk_programs import numbers


def _windows(version, kernel, maps, strides, padded, kind=0):
    flags = pack("Q?", 1, True) + pack("Q" + "?" * len(padded), len(padded), *padded)
    sizes = shape(*kernel) + shape(maps) + shape(*strides)
    later = pack("?", False) * (version >= 9) + shape(0) * (version >= 20)
    return sizes + flags + shape(0) + shape(0) + pack("iiQ", kind, 1, 0) + later


def _convolutional(version):
    """A kernel and a dense layer's weights as matrices, and the plain kinds of pooling."""
    if version < 5:
        convolution = pack("QQQQII?Q", 3, 2, 1, 1, 4, 1, True, 0)
    else:
        convolution = _windows(version, (3, 2, 1), 4, (1, 1, 1), [True]) + pack("?", True)
        convolution += shape(1) * (version >= 18)
    if version < 6:
        norm = pack("ii??diQd?", 0x10004, 0x10004, True, True, 5000, 1, 10, 1e-3, True)
    else:
        norm = pack("?ddi?d?" if version == 19 else "?ddiQd?", True, 5000, 0, 1, 10, 1e-3, True)
    statistics = [parameter(name, 4, 1, rate=0) for name in ("mean", "variance")]
    statistics += [parameter("count", 1, rate=0)] * (version >= 19)
    return v1_file(
        version,
        data(version, "im", 6, 5, 2),
        parameter("kernel", 4, 12),
        ("Convolution", "convolved", convolution, "kernel", "im"),
        parameter("scale", 4, 1),
        parameter("bias", 4, 1),
        *statistics,
        ("BatchNormalization", "normal", norm, "convolved", "scale", "bias", *[x[1] for x in statistics]),
        ("MaxPooling", "largest", pack("IIQQQ", 2, 1, 3, 2, 1), "normal"),
        ("AveragePooling", "pooled", pack("IIQQQ", 2, 1, 2, 1, 1), "largest"),
        ("Dropout", "kept", pack("QQ", 1, 0) * (version >= 16), "pooled"),
        parameter("W", 3, 16),
        ("Times", "z", pack("Q", 1) + pack("i", -1) * (version >= 12), "W", "kept"),
    )


def _normalised(version):
    """What SimpleNetworkBuilder begins with, and the nodes whose settings grew with the versions."""
    slice_ = pack("i", 1) * (version >= 22) + pack("qqi", 1, 2, 1)
    return v1_file(
        version,
        data(version, "x", 3),
        ("Mean", "mean", pack("?", True) + matrix(numbers((3,), 1)), "x"),
        ("InvStdDev", "inverse", pack("?", True) + matrix(numbers((3,), 2) ** 2), "x"),
        ("PerDimMeanVarNormalization", "normal", b"", "x", "mean", "inverse"),
        ("Slice", "part", slice_, "normal"),
        ("ReduceElements", "most", pack("i", 1) + text("Max") + pack("?", True) * (version >= 24), "normal"),
        ("SumColumnElements", "sum", b"", "normal"),
        ("RowStack", "stacked", pack("i", 1), "part", "most", "sum"),
        ("Reshape", "square", pack("ii", 1, 0) + shape(2, 0), "stacked"),
        ("TransposeDimensions", "turned", pack("ii", 1, 2), "square"),
        ("LogSoftmax", "z", b"", "turned"),
    )


def _response_norm(version):
    """Settings for fewer axes than the input has."""
    return v1_file(
        version,
        data(version, "photo", 7, 6, 3),
        ("Reshape", "split", pack("ii", 3, 4) + shape(0, 1), "photo"),
        parameter("kernel", 1, 1, 3, 1),
        ("Convolution", "sums", _windows(version, (1, 1, 3), 1, (1,), [True]) + b"\0", "kernel", "split"),
        ("Pooling", "z", _windows(version, (3, 3), 1, (2,), [True], kind=1), "sums"),
    )


def _judged(op):
    """The loss is not an end of the graph, and the labels come first."""
    return v1_file(
        14,
        data(14, "x", 3),
        data(14, "y", 3),
        ("Sigmoid", "p", b"", "x"),
        ("Hardmax", "labels", b"", "y"),
        (op, "loss", b"", "labels", "p"),
        ("Negate", "z", b"", "loss"),
    )


OLD_FILES = dict(
    [(f"convolutional, version {v}", _convolutional(v)) for v in (3, 4, 5, 6, 8, 10, 13, 16, 17, 18, 19, 20)]
    + [(f"normalised, version {v}", _normalised(v)) for v in (3, 14, 22, 24)]
    + [("response norm", _response_norm(14))]
    + [(op, _judged(op)) for op in ("SquareError", "CrossEntropyWithSoftmax", "ErrorPrediction", "Logistic")]
)
