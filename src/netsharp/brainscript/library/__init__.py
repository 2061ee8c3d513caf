"""The functions that a network can call. Shapes are reversed as they come in, into Python's order."""

from functools import partial

from netsharp.brainscript.language.values import ArrayValue, Budget, Record, Thunk, Value
from netsharp.brainscript.library import criteria, general, layers, models, recurrent  # noqa: F401 (they register)
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, Builtin
from netsharp.brainscript.places import Place
from netsharp.frontends.diagnostics import Code

__all__ = ["NAMES", "BuildContext", "look_up"]

_CONSTANTS = {"None": ArrayValue([]), "Inferred": 0.0, "BS.Constants.None": ArrayValue([])}
_CONSTANTS |= dict.fromkeys(["BS.Constants.Zero", "BS.Constants.False", "BS.Boolean.False"], 0.0)
_CONSTANTS |= dict.fromkeys(["BS.Constants.One", "BS.Constants.True", "BS.Boolean.True"], 1.0)
_UNSUPPORTED = """
BilinearUpsamplingLayer Crop LambdaRank Reshape Shift RNNStack PackedIndex GatherPacked
ScatterPacked EditDistanceError BS.Network.Edit BS.Network.Editing
BS.RNNs.LSTMBlock BS.Seq2Seq.BeamSearchSequenceDecoderFrom
""".split()  # noqa: SIM905
NAMES = [*BUILTINS, *_CONSTANTS]
"""A name with dots is a member of the record `BS`."""


def look_up(context: BuildContext, budget: Budget, name: str, place: Place) -> Value:
    """The built-in value of this name, or None if there is none."""
    if name in BUILTINS:
        return Builtin(name, BUILTINS[name], context, budget, place)
    if name in _UNSUPPORTED:
        help = "use `NewReshape`" if name == "Reshape" else "docs/brainscript.md lists the library"
        budget.fail(Code.UNSUPPORTED, f"`{name}` is not supported", place, help)
    inner = (x.removeprefix(f"{name}.") for x in (*NAMES, *_UNSUPPORTED) if x.startswith(f"{name}."))
    members = {
        member: Thunk(partial(look_up, context, budget, f"{name}.{member}", place), place)
        for member in dict.fromkeys(x.partition(".")[0] for x in inner)
    }
    return Record(members) if members else _CONSTANTS.get(name)
