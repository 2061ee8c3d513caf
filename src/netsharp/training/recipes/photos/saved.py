"""A built-in network in a saved model, which training goes on from."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Model, Schema
from netsharp.training.problem.problem import Fold, Problem
from netsharp.training.recipes.photos.head import HEAD_WEIGHTS, PhotoNetwork
from netsharp.wording import show_some

_MARKS = {"trunk.conv_stem.weight": "mobilenet", "trunk.layer4.0.conv1.weight": "resnet18"}


@dataclass(frozen=True)
class SavedNetwork:
    model: Model

    @staticmethod
    def of(model: Model) -> "SavedNetwork | None":
        return SavedNetwork(model) if model.schema.image and HEAD_WEIGHTS in model.predictor.arrays else None

    @property
    def name(self) -> str:
        return next((name for array, name in _MARKS.items() if array in self.model.predictor.arrays), "cnn")

    def validating_on_new(self, problem: Problem, has_own_validation: bool) -> Problem:
        """Photos that the saved model has learned would flatter the score, so they are only trained on."""
        learned = self.model.schema.learned_photos
        problem = replace(problem, schema=replace(problem.schema, learned_photos=learned))
        if has_own_validation:
            return problem
        is_new = ~np.isin(_checksums(problem, np.arange(problem.dataset.rows)), learned)
        held_out = problem.validation_rows
        folds = (Fold(rows, scored[is_new[scored]]) for rows, scored in problem.folds if is_new[scored].any())
        return replace(
            problem,
            training_rows=np.union1d(problem.training_rows, held_out[~is_new[held_out]]),
            validation_rows=held_out[is_new[held_out]],
            folds=tuple(folds),
        )

    def load_trunk(self, module: PhotoNetwork) -> None:
        arrays = self.model.predictor.arrays
        for name, tensor in module.trunk.named_tensors():
            if np.shape(saved := arrays.get(f"trunk.{name}", ())) != tensor.shape:
                raise NetsharpError(f"the saved model's {self.name} is not this release's; train a new model")
            tensor.copy_(saved)

    def load_head(self, module: PhotoNetwork, schema: Schema) -> None:
        """A class that the saved model knows starts with its weights, and a new one with zeros."""
        old, arrays = self.model.schema, self.model.predictor.arrays
        places = {_key(label): at for at, label in enumerate(old.classes)}
        known = {at: places[key] for at, key in enumerate(map(_key, schema.classes)) if key in places}
        for name, tensor in module.head.named_parameters():
            saved = arrays.get(f"head.{name}")
            if (
                known
                and saved is not None
                and saved.size * len(schema.classes) == tensor.numel() * len(places)
            ):
                values = tensor.numpy().reshape(-1, len(schema.classes), *tensor.shape[1:]).copy()
                values[:, list(known)] = saved.reshape(len(values), len(places), *tensor.shape[1:])[
                    :, list(known.values())
                ]
                tensor.copy_(values.reshape(tensor.shape))

    def warnings(self, schema: Schema) -> tuple[str, ...]:
        kept = set(map(_key, schema.classes))
        if not (kept and (lost := [x for x in self.model.schema.classes if _key(x) not in kept])):
            return ()
        return (f"the new model will not know {show_some(lost)}; to keep a class, give some photos of it",)


def with_learned_photos(model: Model, problem: Problem) -> Model:
    if not SavedNetwork.of(model):
        return model
    learned = {*problem.schema.learned_photos, *_checksums(problem, problem.training_rows)}
    return replace(model, schema=replace(model.schema, learned_photos=tuple(sorted(learned))))


def _checksums(problem: Problem, rows: Array) -> list[int]:
    return [zlib.crc32(problem.dataset.features[row].tobytes()) for row in rows]


def _key(label: object) -> str:
    return str(label).casefold()
