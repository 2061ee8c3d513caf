"""Net#: text -> tokens -> syntax tree -> checked layers -> (with the data's sizes) a network."""

from netsharp.frontends.diagnostics import Diagnostic, ScriptError
from netsharp.frontends.netsharp.script import Script, parse_script, read_script
from netsharp.frontends.netsharp.writer import write_script

__all__ = ["Diagnostic", "Script", "ScriptError", "parse_script", "read_script", "write_script"]
