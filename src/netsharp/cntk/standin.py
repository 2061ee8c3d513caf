"""Makes `import cntk` give this package, so that a program needs no change."""

import sys

_PACKAGE = "netsharp.cntk"


def install_as_cntk() -> None:
    """From now on in this process, `cntk`, its submodules and `_cntk_py` are netsharp's."""
    for name, module in list(sys.modules.items()):
        if name == _PACKAGE or name.startswith(f"{_PACKAGE}."):
            sys.modules[name.removeprefix("netsharp.")] = module
    sys.modules["_cntk_py"] = sys.modules[f"{_PACKAGE}.cntk_py"]
