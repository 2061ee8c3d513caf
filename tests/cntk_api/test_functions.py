import copy
import pickle
import re

import numpy as np
import pytest
import scipy.sparse
from cntk_programs import numbers

import netsharp.cntk as C
from netsharp import NetsharpError
from netsharp.cntk.layers import Convolution2D, Dense, For, MaxPooling, Sequential
from netsharp.cntk.layers.typing import Tensor
from netsharp.cntk.ops.functions import CloneMethod

pytestmark = pytest.mark.usefixtures("without_compiling")

DATA = numbers((4, 3), 0)


def two_layers():
    return Sequential([Dense(4, C.tanh, name="hidden"), Dense(2, name="out")])(C.input_variable(3, name="x"))


@pytest.mark.parametrize(
    "given",
    [
        DATA.astype(np.float64),
        DATA.tolist(),
        list(DATA),
        DATA[:, None],
        np.asfortranarray(DATA),
        scipy.sparse.csr_matrix(DATA),
        [scipy.sparse.csr_matrix(row) for row in DATA],
        {"x": DATA},
    ],
)
def test_data_comes_in_any_usual_form(given):
    assert np.array_equal((C.input_variable(3, name="x") * 1).eval(given), DATA)


def test_one_sample_is_a_batch_of_one_and_a_flat_list_is_a_column():
    assert (C.input_variable(3) + 1).eval([1, 2, 3]).tolist() == [[2, 3, 4]]
    assert (C.input_variable(1) + 1).eval([1, 2, 3]).tolist() == [[2], [3], [4]]
    assert (C.input_variable(2, dynamic_axes=[]) + 1).eval([1, 2]).tolist() == [2, 3]
    assert (np.array([1, 2]) * C.constant(3)).eval().tolist() == [3, 6]


def test_several_outputs_and_inner_values():
    z = two_layers()
    values = C.combine([z, z.hidden]).eval(DATA)
    assert values[z.output] == pytest.approx(values[z.find_by_name("hidden")] @ z.out.W.value + z.b.value)
    assert np.array_equal(z.eval(DATA, [z.hidden.output]), values[z.hidden])
    assert z.find_by_name("absent") is None
    assert [w.shape for w in z.find_all_with_name("W")] == [(4, 2), (3, 4)]


def test_a_new_value_reaches_compiled_code():
    w = C.parameter(3, init=1)
    z = C.input_variable(3) * w
    z.eval(DATA)
    w.value = [1, 2, 3]
    assert np.array_equal(z.eval(DATA), DATA * np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    ("method", "parameters", "follows"),
    [("share", 4, True), ("clone", 4, False), (CloneMethod.freeze, 0, False)],
)
def test_cloning(method, parameters, follows):
    z = two_layers()
    twin, before = z.clone(method), z.eval(DATA)
    z.b.value += 1
    assert len(twin.parameters) == parameters
    assert twin.eval(DATA) == pytest.approx(before + follows, abs=1e-6)


def test_a_frozen_part_takes_a_new_input_and_a_new_head():
    z = two_layers()
    base = C.combine([z.hidden.owner]).clone("freeze", {z.find_by_name("x"): C.placeholder()})
    x = C.input_variable(3)
    assert np.array_equal(base(x * 2).eval(DATA), z.hidden.eval(DATA * 2))
    assert [w.shape for w in Dense(5)(base(x)).parameters] == [(4, 5), (5,)]


def test_clones_of_an_unused_layer_start_differently():
    layer, x = Dense(3), C.input_variable(3)
    assert not np.array_equal(layer.clone("clone")(x).W.value, layer(x).W.value)


def test_python_functions_placeholders_and_blocks():
    @C.Function
    def difference(a: Tensor[3], b: Tensor[3]):
        return b - a, a

    assert difference(b=DATA * 3, a=DATA)[0] == pytest.approx(2 * DATA)
    double = C.Function(lambda x: x + x)
    double.update_signature(3)
    assert np.array_equal(double(DATA), 2 * DATA)

    p, x = C.placeholder(), C.input_variable(3)
    z = C.as_block(p * 2, [(p, x)], "Twice", "twice") >> C.relu
    assert (z.twice.op_name, z.arguments) == ("Twice", (x,))
    assert np.array_equal(z.eval(DATA), np.maximum(0, 2 * DATA))
    assert np.array_equal((p + 1).replace_placeholders({p: x}).eval(DATA), DATA + 1)


def test_forward_and_backward():
    x, w = C.input_variable(3), C.parameter(3, init=2)
    z = x * w
    state, values = z.forward({x: DATA}, z.outputs, {z.output})
    assert np.array_equal(values[z.output], DATA * 2)
    assert z.backward(state, {z.output: DATA}, {w})[w] == pytest.approx((DATA * DATA).sum(0))


def test_default_options_nest_and_end():
    x = C.input_variable((1, 4, 4))
    with C.layers.default_options(pad=True, bias=False):
        with C.default_options_for(MaxPooling, pad=False):
            z = (Convolution2D(3, 2) >> MaxPooling((2, 2)))(x)
        assert len(Dense(1, bias=True)(x).parameters) == 2
    assert (z.shape, len(z.parameters), Convolution2D(3, 2)(x).shape) == ((2, 3, 3), 1, (2, 2, 2))


