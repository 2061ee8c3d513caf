"""How each parameter is updated: the optimiser, weight decay and max norm."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from netsharp import graph as g
from netsharp.errors import NetsharpError, Option
from netsharp.graph import Node
from netsharp.graph.network import ParameterRole
from netsharp.nn.update_rules import SGD, Adadelta, AdamW, MaxNorm, UpdateRule
from netsharp.options import Settings
from netsharp.training.recipes.recipe import Recipe

_ADADELTA_DECAY, _ADADELTA_CONDITIONING = 0.95, 1e-6


@dataclass(frozen=True, eq=False)
class Updates:
    """An update rule that hands each parameter to the rule that suits its role."""

    optimisers: Mapping[str, UpdateRule]
    settings: Mapping[str, float]
    """The rules' numbers. They are state, so that a search over them compiles once."""
    rate_factors: Mapping[str, float] = field(default_factory=dict)

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        name = g.name_of(weight)
        factor = self.rate_factors.get(name, 1)
        return self.optimisers[name].update(weight, gradient, rate if factor == 1 else rate * factor, step)


def choose_updates(settings: Settings, recipe: Recipe, roles: Mapping[str, ParameterRole]) -> Updates:
    numbers: dict[str, float] = {}

    def as_state(name: str, value: float) -> Node:
        numbers[f"training/{name}"] = value
        return g.state(f"training/{name}")

    # What is off stays out of the graph: only a bare `w - rate * g` lets a step skip the weights of zeros.
    def unless_zero(name: str, value: float) -> Node | None:
        return as_state(name, value) if value else None

    def optimiser(role: ParameterRole) -> UpdateRule:
        decay = 0 if role.is_bias else recipe.weight_decay
        # There is no default case, so that the type checker finds an optimiser that is left out.
        match settings.chosen_optimizer:
            case "adamw":
                return AdamW(beta2=recipe.beta2, weight_decay=unless_zero("weight decay", decay))
            case "sgd":
                shrinking = unless_zero("weight decay", decay)
                return SGD(unless_zero("momentum", settings.momentum), bool(settings.nesterov), shrinking)
            case "adadelta":
                return Adadelta(
                    as_state("decay", settings.adadelta_decay or _ADADELTA_DECAY),
                    as_state("conditioning", settings.adadelta_conditioning or _ADADELTA_CONDITIONING),
                )

    optimisers = {name: optimiser(role) for name, role in roles.items()}
    if settings.max_norm:
        limited = {name: role for name, role in roles.items() if role.feeds_hidden_layer and not role.is_bias}
        if not limited:
            raise NetsharpError(
                Option("max_norm"), " limits the weights of hidden layers, but this network has none"
            )
        limit = as_state("max norm", settings.max_norm)
        for name, role in limited.items():
            optimisers[name] = MaxNorm(optimisers[name], limit, role.incoming_axes)
    return Updates(optimisers, numbers, {name: role.rate_factor for name, role in roles.items()})
