import numpy as np
import pytest

import netsharp.cntk as C
from netsharp.backends.reference import ReferenceRunner
from netsharp.brainscript import Listener, run
from netsharp.brainscript.builders import build
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.places import Files, Place
from netsharp.frontends.diagnostics import ScriptError

CONFIG = """\
command = Train:Test
modelPath = "out/net"
readerType = "CNTKTextFormatReader"
input = { x = { dim = 2 ; format = "dense" } ; y = { dim = 3 ; format = "sparse" } }
Train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        x = Input {2} ; y = Input {3}
        h = DenseLayer {8, activation = Tanh} (x)
        z = LinearLayer {3} (h)
        ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z)
        criterionNodes = (ce) ; evaluationNodes = (errs) ; outputNodes = (z)
    }
    SGD = { maxEpochs = 4 ; minibatchSize = 16 ; learningRatesPerSample = 0.02 }
    reader = { file = "train.ctf" }
}
Test = { action = "test" ; reader = { file = "test.ctf" } }
Write = { action = "write" ; outputPath = "out/answers" ; reader = { file = "test.ctf" } }
Dump = { action = "dumpNode" }
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current one, with three well-separated kinds of point and a config for them."""
    kinds = np.arange(150) % 3
    points = np.random.default_rng(0).normal(size=(150, 2)) / 2 + 4 * np.eye(3, 2)[kinds]
    lines = [f"|x {a:.2f} {b:.2f} |y {kind}:1\n" for kind, (a, b) in zip(kinds, points, strict=True)]
    (tmp_path / "train.ctf").write_text("".join(lines[:120]))
    (tmp_path / "test.ctf").write_text("".join(lines[120:]))
    (tmp_path / "c.cntk").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def without_compiling(monkeypatch):
    monkeypatch.setattr("netsharp.backends.native.NativeRunner", lambda *given: ReferenceRunner(*given[:3]))


class Heard(Listener):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(str(text))

    warn = note


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def refusal(folder):
    """The errors of the config, after a replacement in its text and with some settings."""

    def refusal(old="", new="", *settings):
        assert old in CONFIG
        (folder / "c.cntk").write_text(CONFIG.replace(old, new, 1), encoding="utf-8")
        with pytest.raises(ScriptError) as caught:
            run("c.cntk", *settings)
        return str(caught.value)

    return refusal


@pytest.fixture
def block_of():
    def block_of(*texts):
        bodies = [Place.whole(text, "c.cntk") for text in texts]
        return Block("the config", bodies[0], bodies, Files())

    return block_of


@pytest.fixture
def nodes_of(block_of):
    def nodes_of(text):
        builder = block_of(f"BrainScriptNetworkBuilder = {{ {text}\n}}").require("BrainScriptNetworkBuilder")
        return build(builder, False)[0].nodes

    return nodes_of


@pytest.fixture
def value_of():
    """By the reference back end, which spares these small graphs their compiling."""
    from netsharp import graph as g
    from netsharp.cntk.core.lowering import Lowering
    from netsharp.cntk.core.rules import as_result

    def value_of(node, **rows):
        lowered = Lowering([C.alias(node)])
        program = g.Program({"y": g.for_prediction([as_result(lowered[node])])[0]})
        state = {name: x.value for name, x in lowered.stored.items()}
        inputs = {
            name: np.float32(rows[x.name]).reshape(-1, *x.shape) for name, x in lowered.arguments.items()
        }
        return ReferenceRunner(program, state, 100).run(inputs)["y"]

    return value_of
