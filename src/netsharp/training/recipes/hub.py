"""Files of pretrained models, from Hugging Face."""

from importlib.util import find_spec
from pathlib import Path

from netsharp.errors import NetsharpError, needs_extra

_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
"""The commit of each model that netsharp chooses, since a publisher may change what a branch holds."""
_SECONDS_TO_ANSWER = 5


class UnavailableError(NetsharpError):
    """A file can't be had from the hub. `cause` says why in a few words."""

    def __init__(self, model: str, name: str, cause: str, advice: str) -> None:
        super().__init__(f"{name} of {model} is needed, but {cause}; ", advice)
        self.cause = cause


def from_hub(model: str, name: str, advice: str) -> Path:
    """Returns the path of a model's file, which is downloaded unless it is in the hub's cache."""
    if not find_spec("huggingface_hub"):
        raise UnavailableError(model, name, needs_extra("downloading", "pretrained"), advice)
    import huggingface_hub as hub

    revision = _REVISIONS.get(model)
    if isinstance(cached := hub.try_to_load_from_cache(model, name, revision=revision), str):
        return Path(cached)
    try:
        # Asked once, since a download goes on trying for minutes where there is no network.
        hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=revision), timeout=_SECONDS_TO_ANSWER)
        return Path(hub.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # its errors come from whichever HTTP library its release uses
        cause = f"the download from Hugging Face failed ({type(error).__name__})"
        raise UnavailableError(model, name, cause, advice) from error
