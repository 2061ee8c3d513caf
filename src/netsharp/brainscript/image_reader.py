"""The streams and transforms of an `ImageDeserializer`, and of the older `ImageReader`."""

from collections.abc import Callable
from typing import Any

from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.library.entries import plain_reason
from netsharp.brainscript.limits import MAX_NODE_VALUES
from netsharp.brainscript.places import fail
from netsharp.cntk.io import StreamDef, transforms
from netsharp.cntk.io.transforms import Crop, Scale, Transform
from netsharp.errors import NetsharpError
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import ScriptError


def image_streams(block: Block) -> dict[Setting, StreamDef]:
    inputs = block.need("input", "{ features = { transforms = ... } ; labels = { labelDim = 10 } }")
    return _streams(block, list(inputs.block.settings.values()), _listed_transforms)


def older_image_streams(block: Block) -> dict[Setting, StreamDef]:
    """One block has the settings of all transforms."""

    def implied(own: Block) -> list[Transform]:
        own.refuse({"mbFormat": "nchw", "intensityFile": "", "intensityStdDev": "0"})
        kinds = ["Crop", "Scale", "Color", *["Mean"] * bool(own.text("meanFile"))]
        return [_transform(kind, own) for kind in kinds]

    return _streams(block, [setting for setting in block.settings.values() if setting.is_block], implied)


def _streams(
    block: Block, settings: list[Setting], transforms_in: Callable[[Block], list[Transform]]
) -> dict[Setting, StreamDef]:
    streams, is_grey = {}, block.truth("grayscale", False)
    for setting in settings:
        own, setting.is_read = setting.block, True
        if classes := own.own("labelDim"):
            own.refuse({"labelType": "classification"})
            streams[setting] = StreamDef("label", (classes.count(1, MAX_NODE_VALUES),))
        else:
            steps = transforms_in(own)
            last = next((step for step in reversed(steps) if isinstance(step, Crop | Scale)), None)
            if not isinstance(last, Scale):
                fail(Code.STRUCTURE, "photos need a `Scale` transform, after any `Crop`", setting.key)
            if is_grey and last.channels != 1:
                fail(Code.STRUCTURE, "with `grayscale = true`, photos have `channels = 1`", setting.key)
            streams[setting] = StreamDef("image", (last.channels, last.height, last.width), transforms=steps)
        own.finish()
    if sorted(str(x.field) for x in streams.values()) not in (["image"], ["image", "label"]):
        fail(Code.STRUCTURE, "a map file gives one stream of photos, and one with a `labelDim`", block.place)
    return streams


def _listed_transforms(own: Block) -> list[Transform]:
    listed, steps, kinds = (
        own.need("transforms", '({ type = "Scale" ; ... } : { type = "Transpose" })'),
        [],
        [],
    )
    for item in listed.blocks():
        kind = item.own("type") or fail(Code.ATTRIBUTE, "this transform has no `type`", item.place)
        kinds.append(kind.choice([*_MAKERS, "Transpose", "Cast"]))
        steps += [_transform(kinds[-1], item)] if kinds[-1] in _MAKERS else []
        item.finish()
    if "Transpose" not in kinds and any(isinstance(step, Scale) and step.channels > 1 for step in steps):
        help = 'end the list with `{ type = "Transpose" }`'
        fail(Code.UNSUPPORTED, "photos with interleaved channels are not supported", listed.key, help)
    return steps


def _transform(kind: str, block: Block) -> Transform:
    try:
        return _MAKERS[kind](block)
    except ScriptError:
        raise
    except NetsharpError as error:
        fail(Code.ATTRIBUTE, plain_reason(error), block.place)


def _crop(block: Block) -> Transform:
    def ratio(default: float, *keys: str) -> Any:
        return next((setting.numbers() for setting in map(block.find, keys) if setting), default)

    # "Random" and `cropRatio` are the names of the releases before 2.0.
    kind = block.choice("cropType", ["Center", "RandomSide", "RandomArea", "Random"])
    size, mirrors = block.find("cropSize"), block.find("hflip")
    return transforms.crop(
        "RandomSide" if kind == "Random" else kind,
        size.counts(0, MAX_NODE_VALUES) if size else 0,
        ratio(0, "sideRatio", "cropRatio"),
        ratio(0, "areaRatio"),
        ratio(1, "aspectRatio"),
        block.choice("jitterType", ["None", "UniRatio"]),
        mirrors.truth() if mirrors else None,
    )


def _scale(block: Block) -> Transform:
    width, height, channels = (block.need(key, "32").count(1) for key in ("width", "height", "channels"))
    way, mode = (
        block.choice("interpolations", ["linear", "nearest"]),
        block.choice("scaleMode", ["fill", "crop", "pad"]),
    )
    return transforms.scale(width, height, channels, way, mode, block.count("padValue", -1, -1, 255))


_MAKERS: dict[str, Callable[[Block], Transform]] = {
    "Crop": _crop,
    "Scale": _scale,
    "Mean": lambda block: transforms.mean(block.need("meanFile", '"mean.xml"').existing_path()),
    "Color": lambda block: transforms.color(
        *(block.number(f"{kind}Radius", 0, high=1) for kind in ("brightness", "contrast", "saturation"))
    ),
}
