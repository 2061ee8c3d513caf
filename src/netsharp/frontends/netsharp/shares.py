"""The checks of `share` declarations, which find the parameters that are to be the same."""

from collections.abc import Sequence
from typing import NamedTuple

from netsharp.frontends.diagnostics import Code, Mistake, Report, Span
from netsharp.frontends.netsharp.names import MissingNames
from netsharp.frontends.netsharp.semantics import CheckedLayer, Layers, Slot
from netsharp.frontends.netsharp.syntax import ShareItem
from netsharp.wording import counted

_FORMS = {"layer": "whole layers", "bundle": "the weights of bundles", "biases": "biases"}


class Tie(NamedTuple):
    """Two items of a `share` declaration, as the slots that are to be the same, pair by pair."""

    pairs: tuple[tuple[Slot, Slot], ...]
    span: Span


def resolve_shares(
    shares: Sequence[Sequence[ShareItem]], layers: Layers, report: Report, missing: MissingNames
) -> list[Tie]:
    """Finds the slots that each `share` declaration ties together."""
    ties = []
    for items in shares:
        if odd := next((item for item in items if item.form != items[0].form), None):
            message = f"one `share` cannot mix {_FORMS[items[0].form]} with {_FORMS[odd.form]}"
            report.error(Code.SHARING, message, odd.span, "give each form a declaration of its own")
            continue
        members: dict[Slot, tuple[Slot, ...]] = {}
        for item in items:
            unknown = [name for name in (item.source, item.layer) if name and name.text not in layers]
            for name in unknown:
                missing.layer(name, layers)
            if unknown:
                continue
            try:
                slots = _slots(item, layers[item.layer.text])
                if slots[0] in members:
                    raise Mistake(Code.SHARING, "this is already in the list")
                first = next(iter(members.values()), slots)
                _check_same_kind(first[0], slots[0], layers)
            except Mistake as problem:
                report.error(problem.code, problem.message, item.span, problem.help)
                continue
            members[slots[0]] = slots
            ties.append(Tie(tuple(zip(first, slots, strict=True)), item.span))
    return ties


def _slots(item: ShareItem, layer: CheckedLayer) -> tuple[Slot, ...]:
    name = layer.name.text
    if layer.role == "input":
        raise Mistake(Code.SHARING, f"`{name}` is an input, so it has nothing to share")
    if item.form == "biases":
        if not layer.has_biases:
            raise Mistake(Code.SHARING, f"`{name}` has no biases to share")
        return (Slot(name),)
    position = _bundle_position(item, layer)
    bundle = layer.bundles[position]
    if not bundle.has_weights:
        raise Mistake(Code.SHARING, f"a `{bundle.kind}` bundle has no weights to share")
    weights = Slot(name, position)
    return (weights, Slot(name)) if item.form == "layer" and layer.has_biases else (weights,)


def _bundle_position(item: ShareItem, layer: CheckedLayer) -> int:
    name = layer.name.text
    if item.source is None:
        if len(layer.bundles) != 1:
            message = f"`{name}` has {counted(len(layer.bundles), 'bundle')}, and cannot be shared as a whole"
            raise Mistake(
                Code.SHARING,
                message,
                f"name one bundle as `Source => {name}`, or the biases as `1 => {name}`",
            )
        return 0
    source = item.source.text
    positions = [position for position, bundle in enumerate(layer.bundles) if bundle.source == source]
    if not positions:
        raise Mistake(
            Code.SHARING,
            f"`{name}` has no bundle from `{source}`",
            "a bundle is named `Source => Destination`",
        )
    if len(positions) > 1:
        raise Mistake(
            Code.SHARING,
            f"`{name}` has {len(positions)} bundles from `{source}`, and this could be any of them",
        )
    return positions[0]


def _check_same_kind(first: Slot, other: Slot, layers: Layers) -> None:
    if first.bundle is not None and other.bundle is not None:
        kinds = layers[first.layer].bundles[first.bundle].kind, layers[other.layer].bundles[other.bundle].kind
        if kinds[0] != kinds[1]:
            raise Mistake(
                Code.SHARING, "bundles of different kinds, `{}` and `{}`, cannot share weights".format(*kinds)
            )
