"""The graph of a v1 file, which BrainScript and NDL training wrote."""

import re
from math import prod

from netsharp.cntk.model_files.cursor import Cursor
from netsharp.cntk.model_files.steps import (
    LOSSES,
    MOST_STEPS,
    SavedNetwork,
    Step,
    Unsupported,
    refuse_operations,
    unsupported,
)
from netsharp.cntk.model_files.v1_nodes import NODE_STARTS, READERS
from netsharp.graph.node import require
from netsharp.wording import quoted

_VERSIONS = range(3, 32)
_NAMES_IN_V2 = {
    **dict.fromkeys(("InputValue", "SparseInputValue"), "Input"),
    **dict.fromkeys(("LearnableParameter", "Mean", "InvStdDev"), "Parameter"),
    **dict.fromkeys(("MaxPooling", "AveragePooling"), "Pooling"),
    **dict.fromkeys(("Scale", "RowElementTimes", "ColumnElementTimes", "DiagTimes"), "ElementTimes"),
    "RectifiedLinear": "ReLU",
    "ExponentialLinearUnit": "ELU",
    "Cosine": "Cos",
    "If": "Select",
    "TransposeDimensions": "TransposeAxes",
    "RowStack": "Splice",
    "SumElements": "SumAll",
    "SumColumnElements": "ReduceElements",
    "MaxUnpooling": "Unpooling",
    "SquareError": "SquaredError",
    "ErrorPrediction": "ClassificationError",
}
_SAVED_IN_PART = ("Padding", "OneHot", "TopK", "ConstantOp", "RandomDistribution")
_ONLY_IN_V2 = ("Input", "Placeholder", "Parameter", "Constant", "Block")
"""Steps of these kinds have attributes that a v1 node of that name would lack."""
_NAME_FROM_V2 = re.compile(r"__v2libuid__.*?__v2libname__")


def read_v1(content: bytes) -> SavedNetwork:
    cursor = Cursor(content)
    cursor.expect("BCN")
    version = _version(cursor)
    count = cursor.count(MOST_STEPS, "nodes")
    cursor.expect("BNodeList")
    steps = dict(_node(cursor, version) for _ in range(count))
    require(len(steps) == count, "two of its nodes have one name")
    cursor.expect("ENodeList")
    cursor.expect("BRelation")
    for _ in range(count):
        uid, operands = cursor.text(), _names(cursor, steps)
        require(uid in steps, f"it refers to {quoted(uid)}, which is not in it")
        steps[uid].operands = operands
    cursor.expect("ERelation")
    groups = _groups(cursor, steps)
    cursor.expect("ECN")

    used = {uid for step in steps.values() for uid in step.operands}
    for step in steps.values():
        _put_in_v2_order(step, steps)
    ends = [uid for uid, step in steps.items() if step.operands and uid not in used]
    return SavedNetwork(steps, list(dict.fromkeys([*groups.get("OutputNodes", ()), *ends])), groups)


def _version(cursor: Cursor) -> int:
    version = 1
    if not cursor.is_at("BVersion"):
        cursor.require_more()
    else:
        cursor.expect("BVersion")
        version = cursor.one("Q")
        cursor.expect("EVersion")
    if version not in _VERSIONS:
        raise Unsupported(
            f"has version {version} of CNTK's v1 format, and netsharp reads {_VERSIONS[0]} to {_VERSIONS[-1]}"
        )
    return version


def _node(cursor: Cursor, version: int) -> tuple[str, Step]:
    if version >= 7:
        precision = cursor.text()
        require(precision.startswith(NODE_STARTS[:-1]), f"a node has the precision {quoted(precision)}")
    op, uid = cursor.text(), cursor.text()
    attributes = READERS[op](cursor, version) if op in READERS else {}
    if op not in READERS and not _is_next_node(cursor, version):
        cursor.require_more()
        refuse_operations([op])  # nodes have no lengths, so what this one stores cannot be skipped
    require(op not in _ONLY_IN_V2, f"no node of the v1 format has the operation {quoted(op)}")
    if op in _SAVED_IN_PART:
        unsupported(f"the operation {quoted(op)} in the v1 format", "CNTK saves its settings only in v2")
    kind = "Constant" if attributes.get("is_constant") else _NAMES_IN_V2.get(op, op)
    return uid, Step(kind, (), _NAME_FROM_V2.sub("", uid), attributes)


def _is_next_node(cursor: Cursor, version: int) -> bool:
    """Before version 7 a node begins with its operation's name."""
    return cursor.is_at(*NODE_STARTS if version >= 7 else map(chr, range(ord("A"), ord("Z") + 1)))


def _names(cursor: Cursor, steps: dict[str, Step]) -> list[str]:
    names = [cursor.text() for _ in range(cursor.count(MOST_STEPS, "operands"))]
    unknown = next((name for name in names if name not in steps), None)
    require(unknown is None, f"it refers to {quoted(unknown or '')}, which is not in it")
    return names


def _groups(cursor: Cursor, steps: dict[str, Step]) -> dict[str, list[str]]:
    cursor.expect("BRootNodes")
    groups = {}
    while (marker := cursor.text()) != "ERootNodes":
        require(marker.startswith("B"), f"{quoted(marker)} starts no group of nodes")
        groups[marker[1:].replace("Criteria", "Criterion")] = _names(cursor, steps)
        cursor.expect(f"E{marker[1:]}")
    return groups


def _put_in_v2_order(step: Step, steps: dict[str, Step]) -> None:
    operands = list(step.operands)
    if step.op in LOSSES:  # the labels come first
        step.compared = operands[:2] = operands[:2][::-1]
    elif step.op == "Clip":
        operands = operands[2:] + operands[:2]
    elif step.op == "Constant" and operands:  # a statistic of its operand, stored flat
        shape, value = steps[operands[0]].attributes.get("shape"), step.attributes["value"]
        if shape and value is not None and prod(shape) == value.size:
            step.attributes = {"value": value.reshape(shape[::-1])}
        operands = []
    step.operands = operands
