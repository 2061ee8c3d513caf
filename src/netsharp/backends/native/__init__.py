"""The native back end, which compiles graphs to machine code through LLVM. Start reading at `compile.py`."""

from netsharp.backends.native.runtime.runner import NativeRunner

__all__ = ["NativeRunner"]
