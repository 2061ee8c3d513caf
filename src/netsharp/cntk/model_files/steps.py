"""A saved network as both formats give it: steps in v2's terms, with axes still in the file's order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from netsharp.cntk.mistakes import NO_SEQUENCES
from netsharp.cntk.variables import in_order
from netsharp.errors import NetsharpError
from netsharp.graph.node import require
from netsharp.wording import quoted

MOST_AXES = 16
"""CNTK's own limit is 12."""
MOST_STEPS = 50_000
MOST_OUTPUTS = 200

ALL_STATIC_AXES, END_OF_AXES, ALL_AXES = (2**31 - 1 - n for n in (1, 3, 4))
SAME = "Combine"
"""The operation of a step that only stands for its operand."""
LOSSES = frozenset(
    "SquaredError CrossEntropyWithSoftmax ClassificationError Logistic BinaryCrossEntropy "  # noqa: SIM905
    "WeightedBinaryCrossEntropy CrossEntropy LambdaRank NDCG EditDistanceError".split()
)
"""Operations and blocks that compare a prediction with labels."""
_OF_SEQUENCES = (
    *("PastValue", "FutureValue", "OptimizedRNNStack"),
    *("Where", "PackedIndex", "GatherPacked", "ScatterPacked", "ToSequence", "ToSequenceLike"),
    *("UnpackSequence", "LabelsToGraph", "ForwardBackward", "LatticeSequenceWithSoftmax"),
)


class Unsupported(NetsharpError):
    """Of a sound file. The message goes on from its name."""


def unsupported(what: str, advice: str = "") -> NoReturn:
    raise Unsupported(f"uses {what}, which is not supported" + (f"; {advice}" if advice else ""))


def refuse_operations(names: Iterable[str]) -> NoReturn:
    """Names the one that says most about the network."""
    listed = sorted(names)
    name = next((name for name in _OF_SEQUENCES if name in listed), listed[0])
    unsupported(f"the operation {quoted(name)}", NO_SEQUENCES if name in _OF_SEQUENCES else "")


class Fields:
    """A file's dictionary, whose entries are checked as they are taken."""

    def __init__(self, entries: Any) -> None:
        require(type(entries) is dict, "something else stands where a dictionary belongs")
        self._entries = entries

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def raw(self, key: str) -> Any:
        return self._entries.get(key)

    def one(self, key: str, *kinds: type, default: Any = None) -> Any:
        value = self._entries.get(key, default)
        require(type(value) in kinds, f'"{key}" is missing or of the wrong type')
        return value

    def several(self, key: str, *kinds: type, default: Any = None) -> list[Any]:
        """A list or a shape. One value is a list of one."""
        value = self.one(key, list, tuple, *kinds, default=default)
        values = list(value) if isinstance(value, list | tuple) else [value]
        require(all(type(item) in kinds for item in values), f'"{key}" holds values of the wrong type')
        return values

    def per_axis(self, key: str, *kinds: type, default: Any = None) -> list[Any]:
        values = self.several(key, *kinds, default=default)
        require(len(values) <= MOST_AXES, f'"{key}" is for more than {MOST_AXES} axes')
        return values


@dataclass
class Step:
    """One value: an input, a parameter, a constant, or an operation's output."""

    op: str
    operands: Sequence[str] = ()
    name: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    compared: Sequence[str] = ()
    """For a loss: the prediction and the labels, in either order."""


@dataclass
class SavedNetwork:
    steps: dict[str, Step]
    outputs: list[str]
    groups: Mapping[str, list[str]] = field(default_factory=dict)
    """A v1 file's FeatureNodes, LabelNodes, CriterionNodes, EvalNodes and OutputNodes."""

    def needed_for(self, uids: Iterable[str]) -> list[str]:
        """Operands come before their users, unless there is a loop."""

        def operands(uid: str) -> Sequence[str]:
            require(uid in self.steps, f"it refers to {quoted(uid)}, which is not in it")
            return self.steps[uid].operands

        return in_order(uids, operands)

    def title(self, uid: str) -> str:
        return self.steps[uid].name or uid
