"""The arrays of weights and biases that a script needs: their shapes, given values and sharing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp.layers import GivenValues
from netsharp.frontends.netsharp.limits import MAX_WEIGHTS
from netsharp.frontends.netsharp.sharing import Slot, Tie
from netsharp.frontends.netsharp.structure import Layers
from netsharp.frontends.netsharp.wiring import Biases, Convolution, Full, Store, Weighted, Wiring
from netsharp.graph import Shape
from netsharp.wording import counted


@dataclass(frozen=True)
class Parameter:
    slot: Slot
    """Of those that share it, the one that it is named after."""
    suffix: str
    store: Store
    given: GivenValues | None
    description: str

    def name_of(self, part: str) -> str:
        return f"{self.slot.layer}.{part}{self.suffix}"


def plan_parameters(
    layers: Layers,
    ties: Sequence[Tie],
    shapes: Mapping[str, Shape],
    wirings: Mapping[Slot, Wiring],
    report: Report,
) -> dict[Slot, Parameter]:
    """The parameter in each slot; tied slots get the same one.

    Slots that depend on a layer missing from `shapes` are left out, so this also serves to check a script
    before the data is known.
    """
    parameters: dict[Slot, Parameter] = {}
    total = 0
    for parameter in _unshared(layers, shapes, wirings):
        slot = parameter.slot
        total += sum(prod(part.shape) for part in parameter.store.parts.values())
        if total > MAX_WEIGHTS:
            message = (
                f"`{slot.layer}` brings the network to {total:,} weights, over the limit of {MAX_WEIGHTS:,}"
            )
            report.fatal(Code.LIMIT, message, layers[slot.layer].declaration.size_span)
        parameters[slot] = (
            parameter if _has_right_count(parameter, report) else replace(parameter, given=None)
        )
    return _merge_tied(parameters, ties, report)


def _unshared(
    layers: Layers, shapes: Mapping[str, Shape], wirings: Mapping[Slot, Wiring]
) -> Iterator[Parameter]:
    for name, layer in layers.items():
        for position, bundle in enumerate(layer.bundles):
            slot = Slot(name, position)
            if isinstance(wiring := wirings.get(slot), Weighted):
                suffix = f".{position}" if len(layer.bundles) > 1 else ""
                description = f"`{bundle.source} => {name}` {_described(wiring)}"
                yield Parameter(slot, suffix, wiring, bundle.weights, description)
        if layer.has_biases and name in shapes:
            nodes = prod(shapes[name])
            yield Parameter(
                Slot(name), "", Biases(nodes), layer.biases, f"`{name}` has {counted(nodes, 'node')}"
            )


def _described(wiring: Wiring) -> str:
    if isinstance(wiring, Full):
        return f"joins {counted(wiring.sources, 'node')} to {wiring.destinations:,}"
    if isinstance(wiring, Convolution):
        windows = wiring.windows
        return (
            f"has {counted(wiring.kernels, 'kernel')} of {windows.cells:,} + 1 (the bias) "
            f"from {list(windows.input_shape)} to {list(windows.shape)}"
        )
    return f"keeps {counted(wiring.edges, 'edge')}"


def _has_right_count(parameter: Parameter, report: Report) -> bool:
    given, needed = parameter.given, parameter.store.count
    if given is None or len(given.numbers) == needed:
        return True
    wanted = counted(needed, "bias" if parameter.slot.bundle is None else "weight")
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
            if kept.store != joining.store:
                notes = [parameters[first].description, parameters[other].description]
                same = "sizes" if isinstance(kept.store, Full | Biases) else "sizes and the same edges"
                report.error(
                    Code.SHARING, f"shared parameters must have the same {same}", tie.span, notes=notes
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
