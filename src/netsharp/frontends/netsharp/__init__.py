"""The compiler of Net#, which turns a script into a `Network`.

Its stages are `lexer`, `parser`, `semantics` (with `names` and `constants`), `shapes` (with `windows` and
`filters`) and `lowering` (with `bundles` and `sparse`). `script` runs them, and `writer` goes the other way,
from trained weights to text.
"""

from netsharp.frontends.diagnostics import Code, Diagnostic, ScriptError
from netsharp.frontends.netsharp.script import (
    FittedScript,
    Script,
    parse_script,
    read_script,
    without_weights,
)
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
