"""Net#: text -> tokens -> syntax tree -> checked layers -> (with the data's sizes) a network."""

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Diagnostic, ScriptError
from netsharp.frontends.netsharp.fitting import DataSizes
from netsharp.frontends.netsharp.planning import Plan
from netsharp.frontends.netsharp.script import FittedScript, Script, parse_script, read_script
from netsharp.frontends.netsharp.sharing import Slot
from netsharp.frontends.netsharp.stripping import without_weights
from netsharp.frontends.netsharp.structure import with_role
from netsharp.frontends.netsharp.writer import write_script

__all__ = [
    "Code",
    "DataSizes",
    "Diagnostic",
    "FittedScript",
    "Plan",
    "Script",
    "ScriptError",
    "Slot",
    "parse_script",
    "read_script",
    "with_role",
    "without_weights",
    "write_script",
]
