"""The graph of a v2 file, which Python, C# and C++ programs saved."""

from typing import Any

from netsharp.cntk.model_files.messages import read_dictionary
from netsharp.cntk.model_files.steps import LOSSES, MOST_STEPS, SAME, Fields, SavedNetwork, Step, Unsupported
from netsharp.graph.node import require
from netsharp.wording import quoted

_OPERATIONS = """
Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal
Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus
Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
ScatterPacked Times TransposeTimes Convolution SquaredError
CrossEntropyWithSoftmax ClassificationError PastValue FutureValue ReduceElements
BatchNormalization Clip Select Splice Combine
RandomSample RandomSampleInclusionFrequency ROIPooling Logistic OptimizedRNNStack
ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block Unpooling LambdaRank
NDCG EditDistanceError NoOp LabelsToGraph StopGradient
ELU ForwardBackward CosDistanceWithNegativeSamples OneHot Pow
ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid RandomDistribution Sinh Cosh UnpackBatch
ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan
""".split()  # noqa: SIM905
"""In the order of their codes."""
_LEAVES = {0: "Input", 2: "Parameter", 3: "Constant", 4: "Placeholder"}
_MOST_NESTING = 64
_OUTPUT = "_Output_"
_BODY = "block_function_composite"


def read_v2(content: bytes) -> SavedNetwork:
    top = Fields(read_dictionary(content))
    if "Learners" in top:
        raise Unsupported("holds a trainer's state and no network; that is in the file without .ckp")
    require(top.one("type", str) == "CompositeFunction", "it holds no network")
    functions, leaves = (_by_uid(top, key) for key in ("primitive_functions", "inputs"))
    # An output that is used before its function is listed has a placeholder of the same uid.
    steps = {uid: _leaf(x) for uid, x in leaves.items() if uid.rpartition(_OUTPUT)[0] not in functions}
    for function in functions.values():
        if _operation(function) == "Block":
            inner, outer = (
                function.several(f"{_BODY}_arguments_map_{key}", str) for key in ("keys", "values")
            )
            require(len(inner) == len(outer), "a block has not one value for each argument")
            steps |= {placeholder: Step(SAME, [uid]) for placeholder, uid in zip(inner, outer, strict=True)}

    root = top.one("root", str)
    outputs = [f"{root}{_OUTPUT}{index}" for index in range(_output_count(root, functions))]
    pending, seen = list(outputs), set()
    while pending:
        if (uid := pending.pop()) not in seen:
            seen.add(uid)
            require(len(seen) <= MOST_STEPS, f"it has more than {MOST_STEPS:,} nodes")
            if uid not in steps:
                steps[uid] = _output(uid, functions)
            pending += [*steps[uid].operands, *steps[uid].compared]
    return SavedNetwork(steps, outputs)


def _by_uid(top: Fields, key: str) -> dict[str, Fields]:
    return {entry.one("uid", str): entry for entry in map(Fields, top.several(key, dict))}


def _leaf(variable: Fields) -> Step:
    kind = variable.one("kind", int)
    require(kind in _LEAVES, f"there is no variable of kind {kind}")
    attributes = {
        "shape": variable.per_axis("shape", int),
        "has_batch_axis": bool(variable.several("dynamic_axis", str, int)),
        "value": variable.raw("value"),
    }
    return Step(_LEAVES[kind], (), variable.one("name", str, default=""), attributes)


def _operation(function: Fields) -> str:
    if "op" not in function:
        return "UserFunction"
    code = function.one("op", int)
    return _OPERATIONS[code] if 0 <= code < len(_OPERATIONS) else f"number {code}"


def _function(uid: str, functions: dict[str, Fields]) -> Fields:
    require(uid in functions, f"it refers to {quoted(uid)}, which is not in it")
    return functions[uid]


def _last_of(block: Fields) -> Any:
    return Fields(block.one(_BODY, dict)).one("root", str)


def _output_count(root: str, functions: dict[str, Fields]) -> int:
    function, depth = _function(root, functions), 0
    while (op := _operation(function)) == "Block":
        function, depth = _function(_last_of(function), functions), depth + 1
        require(depth <= _MOST_NESTING, f"a block contains itself, or more than {_MOST_NESTING} levels")
    return len(function.several("inputs", str)) if op == SAME else 2 if op == "TopK" else 1


def _output(uid: str, functions: dict[str, Fields]) -> Step:
    owner, _, digits = uid.rpartition(_OUTPUT)
    function = _function(owner or uid, functions)
    require(digits.isdecimal() and len(digits) < 9, f"{quoted(uid)} is not the name of an output")
    op, index, operands = _operation(function), int(digits), function.several("inputs", str)
    name = function.one("name", str, default="")
    if op == SAME:
        require(index < len(operands), f"it refers to {quoted(uid)}, which is not in it")
        return Step(SAME, [operands[index]])
    if op == "Block":
        layer = function.one("block_function_op_name", str)
        arguments = function.several(f"{_BODY}_arguments_map_values", str)
        own = operands if _output_count(owner, functions) == 1 else []  # one of several may need fewer
        body, attributes = f"{_last_of(function)}{_OUTPUT}{index}", {"layer": layer, "arguments": arguments}
        return Step(op, [*own, body], name, attributes, arguments if layer in LOSSES else ())
    attributes = function.one("attributes", dict, default={}) | {"output": index}
    return Step(op, operands, name, attributes, operands[:2] if op in LOSSES else ())
