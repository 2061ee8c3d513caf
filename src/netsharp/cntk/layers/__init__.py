"""CNTK's layers. Applying one layer object twice shares its weights."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from netsharp.cntk.default_options import default_options, default_options_for
from netsharp.cntk.errors import recurrent as _recurrent
from netsharp.cntk.layers import typing
from netsharp.cntk.layers.higher_order_layers import *
from netsharp.cntk.layers.layers import *
from netsharp.cntk.layers.typing import Signature, SparseTensor, Tensor

LSTM, GRU, RNNStep = map(_recurrent, ["LSTM", "GRU", "RNNStep"])
Recurrence, RecurrenceFrom, Fold = map(_recurrent, ["Recurrence", "RecurrenceFrom", "Fold"])
UnfoldFrom, Delay, PastValueWindow = map(_recurrent, ["UnfoldFrom", "Delay", "PastValueWindow"])
AttentionModel, ForwardDeclaration = map(_recurrent, ["AttentionModel", "ForwardDeclaration"])
SequentialConvolution = _recurrent("SequentialConvolution")
