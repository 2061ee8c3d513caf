"""CNTK's layers. Applying one layer object twice shares its weights."""

from netsharp.cntk.default_options import default_options as default_options
from netsharp.cntk.default_options import default_options_for as default_options_for
from netsharp.cntk.errors import recurrent as _recurrent
from netsharp.cntk.layers import typing as typing
from netsharp.cntk.layers.higher_order_layers import *  # noqa: F403
from netsharp.cntk.layers.layers import *  # noqa: F403
from netsharp.cntk.layers.typing import Signature as Signature
from netsharp.cntk.layers.typing import SparseTensor as SparseTensor
from netsharp.cntk.layers.typing import Tensor as Tensor

LSTM, GRU, RNNStep = map(_recurrent, ["LSTM", "GRU", "RNNStep"])
Recurrence, RecurrenceFrom, Fold = map(_recurrent, ["Recurrence", "RecurrenceFrom", "Fold"])
UnfoldFrom, Delay, PastValueWindow = map(_recurrent, ["UnfoldFrom", "Delay", "PastValueWindow"])
AttentionModel, ForwardDeclaration = map(_recurrent, ["AttentionModel", "ForwardDeclaration"])
SequentialConvolution = _recurrent("SequentialConvolution")
