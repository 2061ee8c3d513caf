"""Models of named tensors as ONNX and as machine code."""

import ctypes
import json
import struct
import subprocess
from math import prod

import numpy as np
import onnx
import onnxruntime
import pytest
from dotnet_projects import Project
from exports.native_cases import LIBRARY
from tensor_models import assert_outputs, classifier, probabilities_of, rows, several, table_with_ids

from netsharp.model.export.native.interface import Fault

MISTAKES = [{"tokens": [[0, 7, 0]]}, {"tokens": [[0, 0, -1]]}, {"int": [3]}, {"unused": [[np.nan]]}]


def typed(model, given):
    return [np.array(given[x.name], x.dtype) for x in model.schema.inputs]


def session_of(model, path):
    lines = model.export(path)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path), lines


def test_onnx_has_named_typed_inputs_and_outputs(tmp_path):
    session, lines = session_of(model := several(), tmp_path / "model.onnx")
    assert 'The input "tokens" is the input "tokens_input"' in lines  # an output has its name
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()][:3] == [
        ("sensor window", "tensor(float)", ["N", 5, 2]),
        ("tokens_input", "tensor(int32)", ["N", 3]),
        ("int", "tensor(int32)", ["N"]),
    ]

    def run(given):
        feeds = dict(zip((x.name for x in session.get_inputs()), typed(model, given), strict=True))
        return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds), strict=True))

    assert_outputs(run(rows(9)), rows(9))
    for mistake in MISTAKES:
        with pytest.raises(Exception, match="refuse an index outside its table"):
            run(rows(1) | mistake)


def test_onnx_gives_a_classifiers_labels(tmp_path):
    session, X = session_of(classifier(), tmp_path / "model.onnx")[0], rows(5)["tokens"]
    labels, probabilities = session.run(None, {"input": X.astype(np.int32)})
    np.testing.assert_allclose(probabilities, probabilities_of(X), atol=1e-6)
    assert labels.tolist() == ["abcd"[at] for at in probabilities_of(X).argmax(1)]


def test_a_library_takes_and_fills_typed_arrays(tmp_path):
    (model := several()).export(path := tmp_path / f"net{LIBRARY}")
    library = ctypes.CDLL(path)

    def predict(given):
        outputs = {y.name: np.zeros((1, *y.shape), y.dtype) for y in model.schema.outputs}
        arrays = [*typed(model, given), *outputs.values(), np.full(library.net_scratch_bytes(), 255, "u1")]
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in arrays]
        return library.net_predict(*pointers, ctypes.c_size_t(len(arrays[-1]))), outputs

    given = {name: x[2:] for name, x in rows(3).items()}
    status, outputs = predict(given)
    assert status == 0
    assert_outputs(outputs, given)
    assert [predict(given | mistake)[0] for mistake in MISTAKES] == [Fault.BAD_INPUT] * len(MISTAKES)


def test_exports_check_the_ids_among_a_tables_numbers(tmp_path):
    session = session_of(model := table_with_ids(), tmp_path / "model.onnx")[0]
    assert session.run(None, {"input": np.array([[3, 1000.5]])})[0].tolist() == [9.5]
    with pytest.raises(Exception, match="refuse an index outside its table"):
        session.run(None, {"input": np.array([[7, 1000.5]])})

    model.export(path := tmp_path / f"ids{LIBRARY}")
    library, answer = ctypes.CDLL(path), ctypes.c_float()
    scratch = ctypes.create_string_buffer(library.ids_scratch_bytes())
    for index, status in ((7, Fault.BAD_INPUT), (3, 0)):
        row = struct.pack("@fd", index, 1000.5)
        assert (
            library.ids_predict(row, ctypes.byref(answer), scratch, ctypes.c_size_t(len(scratch))) == status
        )
    assert answer.value == 9.5


def stored(model, given):
    """One row's inputs, and zeros for its outputs, in the order of the parameters."""
    return [*typed(model, given), *(np.zeros((1, *y.shape), y.dtype) for y in model.schema.outputs)]


def assert_printed(model, given, printed):
    """The bytes are the outputs of a sound row, and then its status and that of each mistake."""
    found = {}
    for y in model.schema.outputs:
        found[y.name] = np.frombuffer(printed, y.dtype, prod(y.shape)).reshape(1, *y.shape)
        printed = printed[found[y.name].nbytes :]
    assert_outputs(found, given)
    assert np.frombuffer(printed, "<i4").tolist() == [0] + [Fault.BAD_INPUT] * len(MISTAKES)


