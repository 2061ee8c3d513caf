"""Net#: text -> tokens -> syntax tree -> checked layers -> (with the data's sizes) a network."""

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Diagnostic, ScriptError
from netsharp.frontends.netsharp.script import FittedScript, Script, parse_script, read_script
from netsharp.frontends.netsharp.stripping import without_weights
from netsharp.frontends.netsharp.writer import write_script

__all__ = [
    "Code",
    "Diagnostic",
    "FittedScript",
    "Script",
    "ScriptError",
    "parse_script",
    "read_script",
    "without_weights",
    "write_script",
]
