"""The most stack that code for a Cortex-M uses, from the directives that describe its frames."""

import re
from functools import cache

_FUNCTION = re.compile(r"^(\w+):\n\t\.fnstart\n(.*?)\.fnend", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"\t(?:bl|b|b\.w)(?:eq|ne)?\t(\w+)")
_REALIGNING = re.compile(r"\tmov\tsp, ")
_MOST_ALIGNMENT = 64
_FLOAT_ROUTINE_BYTES = 64
"""An allowance for the C compiler's routines, on a processor without an FPU."""


def stack_bytes(assembly: str) -> int:
    """Without what an interrupt adds. No function calls itself."""
    bodies = dict(_FUNCTION.findall(assembly))

    @cache
    def deepest(name: str) -> int:
        if name not in bodies:
            return _FLOAT_ROUTINE_BYTES
        return _frame_bytes(bodies[name]) + max(map(deepest, _CALL.findall(bodies[name])), default=0)

    return max(map(deepest, bodies))


def _frame_bytes(body: str) -> int:
    saved = re.findall(r"\.(v?)save\t\{(.*)\}", body)
    registers = sum((8 if is_double else 4) * len(names.split(",")) for is_double, names in saved)
    local = sum(map(int, re.findall(r"\.pad\t#(\d+)", body)))
    return registers + local + (_MOST_ALIGNMENT if _REALIGNING.search(body) else 0)