def test_an_argument_in_any_form_overrides_a_default():
    x = C.input_variable((1, 4, 4))
    with C.default_options(pad=True, init=2, activation=C.negate, map_rank=1):
        assert MaxPooling((2, 2), 1, False)(x).shape == MaxPooling((2, 2), pad=False)(x).shape == (1, 3, 3)
        assert Dense(1)(x).eval(np.ones((1, 4, 4))) == -32  # Dense takes no default for its map_rank
        assert Dense(1, None)(x).eval(np.ones((1, 4, 4))) == 32
        assert C.layers.Activation()(x).eval(np.ones((1, 4, 4))).max() == -1
        assert C.layers.BatchNormalization()(x).scale.shape == (1,)
        assert C.layers.Embedding(3)(x).E.value.min() == 2
        assert not C.layers.Embedding(weights=np.eye(4))(x).parameters
    with C.default_options_for(C.layers.Convolution, pad=True):  # as in CNTK, each rank is a kind of its own
        assert [make((3, 3), 1)(x).shape[1] for make in (C.layers.Convolution, Convolution2D)] == [4, 2]


def test_a_convolution_of_one_rank_has_cntks_order_of_arguments():
    arguments = 2, 4, None, 1, False, 1, True, 0, 1, 2, 2, "maps"
    z = Convolution2D(*arguments)(C.input_variable((2, 5, 5)))
    assert (z.name, z.shape, z.W.shape) == ("maps", (4, 3, 3), (4, 1, 2, 2))
    with pytest.raises(NetsharpError, match="too many arguments"):
        Convolution2D(*arguments, 0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_deep_network_is_copied_before_and_after_it_is_applied(duplicate):
    layers, x = For(range(200), lambda: Dense(3, lambda h: h * 1.1)), C.input_variable(3)
    twin, z = duplicate(layers), layers(x)
    assert np.array_equal(twin(x).eval(DATA), z.eval(DATA))
    assert np.array_equal(duplicate(z).eval(DATA), z.eval(DATA))
    assert not set(duplicate(z).parameters) & set(z.parameters)


def test_a_shape_mistake_names_the_users_lines():
    layer = Dense(2, name="d")
    layer(C.input_variable(3))
    with pytest.raises(NetsharpError) as caught:
        layer(C.input_variable(5))
    line = caught.tb.tb_lineno
    assert re.match(
        rf".*test_functions.py:{line}: .*py:{line - 3}\) .*\(5,\).*end in \(3,\)", str(caught.value)
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + C.parameter(4), "equal or 1"),
        (lambda x: C.reduce_sum(x, axis=1), "no axis 1"),
        (lambda x: C.reshape(x, (2, -1)), "do not fill"),
        (lambda x: x[3], "outside"),
        (lambda x: C.cross_entropy_with_softmax(x, C.input_variable(1)), "one-hot"),
        (lambda x: Convolution2D(3, 2)(x), "needs an input of 3"),
        (lambda x: Convolution2D(3, 2)(C.input_variable((1, 2, 2))), "does not fit"),
        (lambda x: C.convolution(C.parameter((4, 3, 3, 3)), C.input_variable((3, 5, 5))), "channel axis"),
        (lambda x: Dense(2, "relu"), "such as C.relu"),
        (lambda x: Dense(0), "not a shape"),
        (lambda x: Dense(2).eval(DATA), "not known yet"),
        (lambda x: Dense(2)(x, x), r"takes \(x\)"),
        (lambda x: (x + 1).eval(np.ones((2, 4))), r"\(samples, 3\), not \(2, 4\)"),
        (lambda x: (x + 1).eval(np.ones((0, 3))), "0 samples"),
        (lambda x: (x + 1).eval([[1, 2, 3], [1]]), "array of numbers"),
        (lambda x: (x + 1).eval([["1", "2", "3"]]), "array of numbers"),
        (lambda x: (x + 1).eval([[1, None, 3]]), "array of numbers"),
        (lambda x: (x + 1).eval({}), "no data"),
        (lambda x: (x + C.input_variable(3, name="y")).eval({x: DATA, "y": DATA[1:]}), "3 samples"),
        (lambda x: setattr(C.parameter((2, 3)), "value", np.ones((3, 2))), r"shape \(2, 3\)"),
        (lambda x: two_layers().find_by_name("W"), "2 variables"),
        (lambda x: C.sgd([x], 0.1), "list of parameters"),
        (lambda x: C.momentum_sgd([C.parameter(1)], 0.1, 700), "time_constant"),
        (lambda x: C.Trainer(None, x * C.parameter(1), C.sgd([C.parameter(1)], 1)), "not part"),
        (lambda x: C.input_variable(3, np.float64), "float64 is not supported"),
        (lambda x: C.layers.BatchNormalization(blend_time_constant=5), "not supported"),
        (lambda x: C.sgd([C.parameter(1)], 1, gaussian_noise_injection_std_dev=1), "not supported"),
        (lambda x: C.Value.one_hot([0, 3], 3), "from 0 to 2"),
        (lambda x: C.relu(None), "None is not a number"),
        (lambda x: Dense(2, init=C.he_normal), "must be called"),
        (lambda x: C.relu(x).save("a.onnx", format=C.ModelFormat.ONNX), "not supported"),
        (lambda x: (x + 1).eval(np.ones((2, 5, 3))), "sequence.input_variable"),
    ],
)
def test_a_mistake_is_named_with_its_line(mistake, message):
    with pytest.raises(NetsharpError, match=rf"test_functions.py:\d+: .*{message}"):
        mistake(C.input_variable(3))
