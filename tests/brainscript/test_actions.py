import json
import shutil
import signal
from itertools import count

import numpy as np
import pytest
from PIL import Image

import netsharp as ns
import netsharp.cntk as C
from netsharp.brainscript import Listener, run
from netsharp.brainscript.builders import build
from netsharp.brainscript.network import load_network
from netsharp.cli.run import run_config
from netsharp.errors import NetsharpError
from netsharp.llvm import pacing
from netsharp.training import checkpointer


def network(members):
    return f"Train=[BrainScriptNetworkBuilder=[{members}]]"


def weights(folder):
    nodes = load_network(folder / "out" / "net").nodes
    return np.concatenate([x.value.ravel() for x in nodes["ce"].parameters + nodes["ce"].constants])


def test_training_testing_and_writing_agree_with_the_saved_model(folder, capsys):
    run_config("c.cntk", ["command=Train:Test:Write"], None, json=True)
    shown = json.loads(capsys.readouterr().out)
    rows = np.float32([line.split()[1:3] for line in (folder / "test.ctf").read_text().splitlines()])
    scores, kinds = C.load_model("out/net").eval(rows), np.arange(30) % 3
    loss = np.mean(np.log(np.exp(scores).sum(1)) - scores[range(30), kinds])
    assert shown["test"] == pytest.approx({"ce": loss, "errs": np.mean(scores.argmax(1) != kinds)}, 1e-4)
    assert shown["test"]["errs"] < 0.1 and len(shown["history"]) == 4
    np.testing.assert_allclose(np.loadtxt("out/answers.z"), scores, atol=1e-5)
    assert ns.load("out/net").predict(rows).tolist() == scores.argmax(1).tolist()


@pytest.mark.parametrize(
    ("settings", "parameter", "expected"),
    [
        ("learningRatesPerSample = 0.1 ; momentumPerMB = 0", "", -1),
        ("learningRatesPerMB = 0.1", "", 0.9275),
        ("learningRatesPerMB = 0.1 ; useNAG = true", "", 0.88475),
        ("learningRatesPerMB = 0.1 ; momentumAsTimeConstant = 8", "", 0.743603),
        ("learningRatesPerMB = 0.1:0.2 ; momentumPerSample = 0", ", learningRateMultiplier = 2", -0.5),
        ("learningRatesPerMB = 0.1 ; momentumPerMB = 0 ; L2RegWeight = 0.5", "", 0.415),
        ("learningRatesPerMB = 0.1 ; momentumPerMB = 0 ; L1RegWeight = 0.5", "", 0.4),
        ("learningRatesPerMB = 0.1 ; momentumPerMB = 0 ; clippingThresholdPerSample = 1", "", 0.8),
        ("learningRatesPerMB = 0.1 ; gradUpdateType = adagrad ; normWithAveMultiplier = false", "", 0.957322),
        # The short minibatch keeps the rate for each sample, and a size's schedule changes it.
        ("learningRatesPerMB = 0.3 ; momentumPerMB = 0 ; minibatchSize = 3:2", "", 1 - 1 - 1.5),
        ("learningRatesPerSample = 0.1 ; momentumPerMB = 0 ; epochSize = 3", "", 1 - 0.6 - 0.7),
    ],
)
def test_two_epochs_move_a_weight_as_cntk_does(folder, settings, parameter, expected):
    (folder / "line.ctf").write_text("|x 1\n|x 2\n|x 3\n|x 4\n")
    (folder / "line.cntk").write_text(
        f"""command = T ; modelPath = m ; T = {{ SGD = {{ maxEpochs = 2 ; minibatchSize = 4 ; {settings} }}
        BrainScriptNetworkBuilder = {{
            x = Input {{1}} ; w = ParameterTensor {{1, initValue = 1 {parameter}}}
            loss = ElementTimes (w, x, tag = 'criterion') }}
        reader = {{ randomize = false ; deserializers = ({{ type = "CNTKTextFormatDeserializer"
            file = "line.ctf" ; input = {{ x = {{ dim = 1 }} }} }}) }} }}"""
    )
    run("line.cntk")
    assert load_network(folder / "m").nodes["w"].value == pytest.approx([expected], abs=1e-5)


def test_dropout_follows_its_schedule_and_stops_in_tests(folder):
    members = network("z = LinearLayer {3} (Dropout (h))")
    sgd = "Train=[SGD=[dropoutRate=0*3:0.9;learningRatesPerSample=0.05*3:1e-8;momentumPerMB=0]]"
    results = run("c.cntk", members, sgd, 'Train=[cvReader=[file="test.ctf"]]')
    third, last = results.history[2:]
    assert third.means["errs"] == 0 and last.means["errs"] > 0.2
    assert last.validation == pytest.approx(results.test) and results.test["errs"] == 0


