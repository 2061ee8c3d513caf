"""The compiler of Net#, which turns a script into a `Network`.

Its stages are `lexer`, `parser`, `semantics` (with `names`, `constants`, `values` and `shares`), `shapes`
(with `windows` and `filters`) and `lowering` (with `bundles` and `sparse`). `script` runs them, and `writer`
goes the other way, from trained weights to text.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from netsharp.frontends.diagnostics import Code, Diagnostic, ScriptError
from netsharp.frontends.netsharp.script import Script, parse_script, read_script, without_weights
from netsharp.frontends.netsharp.writer import write_script
