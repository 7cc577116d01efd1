"""Layers, activations and losses, with PyTorch's weight names, layouts and initialisation."""

from hesper_typed._pickle_names import publish as _publish
from hesper_typed.module.base import Module
from hesper_typed.nn._activations import (
    elu,
    gelu,
    gelu_quick,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from hesper_typed.nn._attention import MultiHeadAttention, attention, rope
from hesper_typed.nn._containers import Identity, Sequential
from hesper_typed.nn._convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from hesper_typed.nn._convolution_layers import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from hesper_typed.nn._dropout import Dropout, dropout
from hesper_typed.nn._linear import Embedding, Linear, linear, one_hot
from hesper_typed.nn._losses import binary_cross_entropy, cross_entropy, l1_loss, mse_loss
from hesper_typed.nn._norms import (
    BatchNorm1d,
    BatchNorm2d,
    GroupNorm,
    LayerNorm,
    RMSNorm,
    layer_norm,
    normalize,
    rms_norm,
)
from hesper_typed.nn._pooling import (
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from hesper_typed.nn._recurrent import GRU, LSTM
from hesper_typed.nn._resizing import adaptive_avg_pool2d, upsample

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "Sequential",
    "adaptive_avg_pool2d",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "binary_cross_entropy",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "gelu_quick",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "normalize",
    "one_hot",
    "relu",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "upsample",
]

_publish(__name__)
