"""PyTorch's checkpoints load unchanged, and give its results, gradients and statistics."""

from functools import partial

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from tests.references import same_as_pytorch

pytestmark = pytest.mark.full

IMAGE, SEQUENCE = (2, 4, 7, 9), (2, 4, 6)
BOTH_WAYS = {"num_layers": 2, "bidirectional": True, "batch_first": True}

LAYERS = [
    ("Linear", (6, 3), {}, SEQUENCE),
    ("PReLU", (4,), {}, IMAGE),
    ("PReLU", (), {}, SEQUENCE),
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


@pytest.mark.parametrize("name", ["hardswish", "hardsigmoid", "mish"])
def test_activations_at_their_kinks(torch, name):
    x = np.array([-90, -4, -3, -2.5, 0, 0.1, 3, 4, 90])
    same_as_pytorch(getattr(nn, name), getattr(torch.nn.functional, name), x)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("huber_loss", {"delta": 2.0}),
        ("huber_loss", {"reduction": "none"}),
        ("kl_div", {"reduction": "batchmean"}),
        ("kl_div", {"reduction": "sum", "log_target": True}),
        ("cosine_similarity", {"eps": 1e-3}),
    ],
)
def test_losses_of_two_tensors(torch, name, options):
    x, y = torch.randint(-2, 3, (13, 7)).numpy() * 1.0, torch.randint(1, 4, (13, 7)).numpy() * 1.0
    x[0] = 0
    ours, theirs = (partial(getattr(nn, name), **options) for nn in (ht.nn, torch.nn.functional))
    same_as_pytorch(ours, theirs, x, y)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_nll_loss(torch, reduction):
    labels, weight = torch.tensor([[0, 4, -100], [2, 2, 1]]), torch.rand(5)
    ours = partial(nn.nll_loss, labels=ht.asarray(labels), weight=ht.asarray(weight))
    same_as_pytorch(
        partial(ours, ignore_index=-100, reduction=reduction),
        lambda x: torch.nn.functional.nll_loss(x.mT, labels, weight, reduction=reduction),
        torch.randn(2, 3, 5).numpy(),
    )


@pytest.mark.parametrize("padding", [((0, 1), (0, 1)), ((5, 0), 1), (0, (1, 4))])
@pytest.mark.parametrize("groups", [1, 4])
def test_uneven_padding(torch, padding, groups):
    options = {"stride": (2, 1), "dilation": (1, 2), "groups": groups}
    widths = [int(n) for ends in padding[::-1] for n in np.broadcast_to(ends, 2)]
    functional = torch.nn.functional
    same_as_pytorch(
        partial(nn.conv2d, padding=padding, **options),
        lambda x, weight: functional.conv2d(functional.pad(x, widths), weight, **options),
        torch.randn(IMAGE).numpy(),
        torch.randn(8, 4 // groups, 3, 2).numpy(),
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_with_tables(torch, interleaved):
    def theirs(x, cos, sin):
        cos, sin = (table.expand(2, 5, 3) for table in (cos, sin))
        return torch.onnx.ops.rotary_embedding(
            x, cos, sin, interleaved=interleaved, rotary_embedding_dim=6
        )

    x, cos, sin = torch.randn(2, 3, 5, 11), torch.randn(5, 3), torch.randn(5, 3)
    tables = {"cos": ht.asarray(cos), "sin": ht.asarray(sin)}
    ours = nn.rope(ht.asarray(x), **tables, interleaved=interleaved, rotary_dim=6)
    close(ours, theirs(x, cos, sin))


def test_attention_dropout(torch):
    """With the identity among the values, the result shows which weights were dropped."""
    q, k, v = (torch.randn(2, heads, length, 3) for heads, length in [(4, 5), (2, 7), (2, 7)])
    mask = torch.rand(5, 7) < 0.7

    def ours(q, k, v):
        ht.random.seed(0)
        return nn.attention(q, k, v, mask=ht.asarray(mask), dropout_p=0.3)

    identity = torch.eye(7).expand(2, 2, 7, 7)
    is_kept = torch.as_tensor(ours(*map(ht.asarray, (q, k, identity))).numpy() != 0)

    def theirs(q, k, v):
        attention = torch.nn.functional.scaled_dot_product_attention
        weights = attention(q, k, identity, mask, enable_gqa=True)
        return (weights * is_kept / 0.7) @ v.repeat_interleave(2, dim=1)

    same_as_pytorch(ours, theirs, q.numpy(), k.numpy(), v.numpy())
