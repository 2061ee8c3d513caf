"""The `SimpleNetworkBuilder`, which describes a dense network by a few settings and no script."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.config.blocks import Block
from netsharp.brainscript.library import BuildContext, criteria, operations, variables
from netsharp.brainscript.limits import MAX_NODE_VALUES
from netsharp.brainscript.network import Network
from netsharp.brainscript.places import fail
from netsharp.frontends.diagnostics import Code
from netsharp.training.digests import spelled

_MOST_LAYERS = 1_000
_ACTIVATIONS: dict[str, Any] = {
    "Sigmoid": C.sigmoid,
    "RectifiedLinear": C.relu,
    "Tanh": C.tanh,
    "None": C.alias,
}
_LOSSES: dict[str, Callable[[C.Variable, C.Variable], C.Variable]] = {
    "CrossEntropyWithSoftmax": criteria.cross_entropy_with_softmax,
    "SquareError": criteria.square_error,
}
"""CNTK also allowed `Logistic`, but gave it the last layer without a sigmoid."""
_METRICS = _LOSSES | dict.fromkeys(["ClassificationError", "ErrorPrediction"], criteria.classification_error)


def simple_network(block: Block, context: BuildContext) -> Network:
    """Build dense layers from a list of sizes, under the names that CNTK gave their nodes."""
    block.refuse(
        {"rnnType": "simplenet", "recurrentLayer": "", "lookupTableOrder": "0", "outputLayerSize": "-1"}
    )
    listed = block.require("layerSizes", "784:200:10")
    sizes = listed.counts(1, MAX_NODE_VALUES)
    if not 2 <= len(sizes) <= _MOST_LAYERS:
        help = "list the input's size, any hidden layers', and the output's"
        fail(Code.SIZE, f"`layerSizes` needs from 2 to {_MOST_LAYERS:,} sizes", listed.place, help)
    types = block.find("layerTypes")
    kinds = [types.choice(list(_ACTIVATIONS), item) for item in types.items()] if types else ["Sigmoid"]
    loss = block.require("trainingCriterion", "CrossEntropyWithSoftmax").choice(list(_LOSSES))
    metric = block.choice("evalCriterion", [loss, *_METRICS])
    family = "uniform" if block.boolean("uniformInit", True) else "gaussian"
    scale = block.number("initValueScale", 1, high=1e9)
    start = variables.initializer(family, scale)
    standardises, drops_out, has_prior = (
        block.boolean(key, False) for key in ("applyMeanVarNorm", "addDropoutNodes", "needPrior")
    )
    block.finish()
    context.text = spelled([sizes, kinds, loss, metric, family, scale, standardises, drops_out, has_prior])

    nodes: dict[str, C.Variable] = {}

    def named(name: str, x: C.Variable) -> C.Variable:
        nodes[name], x.name = x, name
        return x

    x, labels = named("features", C.input_variable(sizes[0])), named("labels", C.input_variable(sizes[-1]))
    if standardises:
        mean = named("MeanOfFeatures", variables.mean(x, context))
        inverse = named("InvStdOfFeatures", variables.inverse_deviation(x, context))
        x = named("MVNormalizedFeatures", C.per_dim_mean_variance_normalize(x, mean, inverse))
    for index, shape in enumerate(pairwise(sizes)):
        weights, bias = (
            named(f"W{index}", C.Parameter(shape, start)),
            named(f"B{index}", C.Parameter(shape[1])),
        )
        x = C.times(x, weights) + bias
        if index < len(sizes) - 2:
            x = named(f"H{index + 1}", _ACTIVATIONS[kinds[min(index, len(kinds) - 1)]](x))
            x = named(f"DropH{index + 1}", operations.dropout(x, context)) if drops_out else x
    output = named("HLast", x)
    named("PosteriorProb", C.softmax(x))
    named(loss, _LOSSES[loss](labels, x))
    evaluation = metric if metric in _LOSSES else "EvalClassificationError"
    if metric != loss:
        named(evaluation, _METRICS[metric](labels, x))
    if has_prior:
        prior = named("Prior", variables.mean(labels, context))
        output = named("ScaledLogLikelihood", x - named("LogOfPrior", C.log(prior)))
    return Network(nodes, [loss], [evaluation], [output.name])
