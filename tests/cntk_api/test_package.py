"""The package's layout as CNTK's programs see it, and its errors as data."""

import copy
import importlib
import inspect
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.conversion import Conventions, as_model
from netsharp.cntk.core.functions import OPERATIONS
from netsharp.errors import as_flag, reword


@pytest.mark.parametrize(
    "path",
    [
        *("axis.Axis", "cntk_py.set_fixed_random_seed", "debugging.force_deterministic", "device.cpu"),
        *("default_options.default_options", "eval.Evaluator", "initializer.xavier", "io.transforms.crop"),
        *("layers.layers.Dense", "layers.higher_order_layers.Sequential", "layers.typing.Tensor"),
        *("layers.blocks.LSTM", "layers.sequence.Fold", "layers.models.attention.AttentionModel"),
        *("learners.sgd", "logging.graph.find_by_name", "logging.progress_print.ProgressPrinter"),
        *("losses.squared_error", "metrics.classification_error", "random.normal", "variables.Parameter"),
        *("ops.functions.load_model", "ops.functions.ModelFormat", "train.trainer.Trainer"),
    ],
)
def test_names_are_in_the_modules_where_cntk_has_them(path):
    module, _, name = path.rpartition(".")
    assert hasattr(importlib.import_module(f"netsharp.cntk.{module}"), name)


def test_every_declared_method_is_attached():
    for kind in C.Variable, C.Function:
        declared = [name for name, hint in kind.__annotations__.items() if hint.startswith("ClassVar")]
        assert declared and all(callable(vars(kind).get(name)) for name in declared)


def test_operations_keep_the_keys_and_attributes_that_files_hold():
    """Add a new operation to the list, and never change a line of it."""
    lines = Path(__file__).with_name("operations.txt").read_text("utf-8").splitlines()
    found = {f"{key}: {' '.join(inspect.signature(x.rule).parameters)}" for key, x in OPERATIONS.items()}
    assert set(lines) <= found


def test_a_mistake_has_the_users_line_as_its_place():
    with pytest.raises(ns.NetsharpError) as caught:
        C.plus(C.input_variable(2), C.input_variable(3))
    assert str(caught.value.place) == f"{__file__}:{caught.tb.tb_lineno}"
    assert caught.value.fault.startswith("Plus cannot take")


@pytest.mark.parametrize(
    ("outputs", "conventions", "keyword", "flag"),
    [
        (2, Conventions(), "output=", "`netsharp import` and its --node"),
        (1, Conventions(channels="rgb"), "needs scale", "needs --scale"),
        (1, Conventions(softmax=True, task="regress"), 'task="regress"', "--task regress"),
    ],
)
def test_each_interface_words_the_options_of_an_import(outputs, conventions, keyword, flag):
    x = C.input_variable(3)
    with pytest.raises(ns.NetsharpError) as caught:
        as_model(C.combine([C.layers.Dense(2)(x) for _ in range(outputs)]), conventions)
    message = str(caught.value)
    assert keyword in message and "--" not in message
    assert flag in reword(message, as_flag)


def test_a_product_along_the_last_axis_trains_saves_and_predicts(tmp_path):
    rng = np.random.default_rng(0)
    data, start = rng.standard_normal((5, 4, 3), np.float32), rng.standard_normal((3, 2), np.float32)
    x, weights = C.input_variable((4, 3)), C.parameter(init=start)
    z = C.times(x, weights)
    slope = C.square(z).grad({x: data}, [weights])
    np.testing.assert_allclose(slope, 2 * np.einsum("btd,bte->de", data, data @ start), rtol=1e-4)

    z.save(tmp_path / "z.model")
    np.testing.assert_allclose(C.load_model(tmp_path / "z.model").eval(data), data @ start, atol=1e-5)
    predicted = ns.load(tmp_path / "z.model").predict(data.reshape(5, 12))
    np.testing.assert_allclose(predicted, (data @ start).reshape(5, 8), atol=1e-5)


@pytest.mark.parametrize(
    ("module", "wanted"),
    [
        ("", "relu MAX_POOLING REFLECT_PAD Function CloneMethod top_k xavier IGNORE adam FULL_DATA_SWEEP"),
        (".layers", "Dense Convolution2D Sequential default_options glorot_uniform np C SequenceOver"),
        (".logging", "ProgressPrinter TensorBoardProgressWriter sys"),
        (".learners", "sgd momentum_schedule UnitType IGNORE"),
        (".io", "StreamDefs MinibatchSourceFromData INFINITELY_REPEAT"),
    ],
)
def test_a_star_takes_the_api_and_not_what_it_is_made_of(module, wanted):
    names = {}
    exec(f"from netsharp.cntk{module} import *", names)
    assert names.keys() >= set(wanted.split())
    assert names.keys().isdisjoint(["g", "Node", "prod", "position", "operation", "learner", "trainer"])


