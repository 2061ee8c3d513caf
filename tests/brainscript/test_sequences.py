"""Sequences. The expected values are the formulas of CNTK's library, written out step by step."""

import re
import signal
from itertools import count

import numpy as np
import pytest
from scipy.special import expit as sigmoid
from scipy.special import softmax

import netsharp.cntk as C
from netsharp.brainscript import Listener, run
from netsharp.brainscript.builders import build
from netsharp.brainscript.network import Network, load_network
from netsharp.frontends.diagnostics import ScriptError
from netsharp.training import checkpointer

pytestmark = pytest.mark.usefixtures("without_compiling")
ROWS = [np.float32([[1], [2], [4]]), np.float32([[3], [5]])]


@pytest.fixture
def steps_of(nodes_of):
    def steps_of(text):
        v = nodes_of(f"x = Input {{1}} ; {text}")["v"]
        return v, [np.ravel(row) for row in v.eval(ROWS)]

    return steps_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v = PastValue (1, x)", [[0.1, 1, 2], [0.1, 3]]),
        ("v = Splice (x : DelayLayer {T = -2} (x))", [[1, 4, 2, 0, 4, 0], [3, 0, 5, 0]]),
        ("v = x + PastValue (1, v, defaultHiddenActivation = 0)", [[1, 3, 7], [3, 8]]),
        ("d = FutureValue (0, v, initialState = Constant (2)) ; v = x .* d", [[16, 16, 8], [30, 10]]),
        ("v = x + DelayLayer {T = 2} (2 * v)", [[1, 2, 6], [3, 5]]),
        ("a = DelayLayer {} (v + b) ; b = x + DelayLayer {} (a) ; v = a + x", [[1, 4, 10], [3, 11]]),
        (
            "r = { h = x + BS.Loop.Previous (c) ; c = h + DelayLayer {} (c) } ; v = r.h",
            [[1.1, 3.1, 8.2], [3.1, 8.1]],
        ),
        (
            "v = Parameter {1, 2, initValue = 1} * Splice (x : Delay (0, v)) + ConstantTensor (1, 1:1)",
            [[2.1, 5.1, 10.1], [4.1, 10.1]],
        ),
        (
            "v = x + BS.Loop.PreviousOrDefault (v, defaultValue = BS.Sequences.Last (x))",
            [[5, 7, 11], [8, 13]],
        ),
        ("v = BS.Sequences.Last (x) - BS.Sequences.First (x) + BS.Loop.Count (x)", [[6], [4]]),
        ("v = Slice (1, 0, x, axis = -1) - Slice (0, -1, x, axis = -1)", [[1, 2], [2]]),
        ("v = BS.Loop.IsFirst (x) + 2 * BS.Loop.IsLastN (2, x)", [[1, 2, 2], [3, 2]]),
        ("v = BS.Sequences.Gather (x > 1, x) .* BS.Sequences.Gather (x >= 2, x)", [[4, 16], [9, 25]]),
        ("v = BS.Sequences.Scatter (BS.Loop.IsLast (x), BS.Sequences.First (x))", [[0, 0, 1], [0, 3]]),
        ("v = BS.Sequences.BroadcastSequenceAs (x, BS.Sequences.Last (x))", [[4, 4, 4], [5, 5]]),
        ("w = BS.Sequences.PastValueWindow (3, x) ; v = w.value + 10 * w.valid", [[14, 12, 11], [15, 13, 0]]),
        ("v = StabilizerLayer {} (BS.Parameters.Stabilize (DelayLayer {} (x)))", [[0, 1, 2], [0, 3]]),
    ],
)
def test_values_along_sequences(steps_of, text, expected):
    assert steps_of(text)[1] == [pytest.approx(row, abs=1e-5) for row in expected]


def by_shape(v):
    """The function's parameters, whose shapes tell them apart, after giving each larger values."""
    for salt, x in enumerate(v.parameters):
        x.value = np.random.default_rng(salt).normal(size=x.shape)
    return {x.shape: x.value for x in v.parameters}


