"""Reading an ONNX file into plain Python values. Nothing that it declares is trusted."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, numpy_helper

from netsharp.errors import NetsharpError, ShapeError
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.wording import quoted

MOST_VALUES, MOST_AXES = 1 << 27, 16
"""These limit one value for one row. A few bytes must not claim terabytes."""
_MOST_BYTES = 1 << 31
"""Protobuf's own limit, which serves for external data too."""
_STANDARD = ("", "ai.onnx")
"""The two names of the standard operators' domain."""
_LAYERS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "PRelu", "BatchNormalization")

TYPES: dict[int, str] = {
    **dict.fromkeys((TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16), "float32"),
    **dict.fromkeys((TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64), "int32"),
    **dict.fromkeys((TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64), "int32"),
    TensorProto.UINT8: "uint8",
    TensorProto.BOOL: "bool",
}
"""The type that each of ONNX's is computed in."""


@dataclass(frozen=True)
class Port:
    """An input, as the file declares it. A size that may vary is a name."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str


@dataclass(frozen=True)
class Reference:
    """In a function's body, an attribute that takes the value of the call's attribute of this name."""

    name: str


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    """Its type, after its domain and a dot if that is not the standard one."""
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """A file's graph, the body of a loop or a function, or a branch."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operators: tuple[Operator, ...]
    arrays: Mapping[str, Array]
    """Its initializers, or the defaults of a function's attributes."""

    def giving(self, output: str) -> "Graph":
        """The part that one value needs. An operator with a body may read any value before it."""
        wanted, needed, has_body = {output}, [], False
        for operator in reversed(self.operators):
            if has_body or not wanted.isdisjoint(operator.outputs):
                needed.append(operator)
                wanted.update(operator.inputs)
                has_body |= any(isinstance(x, Graph) for x in operator.attributes.values())
        return replace(self, outputs=(output,), operators=tuple(reversed(needed)))


@dataclass(frozen=True, eq=False)
class OnnxFile:
    title: str
    inputs: tuple[Port, ...]
    graph: Graph
    functions: Mapping[str, Graph]
    opset: int
    weights: tuple[str, ...]
    """The names of the arrays that training may change."""

    def all_operators(self) -> Iterator[Operator]:
        """Those of its functions, loops and branches too."""
        pending = [self.graph, *self.functions.values()]
        while pending:
            for operator in pending.pop().operators:
                yield operator
                pending += (x for x in operator.attributes.values() if isinstance(x, Graph))

    @property
    def fills_gaps(self) -> bool:
        """Whether it looks for NaN before any layer. After one, that is only a guard, as in attention."""
        raw = {x.name for x in self.inputs}
        for x in self.graph.operators:
            if x.kind not in (*_LAYERS, "Softmax") and not raw.isdisjoint(x.inputs):
                if x.kind in ("IsNaN", "ai.onnx.ml.Imputer") or x.kind.startswith("ai.onnx.ml.TreeEnsemble"):
                    return True
                raw.update(x.outputs)
        return False


def read_file(path: Path) -> OnnxFile:
    try:
        require(path.stat().st_size < _MOST_BYTES, "it has more than 2 GiB")
        return _Reader(path).file(onnx.ModelProto.FromString(path.read_bytes()))
    except OSError as error:
        raise NetsharpError(f"cannot read {path}: {error.strerror or error}") from error
    except (DecodeError, UnicodeError, ShapeError) as error:
        reason = error if isinstance(error, ShapeError) else "it was cut short or changed"
        raise NetsharpError(
            f"{path} is damaged, or is not an ONNX file: {reason}; copy it or export it again"
        ) from error


def check_size(shape: tuple[int, ...] | list[int], what: str = "a value") -> None:
    fits = len(shape) <= MOST_AXES and min(shape, default=0) >= 0
    if not (fits and prod(max(size, 1) for size in shape) <= MOST_VALUES):
        limit = f"{MOST_VALUES:,} numbers and {MOST_AXES} axes"
        raise ShapeError(f"{what} has the shape {list(shape)!s:.80}, and the limit is {limit}")


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode()


