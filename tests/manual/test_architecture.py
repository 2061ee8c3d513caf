"""The excerpts in docs/architecture.md are what the compiler prints for that page's network."""

import re
from dataclasses import replace
from unittest.mock import patch

import pytest
from manual.pages import ROOT, Page

from netsharp.backends.native.compile import generate
from netsharp.backends.native.request import Request
from netsharp.llvm.target import Target

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_excerpts_are_the_printer_s(monkeypatch, capsys):
    blocks = Page(ROOT / "docs" / "architecture.md").blocks
    with patch.object(Request, "key", autospec=True, side_effect=Request.key) as key:
        exec(next(block.text for block in blocks if block.language == "python"), {})
    step = next(call.args[0] for call in key.call_args_list if call.args[0].program.updates)

    monkeypatch.setenv("NETSHARP_DUMP", "graph,loops,schedule,llvm")
    generate(replace(step, target=AVX2))
    printed = re.split(r"(?m)^(?=== )", capsys.readouterr().err)[1:]
    excerpts = [block.text for block in blocks if block.text.startswith("== ")]
    for excerpt, whole in zip(excerpts, printed, strict=True):
        assert [piece for piece in excerpt.split("...\n") if piece not in whole] == []