@pytest.mark.parametrize(
    ("layer", "order"),
    [
        ("RecurrentLSTMLayer {2, cellShape = 3} (x)", 1),
        ("RecurrentLSTMLayer {2, cellShape = 3, goBackwards = true} (x)", -1),
        ("RecurrentLSTMLayerStack {(2), cellShapes = (3)} (x)", 1),
    ],
)
def test_an_lstm_starts_from_a_tenth(steps_of, layer, order):
    v, _ = steps_of(f"v = {layer}")
    w = by_shape(v)
    for row, actual in zip(ROWS, v.eval(ROWS), strict=True):
        h, c, expected = np.full(2, 0.1), np.full(3, 0.1), []
        for x in row[::order]:
            enter, new, keep, show = np.split(w[12,] + x @ w[1, 12] + h @ w[2, 12], 4)
            c = sigmoid(keep) * c + sigmoid(enter) * np.tanh(new)
            expected.append(h := (sigmoid(show) * np.tanh(c)) @ w[3, 2])
        np.testing.assert_allclose(actual, expected[::order], atol=1e-5)


@pytest.mark.parametrize("cell", ["LSTMP", "GRU"])
def test_a_cell_tied_by_hand_is_the_librarys_layer(steps_of, cell):
    by_hand, _ = steps_of(f"s = BS.RNNs.{cell} (2, x, BS.RNNs.NextHC (s)) ; v = s.h")
    layer, _ = steps_of(f"v = BS.RNNs.Recurrent{cell}Stack ((2), x, previousHook = BS.RNNs.NextHC)[0].h")
    by_shape(by_hand), by_shape(layer)
    np.testing.assert_allclose(
        np.concatenate(by_hand.eval(ROWS)), np.concatenate(layer.eval(ROWS)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("layer", "size", "weights"),
    [
        ("BS.RNNs.RecurrentBidirectionalLSTMPStack ((2:3), x)[1].h", 6, 2 * (8 * 4 + 6) + 2 * (12 * 8 + 9)),
        ("BS.RNNs.RecurrentGRU (2, x, enableSelfStabilization = true).h", 2, 6 * 4 + 1),
        ("RecurrentLSTMLayer {2, trainInitialState = true, usePeepholes = true} (x)", 2, 8 * 4 + 4 + 6),
        ("RecurrentLSTMLayerStack {(2:2), allowOptimizedEngine = true} (x)", 2, 8 * 5 + 8 * 6),
        ("OptimizedRNNStack (ParameterTensor {0:0}, x, 2, recurrentOp = 'gru', bidirectional = true)", 4, 60),
    ],
)
def test_layers_have_cntks_weights(steps_of, layer, size, weights):
    v, rows = steps_of(f"v = {layer}")
    assert [len(row) for row in rows] == [3 * size, 2 * size]
    assert sum(x.value.size for x in v.parameters) == weights


def test_attention_weighs_the_steps_that_exist(nodes_of):
    v = nodes_of(
        """x = Input {1} ; last = BS.Sequences.Last (x)
        hook = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (4, 3, x, { h = Splice (x : -x) })
        v = hook (x, { h = last })"""
    )["v"]
    w = by_shape(v)
    for row, actual in zip(ROWS, v.eval(ROWS), strict=True):
        encoded = np.hstack([row, -row])
        weights = softmax(np.tanh(encoded @ w[2, 4] + row[-1] @ w[1, 4]) @ w[4, 1])
        np.testing.assert_allclose(actual, (weights * encoded).sum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v = x + PastValue (1, w) ; w = w + 1", "depends on itself"),
        ("v = x + PastValue (1, v) + FutureValue (1, v)", "both past and future"),
        ("v = Splice (x : PastValue (1, v))", "the same shape at every step"),
        ("v = x + BS.Sequences.Last (PastValue (1, v))", "inside a recurrence"),
        ("v = PastValue (1, v)", "PastValue cannot take"),
        ("v = PastValue (1, 'x')", "only a node can be delayed"),
        ("v = PastValue (1, x, timeStep = 0)", "from 1 to 1,000"),
        ("v = Input {1, dynamicAxis = x}", "must be an axis"),
        ("v = BS.RNNs.RecurrentLSTMP (2, x, previousHook = (s => x))", "a record with the nodes `h` and `c`"),
        ("v = BS.Network.Load ('m')", "there is no file m"),
        ("v = BS.Seq2Seq.GreedySequenceDecoderFrom ({ z = x })", "has the node `decoderHistoryHook`"),
        ("v = BS.Network.Edit", "`BS.Network.Edit` is not supported"),
    ],
)
def test_mistakes(nodes_of, text, message):
    with pytest.raises(ScriptError, match=re.escape(message)):
        nodes_of(f"x = Input {{1}} ; {text}")


