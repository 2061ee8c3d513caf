"""Damaged configs, which must be accepted or refused in plain words. For a longer hunt:

python tests/brainscript/fuzzing.py SECONDS
"""

import random
import re
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from netsharp.brainscript import Listener
from netsharp.brainscript.actions.action import Session
from netsharp.brainscript.commands import plan, read_config
from netsharp.brainscript.language.values import Budget, Callee
from netsharp.brainscript.library import NAMES, BuildContext, look_up
from netsharp.brainscript.places import Place
from netsharp.errors import NetsharpError

CONFIG = """command = T:E:W:D:S ; modelPath = "$dir$/m" ; dir = out ; n = 3 # remark
reader = { readerType = CNTKTextFormatReader ; file = "c.cntk" ; randomize = auto
  input = { x = { dim = 48 ; format = "dense" } ; y = [ dim = $n$ ; alias = k ; format = sparse ] } }
SGD = { maxEpochs = 2 ; minibatchSize = 4*2:8 ; learningRatesPerMB = 0.1:0.01 ; dropoutRate = 0.5 }
T = { action = "train" ; BrainScriptNetworkBuilder = {
  x = Input {(4:4:3)} ; y = Input ($n$) ; F {k, on = true} = v => if on then k .* v else v /* remark */
  sizes[i:0..1] = 2 ** i ; r = { a = array [0..1] (i => sizes[i]) } with [ b = 'text' ] // remark
  net = Sequential (F {1/256} : ConvolutionalLayer {r.a[1], (3:3), pad = true} >> ReLU :
    BatchNormalizationLayer {spatialRank = 2} : MaxPoolingLayer {(2:2)} : Dropout : LinearLayer {3})
  z = Parameter (3, 0) * net (MeanVarNorm (x)) + Parameter (3, 1) ; ce = CrossEntropyWithSoftmax (y, z)
  criterionNodes = (ce) ; outputNodes = (z) } }
E = { action = eval ; evalNodeNames = ce ; reader = {
  deserializers = ({ type = ImageDeserializer ; file = c.cntk
  input = { x = { transforms = ({ type = Crop ; sideRatio = 0.5:1 } : { type = Scale ; width = 4 ; height = 4
  channels = 3 } : { type = Transpose }) } ; y = { labelDim = 3 } } }) } }
W = { action = write ; outputPath = o ; format = { type = category ; precisionFormat = ".2" } }
D = { action = dumpNode ; nodeName = z }
S = { modelPath = s ; reader = { readerType = CNTKTextFormatReader ; file = c.cntk
  input = { features = { dim = 2 } ; labels = { dim = 2 } } }
  SimpleNetworkBuilder = { layerSizes = 2:5*2:2 ; layerTypes = Tanh ; trainingCriterion = SquareError } }
"""
_WORD = re.compile(r"[\w.$]+|\s+|.")
_NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "17", "1e9", "1e999", "2147483647"]
_ODD = [*_NUMBERS, *"\"'$#\\\0é\u0663\u00b2\u201c", "/*", "include", "new", "[|", "|]", "1#INF", "9" * 5000]
_NODES = [
    "x",
    "y",
    "Input {(5:1)}",
    "Constant (2)",
    "Parameter (3, 0)",
    "Parameter (0, 1)",
    "Parameter (4, 3)",
]
_VALUES = [*_NUMBERS, *_NODES, "true", "'max'", "''", "ReLU", "None", "(2:2)", "(0:3)", "(x:x)", "(3:3:3)"]


def damaged(rng):
    words = _WORD.findall(CONFIG)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(words))
        alike = [word for word in words if word[0].isalnum() == words[at][0].isalnum()]
        words[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.choice(
            [[], [rng.choice(alike)], [rng.choice(_ODD)]]
        )
    return "".join(words)


def calling_the_library(rng):
    """With the right number of arguments, which damage alone would seldom keep."""
    place = Place.whole("", "")
    function = look_up(BuildContext(place), Budget(), name := rng.choice(NAMES), place)
    if not isinstance(function, Callee):
        return CONFIG

    def value(key):
        is_node = key in ("x", "a", "b", "c", "labels", "output", "weights") and rng.random() < 0.9
        return rng.choice(_NODES if is_node else _VALUES if rng.random() < 0.4 else [*"1223", "(2:2)"])

    options = rng.sample(function.named, min(len(function.named), rng.choice([0, 1, 1, 2])))
    arguments = [*map(value, function.positional), *(f"{key} = {value(key)}" for key in options)]
    call = f"{name} ({', '.join(arguments)})" + f" ({value('x')})" * name.endswith("Layer")
    return CONFIG.replace("criterionNodes", f"tried = {call} ; criterionNodes")


def is_accepted(text):
    """Plans its commands in the current folder, without running them."""
    Path("c.cntk").write_text(text, encoding="utf-8")
    try:
        plan(read_config("c.cntk", ()), Session(Listener()))
    except NetsharpError as error:
        assert len(str(error)) < 20_000 and ".py:" not in str(error), str(error)
        return False
    return True


def hunt(seconds):
    seed, stop = int(time.time()), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        while (started := time.monotonic()) < stop:
            seed += 1
            try:
                is_accepted((damaged if seed % 2 else calling_the_library)(random.Random(seed)))
                assert time.monotonic() - started < 3, "slow"
            except Exception as error:
                print(seed, repr(error)[:300])


if __name__ == "__main__":
    hunt(float(sys.argv[1]))