@pytest.mark.linux("its compilers and emulators")
@pytest.mark.parametrize(
    ("target", "system", "emulator"),
    [
        ("pi64", "aarch64-linux-gnu", "qemu-aarch64"),
        ("pi32", "arm-linux-gnueabihf", "qemu-arm"),
        ("pi32-neon", "arm-linux-gnueabihf", "qemu-arm"),
    ],
)
def test_arm_takes_and_fills_typed_arrays(tmp_path, need, target, system, emulator):
    need(f"{system}-gcc", emulator)
    (model := several()).export(tmp_path / "net.o", target)
    given, calls = {name: x[2:] for name, x in rows(3).items()}, []
    for number, mistake in enumerate([{}, *MISTAKES]):
        arrays = [str(list(x.tobytes()))[1:-1] for x in stored(model, given | mistake)]
        calls += ["{", *(f"_Alignas(4) unsigned char a{at}[] = {{{x}}};" for at, x in enumerate(arrays))]
        passed = "".join(f"(void *)a{at}, " for at in range(len(arrays)))
        calls += [f"statuses[{number}] = net_predict({passed}scratch, sizeof scratch);"]
        calls += [f"fwrite(a{at}, sizeof a{at}, 1, stdout);" for at in range(5, len(arrays)) if not mistake]
        calls += ["}"]
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        char scratch[NET_SCRATCH_BYTES];
        int32_t statuses[{1 + len(MISTAKES)}];
        int main(void) {{ {" ".join(calls)} fwrite(statuses, sizeof statuses, 1, stdout); }}
    """)
    subprocess.run([f"{system}-gcc", "-static", "main.c", "net.o", "-o", "main"], cwd=tmp_path, check=True)
    assert_printed(model, given, subprocess.check_output([emulator, tmp_path / "main"]))


NODE = """
const fs = require("fs");
const model = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("net.wasm"))).exports;
const start = model.memory.grow(1) * 65536, memory = new Uint8Array(model.memory.buffer);
const statuses = JSON.parse(process.argv[1]).map((arrays, number) => {
  const places = arrays.map((bytes, n) => (memory.set(bytes, start + 256 * n), start + 256 * n));
  const status = model.net_predict(...places, start + 4096, model.net_scratch_bytes());
  if (!number) for (let n = 5; n < arrays.length; n++) fs.writeSync(1, memory, places[n], arrays[n].length);
  return status;
});
fs.writeSync(1, Int32Array.from(statuses));
"""


@pytest.mark.linux("Node")
def test_webassembly_takes_and_fills_typed_arrays(tmp_path, need):
    need("node")
    (model := several()).export(tmp_path / "net.wasm")
    given = {name: x[2:] for name, x in rows(3).items()}
    calls = [[list(x.tobytes()) for x in stored(model, given | mistake)] for mistake in [{}, *MISTAKES]]
    printed = subprocess.check_output(["node", "-e", NODE, json.dumps(calls)], cwd=tmp_path)
    assert_printed(model, given, printed)


@pytest.mark.slow
@pytest.mark.linux("a C program for this system")
def test_the_headers_compile_and_are_typed(tmp_path, need):
    need("gcc")
    several().export(tmp_path / "net.o")
    classifier().export(tmp_path / "words.o")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        #include "words.h"
        int main(void) {
            static char scratch[NET_SCRATCH_BYTES + WORDS_SCRATCH_BYTES];
            float window[NET_SENSOR_WINDOW_SIZE] = {0}, unused[1] = {0}, steps[NET_STEPS_SIZE], summary[4];
            float probabilities[WORDS_CLASSES];
            int32_t tokens[WORDS_INPUT_SIZE] = {0, 1, 4}, id = 16777219, next;
            uint8_t mask[3] = {0, 1, 1}, large[3];
            int status = net_predict(window, tokens, &id, mask, unused, steps, summary, &next, large,
                                     scratch, sizeof scratch);
            int label = words_predict(tokens, probabilities, scratch, sizeof scratch);
            printf("%d %d %d %s", status, next, large[2], words_classes[label]);
            return 0;
        }
    """)
    command = ["gcc", "-Wall", "-Wextra", "-Werror", "main.c", "net.o", "words.o", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    label = "abcd"[probabilities_of([[0, 1, 4]]).argmax()]
    assert subprocess.check_output(tmp_path / "main", text=True) == f"0 16777221 1 {label}"


@pytest.mark.slow
@pytest.mark.linux("the .NET SDK")
def test_the_csharp_classes_are_typed(tmp_path):
    project, given = Project(tmp_path), rows(1)
    several().export(tmp_path / "net.so")
    classifier().export(tmp_path / "words.so")
    window = ", ".join(f"{x}f" for x in given["sensor window"].ravel())
    program = f"""
        void Show(object x) => Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(x));
        var y = NetModel.Predict(new[] {{ {window} }}, new[] {{ 0, 1, 4 }}, new[] {{ {given["int"][0]} }},
            mask: new byte[] {{ 0, 1, 1 }}, unused: new float[1]);
        Show(new object[] {{ y.Steps, y.Summary, y.NextId, Array.ConvertAll(y.Tokens, x => x > 0) }});
        Show(WordsModel.Predict(new[] {{ 0, 1, 4 }}).Probabilities);
        foreach (var tokens in new[] {{ new[] {{ 0, 1, 7 }}, new[] {{ 0 }} }})
            try {{ WordsModel.Predict(tokens); }} catch (ArgumentException error) {{ Show(error.Message); }}
    """
    libraries = '<ItemGroup><None Update="*.so" CopyToOutputDirectory="PreserveNewest" /></ItemGroup>'
    project.build(program, libraries)
    outputs, probabilities, outside, short = map(json.loads, project.run().splitlines())
    specs = several().schema.outputs
    assert_outputs({y.name: np.reshape(x, (1, *y.shape)) for y, x in zip(specs, outputs, strict=True)}, given)
    np.testing.assert_allclose([probabilities], probabilities_of(given["tokens"]), atol=1e-6)
    assert "outside its table" in outside and "takes 3 values for input, not 1" in short
