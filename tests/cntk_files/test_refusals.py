"""Files that are damaged, absurd or beyond what is supported."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cntk_files import fuzzing
from cntk_files.recording import recorded
from cntk_files.writing import data, dictionary, field, pack, parameter, shape, text, v1_file, v2_file

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.model_files.v2 import read_dictionary

X = data(14, "x", 3)
RELU, SLICE, POOL, PLUS, REDUCE, SPLICE, CROP = 3, 14, 17, 19, 39, 43, 84
COMBINE, BLOCK, ONE_HOT, PAD, TOP = 44, 57, 68, 83, 87


def nested(depth):
    value = b""
    for _ in range(depth):
        value = field(11, field(1, value))
    return field(1, 2) + field(2, field(1, b"inputs") + field(2, value))


def self_containing_block():
    top = read_dictionary(v2_file((3,), (BLOCK, [], {})))
    body = "block_function_composite"
    top["primitive_functions"][0] |= {body: {"root": "0"}, "block_function_op_name": "Loop"}
    top["primitive_functions"][0] |= {f"{body}_arguments_map_{key}": [] for key in ("keys", "values")}
    return dictionary(top)


def chain(count, op, attributes, operands=1):
    uids = ["x", *(f"{number}_Output_0" for number in range(count - 1))]
    return [(op, [uid] * operands, attributes) for uid in uids]


def absurd_files():
    huge_matrix = pack("f", 1) + shape(2**31, 2**31) + b"d" + text("BMAT") + pack("Q", 4) + text("")
    backwards = {"axis": 0, "beginIndex": 0, "endIndex": 0, "sliceStrides": -1}
    pool = {"poolingType": 0, "autoPadding": [True]}
    pad = {"paddingHead": [2**40], "paddingFoot": [0], "paddingMode": 0}
    return [
        (text("BCN", "BVersion") + pack("Q", 14) + text("EVersion") + pack("Q", 2**60), "claims 1,152,"),
        (v1_file(14, ("LearnableParameter", "W", huge_matrix + pack("iQQ", 0, 2**31, 2**31))), "cut short"),
        (v1_file(14, ("InputValue", "x", pack("QQI", 0, 0, 2**32 - 1))), "4,294,967,295 axes"),
        (v1_file(14, data(14, "x", 2**20, 2**20), ("Tanh", "z", b"", "x")), "too large"),
        (v1_file(14, X, ("Tanh", "z" * 10_000, b"", "x")), "has no end"),
        (
            v1_file(14, X, ("Plus", "a", b"", "x", "b"), ("Tanh", "b", b"", "a"), OutputNodes=["b"]),
            "on itself",
        ),
        (v2_file((3,), (PLUS, ["x", "0_Output_0"], {})), "depends on itself"),
        (v2_file((3,), (COMBINE, ["0_Output_0"], {})), "depends on itself"),
        (self_containing_block(), "contains itself"),
        (nested(5000), "not a sound protobuf"),
        (field(1, 2) + field(2, field(2, field(11, field(1, b"") * 4_000_000))), "3,000,000 values"),
        (v2_file((2**40,), (RELU, ["x"], {})), "too large"),
        (v2_file((3,), *chain(60, SPLICE, {"axis": 0}, 2)), "too large"),
        (v2_file((2**27,), *chain(60, RELU, {})), "values in all"),
        (v2_file((2000,), *chain(1000, SLICE, backwards)), "100,000 nodes"),
        (v2_file((2**26,), (SLICE, ["x"], backwards)), "backward slice"),
        (v2_file((2**26,), (TOP, ["x"], {"axis": 0, "numItems": 2**25})), "TopK"),
        (v2_file((3,), (ONE_HOT, ["x"], {"numClass": 2**50})), "too large"),
        (v2_file((4, 4, 1), (POOL, ["x"], pool | {"poolingWindowShape": (2**29, 3)})), "too far"),
        (v2_file((4000, 4000, 1), (POOL, ["x"], pool | {"poolingWindowShape": (3000, 3000)})), "too large"),
        (v2_file((3,), (PAD, ["x"], pad)), "too large"),
        (v2_file((3,), (COMBINE, ["x"] * 1000, {})), "1,000 outputs"),
    ]


@pytest.mark.linux("its cap on memory")
@pytest.mark.slow
def test_absurd_files_are_refused_under_a_cap_on_memory():
    files = absurd_files()
    for number, (content, _) in enumerate(files):
        Path(str(number)).write_bytes(content)
    program = f"""
import resource, netsharp as ns, netsharp.cntk.conversion
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000,) * 2)
for number in range({len(files)}):
    try:
        print(ns.load(str(number)))
    except ns.NetsharpError as error:
        print(error)