SUMS = """command = T:E:W ; modelPath = m ; readerType = CNTKTextFormatReader
reader = { file = s.ctf ; randomize = false ; input = { x = { dim = 1 } ; y = { dim = 1 } } }
T = { action = train ; SGD = { maxEpochs = 1 ; minibatchSize = 5
        learningRatesPerSample = 0.001 ; momentumPerMB = 0 }
    BrainScriptNetworkBuilder = { time = DynamicAxis () ; x = Input {1, dynamicAxis = time} ; y = Input {1}
        w = ParameterTensor {1, initValue = 1} ; h = w .* x + DelayLayer {} (h) ; z = BS.Sequences.Last (h)
        criterionNodes = SquareError (y, z) ; size = Abs (x - Mean (x), tag = 'evaluation')
        outputNodes = h:z } }
E = { action = test }
W = { action = write ; outputPath = o ; format = { precisionFormat = .2 ; sequencePrologue = "%d:" } }"""


@pytest.fixture
def sums(folder):
    (folder / "s.ctf").write_text("0 |x 1 |y 6\n0 |x 2\n0 |x 4\n1 |x 3 |y 5\n1 |x 5\n")
    (folder / "s.cntk").write_text(SUMS)
    return folder


def test_training_testing_and_writing_count_steps_or_sequences(sums):
    results = run("s.cntk")
    w = 1 - 0.001 * 2 * (1 * 7 + 3 * 8)
    assert load_network(sums / "m").nodes["w"].value == pytest.approx([w])
    assert list(results.history[0].means.values()) == pytest.approx([(1 + 9) / 2, 6 / 5])
    assert list(results.test.values()) == pytest.approx([((7 * w - 6) ** 2 + (8 * w - 5) ** 2) / 2, 6 / 5])
    assert (sums / "o.h").read_text() == "0:0.94\n2.81\n6.57\n1:2.81\n7.50\n"
    assert (sums / "o.z").read_text() == "0:6.57\n1:7.50\n"
    assert C.load_model("m", output="z").eval(ROWS).ravel() == pytest.approx([7 * w, 8 * w])


def test_a_write_may_build_on_the_model(sums):
    network = "BrainScriptNetworkBuilder=[m = BS.Network.Load ('m') ; n = -m.h]"
    built = f"W=[{network};outputNodeNames=n;format=[transpose=false]]"
    for _ in range(2):  # with the model to come, and then with its file
        run("s.cntk", built)
        assert (sums / "o.n").read_text() == "0:-0.94 -2.81 -6.57\n1:-2.81 -7.50\n"


def test_a_network_without_sequences_takes_each_step_alone(sums):
    (sums / "s.cntk").write_text(
        SUMS.replace("time = DynamicAxis () ; x = Input {1, dynamicAxis = time}", "x = Input {1}")
        .replace("+ DelayLayer {} (h) ; z = BS.Sequences.Last (h)", "; z = -h")
        .replace("(y, z)", "(0, z)")
    )
    assert next(iter(run("s.cntk").history[0].means.values())) == pytest.approx(55 / 5)
    assert (sums / "o.h").read_text() == "0:0.89\n1.78\n3.56\n1:2.67\n4.45\n"


