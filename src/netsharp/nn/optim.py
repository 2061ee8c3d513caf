"""PyTorch's optimisers. They hold settings and moments, and `ns.Trainer` compiles their updates.

To add one, subclass `Optimizer`: pass its settings to the constructor, and write its formula in `update`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.graph import Node
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import Broadcast, Reshape
from netsharp.graph.leaves import Constant
from netsharp.nn import update_rules
from netsharp.nn.tensors import Parameter, Tensor, as_array
from netsharp.nn.tracing import Tracer
from netsharp.nn.update_rules import NEWTON_SCHULZ, Decay, decayed, moment

_LIVE = ("lr", "weight_decay", "momentum", "betas")
"""The settings that are state, so that they can change between steps with no new code."""
_BELOW_ONE = ("betas",)
_UP_TO_ONE = ("alpha", "rho")
_STEP = "step"


class Optimizer:
    """Groups of parameters, each with its own settings, and the state that is kept for each parameter."""

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Parameter, dict[str, Tensor]] = {}
        given = [] if isinstance(params, Tensor) or not isinstance(params, Iterable) else list(params)
        if not given:
            raise NetsharpError("an optimiser needs some parameters, such as module.parameters()")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        """The new values of a weight and of its moments, which `moment` makes and which start at zero.

        `step` counts from 1. `group` has the settings as attributes: `lr` is a node, and so are
        `weight_decay` and `momentum`, unless they are 0, when they are None. Each of `betas` is a `Decay`.
        """
        raise NotImplementedError

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        given = param_group["params"]
        members = [
            x[1] if isinstance(x, tuple) else x for x in ([given] if isinstance(given, Tensor) else given)
        ]
        if not all(isinstance(x, Parameter) for x in members):
            raise NetsharpError("an optimiser of netsharp.nn takes the parameters of a module of netsharp.nn")
        if not set(self._parameters()).isdisjoint(members):
            raise NetsharpError("a parameter cannot be in two groups")
        group = {**self.defaults, **param_group, "params": list(dict.fromkeys(members))}
        if unknown := group.keys() - {*self.defaults, "params", "name"}:
            raise NetsharpError(f"{type(self).__name__} does not support the setting {min(unknown)}")
        self._check(group)
        self.param_groups.append(group)

    def _check(self, group: Mapping[str, Any]) -> None:
        for name in self.defaults:
            limit = 1 if name in _BELOW_ONE else math.nextafter(1, 2) if name in _UP_TO_ONE else math.inf
            numbers = group[name] if name in _BELOW_ONE else [group[name]]
            if not all(0 <= x < limit for x in numbers if isinstance(x, int | float)):
                raise NetsharpError(f"{name}={group[name]} is outside its range")

    def _parameters(self) -> list[Parameter]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def step(self) -> NoReturn:
        raise NetsharpError("the whole step is compiled; use ns.Trainer(module, loss, optimizer).step(x, y)")

    zero_grad = step

    def __repr__(self) -> str:
        groups = (
            ", ".join(f"{name}={group[name]!r}" for name in self.defaults) for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"

    # What a trainer calls

    def settings(self) -> dict[str, float]:
        """The present values of the settings that are state, by their names in the graph."""
        return {
            f"optimizer/{number}/{name}": value
            for number, group in enumerate(self.param_groups)
            for name, value in self._live_values(group).items()
        }

    def _live_values(self, group: Mapping[str, Any]) -> dict[str, float]:
        values = {name: float(group[name]) for name in _LIVE[:-1] if name in self.defaults}
        for number, beta in enumerate(group.get("betas", ())):
            values |= {f"beta{number + 1} {form}": x for form, x in vars(Decay.of(float(beta))).items()}
        return values

    def _live_nodes(self, number: int, group: Mapping[str, Any]) -> dict[str, Any]:
        nodes: dict[str, Any] = {x: g.state(f"optimizer/{number}/{x}") for x in self._live_values(group)}
        live = {x: nodes.pop(x) for x in _LIVE if x in nodes}
        forms = list(nodes.values())
        betas = {"betas": (Decay(*forms[:3]), Decay(*forms[3:]))} if forms else {}
        return {x: node if x == "lr" or group[x] else None for x, node in live.items()} | betas

    def structure(self) -> list[object]:
        """A value that changes whenever `updates` would give another graph."""
        shapes: list[object] = [id(self.state)]
        for group in self.param_groups:
            shapes.append(len(group["params"]))
            shapes += [bool(group[x]) if x in _LIVE else repr(group[x]) for x in self.defaults if x != "lr"]
        return shapes

    def updates(
        self, tracer: Tracer, gradients: Mapping[Node, Node], max_norm: float | None = None
    ) -> dict[Node, Node]:
        """The new values of its weights and its own state, which joins the tracer's tensors.

        `max_norm` limits the length of all its weights' gradients, taken as one vector.
        """
        slopes = {tracer.tensors.get(g.name_of(weight)): slope for weight, slope in gradients.items()}
        learning = [x for x in self._parameters() if x in slopes and not _is_absent(slopes[x])]
        slopes = {x: slopes[x] for x in learning}
        if max_norm and learning:
            length = g.sqrt(reduce(add, (g.reduce_sum(slopes[x] * slopes[x]) for x in learning)))
            factor = g.minimum(1, max_norm / (length + 1e-6))
            slopes = {x: slopes[x] * factor for x in learning}
        self._share_steps(learning)
        updates: dict[Node, Node] = {}
        for number, group in enumerate(self.param_groups):
            self._check(group)
            settings = SimpleNamespace(**group | self._live_nodes(number, group))
            for parameter in filter(slopes.__contains__, group["params"]):
                weight, state = tracer.leaf(parameter), self.state[parameter]
                taken = tracer.leaf(state[_STEP], f"{g.name_of(weight)}/{_STEP}")
                step = g.cast(updates.setdefault(taken, taken + 1), "float32")
                slope = -slopes[parameter] if group.get("maximize") else slopes[parameter]
                new = self.update(weight, slope, step, settings)
                for old in (old for old in new if old is not weight):
                    kind = g.name_of(old).rpartition("/")[2]
                    tracer.leaf(state.setdefault(kind, Tensor(np.zeros(old.shape))), g.name_of(old))
                updates |= new
        return updates

    def _share_steps(self, learning: list[Parameter]) -> None:
        """Give one counter to all the parameters that have taken equally many steps and go on together.

        Each has its own in PyTorch, but with one the bias corrections are computed only once.
        """
        counters = {x: self.state.setdefault(x, {}).setdefault(_STEP, Tensor(np.int32(0))) for x in learning}
        resting = {state[_STEP] for x, state in self.state.items() if x not in counters}
        shared: dict[int, Tensor] = {}
        for parameter, counter in counters.items():
            own = counter.clone() if counter in resting else counter
            self.state[parameter][_STEP] = shared.setdefault(int(counter), own)

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """Copies of the state and the settings, in PyTorch's form: parameters are given by number."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        state = {
            numbers[parameter]: {kind: x.numpy().astype(np.float32) for kind, x in own.items()}
            for parameter, own in self.state.items()
        }
        groups = [group | {"params": [numbers[x] for x in group["params"]]} for group in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave, here or in PyTorch."""
        saved = state_dict["param_groups"]
        if [len(group["params"]) for group in saved] != [len(group["params"]) for group in self.param_groups]:
            raise NetsharpError("the state dict has other groups of parameters than this optimiser")
        parameters = dict(
            zip((x for group in saved for x in group["params"]), self._parameters(), strict=True)
        )
        state = {}
        for number, own in state_dict["state"].items():
            arrays = {kind: as_array(x) for kind, x in own.items() if x is not None}
            # PyTorch's SGD counts no steps, but has a momentum buffer only once it has taken one.
            step = Tensor(np.int32(arrays.pop(_STEP, 1)))
            if any(array.shape != parameters[number].shape for array in arrays.values()):
                raise NetsharpError(f"the state of parameter {number} is not in that parameter's shape")
            state[parameters[number]] = {_STEP: step} | {kind: Tensor(x) for kind, x in arrays.items()}
        self.state = state
        for group, given in zip(self.param_groups, saved, strict=True):
            group.update({name: given[name] for name in self.defaults if name in given})


def _is_absent(gradient: Node) -> bool:
    """Whether the loss reads the weight only through `detach`. PyTorch then doesn't even decay it."""
    while isinstance(gradient.op, Broadcast | Reshape):
        (gradient,) = gradient.operands
    return isinstance(gradient.op, Constant) and not gradient.op.number


def _penalised(weight: Node, gradient: Node, group: Any) -> Node:
    """The gradient with weight decay added to it, as an L2 penalty."""
    return gradient if group.weight_decay is None else gradient + group.weight_decay * weight


class SGD(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (dampening or not momentum):
            raise NetsharpError("nesterov needs a momentum and no dampening")
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        gradient = _penalised(weight, gradient, group)
        if group.momentum is None:
            return {weight: weight - group.lr * gradient}
        velocity = moment(weight, "momentum_buffer")
        share = g.select(step > 1, 1 - group.dampening, 1) if group.dampening else 1
        new_velocity = group.momentum * velocity + share * gradient
        direction = gradient + group.momentum * new_velocity if group.nesterov else new_velocity
        return {velocity: new_velocity, weight: weight - group.lr * direction}


class Adam(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        kinds = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, **kinds)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        if group.decoupled_weight_decay:
            return _adam(group, group.weight_decay).update(weight, gradient, group.lr, step)
        return _adam(group, None).update(weight, _penalised(weight, gradient, group), group.lr, step)


class AdamW(Optimizer):
    """Adam whose weight decay shrinks the weights directly, and not through the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        kinds = {"amsgrad": amsgrad, "maximize": maximize}
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, **kinds)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        return _adam(group, group.weight_decay).update(weight, gradient, group.lr, step)


def _adam(group: Any, weight_decay: Node | None) -> update_rules.AdamW:
    (beta1, beta2), amsgrad = group.betas, getattr(group, "amsgrad", False)
    moments = "exp_avg", "exp_avg_sq"
    return update_rules.AdamW(beta1, beta2, group.eps, weight_decay, moments, amsgrad=amsgrad)


class SparseAdam(Optimizer):
    """A lazy Adam for embeddings: a row and its moments change only in the steps that look it up.

    PyTorch's refuses other weights. This one gives them Adam's update, so it can take a whole module.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        new = replace(_adam(group, None), corrects_epsilon=False).update(weight, gradient, group.lr, step)
        if not (lookups := _lookups(gradient)):
            return new
        counts = (ScatterAdd(weight.shape[0])(g.broadcast(g.constant(1), x.shape), x) for x in lookups)
        is_used = g.reshape(reduce(add, counts) > 0, (weight.shape[0], *[1] * len(weight.shape[1:])))
        return {old: g.select(is_used, value, old) for old, value in new.items()}


def _lookups(gradient: Node) -> list[Node]:
    """The positions of the rows that have a gradient. There are none unless only lookups use the weight."""
    match gradient.op, gradient.operands:
        case ScatterAdd(stacked=0), [_, positions]:
            return [positions]
        case Elementwise("negate"), [a]:
            return _lookups(a)
        case Elementwise("multiply"), [a, b]:
            return _lookups(a) or _lookups(b)
        case Elementwise("add"), [a, b] if (first := _lookups(a)) and (second := _lookups(b)):
            return first + second
    return []


class RMSprop(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        gradient = _penalised(weight, gradient, group)
        square, mean, velocity = (moment(weight, x) for x in ("square_avg", "grad_avg", "momentum_buffer"))
        new = {square: group.alpha * square + (1 - group.alpha) * gradient * gradient}
        variance = new[square]
        if group.centered:
            new[mean] = group.alpha * mean + (1 - group.alpha) * gradient
            variance = g.maximum(0, variance - new[mean] * new[mean])
        direction = gradient / (g.sqrt(variance) + group.eps)
        if group.momentum is not None:
            direction = new[velocity] = group.momentum * velocity + direction
        return new | {weight: weight - group.lr * direction}


class Adagrad(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        others = {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        super().__init__(params, lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, eps=eps, **others)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        gradient, total = _penalised(weight, gradient, group), moment(weight, "sum")
        new_total = g.select(step > 1, total, group.initial_accumulator_value) + gradient * gradient
        rate = group.lr / (1 + (step - 1) * group.lr_decay)
        return {total: new_total, weight: weight - rate * (gradient / (g.sqrt(new_total) + group.eps))}


class Adadelta(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        rule = update_rules.Adadelta(group.rho, group.eps, ("square_avg", "acc_delta"))
        return rule.update(weight, _penalised(weight, gradient, group), group.lr, step)


class Muon(Optimizer):
    """Momentum whose steps are made orthogonal. It is for matrices only."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = NEWTON_SCHULZ,
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        rounds = {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps}
        rates = {"lr": lr, "weight_decay": weight_decay, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, momentum=momentum, nesterov=nesterov, **rates, **rounds)

    def _check(self, group: Mapping[str, Any]) -> None:
        super()._check(group)
        if group["adjust_lr_fn"] not in (None, "original", "match_rms_adamw"):
            raise NetsharpError('adjust_lr_fn must be "original" or "match_rms_adamw"')
        if any(parameter.ndim != 2 for parameter in group["params"]):
            raise NetsharpError("Muon takes only parameters with two axes")

    def update(self, weight: Node, gradient: Node, step: Node, group: Any) -> dict[Node, Node]:
        velocity, kept = moment(weight, "momentum_buffer"), 0 if group.momentum is None else group.momentum
        new_velocity = kept * velocity + (1 - kept) * gradient
        ahead = kept * new_velocity + (1 - kept) * gradient if group.nesterov else new_velocity
        rows, columns = weight.shape
        tall = g.matrix_transpose if rows < columns else lambda x: x
        direction = tall(
            update_rules.orthogonalised(tall(ahead), group.ns_steps, group.ns_coefficients, group.eps)
        )
        matches_adamw = group.adjust_lr_fn == "match_rms_adamw"
        factor = 0.2 * math.sqrt(max(rows, columns)) if matches_adamw else math.sqrt(max(1, rows / columns))
        start = decayed(weight, group.lr, group.weight_decay)
        return {velocity: new_velocity, weight: start - group.lr * factor * direction}
