"""The outputs of a model, made from its network's output layer to suit the task."""

from collections.abc import Sequence

from netsharp import graph as g
from netsharp.graph import BATCH, Node
from netsharp.graph.network import Network
from netsharp.model.predictor import PREDICTION, PROBABILITIES

_LEAST_SCORE = 1e-7


def class_answers(network: Network) -> dict[str, Node]:
    """A classifier's prediction and probabilities, whatever its output layer's activation is."""
    layer, logits, output = network.layers[-1], network.logits, network.output
    single = layer.nodes == 1  # then the node stands for the second of two classes
    if layer.activation == "softmax":
        scores, probabilities = output, output
    elif layer.activation == "sigmoid":
        # Each sigmoid over the sum of all, through logarithms, since that sum can underflow.
        shares = g.concat([g.sigmoid(-logits), output], 1) if single else g.softmax(-g.softplus(-logits))
        scores, probabilities = shares if single else logits, shares
    else:
        scores = g.concat([1 - output, output], 1) if single else output
        positive = g.maximum(_LEAST_SCORE, scores)
        probabilities = positive / g.reduce_sum(positive, 1, keepdims=True)
    return {PREDICTION: g.argmax(scores), PROBABILITIES: probabilities}


def number_answer(network: Network) -> Node:
    return g.reshape(network.output, (BATCH,)) if network.output.shape[1] == 1 else network.output


def fed(roots: Sequence[Node], network: Network, source: Node) -> list[Node]:
    """Rebuild the roots with `source` in the place of the network's features."""
    return g.substitute(roots, {network.features: source.labelled(network.features.label)})
