"""The functions that a network can call. Shapes are reversed as they come in, into Python's order."""

from netsharp.brainscript.language.values import ArrayValue, Budget, Record, Thunk, Value
from netsharp.brainscript.library import criteria, general, layers  # noqa: F401 (they register their functions)
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, Builtin
from netsharp.brainscript.places import Place
from netsharp.frontends.diagnostics import Code

__all__ = ["NAMES", "BuildContext", "look_up"]

NAMES = [*BUILTINS, "None", "Inferred", "BS"]
_RECURRENT = ("PastValue", "FutureValue", "Delay", "DynamicAxis", "OptimizedRNN", "RNNStack", "Recurrent")
_UNSUPPORTED = ("ROIPooling", "BilinearUpsamplingLayer", "StabilizerLayer", "Crop", "LambdaRank", "Reshape")


def look_up(context: BuildContext, budget: Budget, name: str, place: Place) -> Value:
    """The built-in value of this name, or None if there is none."""
    if name in BUILTINS:
        return Builtin(name, BUILTINS[name], context, budget, place)
    if name.startswith(_RECURRENT):
        help = "netsharp runs feed-forward and convolutional networks"
        budget.fail(Code.UNSUPPORTED, f"`{name}` is for sequences, which are not supported", place, help)
    if name in _UNSUPPORTED:
        help = "use `NewReshape`" if name == "Reshape" else "docs/brainscript.md lists the library"
        budget.fail(Code.UNSUPPORTED, f"`{name}` is not supported", place, help)
    if name != "BS":
        return {"None": ArrayValue([]), "Inferred": 0.0}.get(name)

    def record(**members: Value) -> Record:
        return Record({key: Thunk(None, place, value) for key, value in members.items()})

    def refused(part: str) -> Thunk:
        return Thunk(lambda: budget.fail(Code.UNSUPPORTED, f"`BS.{part}` is not supported", place), place)

    is_none, select = (look_up(context, budget, key, place) for key in ("IsNone", "If"))
    constants = record(
        Zero=0.0, One=1.0, IsNone=is_none, **{"None": ArrayValue([]), "True": 1.0, "False": 0.0}
    )
    whole = record(Constants=constants, Boolean=record(If=select))
    whole.members |= {part: refused(part) for part in ("RNNs", "Sequences", "Loop", "Network", "Parameters")}
    return whole
