"""Activations, norms, losses and look-ups against NumPy in float64."""

import math
from functools import partial

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from tests.references import same_as_numpy

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 5, 7)) * 2
WEIGHT, BIAS = RNG.normal(size=(2, 7))
LABELS = RNG.integers(0, 7, (3, 5))


def close(actual, expected, tolerance=2e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=tolerance, atol=tolerance)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


UNARY = {
    "relu": (nn.relu, lambda x: np.maximum(x, 0)),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.2), lambda x: np.maximum(x, 0.2 * x)),
    "elu": (nn.elu, lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    "sigmoid": (nn.sigmoid, sigmoid),
    "silu": (nn.silu, lambda x: x * sigmoid(x)),
    "softplus": (nn.softplus, lambda x: np.logaddexp(x, 0)),
    "gelu": (nn.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
    "hardsigmoid": (nn.hardsigmoid, lambda x: np.clip(x + 3, 0, 6) / 6),
    "hardswish": (nn.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "mish": (nn.mish, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "gelu_tanh": (lambda x: nn.gelu(x, approximate=True), tanh_gelu),
    "gelu_quick": (nn.gelu_quick, lambda x: x * sigmoid(1.702 * x)),
    "softmax": (lambda x: nn.softmax(x, axis=1), lambda x: np.exp(log_softmax(x, 1))),
    "log_softmax": (nn.log_softmax, log_softmax),
    "normalize": (lambda x: nn.normalize(x, 0), lambda x: x / np.linalg.norm(x, axis=0)),
    "layer_norm": (nn.layer_norm, lambda x: standardized(x, -1)),
    "rms_norm": (nn.rms_norm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
}


@pytest.mark.parametrize("name", UNARY)
def test_values(name):
    function, reference = UNARY[name]
    close(function(ht.asarray(X)), reference(X))


@pytest.mark.parametrize("name", UNARY)
def test_float16_survives_values_whose_squares_overflow(name):
    function, reference = UNARY[name]
    x = (X * 400).astype(np.float16)
    result = function(ht.asarray(x))
    assert result.dtype == ht.float16
    close(result, reference(x.astype(np.float64)), 2e-3)


@pytest.mark.parametrize("name", UNARY)
def test_empty_axes_and_integers(name):
    function, _ = UNARY[name]
    assert function(ht.zeros((0, 0, 0))).numpy().shape == (0, 0, 0)
    with pytest.raises(ht.DTypeError, match="expected floating"):
        function(ht.zeros((2, 2, 2), dtype=ht.int32))


def test_special_values():
    close(nn.relu(ht.asarray([math.nan, -math.inf, math.inf])), [math.nan, 0, math.inf])
    close(nn.softmax(ht.asarray([-math.inf, 1e30, 1e30])), [0, 0.5, 0.5])
    close(nn.normalize(ht.zeros((2,))), [0, 0])


def test_layer_norm_aligns_its_weights_with_its_axes():
    x, weight, bias = map(ht.asarray, (X, WEIGHT, BIAS))
    expected = standardized(X, -1) * WEIGHT + BIAS
    close(nn.layer_norm(x + 100, weight, bias), expected, 1e-4)
    close(nn.layer_norm(x.mT, weight, bias[:, None], axis=1).mT, expected)
    close(nn.layer_norm(x, x[0].T, axis=(2, 1)), standardized(X, (1, 2)) * X[0])


def test_pointwise_losses():
    x, target = ht.asarray(X * 50), ht.asarray(sigmoid(X[::-1]))
    a, b = x.numpy().astype(float), target.numpy().astype(float)
    close(nn.mse_loss(x, target), ((a - b) ** 2).mean())
    close(nn.l1_loss(x, target, reduction="sum"), abs(a - b).sum())
    close(nn.binary_cross_entropy(x, target, reduction="none"), np.logaddexp(a, 0) - a * b)
    with pytest.raises(ht.ShapeError, match="never broadcasts"):
        nn.mse_loss(x, target[0])
    with pytest.raises(ValueError, match="reduction must be"):
        nn.mse_loss(x, target, reduction="average")


def huber(x, y):
    return np.where(abs(x - y) < 1.5, (x - y) ** 2 / 2, 1.5 * (abs(x - y) - 0.75))


def cosines(x, y):
    return (x * y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)


BINARY = {
    "prelu": (
        lambda x, y: nn.prelu(x, y[0, :, 0]),
        lambda x, y: np.where(x > 0, x, x * y[0, :, :1]),
    ),
    "huber_loss": (lambda x, y: nn.huber_loss(x, y, reduction="none", delta=1.5), huber),
    "kl_div": (
        lambda x, y: nn.kl_div(x, abs(y), reduction="batchmean"),
        lambda x, y: (abs(y) * (np.log(abs(y)) - x)).sum() / 3,
    ),
    "kl_div_of_logarithms": (
        lambda x, y: nn.kl_div(x, y, log_target=True),
        lambda x, y: (np.exp(y) * (y - x)).mean(),
    ),
    "cosine_similarity": (
        lambda x, y: nn.cosine_similarity(x, y[:1], axis=1),
        lambda x, y: cosines(x, y[:1]),
    ),
    "nll_loss": (
        lambda x, y: nn.nll_loss(x * y, ht.asarray(LABELS), ignore_index=2),
        lambda x, y: -np.take_along_axis(x * y, LABELS[..., None], -1)[LABELS != 2].mean(),
    ),
}


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_tensors(name):
    same_as_numpy(*BINARY[name], X, np.roll(X, 1) / 2)


def test_kl_div_passes_over_masked_classes():
    model = ht.asarray([-math.inf, 0.0])
    for target, is_log in [(ht.exp(model), False), (model, True)]:
        loss = partial(nn.kl_div, log_target=is_log)
        value, gradients = ht.value_and_grad(lambda pair, loss=loss: loss(*pair))([model, target])
        assert value.item() == 0
        assert all(ht.isfinite(gradient).all() for gradient in gradients)


def test_cross_entropy():
    logits, labels = ht.asarray(X), ht.asarray(LABELS)
    losses = -np.take_along_axis(log_softmax(X), LABELS[..., None], -1)[..., 0]
    close(nn.cross_entropy(logits, labels), losses.mean())
    close(nn.cross_entropy(logits, labels, reduction="none"), losses)
    ignored = ht.where(labels < 3, -100, labels)
    close(nn.cross_entropy(logits, ignored, ignore_index=-100), losses[LABELS >= 3].mean())
    smoothed = 0.9 * losses - 0.1 * log_softmax(X).mean(-1)
    close(nn.cross_entropy(logits, labels, label_smoothing=0.1), smoothed.mean())
    close(nn.cross_entropy(ht.asarray([0.0, -math.inf]), ht.asarray(0)), 0.0)


def test_losses_with_weights():
    logits, labels, factors = ht.asarray(X), ht.asarray(LABELS), abs(WEIGHT)
    losses = -np.take_along_axis(log_softmax(X), LABELS[..., None], -1)[..., 0]
    for ignored in (None, 2):
        loss = nn.cross_entropy(logits, labels, ignored, weight=ht.asarray(factors))
        close(loss, np.average(losses, weights=factors[LABELS] * np.not_equal(LABELS, ignored)))
    with pytest.raises(TypeError, match="`ignore_index` cannot be a Tensor"):
        nn.cross_entropy(logits, labels, ht.asarray(factors))
    target = sigmoid(X[::-1])
    loss = nn.binary_cross_entropy(logits, ht.asarray(target), pos_weight=ht.asarray(factors))
    close(
        loss, -(factors * target * np.log(sigmoid(X)) + (1 - target) * np.log(sigmoid(-X))).mean()
    )


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize(
    "use",
    [
        lambda labels: nn.cross_entropy(ht.zeros((2, 3)), labels),
        lambda labels: nn.cross_entropy(ht.zeros((2, 3)), labels, ignore_index=-100),
        lambda labels: nn.one_hot(labels, 3),
        lambda labels: nn.Embedding(3, 2)(labels),
    ],
)
def test_a_label_out_of_range_raises(use, label):
    for labels in [ht.asarray([0, label]), ht.arange(2) * label]:
        with pytest.raises(IndexError):
            use(labels).numpy()


def test_one_hot():
    close(nn.one_hot(ht.asarray(LABELS), 7), np.eye(7)[LABELS])


def test_dropout_keeps_the_mean_and_rests_in_eval():
    ht.random.seed(0)
    layer, x = nn.Dropout(0.25), ht.ones((4000,))
    y = layer(x).numpy()
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3])
    assert abs(y.mean() - 1) < 0.05
    assert (layer(x).numpy() != y).any()
    rested = layer.eval()(x)
    rested += 1
    close(rested - x, np.ones(4000))
    close(nn.dropout(x, 1.0), np.zeros(4000))
    with pytest.raises(ValueError, match="probability"):
        nn.Dropout(1.5)


def test_linear_and_embedding():
    layer, table = nn.Linear(7, 4), nn.Embedding(7, 4, padding_idx=-1)
    weight, bias = layer.weight.numpy(), layer.bias.numpy()
    close(layer(ht.asarray(X)), X @ weight.T + bias)
    close(layer(ht.asarray(X[0, 0])), X[0, 0] @ weight.T + bias)
    assert 0.7 < abs(weight).max() * math.sqrt(7) <= 1
    close(table(ht.asarray(LABELS)), table.weight.numpy()[LABELS])
    close(table(ht.asarray(6)), np.zeros(4))


def test_group_norm():
    layer = nn.GroupNorm(2, 6)
    layer.load_state_dict({"weight": WEIGHT[:6], "bias": BIAS[:6]})
    x = RNG.normal(size=(2, 6, 3, 5))
    expected = standardized(x.reshape(2, 2, -1), -1).reshape(x.shape)
    close(layer(ht.asarray(x)), expected * WEIGHT[:6, None, None] + BIAS[:6, None, None])
    with pytest.raises(ht.ShapeError, match="6 channels into 4 groups"):
        nn.GroupNorm(4, 6)


def test_batch_norm_learns_its_statistics_only_while_training():
    layer, x, axes = nn.BatchNorm2d(3), RNG.normal(2, 3, (4, 3, 2, 5)), (0, 2, 3)
    close(layer(ht.asarray(x)), standardized(x, axes))
    mean = 0.1 * x.mean(axes, keepdims=True)
    variance = 0.9 + 0.1 * x.var(axes, ddof=1, keepdims=True)
    close(layer.eval()(ht.asarray(x)), (x - mean) / np.sqrt(variance + 1e-5))
    assert layer.num_batches_tracked.item() == 1
    with pytest.raises(ht.ShapeError, match="more than one value"):
        layer.train()(ht.zeros((1, 3, 1, 1)))


def test_sequential():
    first = nn.Linear(7, 2)
    model = nn.Sequential(first, nn.relu, nn.Identity()).append(nn.LayerNorm(2))
    assert list(model.state_dict()) == ["0.weight", "0.bias", "3.weight", "3.bias"]
    assert (len(model), model[0], model[-3]) == (4, first, nn.relu)
    model[-3] = ht.abs
    close(model[:3](ht.asarray(X)), abs(first(ht.asarray(X)).numpy()))
    with pytest.raises(TypeError, match=r"write Identity\(\.\.\.\)"):
        nn.Sequential(nn.Identity)


def test_an_embedding_checks_indices_against_the_table_it_has_now():
    layer = nn.Embedding(5, 2)
    layer.weight = layer.weight[:3]
    with pytest.raises(IndexError):
        layer(ht.asarray(4)).numpy()