def test_a_finished_model_is_kept_until_its_config_changes(folder, heard, refusal):
    epochs = [
        len(run("c.cntk", *settings, listener=heard).history) for settings in ([], [], ["makeMode=false"])
    ]
    assert epochs == [4, 0, 4] and "to train again, pass makeMode=false" in heard.lines[0]
    assert len(run("c.cntk", "Train=[SGD=[maxEpochs=2]]", listener=heard).history) == 2
    assert "this training replaces it" in heard.lines[-1]
    (folder / "out" / "net").write_text("somebody's file")
    run("c.cntk", "command=Train")
    assert "which is not a model" in refusal("", "", "makeMode=false")
    assert (folder / "out" / "net").read_text() == "somebody's file"


def test_starting_weights_in_a_file_are_an_input_of_the_run(folder, refusal):
    members = network("z = Parameter {3, 8, initFromFilePath = 'start.txt'} * h")
    for value in (0, 0.25):
        np.savetxt("start.txt", np.full((3, 8), value), "%g")
        assert len(run("c.cntk", members).history) == 4
    dump = "command=Train:Dump", "Dump=[outputFile=start.txt]"
    assert "start.txt, which the run needs" in refusal("", "", members, *dump)


def test_a_read_only_model_is_not_replaced(folder, refusal, monkeypatch):
    run("c.cntk", "modelPath=m")
    monkeypatch.setattr("os.access", lambda path, mode: False)  # root may write anything
    assert "it is read-only" in refusal("", "", "modelPath=m", "makeMode=false")


@pytest.mark.parametrize(
    ("option", "setting", "expected"),
    [("false", "false", 0.2), ("true", "false", 1), ("false", "true", 1)],
)
def test_batch_normalisation_can_be_spared_its_penalty(folder, option, setting, expected):
    layer = f"BatchNormalizationLayer {{disableRegularization = {option}}}"
    sgd = f"maxEpochs=1;epochSize=16;momentumPerMB=0;L2RegWeight=2.5;disableRegInBatchNormalization={setting}"
    run("c.cntk", network(f"n = {layer} (h) ; z = LinearLayer {{3}} (0 * n)"), f"Train=[SGD=[{sgd}]]")
    assert load_network(folder / "out" / "net").nodes["n"].inputs[0].value == pytest.approx(expected)


@pytest.mark.parametrize("after", [1, 2, 7, 12])
def test_an_interrupted_training_resumes_to_the_same_weights(folder, monkeypatch, after):
    class Interrupting(Listener):
        reports = count(1)

        def advanced(self, done, total):
            if next(self.reports) == after:
                signal.raise_signal(signal.SIGINT)

    members = network("z = LinearLayer {3} (Dropout (BatchNormalizationLayer {} (h)))")
    sgd = "dropoutRate=0.2;learningRatesPerSample=0.02*3:0.01;epochSize=100;minibatchSize=16:12"
    settings = members, "command=Train", f"Train=[SGD=[{sgd}]]"
    whole = run("c.cntk", *settings).history
    expected = weights(folder)
    shutil.rmtree("out")
    monkeypatch.setattr(pacing.Pace, "batches", lambda self: 2)
    monkeypatch.setattr(checkpointer, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpointer, "_WORK_FOR_EACH_WRITE", 0)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run("c.cntk", *settings, listener=Interrupting())
    finally:
        signal.signal(signal.SIGINT, usual)
    monkeypatch.setattr(checkpointer, "SECONDS_WORTH_KEEPING", 0)
    with pytest.raises(NetsharpError, match=r"(?s)holds.*other settings or data.*pass makeMode=false"):
        run("c.cntk", *settings[:2])
    rest = run("c.cntk", *settings).history
    assert [epoch.means for epoch in rest] == [epoch.means for epoch in whole[-len(rest) :]]
    assert (len(rest) < len(whole)) == (after > 2)
    assert np.array_equal(weights(folder), expected) and len(list((folder / "out").iterdir())) == 1


def test_a_copy_of_the_data_is_the_same_data(folder):
    run("c.cntk")
    shutil.copy("train.ctf", "copy.ctf")
    copied = 'Train=[reader=[file="copy.ctf"]]'
    assert not run("c.cntk", copied).history
    (folder / "copy.ctf").write_text((folder / "train.ctf").read_text().replace("1", "2", 1))
    assert run("c.cntk", copied).history


def test_a_checkpoint_that_cannot_be_read_is_left_alone(folder):
    (folder / "m.resume").write_text("cut short")
    with pytest.raises(NetsharpError, match=r"(?s)m\.resume.*pass makeMode=false"):
        run("c.cntk", "modelPath=m")
    assert (folder / "m.resume").exists() and run("c.cntk", "modelPath=m", "makeMode=false").history


