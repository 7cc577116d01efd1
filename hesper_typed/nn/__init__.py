"""Layers, activations and losses, with PyTorch's weight names, layouts and initialisation."""

from hesper_typed._pickle_names import publish as _publish
from hesper_typed.module.base import Module
from hesper_typed.module.hooks import HookHandle
from hesper_typed.nn import init
from hesper_typed.nn._activations import (
    PReLU,
    elu,
    gelu,
    gelu_quick,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    mish,
    prelu,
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
from hesper_typed.nn._grid_sample import grid_sample
from hesper_typed.nn._linear import Embedding, Linear, linear, one_hot
from hesper_typed.nn._lora import LoRA
from hesper_typed.nn._losses import (
    binary_cross_entropy,
    cosine_similarity,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
)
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
from hesper_typed.nn._resizing import adaptive_avg_pool2d, interpolate, upsample
from hesper_typed.nn._spectral import hann_window, stft_magnitude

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
    "HookHandle",
    "Identity",
    "LayerNorm",
    "Linear",
    "LoRA",
    "Module",
    "MultiHeadAttention",
    "PReLU",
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
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "gelu_quick",
    "grid_sample",
    "hann_window",
    "hardsigmoid",
    "hardswish",
    "huber_loss",
    "init",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "prelu",
    "relu",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "stft_magnitude",
    "upsample",
]

_publish(__name__)
