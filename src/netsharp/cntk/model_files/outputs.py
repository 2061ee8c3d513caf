"""Which of a file's values are its outputs. Saved graphs often hold their losses and labels too."""

from collections.abc import Sequence
from math import prod

from netsharp.cntk.model_files.steps import SAME, SavedNetwork, Unsupported
from netsharp.cntk.variables import Variable, walk
from netsharp.wording import listed, quoted


def without_losses(saved: SavedNetwork) -> list[str]:
    """Where the file has only losses, the predictions that they judge."""
    judging = {*saved.groups.get("CriterionNodes", ()), *saved.groups.get("EvalNodes", ())}
    learning: set[str] = set()
    order = saved.needed_for(saved.outputs)
    for uid in order:
        step = saved.steps[uid]
        if step.compared or not judging.isdisjoint(step.operands):
            judging.add(uid)
        if step.op == "Parameter" or not learning.isdisjoint(step.operands):
            learning.add(uid)
    learning -= judging
    judged = [uid for loss in order for uid in saved.steps[loss].compared if uid in learning]
    chosen = [uid for uid in saved.outputs if uid not in judging] or judged or saved.outputs
    return list(dict.fromkeys(chosen))


def without_own_losses(outputs: Sequence[Variable]) -> list[Variable]:
    """A loss that the user wrote out is one number, made from another output and from a further input."""
    outputs = list(dict.fromkeys(outputs))
    sources = {y: set(walk([y])) for y in outputs}
    counts = {y: sum(x.is_input for x in sources[y]) for y in outputs}
    return [
        y
        for y in outputs
        if prod(y.shape) > 1 or not any(x in sources[y] and 0 < counts[x] < counts[y] for x in outputs)
    ]


def named(saved: SavedNetwork, name: str) -> str:
    """Any value of the file, by its name or its uid. Of a layer and its last operation, the layer."""
    found = [uid for uid, step in saved.steps.items() if name in (uid, step.name) and step.op != SAME]
    inner = {saved.steps[uid].operands[-1] for uid in found if saved.steps[uid].op == "Block"}
    found = [uid for uid in found if uid not in inner]
    if len(found) > 1:
        raise Unsupported(f"has several nodes named {quoted(name)}; choose among {listed(found)}")
    if not found:
        names = sorted({step.name for step in saved.steps.values() if step.name and step.operands})
        raise Unsupported(
            f"has no node named {quoted(name)}" + (f"; it has {listed(names)}" if names else "")
        )
    return found[0]
