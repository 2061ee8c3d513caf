"""Writing values as an ONNX model, with a name and a shape on every edge."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from netsharp import __version__
from netsharp.backends.onnx.fusion import fuse
from netsharp.backends.onnx.layout import size_of
from netsharp.backends.onnx.values import RESULT, ROWS, Body, Value, apply, has_batch, integers, walk
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH

_OPSET, _OPSET_WITH_PATTERNS, _ML_OPSET = 13, 20, 2
"""The operator sets are as old as will do, because a runtime refuses any that is newer than itself."""
_OPSET_WITH_AXES_AS_OPERAND = 18
_DOMAINS = dict.fromkeys(["Imputer", "LabelEncoder"], "ai.onnx.ml")
_MOST_BYTES = 2_000_000_000
"""The limit on weights, a little under what Protocol Buffers can hold."""


def model_proto(
    inputs: Sequence[Value], outputs: Mapping[str, Value], metadata: Mapping[str, str] | None = None
) -> onnx.ModelProto:
    """Writes a model. Inputs and outputs keep their names, which must differ. Inputs lead with the batch."""
    has_patterns = any(value.operator == "RegexFullMatch" for value in walk(outputs.values()))
    writer = _Writer(inputs, outputs, _OPSET_WITH_PATTERNS if has_patterns else _OPSET)
    graph = writer.graph("netsharp", dict(zip(outputs, fuse(list(outputs.values())), strict=True)))
    graph.input.extend(_described(writer.names[value], value) for value in inputs)
    graph.initializer.extend(writer.tensors.values())
    opsets = [helper.make_opsetid(x, _ML_OPSET if x else writer.opset) for x in sorted(writer.domains)]
    model = helper.make_model(graph, ir_version=helper.find_min_ir_version_for(opsets), opset_imports=opsets)
    model.producer_name, model.producer_version = "netsharp", __version__
    helper.set_model_props(model, dict(metadata or {}))
    return model


class Names:
    """Hands out names that all differ."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._uses = set(taken), Counter[str]()

    def new(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish] + 1}"
        self._taken.add(name)
        return name


class _Writer:
    def __init__(self, inputs: Sequence[Value], outputs: Iterable[str], opset: int) -> None:
        self.opset = opset
        self.names = {value: str(value.name) for value in inputs}
        self.tensors: dict[object, onnx.TensorProto] = {}
        self.domains = {""}
        self._free = Names([*self.names.values(), *outputs])
        self._rows = size_of(inputs[0], [0]).named("rows")
        self._results: dict[Value, list[str]] = {}
        self._bytes = 0

    def graph(
        self, title: str, outputs: Mapping[str, Value], parameters: Sequence[Value] = ()
    ) -> onnx.GraphProto:
        graph = helper.make_graph([], title, [], [_described(*output) for output in outputs.items()])
        for parameter in parameters:
            self._add(graph, parameter)
        ends: dict[Value, str] = {}
        for name, value in outputs.items():
            needs_copy = value.is_constant or value.operator == RESULT or value in ends or value in self.names
            ends[apply("Identity", value) if needs_copy else value] = name
        for value in walk(ends):
            self._add(graph, value, ends.get(value))
        return graph

    def _add(self, graph: onnx.GraphProto, value: Value, output: str | None = None) -> None:
        if value in self.names:
            return
        if value is ROWS:
            for part in walk([self._rows]):
                self._add(graph, part)
            self.names[value] = self.names[self._rows]
        elif value.operator == "Parameter":
            self.names[value] = self._free.new(str(value.name))
            graph.input.append(_described(self.names[value], value))
        elif value.is_constant:
            self.names[value] = self._tensor(value).name
        elif value.operator == RESULT:
            self.names[value] = self._results[value.operands[0]][value.attributes["place"]]
        elif isinstance(body := value.attributes.get("body"), Body):
            self._add_scan(graph, value, body)
        else:
            title = self._free.new(value.name or _title(value))
            attributes: dict[str, Any] = {
                key: self.graph(key, {self._free.new(key): x}) if isinstance(x, Value) else x
                for key, x in value.attributes.items()
            }
            operands, domain = [self.names[x] for x in value.operands], _DOMAINS.get(value.operator, "")
            if "axes" in attributes and self.opset >= _OPSET_WITH_AXES_AS_OPERAND:  # of a reduction
                operands.append(self._tensor(integers(attributes.pop("axes"))).name)
            self.names[value] = edge = output or title
            edges = [edge]
            if value.operator == "TopK":  # the value is its second output
                edges.insert(0, self._free.new(f"{title}/values"))
                graph.value_info.append(
                    _described(edges[0], apply("Identity", value.operands[0], shape=value.shape))
                )
            graph.node.append(
                helper.make_node(value.operator, operands, edges, title, None, domain, **attributes)
            )
            self.domains.add(domain)
            if output is None:
                graph.value_info.append(_described(edge, value))

    def _add_scan(self, graph: onnx.GraphProto, scan: Value, body: Body) -> None:
        self.names[scan] = title = self._free.new("Scan")
        operands, count = [self.names[x] for x in scan.operands], len(body.parameters)
        self.names |= zip(body.captured, operands[count:], strict=True)
        outputs = {self._free.new(f"{title}/next"): y for y in body.outputs}
        attributes: dict[str, Any] = scan.attributes | {"body": self.graph(title, outputs, body.parameters)}
        self._results[scan] = edges = [self._free.new(f"{title}/result") for _ in body.results]
        graph.node.append(helper.make_node("Scan", operands[:count], edges, title, **attributes))
        for edge, (shape, dtype) in zip(edges, body.results, strict=True):
            graph.value_info.append(_described(edge, Value(RESULT, (), shape, dtype)))

    def _tensor(self, value: Value) -> onnx.TensorProto:
        """Stores a constant. Equal arrays are stored once, as are the weights that a photo's views share."""
        array = value.array
        is_text = array.dtype == object
        key = value if is_text else (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self.tensors:
            self._bytes += array.nbytes
            if self._bytes > _MOST_BYTES:
                raise NetsharpError("the weights take over 2 GB, which is more than an ONNX file can hold")
            self.tensors[key] = numpy_helper.from_array(array, self._free.new(value.name or "constant"))
        return self.tensors[key]


def _title(value: Value) -> str:
    layers = [x.layer for x in value.operands if x.is_constant and x.layer]
    return "/".join([*layers[:1], value.operator])


def _described(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = ["N" if size == BATCH else f"{-size}*N" if has_batch((size,)) else size for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
