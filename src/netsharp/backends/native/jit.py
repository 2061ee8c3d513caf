"""All use of LLVM: IR to an object file, and an object file to a function in this process."""

import os
import threading
from contextlib import AbstractContextManager
from functools import cache

import llvmlite.binding as llvm

from netsharp.backends.native.target import Target

# A child that was forked while another thread was inside llvmlite would wait for its lock for ever.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2)


def object_code(module_text: str, target: Target) -> bytes:
    # In a context of its own, so that LLVM forgets the module's constants afterwards.
    with (
        _lock,
        llvm.create_context() as context,
        _machine(target) as machine,
        llvm.parse_assembly(module_text, context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        return bytes(machine.emit_object(module))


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
