"""A module of LLVM IR for other people's programs: functions and constants, and nothing that changes."""

import re
from collections.abc import Mapping, Sequence

from netsharp.llvm.builder import POINTER, Function, Value
from netsharp.llvm.module import Module
from netsharp.llvm.target import Target

FAST_SUFFIX = "_avx2"


class Library(Module):
    """A module to export. With a `faster` target, each function is compiled for both."""

    def __init__(self, target: Target, faster: Target | None = None, is_dll: bool = False) -> None:
        super().__init__(target)
        self._faster, self._is_dll = faster, is_dll
        self.symbols: list[str] = []
        self._constants: dict[tuple[bytes, int], str] = {}
        # Debuggers, profilers and Windows itself walk a caller's stack by these tables.
        self._attributes += " uwtable" * (target.pointer_bytes == 8)

    @property
    def scheduled_for(self) -> Target:
        """The target that loops are shaped for. LLVM splits its vectors for the narrower target."""
        return self._faster or self.target

    def add_stage(self, function: Function) -> str:
        """Adds a stage. On 32-bit processors its indices are narrowed, or dividing would need a library."""
        texts = [function.text(), *function.declarations]
        text, *declarations = map(_narrowed, texts) if self.target.pointer_bytes == 4 else texts
        return self._add(text, declarations)

    def constant(self, data: bytes, alignment: int = 8) -> Value:
        return Value(self._constants.setdefault((data, alignment), f"@c{len(self._constants)}"), POINTER)

    def export(self, symbol: str, function: str, parameters: Sequence[str], result: str) -> None:
        """Exports a C function. The added `function` takes its parameters, and then its result's place."""
        listed = [f"{element} %p{number}" for number, element in enumerate(parameters)]
        self.symbols.append(symbol)
        self._exports.append(
            f"define {'dllexport' * self._is_dll} {result} @{symbol}({', '.join(listed)}) #0 {{\n"
            f"%place = alloca {result}\n"
            f"call fastcc void {function}({', '.join([*listed, 'ptr %place'])})\n"
            f"%result = load {result}, ptr %place\n"
            f"ret {result} %result\n}}"
        )

    def export_both(self, symbol: str, function: str, parameters: Sequence[str], result: str) -> None:
        """Also exports the AVX2 symbol on x86, even if no faster, so that callers can always link to it."""
        self.export(symbol, function, parameters, result)
        if self.target.is_x86:
            self.export(
                symbol + FAST_SUFFIX, _twin(function) if self._faster else function, parameters, result
            )

    def text(self, entries: Mapping[str, Function] | None = None) -> str:
        lines = [super().text(entries)]
        if self._faster:
            lines += [_twin(text).replace(") #0 {", ") #1 {") for text in self._internal_definitions()]
            features = f'"target-features"="{self._faster.features}"'
            lines.append(f"attributes #1 = {{ {self._attributes} {features} }}")
        for (data, alignment), name in self._constants.items():
            escaped = "\\" + data.hex("\\") if data else ""
            lines.append(f'{name} = private constant [{len(data)} x i8] c"{escaped}", align {alignment}')
        return "\n".join(lines)


def _twin(text: str) -> str:
    """Renames the functions in some IR to their copies for the faster target."""
    return re.sub(r"@f(?=\d)", "@fast", text)


def _narrowed(text: str) -> str:
    return re.sub(r"(?:zext|trunc)(?= (i32|<\d+ x i32>) .* to \1\n)", "bitcast", text.replace("i64", "i32"))
