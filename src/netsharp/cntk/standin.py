"""What lets this package stand in for `cntk` itself, so that a program needs no change."""

import sys
from importlib import import_module
from typing import Any, NoReturn

from netsharp.cntk.errors import refuse

_PACKAGE = "netsharp.cntk"

_MODULES = {"C": _PACKAGE, "np": "numpy"}
_PASSED_ON = {
    "": "C np os sys warnings",
    ".debugging": "sys",
    ".io": "np warnings",
    ".layers": "C np",
    ".layers.blocks": "np",
    ".layers.typing": "np",
    ".learners": "np warnings",
    ".logging": "os sys time",
    ".train": "sys",
    ".train.training_session": "sys",
}
"""The modules that CNTK's `import *` happens to bring along, which its programs use without importing."""

_REFUSED = {
    ".ops.functions": "UserFunction native_user_function register_native_user_function",
    ".ops": "crop_automatic crop_automatic_with_ancestors eye_like forward_backward labels_to_graph "
    "output_variable to_batch unpack_batch",
    ".core": "NDArrayView asarray asvalue user_function",
    ".device": "get_gpu_properties set_excluded_devices",
    ".debugging": "debug_model dump_function dump_signature save_as_legacy_model",
    ".initializer": "bilinear",
    ".io": "Base64ImageDeserializer CBFDeserializer HTKFeatureDeserializer HTKMLFBinaryDeserializer "
    "HTKMLFDeserializer LatticeDeserializer UserDeserializer UserMinibatchSource "
    "sequence_to_cntk_text_format",
    ".learners": "UserLearner set_default_unit_gain_value universal",
    ".losses": "hierarchical_softmax_layer lambda_rank lattice_sequence_with_softmax nce_loss",
    ".metrics": "edit_distance_error ndcg_at_1",
}
"""Programs often import these without using them, so they exist, and refuse to be called."""


class _Refused:
    """A class, so that it can stand for a function and for a base class alike."""

    stands_for: str

    def __new__(cls, *arguments: Any, **options: Any) -> NoReturn:
        refuse(cls.stands_for)


def add_other_names() -> None:
    """Give the modules the names that they have in CNTK, but that netsharp doesn't define."""
    for path, names in _PASSED_ON.items():
        for name in names.split():
            _export(path, name, import_module(_MODULES.get(name, name)))
    for path, names in _REFUSED.items():
        for name in names.split():
            refused = type(name, (_Refused,), {"stands_for": name})
            for place in path, path.rpartition(".")[0], "":
                _export(place, name, refused)


def _export(path: str, name: str, value: Any) -> None:
    names = vars(sys.modules[_PACKAGE + path])
    names.setdefault(name, value)
    names.get("__all__", []).append(name)


def install_as_cntk() -> None:
    """From now on in this process, `cntk`, its submodules and `_cntk_py` are netsharp's."""
    for name, module in list(sys.modules.items()):
        if name == _PACKAGE or name.startswith(f"{_PACKAGE}."):
            sys.modules[name.removeprefix("netsharp.")] = module
    sys.modules["_cntk_py"] = sys.modules[f"{_PACKAGE}.cntk_py"]
