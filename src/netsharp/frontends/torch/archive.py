"""Reads a .pt2 file, which `torch.export.save` writes, without PyTorch.

It is a zip with the graph as JSON and each weight as raw bytes. Its pickles are never opened.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from netsharp import nn
from netsharp.errors import NetsharpError
from netsharp.frontends.torch.program import Layout, Name, Operation, Program, operation_name, users_line
from netsharp.graph import Array
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import found
from netsharp.wording import quoted, show_some

_SCHEMA_VERSION = 8
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16",
}  # fmt: skip
"""By their numbers in PyTorch's schema."""
_STRIDED, _KEYWORD = 7, 2
_STORED_NAMES = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_MOST_OPERATIONS = 50_000
_MOST_GROWTH, _SPARE_BYTES = 50, 1 << 26
"""What is unpacked may be this many times the file's size, and so much more."""
_TRAINING_AT = {
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout", "native_dropout"), 2),
    **dict.fromkeys(("batch_norm", "_native_batch_norm_legit_functional"), 5),
}
"""Which argument says that an operation is in training mode."""
_SAVING = "torch.export.save(torch.export.export(module.eval(), example), path)"


@dataclass(frozen=True)
class Archive:
    program: Program
    inputs: dict[Name, Layout]
    weights: dict[Name, tuple[str, nn.Tensor | None]]
    """Each with its key in the state dict."""
    fixed_axes: list[str]
    """Axes besides the batch that were exported as dynamic. They keep the example's size."""


def read_archive(path: Path) -> Archive:
    try:
        with zipfile.ZipFile(path) as file:
            return _Reader(file, path.stat().st_size).archive()
    except NetsharpError as error:
        raise NetsharpError(f"{path} cannot be opened: {error}") from None
    except (
        zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError, TypeError, LookupError,
        AttributeError, ArithmeticError, StopIteration,
    ) as error:  # fmt: skip
        raise NetsharpError(f"{path} is damaged, or is no export; write it again with {_SAVING}") from error


def _union(value: Mapping[str, Any]) -> tuple[str, Any]:
    """The schema writes a choice as a dict of one item."""
    ((kind, content),) = value.items()
    return kind, content


def _size(value: Mapping[str, Any]) -> int | None:
    """The size in the example, unless that depends on its values."""
    kind, size = _union(value)
    if kind == "as_expr":
        size = size["hint"] and size["hint"]["as_int"]
    if not (size is None or (type(size) is int and size >= 0)):
        raise ValueError(size)
    return size


def _layout(meta: Mapping[str, Any]) -> Layout | None:
    sizes: Any = tuple(map(_size, meta["sizes"]))
    dtype = _DTYPES.get(meta["dtype"], f"type number {meta['dtype']:d}")
    return None if None in sizes else Layout(sizes, tuple(_size(x) or 0 for x in meta["strides"]), dtype)


