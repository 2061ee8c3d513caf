"""A network as a list of boxes, one for each layer, whichever way it was described."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script, without_weights
from netsharp.frontends.netsharp.semantics import Slot, with_role
from netsharp.frontends.netsharp.shapes import DataSizes, Plan
from netsharp.graph import Shape
from netsharp.graph.network import Network
from netsharp.model import Model, Schema
from netsharp.training.problem.one_hot import Expansion


@dataclass(frozen=True)
class Box:
    """A layer as the diagram shows it. Sizes that depend on data that is not yet known are None."""

    name: str
    shape: Shape | None
    function: str | None
    parameters: int | None
    sources: Mapping[str, str]
    """The layers that feed it, each with the kind of its connection, or "" if that is not known."""


def boxes_of_network(network: Network) -> list[Box]:
    return [
        Box(layer.name, layer.shape, layer.activation, layer.parameters, dict.fromkeys(layer.sources, ""))
        for layer in network.layers
    ]


def boxes_of_plan(plan: Plan) -> list[Box]:
    """The boxes of a Net# script's layers, in an order in which each follows those that feed it."""
    inputs = [layer.name.text for layer in with_role(plan.layers, "input")]
    boxes = [Box(name, plan.shapes.get(name), None, 0, {}) for name in inputs]
    counted: set[Slot] = set()
    for layer in plan.computed_layers:
        name, bundles = layer.name.text, list(enumerate(layer.bundles))
        slots = [Slot(name, at) for at, bundle in bundles if bundle.has_weights]
        slots += [Slot(name)] * layer.has_biases
        parameters = None
        if all(slot in plan.parameters for slot in slots):
            sizes = {plan.parameters[slot].slot: plan.parameters[slot].store.count for slot in slots}
            parameters = sum(size for slot, size in sizes.items() if slot not in counted)
            counted.update(sizes)
        sources: dict[str, str] = {}
        for at, bundle in bundles:
            kind = bundle.kind + _window(plan, Slot(name, at))
            sources[bundle.source] = (
                f"{sources[bundle.source]} + {kind}" if bundle.source in sources else kind
            )
        function = plan.function_of(layer) if name in plan.shapes else layer.function
        boxes.append(Box(name, plan.shapes.get(name), function, parameters, sources))
    return boxes


def boxes_of_script(script: Script, sizes: Mapping[str, int | None] | None = None) -> list[Box]:
    """The boxes of a script. `sizes` may give the data's "features", "classes" and "targets"."""
    return boxes_of_plan(plan_of(script, sizes))


def boxes_of_model(model: Model) -> list[Box] | None:
    """The boxes of a model's Net# script, or None if it has no script that is valid without its weights."""
    with suppress(NetsharpError):
        if model.source:
            return boxes_of_script(parse_script(without_weights(model.source)), input_sizes(model.schema))
    return None


def input_sizes(schema: Schema) -> dict[str, int]:
    """The sizes of a model's data as its script sees them, with a feature for each category."""
    return {**schema.sizes, "features": Expansion(schema.columns, schema.feature_count).width}


def plan_of(script: Script, sizes: Mapping[str, int | None] | None) -> Plan:
    return script.plan(DataSizes(*map(sizes.get, ("features", "classes", "targets"))) if sizes else None)


def dimensions_text(shape: Shape) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in shape)


def _window(plan: Plan, slot: Slot) -> str:
    """The size of a bundle's kernel along the dimensions that it slides in, or "" if it has none."""
    dimensions = plan.windows[slot].dimensions if slot in plan.windows else ()
    kernel = tuple(d.kernel for d in dimensions if d.count > 1 and d.kernel > 1)
    return f" {dimensions_text(kernel)}" if prod(kernel) > 1 else ""
