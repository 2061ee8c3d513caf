"""The onnx package's own cases, for the operators that have a rule. One with a limit may refuse some.

`python -m onnx_files.conformance [OPERATOR...]` runs them as machine code, which takes some minutes.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import netsharp as ns
from netsharp.frontends.onnx.lowering import RULES

FLOAT = onnx.TensorProto.FLOAT
WHOLE = {onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL}


def kind_of(node):
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def cases():
    """Those of one operator whose reals are all float32, and whose other tensors are int32, int64 or bool."""
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    for case in found:
        graph = case.model.graph
        types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
        rule = RULES.get(kind_of(graph.node[0])) if len(graph.node) == 1 else None
        if rule and types <= {FLOAT, *WHOLE}:
            yield case


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, path):
    path.write_bytes(case.model.SerializeToString())
    graph, model = case.model.graph, ns.load(path, threads=1)
    for inputs, outputs in case.data_sets:
        found = model.run({x.name: as_array(value) for x, value in zip(graph.input, inputs, strict=True)})
        for port, wanted in zip(graph.output, map(as_array, outputs), strict=True):
            assert found[port.name].shape == wanted.shape
            assert found[port.name].dtype.kind == wanted.dtype.kind
            np.testing.assert_allclose(found[port.name], wanted, case.rtol, case.atol)


def failures(chosen, folder):
    for case in chosen:
        try:
            check(case, folder / "case.onnx")
        except (AssertionError, ns.NetsharpError) as error:
            if isinstance(error, AssertionError) or not RULES[kind_of(case.model.graph.node[0])].limit:
                yield f"{case.name}: {' '.join(str(error).split())[:300]}"


if __name__ == "__main__":
    chosen = [x for x in cases() if x.model.graph.node[0].op_type in sys.argv[1:] or not sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        failed = [print(line, flush=True) for line in failures(chosen, Path(folder))]
    print(f"{len(chosen) - len(failed)} of {len(chosen)} cases pass, or are refused within a stated limit")
    sys.exit(bool(failed))
