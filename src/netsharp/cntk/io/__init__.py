"""Minibatches from CNTK's data files. See docs/cntk-data.md."""

from netsharp.cntk.io import transforms as transforms
from netsharp.cntk.io.deserializers import CTFDeserializer, ImageDeserializer
from netsharp.cntk.io.minibatch import MinibatchData
from netsharp.cntk.io.sources import (
    DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchSource,
    MinibatchSourceFromData,
)
from netsharp.cntk.io.streams import Record, StreamDef, StreamDefs, StreamInformation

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
