"""Names and values as the text that reads back as them."""

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars
from netsharp.frontends.netsharp.lexer import RESERVED
from netsharp.frontends.netsharp.limits import INTEGERS
from netsharp.frontends.netsharp.values import Value
from netsharp.graph import Array

_PER_LINE = 8
_MISREAD = np.float32(7.0385307e-26)
"""The one float32 whose shortest spelling, 7.038531e-26, becomes its neighbour when read through float64."""


def spell_name(name: str) -> str:
    return f"@{name}" if name in RESERVED else name


def spell_value(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(spell_value, value.tolist()))}]"
    if isinstance(value, int) and value == INTEGERS.start:  # without its sign it does not fit
        return f"{value + 1} - 1"
    return str(value).lower()


@needs_polars
def spell_weights(name: str, weights: Array) -> str:
    """A tuple, over as many lines as it needs, with the fewest digits that keep each float32."""
    import polars as pl  # it spells numbers several times faster than Python does

    with np.errstate(over="ignore"):
        weights = weights.astype(np.float32)
    if not np.isfinite(weights).all():
        raise NetsharpError(f"`{name}` would hold NaN or infinity, which Net# cannot express")
    words = pl.Series(weights).cast(pl.String)
    if (misread := np.flatnonzero(abs(weights) == _MISREAD)).size:
        words = words.scatter(misread, [f"{weight:.9g}" for weight in weights[misread]])
    if len(words) <= _PER_LINE:
        return f"[{', '.join(words)}]"
    full = len(words) - len(words) % _PER_LINE
    lines = words[:full].reshape((-1, _PER_LINE)).arr.join(", ").to_list()
    if full < len(words):
        lines.append(", ".join(words[full:]))
    return "[\n  " + ",\n  ".join(lines) + "\n]"
