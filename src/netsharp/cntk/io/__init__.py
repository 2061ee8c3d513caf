"""Minibatches from CNTK's data files. See docs/cntk-data.md."""

from netsharp.cntk.io import transforms as transforms
from netsharp.cntk.io.deserializers import (
    CTFDeserializer,
    ImageDeserializer,
    Record,
    StreamDef,
    StreamDefs,
    StreamInformation,
)
from netsharp.cntk.io.sources import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchData,
    MinibatchSource,
    MinibatchSourceFromData,
)

__all__ = [
    "DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS",
    "FULL_DATA_SWEEP",
    "INFINITELY_REPEAT",
    "CTFDeserializer",
    "ImageDeserializer",
    "MinibatchData",
    "MinibatchSource",
    "MinibatchSourceFromData",
    "Record",
    "StreamDef",
    "StreamDefs",
    "StreamInformation",
]
