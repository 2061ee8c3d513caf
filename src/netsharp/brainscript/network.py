"""A network with its named nodes, and the model file that keeps them."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

import netsharp.cntk as C
from netsharp.brainscript.config.blocks import Setting
from netsharp.brainscript.places import fail
from netsharp.cntk import files
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, did_you_mean
from netsharp.graph.node import require
from netsharp.model.file import CNTK_V1_START, first_bytes, is_from_cntk
from netsharp.model.graph_file import checking
from netsharp.wording import shortened, show_some

_KEY = "brainscript"


class _SavedNames(msgspec.Struct):
    """A `Network` in a model file, less its nodes, which are the file's extra variables."""

    nodes: list[str]
    criteria: list[str]
    evaluations: list[str]
    outputs: list[str]
    recipe: str


@dataclass(frozen=True)
class Network:
    nodes: dict[str, Variable]
    """The nodes by name. A node may have several names."""
    criteria: list[str]
    """The names of the losses. Training minimises the first."""
    evaluations: list[str]
    outputs: list[str]
    recipe: str = ""
    """A digest of all that its training depended on."""

    def among(self, names: list[str]) -> dict[str, Variable]:
        return {name: self.nodes[name] for name in names}

    def chosen(self, setting: Setting) -> dict[str, Variable]:
        """The nodes that a setting lists. As in CNTK, letter case doesn't count there."""
        folded = {name.lower(): x for name, x in self.nodes.items()}
        names = [name.strip(" \"'") for item in setting.items() for name in item.split(",")]
        for name in names:
            if name.lower() not in folded:
                help = did_you_mean(name, self.nodes) or f"it has {show_some(list(self.nodes), 10)}"
                fail(Code.UNKNOWN_LAYER, f"the network has no node `{shortened(name)}`", setting.place, help)
        return {name: self.nodes.get(name, folded[name.lower()]) for name in names}

    def save(self, path: Path) -> None:
        """Write a model file. To other readers, it is a function whose outputs are the output nodes."""
        names = _SavedNames(list(self.nodes), self.criteria, self.evaluations, self.outputs, self.recipe)
        outputs = C.combine(list(self.among(self.outputs or self.criteria).values()))
        files.save(outputs, path, list(self.nodes.values()), {_KEY: names})


def load_network(path: Path) -> Network:
    """Read what a `train` action saved, here or in CNTK. Any other model has only outputs."""
    if first_bytes(path, len(CNTK_V1_START)) == CNTK_V1_START:
        from netsharp.cntk.model_files import read_groups

        found = read_groups(path)
        return _named(*(found.get(key, []) for key in ("CriterionNodes", "EvalNodes", "OutputNodes")))
    function, nodes, facts = (C.load_model(path), [], None) if is_from_cntk(path) else files.read(path)
    if not facts or _KEY not in facts:
        return _named([], [], list(function.outputs))
    with checking(path):
        saved = msgspec.convert(facts[_KEY], _SavedNames)
        groups = saved.criteria, saved.evaluations, saved.outputs
        is_sound = len(saved.nodes) == len(nodes) and set(saved.nodes) >= set().union(*groups)
        require(is_sound, "its nodes and their names disagree")
    return Network(dict(zip(saved.nodes, nodes, strict=True)), *groups, saved.recipe)


def recipe_of(path: Path) -> str | None:
    """The digest of a model's training, or None if no `train` action of netsharp's wrote the file."""
    try:
        return None if is_from_cntk(path) else load_network(path).recipe or None
    except NetsharpError:
        return None


def looks_like_model(path: Path) -> bool:
    """Whether the file is a model of CNTK's or of netsharp's, which starts with a JSON header's length."""
    return is_from_cntk(path) or first_bytes(path, 9)[4:] == b"\0\0\0\0{"


def _named(criteria: list[Variable], evaluations: list[Variable], outputs: list[Variable]) -> Network:
    """Make a network of nodes that carry their own names. Outputs without one are numbered."""
    for position, x in enumerate(outputs):
        x.name = x.name or f"output{position}"
    nodes = {x.name: x for x in [*walk([*criteria, *evaluations, *outputs]), *outputs] if x.name}
    return Network(
        nodes, [x.name for x in criteria], [x.name for x in evaluations], [x.name for x in outputs]
    )
