"""Modules of LLVM IR: some functions, with the declarations and attributes that they need."""

from collections.abc import Iterable, Mapping

from netsharp.llvm.builder import Function
from netsharp.llvm.stack_probes import probe_attribute, probe_definition
from netsharp.llvm.target import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._names: dict[str, str] = {}
        self._declarations: dict[str, None] = {}
        self._exports: list[str] = []
        self._attributes = (
            f'noinline nounwind "no-builtins" "min-legal-vector-width"="512" {probe_attribute(target)}'
        )

    def add(self, function: Function) -> str:
        """Adds a function and gives its name. Equal functions, as of two like layers, are merged."""
        return self._add(function.text(), function.declarations)

    def _add(self, text: str, declarations: Iterable[str]) -> str:
        self._declarations |= dict.fromkeys(declarations)
        return self._names.setdefault(text, f"@f{len(self._names)}")

    def text(self, entries: Mapping[str, Function] | None = None) -> str:
        """The module's IR, with `entries` as the functions that can be called from outside."""
        definitions = [*self._internal_definitions(), *self._exports]
        for name, entry in (entries or {}).items():
            kind = entry.result.type if entry.result else "void"
            definitions.append(f"define {kind} @{name}{entry.text()}")
            self._declarations |= entry.declarations
        attributes = f"attributes #0 = {{ {self._attributes} }}"
        return "\n".join([*definitions, probe_definition(self.target), *self._declarations, attributes])

    def _internal_definitions(self) -> list[str]:
        return [f"define internal fastcc void {name}{text}" for text, name in self._names.items()]
