"""Training PyTorch's own module, loss and optimiser, each through a twin in `netsharp.nn`."""

import operator
from collections.abc import Callable, Container, Iterable
from inspect import unwrap
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch.optim import optimizer as every_optimizer

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.torch.capture import Twins, has_memory
from netsharp.frontends.torch.twin_module import TwinModule
from netsharp.nn.snapshot import Snapshot
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import found
from netsharp.options import alternatives
from netsharp.trainer.links import Links
from netsharp.trainer.subjects import Subject

_OPTIMIZERS = ("SGD", "Adam", "AdamW", "SparseAdam", "RMSprop", "Adagrad", "Adadelta")
"""Those of `nn.optim` that give PyTorch's results. Its Muon does not, since PyTorch's rounds to bfloat16."""
_STEP = "step"


class TorchSubject(Subject):
    takes_whole_batches = True

    def __init__(
        self, module: Any, loss: Callable[..., Any], optimizer: Any, lock: Callable[[], Any]
    ) -> None:
        self._module, self._twins, self._links = module, Twins(), Links(lock)
        self._twin_module = TwinModule(module, self._twins)
        self._optimizer = _TwinOptimizer(optimizer, self._twins, lock)
        super().__init__(self._twin_module, loss, self._optimizer.twin)
        self._link_new_twins()

    def loss_of(self, given: Any, named: Any, target: Any) -> Any:
        module, loss = self._module, self.loss

        def loss_of(given: Any, named: Any, target: Any) -> Any:
            output = module(*given, **named)
            return loss(output) if target is None else loss(output, target)

        result = self._twin_module.call(loss_of, (given, named, target), self._optimizer.parameters())
        # In a batch that is taken whole, nothing else marks a loss for each row as that.
        rows = found([given, named], nn.Tensor)[0].shape[:1]
        return result.mean() if isinstance(result, nn.Tensor) and result.shape == rows else result

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot(self._module, self.loss)
        read = {x.untyped_storage().data_ptr() for x, _ in self._twins.pairs()}
        snapshot.sort_torch_tensors(has_memory, lambda x: x.untyped_storage().data_ptr() in read)
        return snapshot

    def structure(self) -> object:
        return self._links.changes, self._optimizer.changes

    def before_call(self) -> None:
        if self._optimizer.catch_up():
            self.optimizer = self._optimizer.twin
            self._link_new_twins()
        self._links.send()

    def after_trace(self) -> None:
        _refuse_shared_memory(self._twins.pairs())
        self._link_new_twins()
        self._optimizer.publish()

    def before_steps(self, changing: Container[nn.Tensor]) -> None:
        self._links.guard(changing)
        self._optimizer.before_steps(changing)

    def after_steps(self, settles: bool) -> None:
        self._links.fetch(settles)
        self._optimizer.links.fetch(settles)

    def _link_new_twins(self) -> None:
        for tensor, twin in self._twins.pairs():
            self._links.add(tensor, twin)
        self._links.send()