def test_a_summed_criterions_momentum_goes_by_the_steps(sums):
    (sums / "s.cntk").write_text(SUMS.replace("momentumPerMB = 0", "momentumPerMB = 0.75"))
    run("s.cntk", "command=T")
    assert load_network(sums / "m").nodes["w"].value == pytest.approx([1 - 0.25 * 0.062])


def test_one_stream_may_define_the_minibatchs_size(sums):
    (sums / "s.cntk").write_text(SUMS.replace("y = { dim = 1", "y = { definesMBSize = true ; dim = 1"))
    (epoch,) = run("s.cntk", "command=T", "T=[SGD=[minibatchSize=2]]").history
    assert (epoch.samples, next(iter(epoch.means.values()))) == (2, pytest.approx((1 + 9) / 2))


def test_training_resumes_within_an_epoch(sums, monkeypatch):
    class Interrupting(Listener):
        reports = count(1)

        def advanced(self, done, total):
            if next(self.reports) == 3:
                signal.raise_signal(signal.SIGINT)

    settings = "command=T", "T=[SGD=[maxEpochs=2;minibatchSize=3;momentumPerMB=0.5]]"
    whole = run("s.cntk", *settings, "modelPath=whole").history
    monkeypatch.setattr(checkpointer, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpointer, "_WORK_FOR_EACH_WRITE", 0)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run("s.cntk", *settings, listener=Interrupting())
    finally:
        signal.signal(signal.SIGINT, usual)
    assert [epoch.means for epoch in run("s.cntk", *settings).history] == [whole[1].means]
    assert load_network(sums / "m").nodes["w"].value == load_network(sums / "whole").nodes["w"].value


def test_divergence_saves_no_model(sums):
    with pytest.raises(ScriptError, match="training diverged"):
        run("s.cntk", "T=[SGD=[maxEpochs=9;learningRatesPerSample=1e9]]")
    assert not (sums / "m").exists()


def test_truncated_gradients_are_refused(sums):
    with pytest.raises(ScriptError, match="a gradient spans a whole sequence"):
        run("s.cntk", "truncated=true", "truncationLength=5")


@pytest.mark.parametrize(("text", "transposes"), [("1 2 3\n4 5 6", "false"), ("1 4\n2 5\n3 6", "true")])
def test_an_embedding_from_a_file_is_fixed(folder, nodes_of, text, transposes):
    (folder / "e.txt").write_text(text)
    layer = f"EmbeddingLayer {{2, embeddingPath = 'e.txt', transpose = {transposes}}}"
    v = nodes_of(f"v = {layer} (Input {{3}})")["v"]
    assert not v.parameters and v.eval(np.eye(3)).tolist() == [[1, 4], [2, 5], [3, 6]]
    with pytest.raises(ScriptError, match="has 2 values for each word, not 4"):
        nodes_of(f"v = {layer.replace('2', '4')}")


def test_the_greedy_decoder_reads_its_own_output(folder, nodes_of, block_of):
    text = """x = Input {3} ; inputSequence = Pass (x) ; labelSequence = Pass (x)
        decoderHistoryHook = Pass (x) ; decoderHistoryFromOutput = Hardmax (z)
        before = BS.Loop.PreviousOrDefault (decoderHistoryHook, defaultValue = BS.Sequences.First (x))
        z = Splice (Slice (2, 3, before) : Slice (0, 2, before)) + x / 2 ; outputNodes = z"""
    Network(nodes_of(text), [], [], ["z"]).save(folder / "m")
    decoder = "BrainScriptNetworkBuilder = (BS.Seq2Seq.GreedySequenceDecoderFrom (BS.Network.Load ('m')))"
    network, _ = build(block_of(decoder).require("BrainScriptNetworkBuilder"), False)
    assert network.outputs == ["decodeOut", "inputsOut", "labelsOut"]
    (steps,) = network.nodes["decodeOut"].eval([np.eye(3)[[0, 0, 0, 0]]])
    assert steps.argmax(1).tolist() == [1, 2, 0, 1]
