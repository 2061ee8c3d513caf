"""PyTorch, eager and compiled. Modules and optimiser objects are left out, since they only add overhead."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import Array, as_predictions, starting_weights
from benchmarks.tasks import BETAS, EPSILON, WEIGHT_DECAY, Task


def outputs(task: Task, weights: list[Tensor], x: Tensor) -> Tensor:
    x = x * (1 / 255) if x.dtype == torch.uint8 else x
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = torch.addmm(bias, x, weight)
        x = x.sigmoid_() if task.classifies else x.relu_()
    return torch.addmm(weights[-1], x, weights[-2])


def loss(task: Task, weights: list[Tensor], x: Tensor, labels: Tensor) -> Tensor:
    return (functional.cross_entropy if task.classifies else functional.mse_loss)(
        outputs(task, weights, x), labels
    )


class Eager:
    stride = 1

    def __init__(self, task: Task, features: Array, labels: Array) -> None:
        torch.set_flush_denormal(True)  # the moments of rarely lit pixels decay into denormals
        self.task = task
        self.features = torch.from_numpy(features)
        self.labels = torch.from_numpy(labels.astype(np.int64) if task.classifies else labels[:, None])
        self.weights = [torch.tensor(weight, requires_grad=True) for weight in starting_weights(task)]
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self.taken = torch.zeros(())

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(torch.from_numpy(batches), rates.tolist(), strict=True):
            slopes = torch.autograd.grad(loss(self.task, self.weights, *self.batch(rows)), self.weights)
            with torch.no_grad():
                self.update(slopes, rate)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.features.index_select(0, rows), self.labels.index_select(0, rows)

    def update(self, slopes: tuple[Tensor, ...], rate: float) -> None:
        if self.task.optimiser == "sgd":
            torch._foreach_add_(self.weights, slopes, alpha=-rate)
            return
        self.taken += 1
        # The kernel behind `torch.optim.AdamW(fused=True)`.
        torch._fused_adamw_(
            *(self.weights, slopes, self.means, self.squares, [], [self.taken] * len(slopes)),
            lr=rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=WEIGHT_DECAY,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def predict(self, features: Array) -> Array:
        return as_predictions(self.task, outputs(self.task, self.weights, torch.from_numpy(features)).numpy())


class Compiled(Eager):
    """The whole step is one graph: gather, loss, gradients and update."""

    def __init__(self, task: Task, features: Array, labels: Array) -> None:
        super().__init__(task, features, labels)
        self.weights = [weight.detach() for weight in self.weights]
        torch.compiler.reset()  # or earlier tasks' guards are tried at every step
        self.advance = torch.compile(self.step, fullgraph=True, dynamic=False)

    def step(self, rows: Tensor, rate: Tensor) -> None:
        slopes = torch.func.grad(partial(loss, self.task))(self.weights, *self.batch(rows))
        if self.task.optimiser == "sgd":
            for weight, slope in zip(self.weights, slopes, strict=True):
                weight -= rate * slope
            return
        self.taken.add_(1)
        root = (1 - BETAS[1] ** self.taken).sqrt()
        size, keep = rate * root / (1 - BETAS[0] ** self.taken), 1 - rate * WEIGHT_DECAY
        for weight, slope, mean, square in zip(self.weights, slopes, self.means, self.squares, strict=True):
            mean.lerp_(slope, 1 - BETAS[0])
            square.lerp_(slope * slope, 1 - BETAS[1])
            weight.copy_(keep * weight - size * mean / (square.sqrt() + EPSILON * root))

    def train(self, batches: Array, rates: Array) -> None:
        for rows, rate in zip(torch.from_numpy(batches), torch.from_numpy(rates), strict=True):
            self.advance(rows, rate)