class _TwinOptimizer:
    """Keeps an optimiser of `nn.optim` in step with one of PyTorch's, in its settings and its state."""

    def __init__(self, optimizer: Any, twins: Twins, lock: Callable[[], Any]) -> None:
        self._optimizer, self._twins, self._lock = optimizer, twins, lock
        self._kind = _kind_of(optimizer)
        self.links, self.changes = Links(lock), 0
        self._load()

    def parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def catch_up(self) -> bool:
        """Takes over what the user has changed, and tells whether that took a new twin."""
        optimizer, now = self._optimizer, self._members()
        if (
            optimizer._optimizer_step_pre_hooks
            or optimizer._optimizer_step_post_hooks
            or every_optimizer._global_optimizer_pre_hooks
            or every_optimizer._global_optimizer_post_hooks
        ):
            raise NetsharpError(
                "the optimiser has a step hook, which a compiled step cannot call; remove it, and do its "
                "work before or after trainer.step"
            )
        is_same = len(now) == len(self._seen) and all(map(operator.is_, now, self._seen))
        # Parameters share their twins' counter of steps, so a change to one counter cannot simply be sent.
        counters = (link for link in self.links.unguarded if link.twin.dtype == "int32")
        if not is_same or any(link.edited_values() is not None for link in counters):
            self._load()
            return True
        self.links.send()
        for theirs, ours in zip(optimizer.param_groups, self.twin.param_groups, strict=True):
            ours.update(self._settings(theirs))
        return False

    def publish(self) -> None:
        """Gives PyTorch's optimiser the state that its twin has gained."""
        for parameter in self.parameters():
            for kind, twin in self.twin.state.get(self._twins[parameter], {}).items():
                if kind == _STEP and self._kind is nn.optim.SGD:
                    continue
                state = self._optimizer.state[parameter]
                if not isinstance(state.get(kind), torch.Tensor) or state[kind].is_sparse:
                    is_beside = kind != _STEP or self._optimizer.defaults.get("fused")
                    device = parameter.device if is_beside else "cpu"
                    state[kind] = torch.tensor(twin.numpy(), dtype=torch.float32, device=device)
                self.changes += self.links.add(state[kind], twin)
        self._seen = self._members()

    def before_steps(self, changing: Container[nn.Tensor]) -> None:
        self.links.guard(changing)
        self._optimizer._opt_called = True  # or a scheduler would warn that it steps first

    def _load(self) -> None:
        self.links.fetch(everything=True)
        self.links, self.changes = Links(self._lock), self.changes + 1
        groups = self._optimizer.param_groups
        self._names = list(self._kind([nn.Parameter(np.zeros(1))]).defaults)
        self._values_in = operator.itemgetter(*self._names)
        self.twin = self._kind(
            [self._settings(x) | {"params": [self._twins[p] for p in x["params"]]} for x in groups]
        )
        for parameter in self.parameters():
            if state := {k: x for k, x in self._optimizer.state.get(parameter, {}).items() if x is not None}:
                # PyTorch's SGD counts no steps, but has a momentum buffer only once it has taken one.
                step = nn.Tensor(np.int32(int(state.pop(_STEP, 1))))
                moments = {kind: nn.Tensor(as_array(x.to_dense())) for kind, x in state.items()}
                if any(x.shape != parameter.shape for x in moments.values()):
                    raise NetsharpError("the optimiser's state is not in the shapes of its parameters")
                self.twin.state[self._twins[parameter]] = {_STEP: step} | moments
        self.publish()

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        settings = dict(zip(self._names, self._values_in(group), strict=True))
        betas = settings.get("betas", _NO_BETAS)
        if type(settings["lr"]) is type(betas[0]) is type(betas[1]) is float and type(betas) is tuple:
            return settings
        # These may be tensors or lists, which change in place.
        plain = {"lr": float(settings["lr"]), "betas": tuple(map(float, betas))}
        return {name: plain.get(name, value) for name, value in settings.items()}

    def _members(self) -> list[Any]:
        groups, state = self._optimizer.param_groups, self._optimizer.state
        return [
            *groups,
            *chain.from_iterable(map(_PARAMETERS_OF, groups)),
            *chain.from_iterable(map(dict.values, state.values())),
        ]


_NO_BETAS = (0.0, 0.0)
_PARAMETERS_OF = operator.itemgetter("params")


def _refuse_shared_memory(pairs: Iterable[tuple[torch.Tensor, nn.Tensor]]) -> None:
    """Twins are separate arrays, so a step that changes one would leave the other behind."""
    spans = sorted(
        (x.data_ptr(), x.data_ptr() + x.element_size() * _reach(x), x.requires_grad, list(x.shape))
        for x, _ in pairs
        if x.numel()
    )
    for (_, end, learns, shape), (start, _, other_learns, other) in pairwise(spans):
        if start < end and (learns or other_learns):
            raise NetsharpError(
                f"two tensors, of shapes {shape} and {other}, share their memory; to tie weights, use one "
                "Parameter in both places, as in `b.weight = a.weight`, and transpose it inside `forward`"
            )


def _reach(x: torch.Tensor) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))


def _kind_of(optimizer: Any) -> Any:
    """The optimiser of `nn.optim` that takes the same steps. A subclass counts, unless it has its own."""
    for base in type(optimizer).__mro__:
        if base.__name__ in _OPTIMIZERS and base is getattr(torch.optim, base.__name__):
            if unwrap(type(optimizer).step) is unwrap(base.step):
                return getattr(nn.optim, base.__name__)
            break
    kind = type(optimizer)
    raise NetsharpError(
        f"the optimiser {kind.__module__}.{kind.__name__} cannot be compiled; use torch.optim's "
        f"{alternatives(_OPTIMIZERS)}"
    )
