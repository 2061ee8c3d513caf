"""The arrays of weights and biases that a script needs: their shapes, given values and sharing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from netsharp.frontends.diagnostics import Report, counted
from netsharp.frontends.netsharp.codes import Code
from netsharp.frontends.netsharp.layers import GivenValues
from netsharp.frontends.netsharp.limits import MAX_WEIGHTS
from netsharp.frontends.netsharp.sharing import Slot, Tie
from netsharp.frontends.netsharp.structure import Layers
from netsharp.graph import Shape


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    """[source nodes, destination nodes] for weights, [nodes] for biases."""
    given: GivenValues | None
    description: str


def plan_parameters(
    layers: Layers, ties: Sequence[Tie], shapes: Mapping[str, Shape], report: Report
) -> dict[Slot, Parameter]:
    """The parameter in each slot; tied slots get the same one.

    Slots that depend on a layer missing from `shapes` are left out, so this also serves to check a script
    before the data is known.
    """
    parameters: dict[Slot, Parameter] = {}
    total = 0
    for slot, parameter in _unshared(layers, shapes):
        total += prod(parameter.shape)
        if total > MAX_WEIGHTS:
            message = (
                f"`{slot.layer}` brings the network to {total:,} weights, over the limit of {MAX_WEIGHTS:,}"
            )
            report.fatal(Code.LIMIT, message, layers[slot.layer].declaration.size_span)
        parameters[slot] = (
            parameter if _has_right_count(parameter, report) else replace(parameter, given=None)
        )
    return _merge_tied(parameters, ties, report)


def _unshared(layers: Layers, shapes: Mapping[str, Shape]) -> Iterator[tuple[Slot, Parameter]]:
    for name, layer in layers.items():
        if name not in shapes:
            continue
        nodes = prod(shapes[name])
        for position, bundle in enumerate(layer.bundles):
            if bundle.kind == "all" and bundle.source in shapes:
                suffix = f".{position}" if len(layer.bundles) > 1 else ""
                shape = (prod(shapes[bundle.source]), nodes)
                description = f"`{bundle.source} => {name}` joins {counted(shape[0], 'node')} to {nodes:,}"
                yield (
                    Slot(name, position),
                    Parameter(f"{name}.weights{suffix}", shape, bundle.weights, description),
                )
        if layer.has_biases:
            description = f"`{name}` has {counted(nodes, 'node')}"
            yield Slot(name), Parameter(f"{name}.biases", (nodes,), layer.biases, description)


def _has_right_count(parameter: Parameter, report: Report) -> bool:
    given, needed = parameter.given, prod(parameter.shape)
    if given is None or len(given.numbers) == needed:
        return True
    wanted = counted(needed, "bias" if len(parameter.shape) == 1 else "weight")
    message = f"{parameter.description} and needs {wanted}, but this tuple has {len(given.numbers):,}"
    report.error(Code.VALUE_COUNT, message, given.span)
    return False


def _merge_tied(
    parameters: Mapping[Slot, Parameter], ties: Sequence[Tie], report: Report
) -> dict[Slot, Parameter]:
    """Union-find. A group's parameter is kept at its leader, and takes the values that any member gives."""
    merged = dict(parameters)
    leaders = {slot: slot for slot in parameters}

    def leader(slot: Slot) -> Slot:
        while leaders[slot] != slot:
            leaders[slot] = leaders[leaders[slot]]
            slot = leaders[slot]
        return slot

    for tie in ties:
        for first, other in tie.pairs:
            if first not in leaders or other not in leaders or leader(first) == leader(other):
                continue
            kept, joining = merged[leader(first)], merged[leader(other)]
            if kept.shape != joining.shape:
                notes = [parameters[first].description, parameters[other].description]
                report.error(
                    Code.SHARING, "shared parameters must have the same sizes", tie.span, notes=notes
                )
                break
            if kept.given and joining.given and not np.array_equal(kept.given.numbers, joining.given.numbers):
                lines = [report.source.line_of(given.span) for given in (kept.given, joining.given)]
                message = "shared parameters are given different values, on lines {} and {}".format(*lines)
                report.error(
                    Code.SHARING, message, tie.span, "give values to one of them, and all will have them"
                )
                break
            merged[leader(first)] = replace(kept, given=kept.given or joining.given)
            leaders[leader(other)] = leader(first)
    return {slot: merged[leader(slot)] for slot in parameters}