def _names(values: Any) -> tuple[str, ...]:
    return tuple(map(_text, values))


def _kind(domain: str, name: str, overload: str) -> str:
    """Functions of one name are told apart by their overloads."""
    kind = _text(name) if domain in _STANDARD else f"{_text(domain)}.{_text(name)}"
    return f"{kind}:{_text(overload)}" if overload else kind


def _size(axis: onnx.TensorShapeProto.Dimension, unnamed: str) -> int | str:
    """Some exporters call every open axis "?" or "-1", which doesn't make them one size."""
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return int(axis.dim_value)
    return name if any(map(str.isalpha, name := _text(axis.dim_param))) else unnamed


def _type_name(number: int) -> str:
    return TensorProto.DataType.Name(number).lower() if number in TensorProto.DataType.values() else "unknown"


def _weight_names(graph: Graph) -> tuple[str, ...]:
    """The arrays that training may change. The file doesn't mark them, so they are known by their looks."""
    products = {name for x in graph.operators if x.kind == "MatMul" for name in x.outputs}
    in_layers, moments = set[str](), set[str]()
    for x in graph.operators:
        if x.kind in _LAYERS or (x.kind == "Add" and not products.isdisjoint(x.inputs)):
            in_layers.update(x.inputs)
        if x.kind == "BatchNormalization":
            moments.update(x.inputs[3:])

    def is_weight(name: str, array: Array) -> bool:
        if array.dtype != np.float32 or not (array.ndim and array.size) or name in moments:
            return False
        low, high = array.min(), array.max()
        is_mask = array.size > 2 and low < high and ((array == low) | (array == high)).all()
        return bool(np.isfinite([low, high]).all() and not is_mask and (array.size > 1 or name in in_layers))

    return tuple(name for name, array in graph.arrays.items() if is_weight(name, array))


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._bytes_left = path, _MOST_BYTES

    def file(self, model: onnx.ModelProto) -> OnnxFile:
        require(bool(model.graph.output and model.opset_import), "it has no graph with outputs")
        graph = self._untied(self._graph(model.graph))
        inputs = tuple(self._port(x) for x in model.graph.input if x.name not in graph.arrays)
        for names in ([x.name for x in inputs], graph.outputs):
            require(len(set(names)) == len(names) and all(names), "an input or output has no name of its own")
        functions = {
            _kind(x.domain, x.name, x.overload): Graph(
                _names(x.input),
                _names(x.output),
                tuple(map(self._operator, x.node)),
                {_text(y.name): self._attribute(y) for y in x.attribute_proto},
            )
            for x in model.functions
        }
        opset = max((x.version for x in model.opset_import if x.domain in _STANDARD), default=13)
        return OnnxFile(str(self._path), inputs, graph, functions, opset, _weight_names(graph))

    def _untied(self, graph: Graph) -> Graph:
        """PyTorch stores weights that happen to be equal once, with an Identity for each other name."""
        arrays, operators = dict(graph.arrays), []
        for x in graph.operators:
            if x.kind == "Identity" and len(x.inputs) == len(x.outputs) == 1 and x.inputs[0] in arrays:
                arrays[x.outputs[0]] = arrays[x.inputs[0]]
                self._spend(arrays[x.inputs[0]].nbytes)
            else:
                operators.append(x)
        return replace(graph, operators=tuple(operators), arrays=arrays)

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        require(self._bytes_left >= 0, "its arrays have more than 2 GiB")

    def _port(self, value: onnx.ValueInfoProto) -> Port:
        name, tensor = _text(value.name), value.type.tensor_type
        what = f"{self._path}: the input {quoted(name)}"
        if tensor.elem_type not in TYPES:
            kind = f"of the type {_type_name(tensor.elem_type)}" if tensor.elem_type else "not a tensor"
            raise NetsharpError(f"{what} is {kind}, but netsharp takes only tensors of numbers from ONNX")
        if not tensor.HasField("shape"):
            raise NetsharpError(f"{what} has no shape; export the network with an example of its input")
        shape = tuple(_size(x, f"{name}_{at}") for at, x in enumerate(tensor.shape.dim))
        check_size([1 if isinstance(size, str) else size for size in shape], f"the input {quoted(name)}")
        return Port(name, shape, TYPES[tensor.elem_type])

    def _graph(self, graph: onnx.GraphProto) -> Graph:
        if graph.sparse_initializer:
            raise NetsharpError(f"{self._path} has sparse weights; export it with dense ones")
        return Graph(
            _names(x.name for x in graph.input),
            _names(x.name for x in graph.output),
            tuple(map(self._operator, graph.node)),
            {_text(x.name): self._array(x) for x in graph.initializer},
        )

    def _operator(self, node: onnx.NodeProto) -> Operator:
        attributes = {_text(x.name): self._attribute(x) for x in node.attribute}
        inputs, outputs = _names(node.input), _names(node.output)
        name = _text(node.name) or next(iter(outputs), "")
        return Operator(_kind(node.domain, node.op_type, node.overload), name, inputs, outputs, attributes)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return Reference(_text(attribute.ref_attr_name))
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._array(attribute.t)
            case AttributeProto.GRAPH:
                return self._graph(attribute.g)
            case AttributeProto.STRING:
                return _text(attribute.s)
            case AttributeProto.STRINGS:
                return list(_names(attribute.strings))
            case AttributeProto.FLOAT | AttributeProto.FLOATS | AttributeProto.INT | AttributeProto.INTS:
                return onnx.helper.get_attribute_value(attribute)
        raise ShapeError(f"the attribute {quoted(_text(attribute.name))} is of a type that is not supported")

    def _array(self, tensor: TensorProto) -> Array:
        what, shape = f"the array {quoted(_text(tensor.name))}", tuple(tensor.dims)
        check_size(shape, what)
        if tensor.data_type not in (*TYPES, TensorProto.STRING):
            kind = _type_name(tensor.data_type)
            raise NetsharpError(f"{self._path}: {what} is of the type {kind}; export the network in float32")
        try:
            if tensor.data_type == TensorProto.STRING:
                return np.array(_names(tensor.string_data), object).reshape(shape)
            is_outside = tensor.data_location == TensorProto.EXTERNAL
            array = self._external(tensor, what) if is_outside else numpy_helper.to_array(tensor)
            with np.errstate(over="ignore"):
                return array.reshape(shape).astype(np.float32 if array.dtype.kind == "f" else array.dtype)
        except NetsharpError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise ShapeError(f"{what} does not hold the values of its shape, {list(shape)}") from error

    def _external(self, tensor: TensorProto, what: str) -> Array:
        facts = {x.key: _text(x.value) for x in tensor.external_data}
        location, folder = facts.get("location", ""), self._path.parent
        where, spelled = f"{self._path} keeps {what} in {quoted(location)}", PureWindowsPath(location)
        # The name is judged first, since merely looking at a network share would connect to it.
        is_inside = not (spelled.anchor or ".." in spelled.parts or "\0" in location)
        # A cache of downloads links both the model and its data to files in one other folder.
        homes = Path(os.path.realpath(folder)), Path(os.path.realpath(self._path)).parent
        path = Path(os.path.realpath(folder.joinpath(*spelled.parts))) if is_inside else None
        if path is None or not any(map(path.is_relative_to, homes)):
            raise NetsharpError(f"{where}, which is outside its folder; export it with its data beside it")
        if not os.path.isfile(path):  # noqa: PTH113  (pathlib raises for an odd name)
            raise NetsharpError(f"{where}, which is missing; copy that file too, into the same folder")
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        count, offset = prod(tensor.dims), int(facts.get("offset", 0))
        size = count * dtype.itemsize
        if not 0 <= offset <= path.stat().st_size - size or int(facts.get("length", size)) != size:
            raise NetsharpError(f"{where}, which is too short for it, or belongs to another export")
        self._spend(size)
        return np.fromfile(path, dtype, count, offset=offset)
