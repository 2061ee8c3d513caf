"""Minibatches from CNTK's data files. See docs/cntk-data.md."""

# ruff: noqa: F401
# mypy: implicit-reexport

from netsharp.cntk.exports import export_definitions
from netsharp.cntk.io import transforms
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

export_definitions(__name__, "DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS", "FULL_DATA_SWEEP", "INFINITELY_REPEAT")
