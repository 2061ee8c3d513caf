"""Functions gathered into a module of LLVM IR."""

from collections.abc import Mapping

from netsharp.llvm.builder import Function
from netsharp.llvm.stack_probes import probe_attribute, probe_definition
from netsharp.llvm.target import Target


def function_attributes(target: Target) -> str:
    return f'noinline nounwind "no-builtins" "min-legal-vector-width"="512" {probe_attribute(target)}'


class Module:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._names: dict[str, str] = {}
        self._declarations: dict[str, None] = {}

    def add(self, function: Function) -> str:
        """Its name. Stages with equal code, such as two layers of one shape, share a function."""
        self._declarations |= function.declarations
        return self._names.setdefault(function.text(), f"@f{len(self._names)}")

    def text(self, entries: Mapping[str, Function]) -> str:
        """With these as the functions that can be called from outside."""
        definitions = [f"define internal fastcc void {name}{text}" for text, name in self._names.items()]
        declarations = dict(self._declarations)
        for name, entry in entries.items():
            kind = entry.result.type if entry.result else "void"
            definitions.append(f"define {kind} @{name}{entry.text()}")
            declarations |= entry.declarations
        attributes = f"attributes #0 = {{ {function_attributes(self._target)} }}"
        return "\n".join([*definitions, probe_definition(self._target), *declarations, attributes])