def test_a_test_of_a_used_up_source_says_so():
    x = C.input_variable(1)
    source = C.io.MinibatchSourceFromData({"x": np.float32([[1], [3]])}, max_samples=2)
    assert C.abs(x).test(source, streams=[source["x"]]).metric == 2
    with pytest.raises(ns.NetsharpError, match="no samples left"):
        C.abs(x).test(source, streams=[source["x"]])


def test_a_script_runs_unchanged_with_its_arguments_and_its_neighbours(tmp_path, monkeypatch, capsys):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "beside_it.py").write_text("from cntk.layers.layers import Dense")
    (tmp_path / "old" / "train.py").write_text(
        "import sys, _cntk_py, cntk.tests.test_utils, beside_it\n"
        "from cntk.train.training_session import CheckpointConfig\n"
        "cntk.tests.test_utils.set_device_from_pytest_env()\n"
        "cntk.debugging.start_profiler(sync_gpu=True)\n"
        "_cntk_py.set_fixed_random_seed(1)\n"
        "print(__name__, sys.argv[1:], beside_it.Dense is cntk.layers.Dense)"
    )
    monkeypatch.setattr("sys.argv", ["-m", "old/train.py", "-n", "2"])
    monkeypatch.setattr("sys.path", sys.path[:])
    try:
        runpy.run_module("netsharp.cntk", run_name="__main__")
    finally:
        for name in [
            name for name in sys.modules if name.startswith(("cntk.", "_cntk_py")) or name == "cntk"
        ]:
            del sys.modules[name]
    assert capsys.readouterr().out == "__main__ ['-n', '2'] True\n"


@pytest.mark.usefixtures("without_compiling")
def test_a_named_layer_is_its_output_but_applies_alone_even_after_copying_and_saving():
    layers = [C.layers.Dense(3, name="a"), C.layers.Dropout(0.5, name="d"), C.layers.Dense(3, name="c")]
    model, x, data = C.layers.Sequential(layers), C.input_variable(3), np.eye(3, dtype=np.float32)
    model.update_signature(3)
    model.save("new/folder/z.model")
    for z in model, copy.deepcopy(model), C.load_model("new/folder/z.model"):
        np.testing.assert_allclose(z.c(z.d(x)).eval(data), model.c.W.value, atol=1e-6)
        np.testing.assert_allclose(z.eval(data, [z.a, z.c])[z.c], model.c.eval(data), atol=1e-6)
        assert z.c == z.find_by_name("c") and z.clone("share", {z.d: x}).arguments == (x,)


def test_plot_draws_a_file_and_lists_the_operations(tmp_path):
    z = C.layers.Dense(2, C.tanh, name="hidden")(C.input_variable(3))
    assert "Tanh(" in C.logging.plot(z, "z.svg") and "hidden" in (tmp_path / "z.svg").read_text("utf-8")


@pytest.mark.usefixtures("without_compiling")
@pytest.mark.parametrize(
    ("duplicates", "expected"), [(True, [0.2, 0.4, 0, 0.6, 0.8]), (False, [0.235, 0.441, 0, 0.608, 0.716])]
)
def test_classes_are_sampled_by_their_weights(duplicates, expected):
    arguments = [1, 2, 0, 3, 4], 2, duplicates
    sample = C.random_sample(*arguments)
    counts = np.array([sample.eval().sum(0) for _ in range(300)])
    assert (counts.sum(1) == 2).all() and counts.max() == 1 + duplicates and not counts[:, 2].any()
    assert counts.mean(0) == pytest.approx(expected, abs=0.1)
    assert C.random_sample_inclusion_frequency(*arguments).eval() == pytest.approx(expected, abs=0.03)


def test_what_is_not_supported_can_be_imported_and_is_refused_by_name():
    class Mine(C.ops.functions.UserFunction):
        def __init__(self):
            pass

    calls = {"UserFunction": Mine, "nce_loss": C.nce_loss, "CBF": C.io.CBFDeserializer}
    calls |= {"HTK": lambda: C.io.StreamDef(scp="a.scp"), "set_attribute": C.abs(1).set_attribute}
    for name, call in calls.items():
        with pytest.raises(ns.NetsharpError, match=f"test_package.py:.*{name}.* is not supported"):
            call()
