"""The published networks, whose weights and class names come from the model hub or the user's folder."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from netsharp import graph as g
from netsharp.data.schema import ImageFormat
from netsharp.errors import Message, NetsharpError, Option
from netsharp.frontends.mobilenet import MobileNetV4
from netsharp.frontends.networks import network_from_module
from netsharp.frontends.vision import Backbone, ResNet18
from netsharp.graph.network import RandomStart
from netsharp.model import Model, Schema
from netsharp.model.heads import class_answers
from netsharp.model.predictor import Predictor, features_input
from netsharp.options import Label
from netsharp.training.recipes.hub import from_hub
from netsharp.wording import show_some


class Published(NamedTuple):
    title: str
    hub_name: str
    trunk: Callable[[], Backbone]


BACKBONES = {
    "mobilenet": Published("MobileNetV4", "timm/mobilenetv4_conv_small.e2400_r224_in1k", MobileNetV4),
    "resnet18": Published("ResNet-18", "timm/resnet18.a1_in1k", partial(ResNet18, has_head=False)),
}
WEIGHTS_FILE = "model.safetensors"
NAMES_MODEL = "microsoft/resnet-50"
"""The weights come without their classes' names, and this model has the same classes."""

_IMAGE = ImageFormat(3, 224, 224)
_BY_HAND = Message("or put that file in a folder, and name the folder ", Option("weights", lead="with"))
_CLASSES = 1000
_NAMES_FILE = "config.json"


def weights_file(network: str, folder: str | PathLike[str] | None) -> Path:
    hub_name = BACKBONES[network].hub_name
    if folder is None:
        return from_hub(hub_name, WEIGHTS_FILE, _BY_HAND)
    path = Path(folder) / WEIGHTS_FILE
    if not path.is_file():
        raise NetsharpError(
            f"there is no file {path}; the weights are a folder with the {WEIGHTS_FILE} of {hub_name}. "
            "Other formats are not read, since they can run code"
        )
    return path


def load_weights(module: Backbone, network: str, folder: str | PathLike[str] | None) -> None:
    path, (title, hub_name, _) = weights_file(network, folder), BACKBONES[network]

    def unfit(fault: str) -> NetsharpError:
        return NetsharpError(f"{path} is not the weights of a {title}: {fault}; use those of {hub_name}")

    tensors = {name: x for name, x in module.named_tensors() if not name.startswith("pixels.")}
    try:
        with safe_open(path, "numpy") as file:
            names = {name for name in file.keys() if not name.startswith(module.unused)}  # noqa: SIM118
            for name, tensor in tensors.items():
                if name not in names or tuple(file.get_slice(name).get_shape()) != tensor.shape:
                    raise unfit(f"it has no array {name} of shape {list(tensor.shape)}")
                if (dtype := file.get_slice(name).get_dtype()) not in ("F16", "F32"):
                    raise unfit(f"{name} holds {dtype}, not F32 or F16")
                array = tensor.copy_(file.get_tensor(name)).numpy()
                if not np.isfinite(array).all() or (name.endswith("running_var") and array.min() < 0):
                    raise unfit(f"{name} holds impossible values")
    except (SafetensorError, OSError) as error:
        raise unfit(f"it can't be read ({error})") from error
    # A deeper ResNet has all the arrays of this one.
    if strangers := [name for name in names - tensors.keys() if not name.endswith("num_batches_tracked")]:
        raise unfit(f"it also has {show_some(sorted(strangers), 2)}")


def pretrained_resnet18(folder: str | PathLike[str] | None) -> ResNet18:
    load_weights(module := ResNet18(), "resnet18", folder)
    return module


def imagenet_model(folder: Path | None, threads: int | None = None) -> Model:
    """Returns the model that names what is in a photo with ImageNet's classes."""
    module = pretrained_resnet18(folder)
    return classifier_of(module, _IMAGE, _class_names(folder, _CLASSES), threads)


def classifier_of(
    module: ResNet18, image: ImageFormat, classes: Sequence[Label], threads: int | None
) -> Model:
    """Freezes the whole network, and makes it a model of photos in this format."""
    module.freeze(stages=4)
    schema = Schema("classify", prod(image.shape), tuple(classes), image=image)
    raw = features_input(schema.feature_count)
    network = network_from_module(module, [g.batch_input("pixels", image.shape)], "softmax")
    answers = class_answers(network.behind([raw], [g.reshape(raw, (g.BATCH, *image.shape))], {}))
    outputs = dict(zip(answers, g.for_prediction(list(answers.values())), strict=True))
    arrays = {name: start for name, start in network.starts.items() if not isinstance(start, RandomStart)}
    return Model(schema, Predictor(outputs, arrays, threads))


def _class_names(folder: Path | None, count: int) -> tuple[str, ...]:
    """Returns the first of each class's synonyms. A name that two share, as "crane", gets their numbers."""
    labels = _labels_in(folder / _NAMES_FILE, count) if folder else None
    if not labels:
        path = from_hub(NAMES_MODEL, _NAMES_FILE, _BY_HAND)
        if not (labels := _labels_in(path, count)):
            raise NetsharpError(
                f"{path} doesn't name {count:,} classes; delete it, and it is downloaded again"
            )
    names = [label.partition(",")[0] for label in labels]
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} ({number})" for number, name in enumerate(names))


class _Config(msgspec.Struct):
    id2label: dict[int, str]


def _labels_in(path: Path, count: int) -> list[str] | None:
    try:
        labels = msgspec.json.decode(path.read_bytes(), type=_Config).id2label
        return [labels[number] for number in range(count)]
    except (OSError, ValueError, KeyError, RecursionError):
        return None
