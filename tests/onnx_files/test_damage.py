"""Files that are damaged, too large, or beyond the rules."""

import random

import onnx
import pytest
from onnx_files import fuzzing
from onnx_files.writing import DENSE, assert_same, in_runtime, model_of, reals

import netsharp as ns


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Hardmax(x) z = Det(y)", 'operators that netsharp lacks: "Det", "Hardmax"'),
        ("y = ai.onnx.ml.TreeEnsembleRegressor(x)", "the inputs or attributes are not valid"),
        ("y = RandomNormalLike(x)", "a model draws no random numbers"),
        ("y = Relu<fancy = 1>(x)", 'in Relu "y", the attribute "fancy" is not supported'),
        ("y = Relu(z)", 'nothing gives the value "z"'),
        ("y = Add(x, w_5)", 'in Add "y", cannot broadcast'),
        ("y = Gemm(x)", "the inputs or attributes are not valid"),
        ("s = Constant<value_ints = [99999, 99999, 4]>() y = Expand(x, s)", "the limit is 134,217,728"),
        ("s = Constant<value_ints = [99999, 99999]>() y = Tile(x, s)", "the limit is 134,217,728"),
        ("s = Constant<value_ints = [0, 0, 0, 9999999999]>() y = Pad(x, s)", "the limit is 134,217,728"),
        ("s = Cast<to = 7>(x) y = Reshape(x, s)", 'a shape or a choice depends on the values in "x"'),
        ('y = local.Again(x) } <domain: "local"> Again (a) => (b) { b = local.Again(a)', "nest more than 16"),
    ],
)
def test_a_fault_is_named(file, body, message):
    with pytest.raises(ns.NetsharpError, match=rf"net\.onnx.*{message}"):
        ns.load(file(f"(float[N,4] x) => (float[N,4] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("port", "message"), [("string[N,1]", "of the type string"), ("float[N,99999,99999]", "the limit is")]
)
def test_an_input_is_refused(file, port, message):
    with pytest.raises(ns.NetsharpError, match=f'the input "x".*{message}'):
        ns.load(file(f"({port} x) => (float[N] y) {{ y = Identity(x) }}"))


def test_damage_is_named(tmp_path):
    path, model = tmp_path / "net.onnx", model_of(DENSE)
    whole = model.SerializeToString()
    model.graph.initializer[0].dims[0] = 10**6
    for content in (b"", b"version https://example.com/spec", whole[:200], model.SerializeToString()):
        path.write_bytes(content)
        with pytest.raises(ns.NetsharpError, match="is damaged, or is not an ONNX file"):
            ns.load(path)


@pytest.fixture
def external(tmp_path):
    """Writes a file whose weights are said to be at a location. They are beside it, and outside too."""
    (folder := tmp_path / "model").mkdir()
    path = folder / "net.onnx"
    onnx.save(model_of(DENSE), path, save_as_external_data=True, location="net.data", size_threshold=0)
    (tmp_path / "net.data").write_bytes((folder / "net.data").read_bytes())

    def external(location, key="location"):
        model = onnx.load(path, load_external_data=False)
        for entry in (x for tensor in model.graph.initializer for x in tensor.external_data if x.key == key):
            entry.value = location
        path.write_bytes(model.SerializeToString())
        return path

    return external


def test_external_data_is_read_from_the_files_folder_only(external, tmp_path, uncompiled):
    path, inputs = external("net.data"), {"x": reals(2, 4)}
    assert_same(ns.load(path).run(inputs), in_runtime(path, inputs))
    with pytest.raises(ns.NetsharpError, match="too short for it"):
        ns.load(external("1000000", "offset"))
    with pytest.raises(ns.NetsharpError, match="which is missing; copy that file too"):
        ns.load(external("other.data"))
    for location in ("../net.data", "..\\net.data", str(tmp_path / "net.data"), "C:net.data"):
        with pytest.raises(ns.NetsharpError, match="outside its folder"):
            ns.load(external(location))


@pytest.mark.posix("symbolic links")
def test_a_link_leads_no_further(external, tmp_path):
    (tmp_path / "model" / "link").symlink_to(tmp_path / "net.data")
    with pytest.raises(ns.NetsharpError, match="outside its folder"):
        ns.load(external("link"))


@pytest.mark.slow
def test_files_damaged_at_random_open_or_are_refused(tmp_path):
    rng, path, outcomes = random.Random(0), tmp_path / "net.onnx", []
    for content in fuzzing.seeds() * 40:
        path.write_bytes(fuzzing.damaged(content, rng))
        outcomes.append(fuzzing.tried(path))
    assert 0.1 < sum(outcomes) / len(outcomes) < 0.7
