"""CNTK's layers. Applying one layer object twice shares its weights."""

from netsharp.cntk.default_options import default_options, default_options_for
from netsharp.cntk.errors import recurrent
from netsharp.cntk.layers import typing
from netsharp.cntk.layers.higher_order_layers import For, ResNetBlock, Sequential, identity
from netsharp.cntk.layers.layers import (
    Activation,
    AveragePooling,
    BatchNormalization,
    Convolution,
    Convolution1D,
    Convolution2D,
    Convolution3D,
    ConvolutionTranspose,
    ConvolutionTranspose1D,
    ConvolutionTranspose2D,
    ConvolutionTranspose3D,
    Dense,
    Dropout,
    Embedding,
    GlobalAveragePooling,
    GlobalMaxPooling,
    Label,
    LayerNormalization,
    MaxPooling,
    MaxUnpooling,
)
from netsharp.cntk.layers.typing import Signature, SparseTensor, Tensor

LSTM, GRU, RNNStep = map(recurrent, ["LSTM", "GRU", "RNNStep"])
Recurrence, RecurrenceFrom, Fold = map(recurrent, ["Recurrence", "RecurrenceFrom", "Fold"])
UnfoldFrom, Delay, PastValueWindow = map(recurrent, ["UnfoldFrom", "Delay", "PastValueWindow"])
AttentionModel, ForwardDeclaration = map(recurrent, ["AttentionModel", "ForwardDeclaration"])
SequentialConvolution = recurrent("SequentialConvolution")

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "AttentionModel",
    "AveragePooling",
    "BatchNormalization",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "Delay",
    "Dense",
    "Dropout",
    "Embedding",
    "Fold",
    "For",
    "ForwardDeclaration",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "Label",
    "LayerNormalization",
    "MaxPooling",
    "MaxUnpooling",
    "PastValueWindow",
    "RNNStep",
    "Recurrence",
    "RecurrenceFrom",
    "ResNetBlock",
    "Sequential",
    "SequentialConvolution",
    "Signature",
    "SparseTensor",
    "Tensor",
    "UnfoldFrom",
    "default_options",
    "default_options_for",
    "identity",
    "typing",
]
