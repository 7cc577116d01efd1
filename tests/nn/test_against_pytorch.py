"""PyTorch's checkpoints load unchanged, and give its results, gradients and statistics."""

from functools import partial

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn

pytestmark = pytest.mark.full

IMAGE, SEQUENCE = (2, 4, 7, 9), (2, 4, 6)
BOTH_WAYS = {"num_layers": 2, "bidirectional": True, "batch_first": True}

LAYERS = [
    ("Linear", (6, 3), {}, SEQUENCE),
    ("LayerNorm", (6,), {}, SEQUENCE),
    ("RMSNorm", (6,), {"eps": 1e-6}, SEQUENCE),
    ("GroupNorm", (2, 4), {}, IMAGE),
    ("BatchNorm1d", (4,), {}, (5, 4)),
    ("BatchNorm2d", (4,), {}, IMAGE),
    ("Conv1d", (4, 6, 3), {"stride": 2, "padding": 1}, SEQUENCE),
    ("Conv2d", (4, 6, (3, 2)), {"stride": (2, 1), "padding": 1, "dilation": 2, "groups": 2}, IMAGE),
    ("Conv1d", (4, 6, 3), {"padding": 2, "padding_mode": "circular"}, SEQUENCE),
    ("Conv2d", (4, 6, 3), {"stride": 2, "padding": (1, 2), "padding_mode": "reflect"}, IMAGE),
    ("ConvTranspose1d", (4, 6, 4), {"stride": 2, "padding": 1}, SEQUENCE),
    ("ConvTranspose2d", (4, 6, 3), {"stride": 2, "output_padding": 1, "groups": 2}, IMAGE),
    ("LSTM", (6, 5), BOTH_WAYS, SEQUENCE),
    ("GRU", (6, 5), BOTH_WAYS, SEQUENCE),
    ("MultiHeadAttention", (6, 2), {}, SEQUENCE),
]

FUNCTIONS = [
    *((name, name, {}, {}) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus")),
    ("gelu", "gelu", {"approximate": True}, {"approximate": "tanh"}),
    *((name, name, {"axis": 1}, {"dim": 1}) for name in ("softmax", "log_softmax", "normalize")),
    ("max_pool2d", "max_pool2d", {"kernel_size": 2}, None),
    ("max_pool2d", "max_pool2d", {"kernel_size": 5, "stride": 3, "ceil_mode": True}, None),
    ("max_pool2d", "max_pool2d", {"kernel_size": 2, "padding": 1, "ceil_mode": True}, None),
    ("avg_pool2d", "avg_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}, None),
    ("avg_pool2d", "avg_pool2d", {"kernel_size": 4, "padding": 1, "ceil_mode": True}, None),
    ("max_pool2d", "max_pool2d", {"kernel_size": (2, 17), "stride": 2, "padding": (0, 6)}, None),
    ("avg_pool2d", "avg_pool2d", {"kernel_size": (2, 17), "stride": 2, "padding": (0, 6)}, None),
    ("adaptive_avg_pool2d", "adaptive_avg_pool2d", {"output_size": (3, 4)}, None),
    ("upsample", "interpolate", {"scale": 2}, {"scale_factor": 2}),
    (
        "upsample",
        "interpolate",
        {"scale": 3, "mode": "bilinear"},
        {"scale_factor": 3, "mode": "bilinear"},
    ),
]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def close(actual, expected):
    assert actual.shape == tuple(expected.shape)
    np.testing.assert_allclose(actual.numpy(), expected.detach().numpy(), rtol=2e-4, atol=2e-4)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def twin(torch, name, args, options):
    if name == "MultiHeadAttention":
        return torch.nn.MultiheadAttention(*args, batch_first=True)
    return getattr(torch.nn, name)(*args, **options)


@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS)
def test_layers(torch, name, args, options, shape):
    ours, theirs = getattr(nn, name)(*args, **options), twin(torch, name, args, options)
    for parameter in theirs.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    x = torch.randn(shape)
    expected = first(theirs(*[x] * (3 if name == "MultiHeadAttention" else 1)))
    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()

    def loss(layer):
        result = first(layer(ht.asarray(x.numpy())))
        close(result, expected)
        return (result * ht.asarray(direction.numpy())).sum()

    gradients = ht.grad(loss)(ours)
    assert list(gradients) == [key for key, _ in theirs.named_parameters()]
    for key, parameter in theirs.named_parameters():
        close(gradients[key], parameter.grad)
    for key, value in theirs.state_dict().items():
        close(ours.state_dict()[key], value)


@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS)
def test_initial_weights_have_the_same_spread(torch, name, args, options, shape):
    wide = (*(32 * size for size in args[:2]), *args[2:])
    ours, theirs = getattr(nn, name)(*wide, **options), twin(torch, name, wide, options)
    for key, value in theirs.state_dict().items():
        actual = abs(ours.state_dict()[key].numpy()).max()
        np.testing.assert_allclose(actual, abs(value.numpy()).max(), rtol=0.1, err_msg=key)


@pytest.mark.parametrize(("name", "their_name", "options", "their_options"), FUNCTIONS)
def test_functions_at_ties_and_kinks(torch, name, their_name, options, their_options):
    x = torch.randint(-2, 3, IMAGE).float()
    x[:, 0] += 3  # Keeps every vector's length above zero.
    ours = partial(getattr(nn, name), **options)
    theirs = getattr(torch.nn.functional, their_name)
    expected = theirs(x.requires_grad_(), **(options if their_options is None else their_options))
    direction = torch.randn_like(expected)
    (expected * direction).sum().backward()
    tensor = ht.asarray(x.detach().numpy())
    close(ours(tensor), expected)
    close(ht.grad(lambda x: (ours(x) * ht.asarray(direction.numpy())).sum())(tensor), x.grad)


@pytest.mark.parametrize("weight", [None, [0.5, 1, 2, 3, 0.1]])
def test_cross_entropy(torch, weight):
    logits, labels = torch.randn(6, 5, requires_grad=True), torch.tensor([0, 4, -100, 2, 2, -100])
    expected = torch.nn.functional.cross_entropy(
        logits, labels, weight and torch.tensor(weight), label_smoothing=0.2
    )
    expected.backward()
    loss = partial(
        nn.cross_entropy,
        ignore_index=-100,
        label_smoothing=0.2,
        weight=weight and ht.asarray(weight),
    )
    tensors = (ht.asarray(x.detach().numpy()) for x in (logits, labels))
    value, gradient = ht.value_and_grad(loss)(*tensors)
    close(value, expected)
    close(gradient, logits.grad)
