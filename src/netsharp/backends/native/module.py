"""Functions gathered into a module of LLVM IR."""

from collections.abc import Mapping

from netsharp.backends.native.builder import Function

_ATTRIBUTES = 'noinline nounwind "no-builtins" "min-legal-vector-width"="512" "probe-stack"="inline-asm"'


class Module:
    def __init__(self) -> None:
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
        return "\n".join([*definitions, *declarations, f"attributes #0 = {{ {_ATTRIBUTES} }}"])
