"""PyTorch, eager and compiled. Modules and optimiser objects are left out, since they only add overhead."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.layers import Array, Convolution, MaxPool, MeanPool, ResponseNorm
from benchmarks.peers.plan import Plan
from benchmarks.peers.setups import CHANNELS_FIRST
from benchmarks.tasks import BETAS, EPSILON, Task

ACTIVATIONS = {
    "sigmoid": torch.sigmoid_,
    "rlinear": torch.relu_,
    "tanh": torch.tanh_,
    "linear": lambda x: x,
    "softmax": lambda x: x.softmax(1),
    "square": torch.square,
    "sqrt": lambda x: x.relu().sqrt(),
    "srlinear": functional.softplus,
    "abs": torch.abs,
    "brlinear": lambda x: functional.hardtanh(x, 0, 1),
}


class Eager:
    stride = 1

    def __init__(self, task: Task, features: Array, labels: Array, switches: frozenset[str]) -> None:
        torch.set_flush_denormal(True)  # the moments of rarely lit pixels decay into denormals
        self.task, self.plan = task, Plan(task, switches)
        self.parameter_count = self.plan.parameter_count
        self.channels_last = CHANNELS_FIRST not in switches
        self.features = self.images(features)
        self.labels = torch.from_numpy(labels.astype(np.int64) if task.classifies else labels[:, None])
        self.weights = [self.tensor(weight).requires_grad_() for weight in self.plan.weights]
        self.masks = {index: self.tensor(mask) for index, mask in self.plan.masks.items()}
        self.bands = {
            source[0]: torch.from_numpy(layer.band(source[0]))
            for layer, source in task.net.connections()
            if isinstance(layer, ResponseNorm)
        }
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self.taken = torch.zeros(())

    def tensor(self, weight: Array) -> Tensor:
        if weight.ndim < 4:
            return torch.tensor(weight)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.from_numpy(weight).permute(3, 2, 0, 1).clone(memory_format=layout)

    def images(self, features: Array) -> Tensor:
        return torch.from_numpy(self.plan.arranged(features, self.channels_last))

    def outputs(self, weights: list[Tensor], x: Tensor) -> Tensor:
        x = x * (1 / 255) if x.dtype == torch.uint8 else x
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 and self.channels_last else x
        remaining, planar = iter(weights), self.plan.planar
        for layer, activation in self.plan.steps:
            if isinstance(layer, Convolution):
                weight, bias = next(remaining), next(remaining)
                # Uneven pads would cost a copy. Even ones give as many windows, moved by a pixel.
                strides, pads = planar(layer.stride, 1), planar(max(layer.pads), 0)
                x = functional.conv2d(x, weight, bias, strides, pads, groups=x.shape[1] // weight.shape[1])
            elif isinstance(layer, MaxPool | MeanPool):
                pool = functional.max_pool2d if isinstance(layer, MaxPool) else functional.avg_pool2d
                x = pool(x, planar(layer.kernel, 1), planar(layer.stride, 1))
            elif isinstance(layer, ResponseNorm):  # `local_response_norm` is far slower
                x = x.permute(0, 2, 3, 1)
                root = ((x * x) @ self.bands[x.shape[3]] + 1).rsqrt()
                x = (x * root * root.sqrt()).permute(0, 3, 1, 2)
            else:
                if x.ndim == 4:  # in the order of the memory
                    x = (x.permute(0, 2, 3, 1) if self.channels_last else x).flatten(1)
                weight, bias = next(remaining), next(remaining)
                x = torch.addmm(bias, x, weight)
            if activation:
                x = ACTIVATIONS[activation](x)
        return x

    def loss(self, weights: list[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        measure = functional.cross_entropy if self.task.classifies else functional.mse_loss
        return measure(self.outputs(weights, x), labels)

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(torch.from_numpy(batches), rates.tolist(), strict=True):
            slopes = torch.autograd.grad(self.loss(self.weights, *self.batch(rows)), self.weights)
            with torch.no_grad():
                self.update(slopes, rate)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.features.index_select(0, rows), self.labels.index_select(0, rows)

    def update(self, slopes: tuple[Tensor, ...], rate: float) -> None:
        if self.task.optimiser == "sgd" and not self.masks:
            torch._foreach_add_(self.weights, slopes, alpha=-rate)
        elif self.task.optimiser == "sgd":
            for index, (weight, slope) in enumerate(zip(self.weights, slopes, strict=True)):
                if index in self.masks:
                    weight.addcmul_(slope, self.masks[index], value=-rate)
                else:
                    weight.add_(slope, alpha=-rate)
        else:
            self.adamw(self.masked(slopes), rate)

    def masked(self, slopes: Sequence[Tensor]) -> list[Tensor]:
        return [slope * self.masks[i] if i in self.masks else slope for i, slope in enumerate(slopes)]

    def adamw(self, slopes: list[Tensor], rate: float) -> None:
        self.taken += 1
        # The kernel behind `torch.optim.AdamW(fused=True)`.
        torch._fused_adamw_(
            *(self.weights, slopes, self.means, self.squares, [], [self.taken] * len(slopes)),
            lr=rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=self.task.weight_decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def predict(self, features: Array) -> Array:
        return self.plan.predictions(self.outputs(self.weights, self.images(features)).numpy())


@lru_cache(maxsize=1)
def _forget_other_tasks(task: Task) -> None:
    torch.compiler.reset()  # or their guards are tried at every step


class Compiled(Eager):
    """The whole step is one graph: gather, loss, gradients and update."""

    def __init__(self, task: Task, features: Array, labels: Array, switches: frozenset[str]) -> None:
        super().__init__(task, features, labels, switches)
        self.weights = [weight.detach() for weight in self.weights]
        _forget_other_tasks(task)
        self.advance = torch.compile(self.step, fullgraph=True, dynamic=False)

    def step(self, rows: Tensor, rate: Tensor) -> None:
        slopes = self.masked(torch.func.grad(self.loss)(self.weights, *self.batch(rows)))
        if self.task.optimiser == "sgd":
            for weight, slope in zip(self.weights, slopes, strict=True):
                weight -= rate * slope
            return
        self.taken.add_(1)
        root = (1 - BETAS[1] ** self.taken).sqrt()
        size, keep = rate * root / (1 - BETAS[0] ** self.taken), 1 - rate * self.task.weight_decay
        for weight, slope, mean, square in zip(self.weights, slopes, self.means, self.squares, strict=True):
            mean.lerp_(slope, 1 - BETAS[0])
            square.lerp_(slope * slope, 1 - BETAS[1])
            weight.copy_(keep * weight - size * mean / (square.sqrt() + EPSILON * root))

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(torch.from_numpy(batches), torch.from_numpy(rates), strict=True):
            self.advance(rows, rate)
