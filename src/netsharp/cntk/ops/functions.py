"""Where CNTK's programs import these from."""

from netsharp.cntk.cloning import CloneMethod
from netsharp.cntk.composing import BlockFunction
from netsharp.cntk.files import load_model
from netsharp.cntk.function import Function

__all__ = ["BlockFunction", "CloneMethod", "Function", "load_model"]
