"""Networks and configs, and the digests by which checkpoints know them. saved/digests.json keeps those.

One that changes would orphan every checkpoint of a network with that operation, layer or setting.
"""

from pathlib import Path

import numpy as np
from cntk_programs import EXPRESSIONS, INPUTS, WITHOUT_GRADIENTS
from model.samples import SAVED

import netsharp.cntk as C
from netsharp.brainscript import Listener
from netsharp.brainscript.actions.action import Session
from netsharp.brainscript.commands import plan, read_config
from netsharp.cntk.digest import as_written
from netsharp.cntk.files import stored_in
from netsharp.training.digests import digest

DIGESTS = SAVED.absolute() / "digests.json"

_CONFIG = """
command = Train ; modelPath = m
Train = {
    SGD = { maxEpochs = 3 ; learningRatesPerMB = 0.5:0.1 }
    reader = { readerType = CNTKTextFormatReader ; file = data.txt
        input = { features = { dim = 48 } ; labels = { dim = 3 ; format = sparse ; alias = y } } }
}
"""
_SIMPLE = "SimpleNetworkBuilder = { layerSizes = 48:5:3 ; trainingCriterion = CrossEntropyWithSoftmax %s }"
_SCRIPTED = (
    "BrainScriptNetworkBuilder = { features = Input {4:4:3} ; labels = Input {3} ; "
    "loss = CrossEntropyWithSoftmax (labels, LinearLayer {3} (%s (features))) ; criterionNodes = (loss) }"
)
_LAYERS = [
    "DenseLayer {4, activation = ReLU}",
    "ConvolutionalLayer {2, (3:3), pad = true}",
    "ConvolutionTransposeLayer {2, (2:2), 3}",
    "BatchNormalizationLayer {spatialRank = 2}",
    "LayerNormalizationLayer {}",
    "FeatureMVNLayer {}",
    "EmbeddingLayer {4}",
]
_SGD_SETTINGS = [
    "useNAG = true ; momentumAsTimeConstant = 0:900 ; minibatchSize = 8:16 ; epochSize = 100",
    "gradUpdateType = adagrad ; normWithAveMultiplier = false ; L1RegWeight = 0.1 ; L2RegWeight = 1e-4",
    "gradUpdateType = rmsProp ; rms_gamma = 0.9 ; clippingThresholdPerSample = 2",
    "gradUpdateType = fsAdaGrad ; varianceTimeConstant = 500 ; disableRegInBatchNormalization = true",
]
_PHOTOS = """reader = none ; reader = { randomize = false ; deserializers = ({ type = ImageDeserializer
    file = data.txt ; input = { labels = { labelDim = 3 } ; features = { transforms = (
        { type = Crop ; cropType = RandomSide ; sideRatio = 0.8:0.9 ; jitterType = UniRatio } :
        { type = Scale ; width = 4 ; height = 4 ; channels = 3 } : { type = Color ; contrastRadius = 0.2 } :
        { type = Mean ; meanFile = mean.xml } : { type = Transpose }) } } }) }"""
_MEAN = "<a><Row>1</Row><Col>1</Col><Channel>3</Channel><MeanImg><data>1 2 3</data></MeanImg></a>"
_ACTIONS = [
    _SIMPLE % "; applyMeanVarNorm = true ; needPrior = true ; uniformInit = false ; initValueScale = 2",
    *(_SCRIPTED % layer for layer in _LAYERS),
    *(f"{_SIMPLE % ''} ; SGD = {{ {settings} }}" for settings in _SGD_SETTINGS),
    f"{_SCRIPTED % 'Tanh'} ; {_PHOTOS}",
]
SOURCES = [*EXPRESSIONS, *WITHOUT_GRADIENTS, *(f"Train = {{ {action} }}" for action in _ACTIONS)]


def digest_of(source):
    """With the stored variables' names and shapes, which a checkpoint's must match in order.

    It writes to the current folder.
    """
    if source.startswith("Train = "):
        for name, text in {"c.cntk": _CONFIG, "data.txt": "only its bytes count", "mean.xml": _MEAN}.items():
            Path(name).write_bytes(text.encode())
        plan(read_config("c.cntk", (source,)), session := Session(Listener()))
        (network,) = session.planned.values()
        parts, roots = [network.recipe], network.nodes.values()
    else:
        inputs = {name: C.input_variable(shape, name=name) for name, shape in INPUTS.items()}
        z = eval(source, dict(inputs, C=C, L=C.layers, np=np, P=lambda *shape: C.parameter(shape)))
        parts, roots = as_written(z), [z]
    return digest([*parts, *((x.name, x.shape) for x in stored_in(roots))])[:12]
