"""Turning a `reader` block into deserializers and transforms of `C.io`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.language.values import show_shape
from netsharp.brainscript.limits import MAX_NODE_VALUES
from netsharp.brainscript.places import Place, fail
from netsharp.cntk.io import (
    CTFDeserializer,
    ImageDeserializer,
    MinibatchSource,
    StreamDef,
    StreamInformation,
    transforms,
)
from netsharp.cntk.io.deserializers import Deserializer
from netsharp.cntk.io.transforms import Crop, Mean, Scale, Transform
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, ScriptError, did_you_mean, listed

_IGNORED = [
    *("verbosity", "traceLevel", "precision", "module", "frameMode", "prefetch", "numCPUThreads"),
    *("keepDataInMemory", "chunkSizeInBytes", "numChunksToCache"),
    *("cacheIndex", "multiThreadedDeserialization"),
    *("randomizationWindow", "sampleBasedRandomizationWindow", "useNumericSequenceKeys"),
]
"""These settings concern speed, memory or logging. All the data is in memory, and is shuffled whole."""


@dataclass
class Reader:
    """A `reader` block whose settings have been checked, but whose files have not been read yet."""

    place: Place
    shuffles: bool
    seed: int
    max_errors: int = 0
    deserializers: list[Deserializer] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)
    """Where each stream is declared."""

    @property
    def paths(self) -> list[Path]:
        streams = [stream for x in self.deserializers for stream in x.streams.values()]
        means = [step.path for x in streams for step in x.transforms or () if isinstance(step, Mean)]
        return [Path(x.filename) for x in self.deserializers] + means

    def check(self, nodes: Iterable[Variable], made_at: dict[Variable, Place] | None = None) -> None:
        """Check that each input which these nodes need has a stream of its name and its size."""
        streams = {name: x for deserializer in self.deserializers for name, x in deserializer.streams.items()}
        for x in walk(nodes):
            if not x.is_input:
                continue
            if x.name not in streams:
                what = f"the input `{x.name}`" if x.name else "an input without a name"
                help = (
                    did_you_mean(x.name, streams)
                    or f"inputs meet streams by name, and it has {listed(streams)}"
                )
                place = (made_at or {}).get(x, self.place)
                notes = [f"the reader is at {self.place}"] * (place != self.place)
                fail(Code.DATA_MISMATCH, f"the reader has no stream for {what}", place, help, notes)
            shape = streams[x.name].shape
            if not StreamInformation(x.name, shape, None).fits(x):
                message = (
                    f"this stream is {show_shape(shape)}, but the input `{x.name}` is {show_shape(x.shape)}"
                )
                help = f"change one of them; the input takes {prod(x.shape):,} values"
                fail(Code.DATA_MISMATCH, message, self.places[x.name], help)

    def open(self, note: Callable[[str], None], in_order: bool = False) -> MinibatchSource:
        """Read the files. `note` hears of anything in them that was skipped."""
        corpora = [deserializer.read(self.max_errors) for deserializer in self.deserializers]
        for corpus in corpora:
            for text in corpus.notes:
                note(f"{corpus.origin}: {text}")
        shuffles = self.shuffles and not in_order
        return MinibatchSource(corpora, randomization_seed=self.seed, randomize=shuffles)


def reader_of(setting: Setting) -> Reader:
    block = setting.block
    seed = block.count("randomizationSeed", 0) + block.count("randomSeedOffset", 0) + block.count("seed", 0)
    reader = Reader(setting.key, _shuffles(block), seed)
    block.refuse({"miniBatchMode": "partial"})
    if block.own("truncated"):  # one further out is the `SGD` block's to judge, and changes no score
        block.refuse({"truncated": "false"})
    if parts := block.own("deserializers"):
        block.choice("readerType", ["CompositeDataReader", "Cntk.Composite"])
        for part in parts.blocks() or parts.refuse_value("a list of blocks", ""):
            kind = part.require("type", "CNTKTextFormatDeserializer")
            is_text = kind.choice(["CNTKTextFormatDeserializer", "ImageDeserializer"]).startswith("CNTK")
            _add(reader, part, None if is_text else _image_streams(part))
            part.finish(_IGNORED)
    else:
        kind = block.require("readerType", "CNTKTextFormatReader")
        is_text = kind.choice(["CNTKTextFormatReader", "ImageReader"]).startswith("CNTK")
        _add(reader, block, None if is_text else _older_image_streams(block))
    block.finish(_IGNORED)
    return reader


def _shuffles(block: Block) -> bool:
    """Whether `randomize` is on. Older configs give it the size of a window, not a flag."""
    setting = block.find("randomize")
    if setting and setting.text.isdecimal():
        return bool(setting.count())
    return not setting or setting.choice(["true", "auto", "false", "none"]) in ("true", "auto")


def _add(reader: Reader, block: Block, images: dict[Setting, StreamDef] | None) -> None:
    """Add the deserializer of a block: that of a map file if there are `images`, or else of a text file."""
    path, streams = block.require("file", '"train.txt"').existing_path(), images or _text_streams(block)
    for setting in streams:
        if setting.name in reader.places:
            fail(Code.DUPLICATE, f"two streams are named `{setting.name}`", setting.key)
        reader.places[setting.name] = setting.key
    by_name = {setting.name: stream for setting, stream in streams.items()}
    reader.max_errors = max(reader.max_errors, block.count("maxErrors", 0))
    if images:
        reader.deserializers.append(ImageDeserializer(path, by_name))
    else:
        reader.deserializers.append(CTFDeserializer(path, by_name, block.boolean("skipSequenceIds", False)))


def _text_streams(block: Block) -> dict[Setting, StreamDef]:
    inputs, streams = block.require("input", '{ features = { dim = 2 ; format = "dense" } }'), {}
    for setting in inputs.block.settings.values() or inputs.refuse_value("a block of streams", ""):
        own, setting.is_read = setting.block, True
        dim, alias, form = (
            own.require("dim", "2").count(1, MAX_NODE_VALUES),
            own.own("alias"),
            own.own("format"),
        )
        is_sparse = bool(form and form.choice(["dense", "sparse"]) == "sparse")
        counts = own.boolean("definesMBSize", False)
        name = alias.text if alias else setting.name
        streams[setting] = StreamDef(name, (dim,), is_sparse, defines_mb_size=counts)
        own.finish()
    return streams


def _image_streams(block: Block) -> dict[Setting, StreamDef]:
    inputs = block.require("input", "{ features = { transforms = ... } ; labels = { labelDim = 10 } }")
    return _photo_and_label_streams(block, list(inputs.block.settings.values()), _listed_transforms)


def _older_image_streams(block: Block) -> dict[Setting, StreamDef]:
    """The streams of an `ImageReader`, in which one block has the settings of all transforms."""

    def implied(own: Block) -> list[Transform]:
        own.refuse({"mbFormat": "nchw", "intensityFile": "", "intensityStdDev": "0"})
        kinds = ["Crop", "Scale", "Color", *["Mean"] * bool(own.text("meanFile"))]
        return [_transform(kind, own) for kind in kinds]

    return _photo_and_label_streams(
        block, [setting for setting in block.settings.values() if setting.is_block], implied
    )


def _photo_and_label_streams(
    block: Block, settings: list[Setting], transforms_in: Callable[[Block], list[Transform]]
) -> dict[Setting, StreamDef]:
    streams, is_grey = {}, block.boolean("grayscale", False)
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
    setting = own.require("transforms", '({ type = "Scale" ; ... } : { type = "Transpose" })')
    steps, kinds = [], []
    for item in setting.blocks():
        kind = item.own("type") or fail(Code.ATTRIBUTE, "this transform has no `type`", item.place)
        kinds.append(kind.choice([*_MAKERS, "Transpose", "Cast"]))
        steps += [_transform(kinds[-1], item)] if kinds[-1] in _MAKERS else []
        item.finish()
    if "Transpose" not in kinds and any(isinstance(step, Scale) and step.channels > 1 for step in steps):
        help = 'end the list with `{ type = "Transpose" }`'
        fail(Code.UNSUPPORTED, "photos with interleaved channels are not supported", setting.key, help)
    return steps


def _transform(kind: str, block: Block) -> Transform:
    try:
        return _MAKERS[kind](block)
    except ScriptError:
        raise
    except NetsharpError as error:
        fail(Code.ATTRIBUTE, error.fault, block.place)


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
        mirrors.boolean() if mirrors else None,
    )


def _scale(block: Block) -> Transform:
    width, height, channels = (block.require(key, "32").count(1) for key in ("width", "height", "channels"))
    way = block.choice("interpolations", list(transforms.KERNELS))
    mode = block.choice("scaleMode", ["fill", "crop", "pad"])
    return transforms.scale(width, height, channels, way, mode, block.count("padValue", -1, -1, 255))


_MAKERS: dict[str, Callable[[Block], Transform]] = {
    "Crop": _crop,
    "Scale": _scale,
    "Mean": lambda block: transforms.mean(block.require("meanFile", '"mean.xml"').existing_path()),
    "Color": lambda block: transforms.color(
        *(block.number(f"{kind}Radius", 0, high=1) for kind in ("brightness", "contrast", "saturation"))
    ),
}