def test_truncation_leaves_single_samples_alone(folder, heard):
    plain = run("c.cntk", "momentumAsTimeConstant=90")
    truncating = "truncated=true", "truncationLength=4", "makeMode=false"
    assert run("c.cntk", "momentumAsTimeConstant=90", *truncating, listener=heard).test == plain.test
    assert not heard.lines


def test_divergence_saves_nothing(refusal, folder):
    assert "diverged in epoch" in refusal("0.02", "1e6", network("ce = SquareError (y, z)"))
    assert not (folder / "out" / "net").exists()


def test_the_simple_builder_standardises_and_writes_labels(folder, mnist_dir):
    data = mnist_dir.parent / "cntk" / "ctf"
    (folder / "names.txt").write_text("below\nabove\n")
    (folder / "simple.cntk").write_text(
        f"""command = Train:Test:Write ; modelPath = m
        reader = [ readerType = CNTKTextFormatReader ; file = "{data}/SimpleDataTrain_cntk_text.txt"
            input = [ features = [ dim = 2 ] ; labels = [ dim = 2 ] ] ]
        Train = [ action = train
            SimpleNetworkBuilder = [ layerSizes = 2:50*2:2 ; applyMeanVarNorm = true ; needPrior = true
                trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ClassificationError ]
            SGD = [ minibatchSize = 25 ; learningRatesPerMB = 0.5:0.2*20:0.1 ; maxEpochs = 10 ] ]
        Test = [ action = eval ]
        Write = [ action = write ; outputPath = o ; outputNodeNames = PosteriorProb:labels ; epochSize = 2
            format = [ type = category ; labelMappingFile = names.txt
                sequenceEpilogue = "\\t%d %s\\n" ] ]"""
    )
    assert run("simple.cntk").test["EvalClassificationError"] < 0.1
    assert (folder / "o.labels").read_text() == "below\t0 labels\nabove\t1 labels\n"
    rows = np.loadtxt(data / "SimpleDataTrain_cntk_text.txt", np.float32, usecols=(4, 5))
    standardised = load_network(folder / "m").nodes["MVNormalizedFeatures"].eval(rows)
    np.testing.assert_allclose([standardised.mean(0), standardised.std(0)], [[0, 0], [1, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("metric", "name"), [("errorPrediction", "EvalClassificationError"), ("squareError", "SquareError")]
)
def test_the_simple_builders_nodes_have_cntks_names(block_of, metric, name):
    text = f"""SimpleNetworkBuilder = [ layerSizes = 2:3:2 ; applyMeanVarNorm = true ; needPrior = true
        trainingCriterion = crossEntropyWithSoftmax ; evalCriterion = {metric} ]"""
    built, _ = build(block_of(text).require("SimpleNetworkBuilder"), False)
    assert built.evaluations == [name] and {"MeanOfFeatures", "LogOfPrior", "HLast"} < set(built.nodes)


def test_photos_through_both_image_readers(folder):
    for kind, colour in enumerate(["red", "green", "blue"]):
        Image.new("RGB", (9, 8), colour).save(f"{kind}.png")
    (folder / "map.txt").write_text("0.png\t0\n1.png\t1\n2.png\t2\n" * 20)
    scale = "width = 4 ; height = 4 ; channels = 3"
    transforms = f"""{{ type = Crop ; cropType = RandomSide ; sideRatio = 0.5:1 ; jitterType = UniRatio }} :
        # a remark
        {{ type = Scale ; {scale} }} : {{ type = Transpose }}"""
    results = run(
        "c.cntk",
        "readerType=CompositeDataReader",
        network("x = Input {(4:4:3)} ; h = ConvolutionalLayer {4, (3:3)} (x / 256)"),
        f"""Train=[reader=0] ; Train=[reader=[deserializers = ({{ type = ImageDeserializer ; file = map.txt
            input = {{ x = {{ transforms = ({transforms}) }} ; y = {{ labelDim = 3 }} }} }})]]""",
        f"Test=[reader=[readerType = ImageReader ; file = map.txt ; x = [{scale}] ; y = [labelDim = 3]]]",
    )
    assert results.test["errs"] == 0
    blue = np.zeros((1, 3, 4, 4), np.float32)
    blue[:, 0] = 255
    assert C.load_model("out/net").eval(blue).argmax() == 2


def test_cntks_own_model_gives_its_published_score(folder, mnist_dir):
    data = mnist_dir.parent / "cntk"
    streams = "input=0;input=[features=[dim=2];labels=[dim=3]]"
    test = f'Test=[reader=[file="{data}/tutorial/Test-3Classes_cntk_text.txt"]]'
    results = run("c.cntk", "command=Test", f'modelPath="{data}/models/MC.dnn"', streams, test)
    assert results.test == pytest.approx({"ce": 0.24347, "errs": 0.102}, abs=1e-5)
