"""The layers, activations and losses as functions, usually imported as `F`. Each lives beside its module."""

# ruff: noqa: F401, I001
# mypy: implicit-reexport

from netsharp.nn.activations import (
    celu, elu, gelu, glu, hardsigmoid, hardswish, hardtanh, leaky_relu, log_softmax, logsigmoid, mish, prelu,
    relu, relu6, selu, sigmoid, silu, softmax, softplus, softsign, tanh,
)  # fmt: skip
from netsharp.nn.attention import scaled_dot_product_attention
from netsharp.nn.layers import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool1d, adaptive_max_pool2d, avg_pool1d,
    avg_pool2d, avg_pool3d, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d,
    dropout, dropout1d, dropout2d, embedding, linear, max_pool1d, max_pool2d, max_pool3d, one_hot, pad,
)  # fmt: skip
from netsharp.nn.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, huber_loss, l1_loss, mse_loss,
    nll_loss, smooth_l1_loss,
)  # fmt: skip
from netsharp.nn.normalisation import batch_norm, group_norm, instance_norm, layer_norm, normalize, rms_norm
from netsharp.nn.resampling import interpolate, pixel_shuffle, pixel_unshuffle
