"""All use of LLVM: IR to an object file, and an object file to a function in this process."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import llvmlite.binding as llvm

from netsharp.forking import fork_safe_lock
from netsharp.llvm.target import Target

_LOADED = re.compile(rb"\.(text|ro?data|[px]data|eh_frame|ARM\.exidx)|__(text|const|literal)|CODE|DATA")
"""The names of sections in ELF, COFF, Mach-O and WebAssembly."""

# A child that was forked while another thread was inside llvmlite would wait for its lock for ever.
_lock = fork_safe_lock()


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target, **options: str) -> llvm.TargetMachine:
    _initialise()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(target.cpu, target.features, opt=2, **options)


@contextmanager
def _parsed(
    text: str, target: Target, for_linker: bool
) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    options = (
        {"codemodel": "default", "reloc": "pic" if target.has_system else "static"} if for_linker else {}
    )
    # In a context of its own, so that LLVM forgets the module's constants afterwards.
    with (
        _lock,
        llvm.create_context() as context,
        _machine(target, **options) as machine,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        yield machine, module


def object_code(module_text: str, target: Target, *, for_linker: bool = False) -> bytes:
    """Compiles IR for `LoadedCode`, or else in the format and code model that the target's linker expects."""
    with _parsed(module_text, target, for_linker) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(module_text: str, target: Target) -> str:
    """The text of what `object_code` makes for a linker."""
    with _parsed(module_text, target, for_linker=True) as (machine, module):
        return str(machine.emit_assembly(module))


def loaded_bytes(code: bytes) -> int:
    """The size of an object's code and constants."""
    with _lock:
        sections = llvm.ObjectFileRef.from_data(code).sections()
        return sum(section.size() for section in sections if _LOADED.match(section.name() or b""))


class LoadedCode:
    """Machine code that stays mapped for as long as this object lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        with _lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._code = code  # LLVM reads the object in place
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def __del__(self, lock: AbstractContextManager[bool] = _lock) -> None:
        with lock:
            vars(self).pop("_engine", None)

    def address(self, name: str) -> int:
        with _lock:
            address: int = self._engine.get_function_address(name)
        assert address, f"the object has no function {name}"
        return address
