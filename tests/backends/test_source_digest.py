import ast
import re
from pathlib import Path

import netsharp
from netsharp.backends.native.request import SOURCES
from netsharp.llvm.cache import source_digest


def test_a_pass_that_changes_or_moves_in_a_subfolder_changes_the_digest(tmp_path):
    digest = source_digest.__wrapped__
    (tmp_path / "schedule").mkdir()
    tiling = tmp_path / "schedule" / "tiling.py"
    tiling.write_text("ROWS = 4")
    first = digest(tmp_path)
    tiling.write_text("ROWS = 6")
    changed = digest(tmp_path)
    tiling.rename(tmp_path / "tiling.py")
    assert len({first, changed, digest(tmp_path)}) == 3


PACKAGE = Path(netsharp.__file__).parent
WITHOUT_CODE = (
    "netsharp.errors",
    "netsharp.files",
    "netsharp.forking",
    "netsharp.wording",
    "netsharp.data.dataset",
)
"""These decide no machine code."""
TYPES = {f"netsharp.graph.{name}" for name in ("Array", "DType", "Node", "node.Array", "neighbours.Metric")}
TYPES.add("netsharp.data.texts.Texts")
"""Routines' modules name these only in annotations."""


def imports(source):
    nodes = [node for node in ast.walk(ast.parse(source.read_bytes())) if isinstance(node, ast.ImportFrom)]
    return {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}


def outside(names, folders):
    inside = [".".join(folder.relative_to(PACKAGE.parent).parts) for folder in (*folders, PACKAGE / "llvm")]
    allowed = (*inside, *WITHOUT_CODE, "netsharp.__version__")
    return {name for name in names if name.startswith("netsharp") and not name.startswith(allowed)}


def test_the_digests_cover_all_that_the_compiler_imports():
    names = {
        name for folder in (*SOURCES, PACKAGE / "llvm") for f in folder.rglob("*.py") for name in imports(f)
    }
    assert not outside({name for name in names if not name.startswith("netsharp.backends.runner")}, SOURCES)


def test_operations_and_routines_are_defined_where_a_digest_covers_them():
    routines = 0
    for source in PACKAGE.rglob("*.py"):
        text = source.read_text(encoding="utf-8")
        if re.search(r"^(@composite\(|class \w+\((Op|Composed)\b)", text, re.MULTILINE):
            assert any(map(source.is_relative_to, SOURCES)), source
        if "\n@routine\n" in text:
            routines += 1
            assert not outside(imports(source) - TYPES, [source.parent]), source
    assert routines
