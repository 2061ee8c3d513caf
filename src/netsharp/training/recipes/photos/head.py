"""A trunk between augmentation and a last layer that is told how each photo was changed.

The layer's weights are a sum of terms that vary with the mirroring and the angle. Its biases vary with the
slight changes. Where a change does alter the answer, as for arrows or for an object's place, those terms
learn how. So no augmentation contradicts the labels.
"""

import numpy as np

from netsharp import graph as g
from netsharp.data.kinds import ImageFormat
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.network import Layer, Network, ParameterRole
from netsharp.model import Schema
from netsharp.model.predictor import features_input
from netsharp.training.recipes.photos.augmentation import Change, Symmetry, changed, random_change, views

WEIGHTS, BIASES = "head/weights", "head/biases"
_POSE_WEIGHTS, _POSE_BIASES, _SLIGHT_BIASES = "head/pose weights", "head/pose biases", "head/slight biases"
_POSE_RATE = 0.3
"""Most tasks leave these terms nothing but noise to learn."""


def _channels_first(features: Node, image: ImageFormat) -> Node:
    shaped = g.reshape(features, (BATCH, *image.shape))
    return g.transpose(shaped, (0, 3, 1, 2)) if image.channels_last else shaped


def with_head(trunk: Network, schema: Schema, symmetry: Symmetry, rate_factor: float) -> Network:
    assert schema.image
    raw = features_input(schema.feature_count)
    image = _channels_first(raw, schema.image)
    width, outputs = trunk.output.shape[1], len(schema.classes) or schema.target_count
    starts: dict[str, Array] = {}
    roles = dict(trunk.roles)

    def weights(name: str, *shape: int) -> Node:
        factor = _POSE_RATE if name in (_POSE_WEIGHTS, _POSE_BIASES) else 1
        is_bias = name not in (WEIGHTS, _POSE_WEIGHTS)
        starts[name] = np.zeros(shape, np.float32)
        roles[name] = ParameterRole(() if is_bias else (0,), is_bias, False, rate_factor * factor)
        return g.parameter(name, shape)

    def answer(form: Node, change: Change) -> Node:
        (means,) = g.substitute([trunk.output], {trunk.features: g.reshape(form, raw.shape)})
        logits = means @ weights(WEIGHTS, width, outputs) + weights(BIASES, outputs)
        if terms := _pose_terms(change, symmetry):
            size = len(terms) * outputs
            by_term = means @ weights(_POSE_WEIGHTS, width, size) + weights(_POSE_BIASES, size)
            for n, term in enumerate(terms):
                logits += term * g.slice_axis(by_term, 1, n * outputs, (n + 1) * outputs)
        if change.slight:
            logits += g.concat(change.slight, 1) @ weights(_SLIGHT_BIASES, len(change.slight), outputs)
        return logits

    change = random_change(symmetry)
    first, *others = (answer(*view) for view in views(image, symmetry))
    averaged = sum(others, first) * (1 / (1 + len(others)))
    logits = g.when_training(answer(changed(image, change), change), averaged)

    activation = "softmax" if schema.classes else "linear"
    count = sum(start.size for start in starts.values())
    layers = (*trunk.layers, Layer("head", (outputs,), count, activation, (trunk.layers[-1].name,), count))
    output = g.ACTIVATIONS[activation](logits)
    return Network({"features": raw}, output, logits, layers, {**trunk.starts, **starts}, roles=roles)


def _pose_terms(change: Change, symmetry: Symmetry) -> list[Node]:
    """Once round the circle serves for what points, and twice for what lies along a line."""
    waves = [wave(change.angle * n) for n in (1, 2) for wave in (g.cos, g.sin)] if symmetry.turns else []
    return [*waves, change.mirror, *(change.mirror * wave for wave in waves)] if symmetry.mirrors else waves
