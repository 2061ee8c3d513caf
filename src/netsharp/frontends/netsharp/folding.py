"""Making a model's scaling part of its network: inside the weights where possible, or else as a layer."""

from math import prod

import numpy as np

from netsharp.frontends.netsharp.trained import TrainedLayer, scaling_layer, unused_name
from netsharp.frontends.netsharp.wiring import Weighted
from netsharp.graph import Array

_LARGEST_FOLDED_SHIFT = 100
"""`x * factor + shift` cancels where `(x - offset) * factor` is exact. At this size it loses two digits."""


def fold_input_scaling(layers: list[TrainedLayer], offset: Array, factor: Array) -> None:
    """Make layers that were trained on `(x - offset) * factor` take x."""
    start = 0
    for layer in [layer for layer in layers if layer.role == "input"]:
        run = slice(start, start + prod(layer.shape))
        start = run.stop
        source, shift = layer, 0 - offset[run] * factor[run]
        if abs(shift).max() > _LARGEST_FOLDED_SHIFT:
            source = _insert_after(layers, source, "Centred", np.ones_like(shift), -offset[run])
            shift = np.zeros_like(shift)
        if _changes_anything(factor[run], shift) and not _fold_into_readers(
            layers, source, factor[run], shift
        ):
            _insert_after(layers, source, "Scaled", factor[run], shift)


def fold_output_scaling(layers: list[TrainedLayer], factor: Array, shift: Array) -> None:
    """Make layers that gave y give `y * factor + shift`."""
    output = layers[-1]
    if not _changes_anything(factor, shift):
        return
    own = [
        n for n in [output.biases, *(bundle.weights for bundle in output.bundles)] if n and not n.is_shared
    ]
    all_own = len(own) == 1 + len(output.bundles)
    if output.function == "linear" and output.biases and all_own and (factor == factor[0]).all():
        for numbers in own:
            numbers.values = numbers.values * factor[0]
        output.biases.values += shift
        return
    name, output.role = output.name, "hidden"
    output.name = unused_name(name, "Unscaled", {layer.name for layer in layers})
    layers.append(scaling_layer("output", name, output, factor, shift))


def _changes_anything(factor: Array, shift: Array) -> bool:
    return bool((factor != 1).any() or shift.any())


def _fold_into_readers(layers: list[TrainedLayer], source: TrainedLayer, factor: Array, shift: Array) -> bool:
    """Into every bundle from `source`, or into none."""
    changes = []
    for layer in layers:
        for bundle in layer.bundles:
            if bundle.source != source.name:
                continue
            if not isinstance(bundle.wiring, Weighted) or not bundle.weights or bundle.weights.is_shared:
                return False
            scaled = bundle.wiring.scaled(bundle.weights.values, factor, shift)
            if scaled is None or (layer.biases and layer.biases.is_shared and shift.any()):
                return False
            changes.append((bundle.weights, layer.biases, *scaled))
    for weights, biases, new_weights, added_to_biases in changes:
        weights.values = new_weights
        if biases and added_to_biases is not None:
            biases.values = biases.values + added_to_biases
    return True


def _insert_after(
    layers: list[TrainedLayer], source: TrainedLayer, ending: str, factor: Array, shift: Array
) -> TrainedLayer:
    """Put a scaling layer between `source` and all that read it."""
    name = unused_name(source.name, ending, {layer.name for layer in layers})
    for layer in layers:
        for bundle in layer.bundles:
            if bundle.source == source.name:
                bundle.source = name
    added = scaling_layer("hidden", name, source, factor, shift)
    last_needed = max(n for n, layer in enumerate(layers) if layer.role == "input" or layer is source)
    layers.insert(last_needed + 1, added)
    return added
