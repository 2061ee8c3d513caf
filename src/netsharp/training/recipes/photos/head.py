"""The network for photos: augmentation, a trunk, and a head that is told how each photo was changed.

The head's weights are a sum of terms that vary with the mirroring and the angle, and its biases vary with the
slight changes. Where a change does alter the answer, as for arrows or for an object's place, those terms
learn how. So no augmentation contradicts the labels.
"""

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.graph import Node
from netsharp.nn import Tensor
from netsharp.training.recipes.photos.augmentation import Change, Symmetry, changed, random_change, views

HEAD_WEIGHTS = "head.plain.weight"
"""The array by which a model is known to be such a network."""
_POSE_RATE = 0.3
"""The pose terms learn more slowly, since most tasks leave them nothing but noise to learn."""


class PhotoNetwork(nn.Module):
    """It trains on randomly changed photos, and predicts the mean of its answers for a few fixed views."""

    def __init__(self, trunk: nn.Module, width: int, outputs: int, symmetry: Symmetry) -> None:
        """`trunk` gives `width` features for each photo."""
        self.trunk, self.head, self.symmetry = trunk, _Head(width, outputs, symmetry), symmetry

    def forward(self, image: Tensor) -> Tensor:
        if self.training:
            change = random_change(self.symmetry)
            forms = [(changed(image.node, change), change)]
        else:
            forms = views(image.node, self.symmetry)
        first, *others = (self.head(self.trunk(Tensor(form)), change) for form, change in forms)
        logits: Tensor = sum(others, first) * (1 / len(forms)) if others else first
        return logits

    def head_rate_factors(self, factor: float) -> dict[str, float]:
        """Returns the learning rate of each of the head's parameters, for a head that learns by `factor`."""
        names = [name for name, _ in self.head.named_parameters()]
        return {f"head.{name}": factor * (_POSE_RATE if name.startswith("pose") else 1) for name in names}


class _Head(nn.Module):
    def __init__(self, width: int, outputs: int, symmetry: Symmetry) -> None:
        example = random_change(symmetry)
        terms = len(_pose_terms(example, symmetry))
        self.symmetry = symmetry
        self.plain = _ZeroLinear(width, outputs)
        self.pose = _ZeroLinear(width, terms * outputs) if terms else None
        self.slight_bias = nn.Parameter(np.zeros((len(example.slight), outputs)))

    def forward(self, features: Tensor, change: Change) -> Tensor:
        logits: Tensor = self.plain(features)
        if self.pose:
            by_term = self.pose(features).split(self.plain.out_features, 1)
            for term, part in zip(_pose_terms(change, self.symmetry), by_term, strict=True):
                logits = logits + Tensor(term) * part
        return logits + Tensor(g.concat(change.slight, 1)) @ self.slight_bias if change.slight else logits


class _ZeroLinear(nn.Linear):
    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def _pose_terms(change: Change, symmetry: Symmetry) -> list[Node]:
    """Returns the numbers that tell the head a photo's pose: whether it was mirrored, and its angle.

    Waves of the angle serve for things that point, and waves of twice the angle for those along a line.
    """
    waves = [wave(change.angle * n) for n in (1, 2) for wave in (g.cos, g.sin)] if symmetry.turns else []
    return [*waves, change.mirror, *(change.mirror * wave for wave in waves)] if symmetry.mirrors else waves
