"""The initialisers' distributions, against their definitions and against PyTorch's."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from tests.references import close

SHAPE = (40, 30, 3, 3)
FAN_IN, FAN_OUT = 270, 360


def uniform(deviation):
    return lambda x: (x / (math.sqrt(3) * deviation) + 1) / 2


def truncated(mean, std, a, b):
    def above(x):
        return math.erfc((x - mean) / std / math.sqrt(2))

    return lambda x: (above(a) - above(x)) / (above(a) - above(b))


# Each call, and the CDF of what it draws.
DRAWS = [
    ("uniform_", (-1, 3), lambda x: (x + 1) / 4),
    ("normal_", (1, 2), NormalDist(1, 2).cdf),
    ("trunc_normal_", (0, 0.02), NormalDist(0, 0.02).cdf),
    ("trunc_normal_", (1, 2, -0.5, 2), truncated(1, 2, -0.5, 2)),
    ("trunc_normal_", (0, 1, 9, math.inf), truncated(0, 1, 9, math.inf)),
    ("xavier_uniform_", (2,), uniform(2 * math.sqrt(2 / (FAN_IN + FAN_OUT)))),
    ("xavier_normal_", (), NormalDist(0, math.sqrt(2 / (FAN_IN + FAN_OUT))).cdf),
    ("kaiming_uniform_", (math.sqrt(5),), uniform(math.sqrt(1 / 3 / FAN_IN))),
    ("kaiming_normal_", (0, "fan_out", "relu"), NormalDist(0, math.sqrt(2 / FAN_OUT)).cdf),
]


def distance(values, cdf):
    """The Kolmogorov-Smirnov statistic."""
    shares = np.array([cdf(x) for x in np.sort(values, axis=None).tolist()])
    return abs(shares - np.linspace(0, 1, shares.size)).max()


@pytest.fixture(autouse=True)
def seeded():
    ht.random.seed(0)


@pytest.mark.parametrize(("name", "arguments", "cdf"), DRAWS)
def test_distributions(name, arguments, cdf):
    weight = ht.zeros(SHAPE)
    assert getattr(nn.init, name)(weight, *arguments) is weight
    assert distance(weight.numpy(), cdf) < 0.018


@pytest.mark.full
@pytest.mark.parametrize(("name", "arguments", "cdf"), [d for d in DRAWS if math.inf not in d[1]])
def test_pytorch_draws_from_the_same_distributions(name, arguments, cdf):
    import torch

    torch.manual_seed(0)
    assert (
        distance(getattr(torch.nn.init, name)(torch.empty(SHAPE), *arguments).numpy(), cdf) < 0.018
    )


@pytest.mark.full
def test_constants_against_pytorch():
    import torch

    for name, shape, *arguments in [("eye_", (3, 5)), ("dirac_", (6, 2, 3, 4), 2)]:
        expected = getattr(torch.nn.init, name)(torch.ones(shape), *arguments)
        close(getattr(nn.init, name)(ht.ones(shape), *arguments), expected.numpy())
    for name in ("linear", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"):
        assert nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


def test_tied_weights_change_together_and_keep_their_dtype():
    first, second = nn.Linear(3, 2).astype(ht.float16), nn.Linear(3, 2)
    second.weight = first.weight
    for fill, value in [(nn.init.zeros_, 0), (nn.init.ones_, 1), (nn.init.eye_, np.eye(2, 3))]:
        fill(first.weight)
        close(second.weight, np.broadcast_to(value, (2, 3)))
    assert nn.init.constant_(second.weight, 2).dtype == ht.float16
    close(first.weight, np.full((2, 3), 2))


def test_a_jitted_initialiser_draws_anew():
    weight, fill = ht.zeros((4, 4)), ht.jit(lambda x: nn.init.trunc_normal_(x).sum())
    assert len({fill(weight).item() for _ in range(3)}) == 3
    assert weight.all()


@pytest.mark.parametrize("shape", [(3, 2, 4), (7, 3)])
def test_orthogonal(shape):
    matrix = nn.init.orthogonal_(ht.zeros(shape), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix).S, 2, rtol=1e-5)


def test_dirac_makes_a_convolution_the_identity():
    layer, x = nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), ht.random.normal((1, 4, 3, 5))
    nn.init.dirac_(layer.weight, groups=2)
    close(layer(x), x.numpy())


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("trunc_normal_", (0, 1, 2, 1), "a < b"),
        ("trunc_normal_", (0, 1, 50, 60), "too far"),
        ("kaiming_normal_", (0, "fan"), "mode must be"),
        ("kaiming_normal_", (0, "fan_in", "gelu"), "nonlinearity must be"),
        ("sparse_", (1.5,), "from 0 to 1"),
    ],
)
def test_a_refusal_leaves_the_weight_alone(name, arguments, message):
    weight = ht.ones((2, 2))
    with pytest.raises(ValueError, match=message):
        getattr(nn.init, name)(weight, *arguments)
    assert weight.tolist() == [[1, 1], [1, 1]]
