"""From --learner and its options to what is trained."""

from dataclasses import fields
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.learners import Learner
from netsharp.learners.catalogue import catalogue
from netsharp.training import Settings

_FOR_ALL = {"task", "normalizer", "image_size", "validation_fraction", "class_weight", "seed", "threads"}
_FOR_ALL |= {"checkpoint"}  # the command names one whatever the learner
_OWNERS = {"--k": ("knn",), "--C": ("rbf-svm", "linear-svm", "linear")}


def choose(
    name: str, k: int | None, cost: float | None, net: Path | None, settings: Settings
) -> Path | tuple[Learner, ...] | None:
    """An option that would have no effect is refused."""
    for option, value in (("--k", k), ("--C", cost)):
        if value is not None and name not in _OWNERS[option]:
            raise NetsharpError(f"{option} is for --learner {' or '.join(_OWNERS[option])}, not {name}")
    if name == "neural":
        return net
    if settings.ranks.count > 1:
        raise NetsharpError(f"only networks train on several ranks; run --learner {name} without torchrun")
    changed = [field.name for field in fields(Settings) if getattr(settings, field.name) != field.default]
    if for_networks := ["net"] * bool(net) + [setting for setting in changed if setting not in _FOR_ALL]:
        raise NetsharpError(
            f"--{for_networks[0].replace('_', '-')} is for networks, not for --learner {name}; leave it out"
        )
    if name == "knn" and settings.class_weight:
        raise NetsharpError("--learner knn has no class weights; leave --class-weight out")
    learners = catalogue(k, cost)[name]
    return learners if cost is None else learners[:1]  # least squares has no C
