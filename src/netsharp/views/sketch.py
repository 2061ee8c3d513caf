"""What a diagram says of a network."""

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
    """A layer. What waits for the data's sizes is None."""

    name: str
    shape: Shape | None
    function: str | None
    parameters: int | None
    sources: Mapping[str, str]
    """The kind of bundle from each, if that is known."""


def sketch_of_network(network: Network) -> list[Box]:
    return [
        Box(layer.name, layer.shape, layer.activation, layer.parameters, dict.fromkeys(layer.sources, ""))
        for layer in network.layers
    ]


def sketch_of_plan(plan: Plan) -> list[Box]:
    """Sources come before the layers that they feed."""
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


def sketch_of_script(script: Script, sizes: Mapping[str, int | None] | None = None) -> list[Box]:
    """`sizes` has some of the arguments of `Script.lower`."""
    return sketch_of_plan(plan_of(script, sizes))


def sketch_of_model(model: Model) -> list[Box] | None:
    """A model keeps its layers only as Net# text, which may not stand without its weights."""
    with suppress(NetsharpError):
        if model.source:
            return sketch_of_script(parse_script(without_weights(model.source)), input_sizes(model.schema))
    return None


def input_sizes(schema: Schema) -> dict[str, int]:
    """As a script meets them, with a feature for each category."""
    return {**schema.sizes, "features": Expansion(schema.columns, schema.feature_count).width}


def plan_of(script: Script, sizes: Mapping[str, int | None] | None) -> Plan:
    return script.plan(DataSizes(*map(sizes.get, ("features", "classes", "targets"))) if sizes else None)


def times(shape: Shape) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in shape)


def _window(plan: Plan, slot: Slot) -> str:
    """Its size along the dimensions that it moves in."""
    dimensions = plan.windows[slot].dimensions if slot in plan.windows else ()
    kernel = tuple(d.kernel for d in dimensions if d.count > 1 and d.kernel > 1)
    return f" {times(kernel)}" if prod(kernel) > 1 else ""
