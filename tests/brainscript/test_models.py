"""Networks that are built on a saved model, or on copies of its parts."""

import numpy as np
import pytest

import netsharp.cntk as C
from netsharp.brainscript import run
from netsharp.brainscript.network import load_network
from netsharp.frontends.diagnostics import ScriptError

pytestmark = pytest.mark.usefixtures("without_compiling")
POINTS = np.float32([[1, 2], [3, -1]])
TUNING = """command = Tune ; readerType = CNTKTextFormatReader ; modelPath = tuned
input = { x = { dim = 2 } ; y = { dim = 3 ; format = sparse } }
Tune = { action = train ; reader = { file = train.ctf }
    SGD = { maxEpochs = 1 ; minibatchSize = 60 ; learningRatesPerSample = 0.02 }
    BrainScriptNetworkBuilder = { old = BS.Network.Load ('old') ; x = Input {2} ; y = Input {3}
        h = BS.Network.CloneFunction (old.points, old.h, parameters = '$kind$') (x)
        criterionNodes = CrossEntropyWithSoftmax (y, LinearLayer {3} (h)) } }"""


@pytest.fixture
def old(folder):
    layers = C.layers.Dense(4) >> C.layers.BatchNormalization() >> C.layers.Dropout(0.5)
    h = C.alias(layers(C.input_variable(2, name="points")), name="h")
    h.save("old")
    (folder / "t.cntk").write_text(TUNING)
    return h


@pytest.mark.parametrize("kind", ["constant", "learnable", "shared"])
def test_a_constant_copy_keeps_its_weights_and_statistics(old, folder, kind):
    run("t.cntk", f"kind={kind}")
    nodes = load_network(folder / "tuned").nodes
    h = nodes["h"]
    assert "old.h" not in nodes
    assert len(h.parameters) == (0 if kind == "constant" else 4)
    assert np.allclose(h.eval(POINTS), old.eval(POINTS)) == (kind == "constant")


def test_a_models_dropout_takes_the_present_rate(old):
    def loss(rate):
        (epoch,) = run("t.cntk", "kind=constant", f"dropoutRate={rate}", "makeMode=false").history
        return epoch.means

    plain, dropped = loss(0), loss(0.5)
    C.alias(old.inputs[0].inputs[0], name="h").save("old")  # without the dropout
    assert loss(0) == plain != dropped


def test_training_cannot_start_from_a_model_that_is_yet_to_come(folder):
    builder = "BrainScriptNetworkBuilder=(BS.Network.Load ('out/net'))"
    more = f"More=[action=train;modelPath=more;{builder};reader=[file=test.ctf];SGD=$Schedule$]"
    settings = more, "Schedule=[maxEpochs=1;learningRatesPerSample=1e-6]"
    with pytest.raises(ScriptError, match="an earlier command trains"):
        run("c.cntk", "command=Train:More", *settings)
    tested = run("c.cntk").test
    assert run("c.cntk", "command=More", *settings).history[0].means == pytest.approx(tested)


def test_a_copy_may_have_several_inputs_and_outputs(nodes_of):
    nodes = nodes_of(
        """a = Input {2} ; b = Input {2} ; d = ParameterTensor {2, initValue = 3} .* a - b
        f = BS.Network.CloneFunction (a:b, { c = d ; e = Exp (b) })
        copy = f (b, 2 * b) ; v = copy.c + Log (copy.e)"""
    )
    assert nodes["v"].eval(POINTS) == pytest.approx(3 * POINTS)
    assert set(nodes["v"].parameters).isdisjoint(nodes["d"].parameters)


def test_two_copies_of_a_loaded_function_can_be_saved(old):
    loaded, x = C.load_model("old"), C.input_variable(2)
    (loaded(x) + loaded(-x)).save("both")
    assert C.load_model("both").eval(POINTS) == pytest.approx(old.eval(POINTS) + old.eval(-POINTS))


def test_region_pooling(nodes_of):
    v = nodes_of("v = ROIPooling (Input {4:2:1}, Input {4:1}, (2:1), spatialScale = 1)")["v"]
    image, regions = np.arange(8).reshape(1, 1, 2, 4), np.float32([[[0, 0, 3, 1]]])
    assert v.eval(dict(zip(v.arguments, (image, regions), strict=True))).tolist() == [[[[[5, 7]]]]]
