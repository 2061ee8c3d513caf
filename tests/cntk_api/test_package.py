"""The package's layout as CNTK's programs see it, and its errors as data."""

import importlib

import numpy as np
import pytest

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.conversion import Conventions, as_model
from netsharp.errors import as_flag, reword


@pytest.mark.parametrize(
    "path",
    [
        *("axis.Axis", "cntk_py.set_fixed_random_seed", "debugging.force_deterministic", "device.cpu"),
        *("default_options.default_options", "eval.Evaluator", "initializer.xavier", "io.transforms.crop"),
        *("layers.layers.Dense", "layers.higher_order_layers.Sequential", "layers.typing.Tensor"),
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
        (".layers", "Dense Convolution2D Sequential default_options"),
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
