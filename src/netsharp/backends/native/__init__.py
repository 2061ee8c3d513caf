"""The native back end: graphs compiled to machine code through LLVM."""

from netsharp.backends.native.runner import NativeRunner

__all__ = ["NativeRunner"]
