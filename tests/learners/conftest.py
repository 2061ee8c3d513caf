import sys

import pytest

from netsharp.llvm import target


class WithArmsRegisters(target.Target):
    registers = 32


@pytest.fixture(params=["host", "avx2", "sse2", "neon's shape"])
def any_processor(request, monkeypatch):
    """Routines in the loops of other processors, as far as this one can run them."""
    real = target.host()
    if request.param == "host" or not (real.is_x86 and real.lanes >= 8):
        return
    kind = WithArmsRegisters if request.param == "neon's shape" else target.Target
    pretended = kind(
        real.triple, *(("haswell", "+avx,+avx2,+fma") if request.param == "avx2" else ("x86-64", ""))
    )
    for name, module in list(sys.modules.items()):
        if name.startswith("netsharp.") and vars(module).get("host") is target.host and module is not target:
            monkeypatch.setattr(module, "host", lambda: pretended)