"""
    ending = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    for line, (_, message) in zip(ending.stdout.splitlines(), files, strict=True):
        assert message in line


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_file_cut_short_anywhere(version):
    content = recorded()["L.BatchNormalization(map_rank=1)(im)"][version]
    for length in range(8, len(content), 1 if version == "v1" else 3):
        try:
            C.load_model(content[:length])
        except ns.NetsharpError as error:
            assert ("cut short" if version == "v1" else "not a sound CNTK model") in str(error)
        else:
            assert version == "v2" and len(content) - length < 100  # what it lost was optional


@pytest.mark.parametrize(
    ("start", "version", "message"),
    [
        ("C.to_batch", "v2", '"ToBatch"'),
        ("C.relu(C.input_variable", "v2", "FreeDimension"),
        ("C.convolution(P(4, 3, 3, 3), photo)", "v2", "along the channel axis"),
        ("C.convolution(P(3, 2, 1", "v2", "not shared"),
        ("C.Trainer", "state", "without .ckp"),
        ("C.zeros_like", "v1", '"ConstantOp" in the v1 format'),
        ("C.cast(C.cast", "v1", "half precision"),
        ("C.random.normal_like", "v2", "random numbers"),
        ("m - C.reduce_mean", "v2", "mixes the rows"),
        ("C.softmax(P(2, 3))", "v2", "values for each row"),
        ("C.combine(L.Dense", "v2", '3 outputs \\(0 "left", 1 "right", 2\\).*output='),
    ],
)
def test_what_is_not_supported_is_named(start, version, message, saved):
    with pytest.raises(ns.NetsharpError, match=f"^old.model .*{message}"):
        ns.load(saved(start, version))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (v1_file(2, X), "version 2"),
        (v1_file(32, X), "version 32"),
        (v1_file(14, X, ("Mystery", "z", pack("Q", 7), "x")), 'operation "Mystery"'),
        (v1_file(14, X, ("Tanh", "z", b"", "w")), '"w", which is not in it'),
        (v1_file(14, X, ("Tanh", "z", b"", "x", "x")), "2 operands"),
        (v1_file(14, X, ("Tanh", "x", b"", "x")), "one name"),
        (v1_file(14, X, parameter("W", 2, 4), ("Times", "z", pack("Qi", 1, -1), "W", "x")), 'Times "z"'),
        (v1_file(14, X, ("MaxPooling", "z", pack("IIQQQ", 1, 0, 1, 1, 1), "x")), "interleaved"),
        *((v1_file(14, X, (op, "z", b"", "x")), f'"{op}"') for op in ("Input", "Constant", "Block")),
        (v2_file((3, 3), (CROP, ["x", "x"], {"offset": np.ones(2)})), '"offset" is missing or of the wrong'),
        (v2_file((3,), (200, ["x"], {})), "number 200"),
        (v2_file((3,), (REDUCE, ["x"], {"axis": "sequence", "reductionOpName": "Min"})), "along a sequence"),
        (v2_file((3,), (REDUCE, ["x"], {"axis": 0})), '"reductionOpName" is missing'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(content, message):
    with pytest.raises(ns.NetsharpError, match=message):
        C.load_model(content)


def test_weights_that_are_not_numbers():
    op, name, payload = parameter("b", 3)
    end = len(payload) - len(text("EMAT"))
    broken = op, name, payload[: end - 4] + np.float32("nan").tobytes() + payload[end:]
    with pytest.raises(ns.NetsharpError, match=r'"b".*NaN'):
        C.load_model(v1_file(14, X, broken, ("Plus", "z", b"", "x", "b")))


def test_a_model_is_not_taken_for_a_script(saved):
    with pytest.raises(ns.NetsharpError, match=r"is a CNTK model.*load_model"):
        ns.NeuralNetClassifier(saved("classifier")).fit(np.eye(3), [0, 1, 2])


def test_a_deep_network_needs_no_recursion():
    assert ns.load(written(v2_file((3,), *chain(3000, RELU, {})))).schema.feature_count == 3


def written(content):
    Path("file").write_bytes(content)
    return "file"


@pytest.mark.parametrize("version", fuzzing.MUTATIONS)
@pytest.mark.slow
def test_a_mutated_file_is_refused_or_runs(version):
    rng, seeds = random.Random(0), fuzzing.seeds(version)
    loaded = [fuzzing.check(fuzzing.MUTATIONS[version](seed, seeds, rng)) for seed in seeds * 5]
    assert 0.02 < np.mean(loaded) < 0.6