class _Reader:
    def __init__(self, file: zipfile.ZipFile, size: int) -> None:
        self._file, self._bytes_left = file, _MOST_GROWTH * size + _SPARE_BYTES
        self._members = {name.partition("/")[2]: name for name in file.namelist()}
        self._tensors: dict[object, nn.Tensor] = {}
        self._program = Program(1)

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise NetsharpError(f"it unpacks to more than {_MOST_GROWTH} times its size")

    def _bytes(self, name: str) -> bytes:
        self._spend(self._file.getinfo(self._members[name]).file_size)
        return self._file.read(self._members[name])

    def archive(self) -> Archive:
        models = [name for name in self._members if name.startswith("models/") and name.endswith(".json")]
        if not models and any(name.endswith((".pkl", ".pt", ".so")) for name in self._members):
            raise NetsharpError(
                f"it holds no graph, but a pickle or code that could run anything; write it with {_SAVING}"
            )
        if len(models) > 1:
            raise NetsharpError(f"it holds several programs, {show_some(models)}; save one by itself")
        document = json.loads(self._bytes(models[0]))
        if (version := document["schema_version"]["major"]) != _SCHEMA_VERSION:
            raise NetsharpError(
                f"it has version {version:d} of PyTorch's format, and netsharp reads {_SCHEMA_VERSION}"
            )
        module, program = document["graph_module"], self._program
        results = self._inline(module["graph"], None, Operation("", (), {}, []))
        kinds = [_union(spec)[0] for spec in module["signature"]["output_specs"]]
        returned = iter([x for x, kind in zip(results, kinds, strict=True) if kind == "user_output"])
        tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]
        program.outputs = _nest(tree, returned, module.get("treespec_namedtuple_fields", {}))
        program.prune()
        if "buffer_mutation" in kinds or any(map(_is_training, program.operations)):
            raise NetsharpError(f"it was exported in training mode; write it with {_SAVING}")

        specs = [_union(spec) for spec in module["signature"]["input_specs"]]
        given = [spec["arg"] for kind, spec in specs if kind == "user_input"]
        inputs, fixed_axes = self._inputs(
            [x["as_tensor"]["name"] for x in given if "as_tensor" in x], module["graph"]
        )
        keys = {
            Name(spec["arg"]["name"]): spec[_STORED_NAMES[kind]]
            for kind, spec in specs
            if kind in _STORED_NAMES
        }
        return Archive(program, inputs, self._weights(Path(models[0]).stem, keys), fixed_axes)

    def _inputs(self, names: Sequence[str], graph: Mapping[str, Any]) -> tuple[dict[Name, Layout], list[str]]:
        inputs = {Name(name): self._program.layouts[Name(name)] for name in names}
        sizes = [graph["tensor_values"][name]["sizes"] for name in names]
        rows = {layout.sizes[:1] for layout in inputs.values()}
        if len(rows) != 1 or not all(x.sizes and min(x.sizes) and x.graph_dtype for x in inputs.values()):
            shapes = ", ".join(
                f"{quoted(name.name)} is {x.dtype}{list(x.sizes)}" for name, x in inputs.items()
            )
            raise NetsharpError(
                f"each input must have the same rows along its first axis, but {shapes or 'it has none'}"
            )
        ((self._program.rows,),) = rows
        self._program.is_static = any("as_int" in x[0] for x in sizes)
        return inputs, [
            f"axis {axis} of {quoted(name)} keeps its size of {_size(size):,}"
            for name, shape in zip(names, sizes, strict=True)
            for axis, size in enumerate(shape)
            if axis and "as_expr" in size
        ]

    def _inline(
        self, graph: Mapping[str, Any], arguments: Sequence[Any] | None, caller: Operation
    ) -> list[Any]:
        """Appends a graph's operations, and gives its results. An inner graph's names get a prefix."""
        operations, layouts = self._program.operations, self._program.layouts
        prefix = "" if arguments is None else f"{len(layouts)}/"
        known: dict[Name, Any] = {}

        def value(argument: Mapping[str, Any]) -> Any:
            kind, content = _union(argument)
            match kind:
                case "as_tensor" | "as_name":
                    name = Name(prefix + (content["name"] if kind == "as_tensor" else content))
                    return known.get(name, name)
                case "as_tensors":
                    return [value({"as_tensor": x}) for x in content]
                case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                    return value(content)
                case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
                    return list(map(value, content))
                case "as_float":  # Infinity is written as text.
                    return float(content)
                case "as_floats":
                    return list(map(float, content))
                case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_graph":
                    return content
            return None

        if arguments is not None:
            known = dict(zip(map(value, graph["inputs"]), arguments, strict=True))
        for name, meta in graph["tensor_values"].items():
            if layout := _layout(meta):
                layouts[Name(prefix + name)] = layout
        for node in graph["nodes"]:
            if len(operations) > _MOST_OPERATIONS:
                raise NetsharpError(f"it has more than {_MOST_OPERATIONS:,} operations")
            args = [value(x["arg"]) for x in node["inputs"] if x.get("kind") != _KEYWORD]
            kwargs = {x["name"]: value(x["arg"]) for x in node["inputs"] if x.get("kind") == _KEYWORD}
            # A result that nothing uses may have no name.
            results = found([value(x) or Name("") for x in node["outputs"]], Name)
            line = users_line(node["metadata"].get("stack_trace", "")) or caller.line
            operation = replace(
                caller,
                name=operation_name(node["target"]),
                args=args,
                kwargs=kwargs,
                results=results,
                line=line,
            )
            if block := operation.block:
                known |= zip(results, self._inline(block.graph["graph"], *block[1:]), strict=False)
            else:
                operations.append(operation)
        return list(map(value, graph["outputs"]))

    def _weights(self, model: str, keys: Mapping[Name, str]) -> dict[Name, tuple[str, nn.Tensor | None]]:
        entries: dict[str, Any] = {}
        for folder in ("weights", "constants"):
            if (name := f"data/{folder}/{model}_{folder}_config.json") not in self._members:
                raise NetsharpError(
                    "its weights are a pickle, which could run anything; export it with a newer PyTorch"
                )
            entries |= {
                key: (folder, entry) for key, entry in json.loads(self._bytes(name))["config"].items()
            }
        used = self._program.used_names()
        return {name: (key, self._tensor(key, *entries[key])) for name, key in keys.items() if name in used}

    def _tensor(self, key: str, folder: str, entry: Mapping[str, Any]) -> nn.Tensor | None:
        """Tied weights are one member of the zip, and become one tensor."""
        meta = entry["tensor_meta"]
        layout = None if entry["use_pickle"] or meta["layout"] != _STRIDED else _layout(meta)
        if not (layout and layout.graph_dtype):
            raise NetsharpError(f"{quoted(key)} is not a plain tensor of reals or integers")
        if 0 in layout.sizes:
            return None
        place = f"data/{folder}/{entry['path_name']}", _size(meta["storage_offset"]) or 0
        if (place, layout) not in self._tensors:
            self._spend(4 * prod(layout.sizes))
            array = self._array(*place, layout)
            learns = entry["is_param"] and layout.graph_dtype == "float32"
            self._tensors[place, layout] = (
                nn.Parameter(array, meta["requires_grad"] is True) if learns else nn.Tensor(array)
            )
        return self._tensors[place, layout]

    def _array(self, member: str, offset: int, layout: Layout) -> Array:
        order: Any = ">" if "byteorder" in self._members and self._bytes("byteorder") == b"big" else "<"
        # A bool is read as a byte, since NumPy misbehaves on one that is neither 0 nor 1.
        dtype = np.dtype(
            {"bfloat16": "uint16", "bool": "uint8"}.get(layout.dtype, layout.dtype)
        ).newbyteorder(order)
        data, strides = self._bytes(member), [stride * dtype.itemsize for stride in layout.strides]
        last = offset + sum((size - 1) * stride for size, stride in zip(*layout[:2], strict=True))
        if (last + 1) * dtype.itemsize > len(data):
            raise ValueError(f"{member} is too short")
        array: Array = np.ndarray(layout.sizes, dtype, data, offset * dtype.itemsize, strides)
        if layout.dtype == "bfloat16":  # the upper half of a float32
            return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(all="ignore"):
            return as_array(array.astype(bool if layout.dtype == "bool" else dtype.newbyteorder("=")))


def _is_training(operation: Operation) -> bool:
    at, args = _TRAINING_AT.get(operation.functional_name), operation.args
    # With a rate of 0, or no running mean, the mode changes nothing.
    return at is not None and len(args) > at and args[at] is True and bool(args[1 if at == 2 else 3])


def _nest(tree: Mapping[str, Any], leaves: Iterator[Any], named_tuples: Mapping[str, Any]) -> Any:
    """The results as the module returned them. Whatever names its parts becomes a dict."""
    if tree["type"] is None:
        return leaf if isinstance(leaf := next(leaves), Name) else None
    parts = [_nest(child, leaves, named_tuples) for child in tree["children_spec"]]
    if tree["type"] == "collections.namedtuple":
        keys = named_tuples[tree["context"]]["field_names"]
    else:
        keys = json.loads(tree["context"]) if isinstance(tree["context"], str) else None
    has_keys = (
        isinstance(keys, list) and len(keys) == len(parts) and all(isinstance(x, str | int) for x in keys)
    )
    return dict(zip(keys, parts, strict=True)) if has_keys else parts
