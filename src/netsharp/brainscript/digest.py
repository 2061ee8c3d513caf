"""The digest by which a `train` action recognises its own model and checkpoint.

Files keep it, so each part is spelled out here. Add a new setting only where it differs from its default.
"""

from pathlib import Path
from typing import Any

from netsharp.brainscript.library import BuildContext
from netsharp.brainscript.readers import Reader
from netsharp.brainscript.sgd import Sgd
from netsharp.cntk.io import CTFDeserializer
from netsharp.cntk.io.deserializers import Deserializer
from netsharp.cntk.io.transforms import Color, Crop, Scale, Transform
from netsharp.cntk.learners.schedules import Schedule
from netsharp.data.formats.file import reading
from netsharp.training.digests import digest, size_and_checksum


def recipe_digest(context: BuildContext, sgd: Sgd, reader: Reader, seed: int) -> str:
    """Digest all that training depends on. Files count by content, so a copied folder is the same."""
    order = reader.shuffles, reader.seed, reader.max_errors
    files = [_content(path) for path in reader.paths + context.files]
    return digest(
        [context.text, seed, _sgd(sgd), order, list(map(_deserializer, reader.deserializers)), files]
    )


def _sgd(sgd: Sgd) -> list[Any]:
    arguments = {name: x.values if isinstance(x, Schedule) else x for name, x in sgd.arguments.items()}
    schedules = sgd.minibatch_sizes, sgd.rates, sgd.momenta, sgd.dropout_rates
    return [
        sgd.epochs,
        sgd.epoch_size,
        schedules,
        sgd.method,
        arguments,
        sgd.l1,
        sgd.l2,
        sgd.spares_batch_norm,
        *([list(vars(sgd.adjusting).values())] if sgd.adjusting else []),
    ]


def _deserializer(part: Deserializer) -> list[Any]:
    streams = {
        name: [x.field, x.shape, x.is_sparse, list(map(_transform, x.transforms or ()))]
        + ["defines the size"] * x.defines_mb_size
        for name, x in part.streams.items()
    }
    return [streams, isinstance(part, CTFDeserializer) and part.skip_sequence_ids]


def _transform(step: Transform) -> list[Any]:
    match step:
        case Crop():
            return ["Crop", step.is_moved, step.mirrors, step.size, step.side, step.area, step.aspect]
        case Scale():
            return [
                "Scale",
                step.width,
                step.height,
                step.channels,
                {"nearest": False, "linear": True}.get(step.interpolation, step.interpolation),
                step.mode,
                step.pad_value,
            ]
        case Color():
            return ["Color", step.radii]
    return ["Mean"]


def _content(path: Path) -> tuple[int, int]:
    with reading(path):
        return size_and_checksum(path)
