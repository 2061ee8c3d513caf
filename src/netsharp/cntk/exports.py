"""The rule for which names `from ... import *` takes from a module, as CNTK's programs often do."""

import sys


def export_definitions(module: str, *others: str) -> None:
    """Set a module's `__all__` to the public functions and classes that it defines, and these other names.

    Call it last. A package also exports what it has imported from its own modules.
    """
    names = vars(sys.modules[module])
    own = [name for name, value in names.items() if getattr(value, "__module__", "").startswith(module)]
    names["__all__"] = [name for name in own if not name.startswith("_")] + list(others)
