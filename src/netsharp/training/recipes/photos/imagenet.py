"""ResNet-18 as it was published, which names what is in a photo with ImageNet's classes."""

import json
from collections import Counter
from math import prod
from pathlib import Path

from netsharp.data.kinds import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.frontends.vision import resnet18
from netsharp.graph.network import RandomStart
from netsharp.model import Model, Schema
from netsharp.model.answers import class_answers, fed
from netsharp.model.predictor import Predictor, features_input
from netsharp.training.recipes.photos.weights import NAMES_MODEL, from_hub, read_weights

_IMAGE = ImageFormat(3, 224, 224)
_NAMES_FILE = "config.json"


def imagenet_model(folder: Path | None, threads: int | None = None) -> Model:
    network = resnet18(_IMAGE.shape, read_weights(folder))
    classes = _class_names(folder, network.output.shape[1])
    schema = Schema("classify", prod(_IMAGE.shape), classes, image=_IMAGE)
    answers = class_answers(network)
    roots = fed(list(answers.values()), network, features_input(schema.feature_count))
    arrays = {name: start for name, start in network.starts.items() if not isinstance(start, RandomStart)}
    return Model(schema, Predictor(dict(zip(answers, roots, strict=True)), arrays, threads))


def _class_names(folder: Path | None, count: int) -> tuple[str, ...]:
    """The first of each class's synonyms. Those that two classes share, as "crane", get their numbers."""
    labels = _labels_in(folder / _NAMES_FILE, count) if folder else None
    if not labels:
        path = from_hub(NAMES_MODEL, _NAMES_FILE)
        if not (labels := _labels_in(path, count)):
            raise NetsharpError(
                f"{path} doesn't name {count:,} classes; delete it, and it is downloaded again"
            )
    names = [label.partition(",")[0] for label in labels]
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} ({number})" for number, name in enumerate(names))


def _labels_in(path: Path, count: int) -> list[str] | None:
    try:
        labels = json.loads(path.read_bytes())["id2label"]
        return [str(labels[str(number)]) for number in range(count)]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
