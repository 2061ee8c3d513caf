"""A model in a form that other programs run. The file name's suffix chooses the form."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from netsharp.errors import NetsharpError, Option, needs_extra
from netsharp.files import check_replaceable
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema
from netsharp.model.text.layer import layer_of
from netsharp.wording import show_some

_SCRIPT, _ONNX = ".nn", ".onnx"
_NATIVE = (".o", ".so", ".dll", ".dylib", ".wasm")
# What marks a binary file as one that we wrote, and what shows that any other is someone's work.
_MARKS = {
    _ONNX: (rb"(?s)\A\x08.\x12\x08netsharp", rb"\0"),  # the producer's name follows the version
    **dict.fromkeys(_NATIVE, (rb"_scratch_bytes", rb"\0")),
}


def check_export_name(path: Path, target: str | None = None) -> None:
    """Refuse what can be refused before any model is loaded or trained."""
    suffix = path.suffix.lower()
    if suffix not in (_SCRIPT, _ONNX, *_NATIVE):
        raise NetsharpError(
            f"cannot export to {path}: the suffix chooses the form, so use {_ONNX} for ONNX, "
            f"{_SCRIPT} for a Net# script with its weights, or one of {' '.join(_NATIVE)} for machine code"
        )
    if target is not None and suffix not in _NATIVE:
        raise NetsharpError(
            f"a {suffix} file runs on any processor, so it takes no target; that is for {' '.join(_NATIVE)}"
        )
    if suffix == _ONNX and not (find_spec("onnx") and find_spec("onnxruntime")):
        raise NetsharpError(needs_extra("exporting to ONNX", "onnx"))


def export_model(
    path: Path, schema: Schema, predictor: Predictor, source: str | None, target: str | None = None
) -> tuple[str, ...]:
    """Write the files, each whole or not at all. Gives the lines to tell the user."""
    check_export_name(path, target)
    suffix = path.suffix.lower()
    if suffix == _SCRIPT:
        from netsharp.model.script_file import write_script_file

        write_script_file(path, schema, predictor, source)
        lost = [f"Only netsharp reads the comment by which it answers with {schema.decision}"]
        return f"Wrote {path}", *lost * bool(schema.decision), *_on_rounding(predictor)
    if (layer := layer_of(predictor)) and layer.encoder:
        raise NetsharpError(
            "a model with a sentence encoder runs only in netsharp, as in `netsharp serve`; to export, ",
            Option("text_model", "none", lead="train with"),
        )
    check_replaceable(path, *_MARKS[suffix])
    if suffix == _ONNX:
        from netsharp.model.export.onnx_file import export_onnx

        return *export_onnx(path, schema, predictor), *_remarks(schema)
    from netsharp.model.export.native import export_native

    return *export_native(path, schema, predictor, target), *_remarks(schema), *_on_rounding(predictor)


def _remarks(schema: Schema) -> list[str]:
    names = [schema.feature_names[at] if schema.feature_names else at + 1 for at in schema.percentages]
    return [
        *[f"It answers with {schema.decision}"] * bool(schema.decision),
        *[f"Pass 12% as 0.12 in {show_some(names)}"] * bool(names),
    ]


def _on_rounding(predictor: Predictor) -> list[str]:
    if predictor.label_origin is None:
        return []
    step = np.spacing(np.abs(predictor.label_origin).max().astype(np.float32))
    return [f"Its answers are float32, in steps of {step:.2g}; an ONNX export keeps their detail"]
