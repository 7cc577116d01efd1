"""Weight initialisers, with PyTorch's names, arguments and distributions.

Each writes to the tensor that it is given and returns it, so ties hold. A slice is a value and not
a view: to initialise part of a weight, write `w[:4] = nn.init.normal_(w[:4])`.
"""

import math
from statistics import NormalDist
from typing import Final, Literal, TypeAlias, get_args

import numpy as np

from hesper_typed import tensor as ht
from hesper_typed.nn._common import check_choice
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

FanMode: TypeAlias = Literal["fan_in", "fan_out"]

_GAINS: Final = {
    **{f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
    "linear": 1.0,
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}
_NORMAL_REACH: Final = 6
"""`random.normal` stays within so many standard deviations."""
_KNOTS_PER_DEVIATION: Final = 64


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for a weight's standard deviation that makes up for an activation.

    Args:
        nonlinearity: `"linear"`, `"sigmoid"`, `"tanh"`, `"relu"`, `"leaky_relu"`, `"selu"`, or a
            convolution such as `"conv2d"`.
        param: The negative slope of `"leaky_relu"`, 0.01 by default.

    Example:
        >>> round(nn.init.calculate_gain("relu"), 3)
        1.414
    """
    check_choice("nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"])
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


@operation
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills a tensor with `val`."""
    tensor[...] = val
    return tensor


@operation
def zeros_(tensor: Tensor) -> Tensor:
    """Fills a tensor with zeros."""
    return _fill(tensor, ht.zeros_like(tensor))


@operation
def ones_(tensor: Tensor) -> Tensor:
    """Fills a tensor with ones."""
    return _fill(tensor, ht.ones_like(tensor))


@operation
def eye_(tensor: Tensor) -> Tensor:
    """Fills a matrix with ones on its diagonal, and zeros elsewhere."""
    return _fill(tensor, ht.eye(*tensor.shape))


@operation
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fills a convolution's weight so that it passes on as many input channels as it can.

    Args:
        tensor: A weight `out_channels in_channels//groups *kernel`.
        groups: The convolution's number of groups.

    Example:
        >>> nn.init.dirac_(ht.empty((1, 1, 3))).tolist()
        [[[0.0, 1.0, 0.0]]]
    """
    outputs, inputs, *kernel = tensor.shape
    values = ht.zeros(tensor.shape)
    if values.size:
        center = tuple(size // 2 for size in kernel)
        values[(..., *center)] = ht.tile(ht.eye(outputs // groups, inputs), (groups, 1))
    return _fill(tensor, values)


@operation
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fills a tensor from a uniform distribution.

    Args:
        tensor: A floating tensor.
        a: The lower bound.
        b: The upper bound.

    Example:
        >>> bool((nn.init.uniform_(ht.empty(5), 2, 3) >= 2).all())
        True
    """
    return _fill(tensor, ht.random.uniform(tensor.shape, a, b, dtype=tensor.dtype))


@operation
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fills a tensor from a normal distribution.

    Args:
        tensor: A floating tensor.
        mean: The mean.
        std: The standard deviation.

    Example:
        >>> layer = nn.Linear(64, 64)
        >>> _ = nn.init.normal_(layer.weight, std=0.02)
        >>> round(layer.weight.std().item(), 2)
        0.02
    """
    return _fill(tensor, ht.random.normal(tensor.shape, mean=mean, std=std))


@operation
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fills a tensor from the part of a normal distribution that lies between two bounds.

    Args:
        tensor: A floating tensor.
        mean: The mean before truncation.
        std: The positive standard deviation before truncation.
        a: The lower bound. It is a value, and not a number of standard deviations.
        b: The upper bound.

    Example:
        >>> bool((abs(nn.init.trunc_normal_(ht.empty(100), a=-0.5, b=0.5)) <= 0.5).all())
        True
    """
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a < b, got std={std}, a={a} and b={b}")
    # A standard normal draw is mapped to the same quantile of the truncated distribution. That map
    # is smooth, so it is tabulated in `float64`, which keeps the tails, and interpolated.
    table = ht.asarray(mean + std * np.array(_quantiles((a - mean) / std, (b - mean) / std)))
    places = (ht.random.normal(tensor.shape) + _NORMAL_REACH) * _KNOTS_PER_DEVIATION
    knots = ht.floor(places)
    below, above = (ht.take(table, knots.astype(DType.int32) + step) for step in (0, 1))
    return _fill(tensor, ht.clip(below + (above - below) * (places - knots), a, b))


def _quantiles(low: float, high: float) -> list[float]:
    """Those of the truncated standard normal that evenly spaced values have in the whole one."""
    if low > 0:  # Probabilities near 1 have too few digits.
        return [-value for value in _quantiles(-high, -low)]
    first, last = _normal_cdf(low), _normal_cdf(high)
    if last < 1e-290:
        raise ValueError("trunc_normal_ has bounds too far from the mean to draw anything between")
    count = _NORMAL_REACH * _KNOTS_PER_DEVIATION
    shares = (_normal_cdf(knot / _KNOTS_PER_DEVIATION) for knot in range(-count, count + 1))
    return [NormalDist().inv_cdf(first + share * (last - first)) for share in shares]


def _normal_cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


@operation
def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's initialisation: uniform, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.

    Args:
        tensor: A floating weight, `outputs inputs *kernel`.
        gain: A factor, such as `calculate_gain` gives.

    Example:
        >>> round(nn.init.xavier_uniform_(ht.empty((50, 150))).std().item(), 1)
        0.1
    """
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound)


@operation
def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's initialisation: normal, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.

    Args:
        tensor: A floating weight, `outputs inputs *kernel`.
        gain: A factor, such as `calculate_gain` gives.

    Example:
        >>> round(nn.init.xavier_normal_(ht.empty((50, 150))).std().item(), 1)
        0.1
    """
    return normal_(tensor, std=_xavier_deviation(tensor, gain))


@operation
def kaiming_uniform_(
    tensor: Tensor, a: float = 0.0, mode: FanMode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's initialisation: uniform, with a standard deviation of `gain / sqrt(fan)`.

    Args:
        tensor: A floating weight, `outputs inputs *kernel`.
        a: The negative slope of `"leaky_relu"`.
        mode: `"fan_in"` keeps the variance of activations, and `"fan_out"` that of gradients.
        nonlinearity: The activation, which sets the gain as in `calculate_gain`.

    Example:
        >>> round(nn.init.kaiming_uniform_(ht.empty((50, 200))).std().item(), 1)
        0.1
    """
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


@operation
def kaiming_normal_(
    tensor: Tensor, a: float = 0.0, mode: FanMode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's initialisation: normal, with a standard deviation of `gain / sqrt(fan)`.

    Args:
        tensor: A floating weight, `outputs inputs *kernel`.
        a: The negative slope of `"leaky_relu"`.
        mode: `"fan_in"` keeps the variance of activations, and `"fan_out"` that of gradients.
        nonlinearity: The activation, which sets the gain as in `calculate_gain`.

    Example:
        >>> round(nn.init.kaiming_normal_(ht.empty((50, 200))).std().item(), 1)
        0.1
    """
    return normal_(tensor, std=_kaiming_deviation(tensor, a, mode, nonlinearity))


def _fans(tensor: Tensor) -> tuple[int, int]:
    """The fan-in and the fan-out. Those of an empty weight count as 1."""
    outputs, inputs, *kernel = tensor.shape
    return max(inputs * math.prod(kernel), 1), max(outputs * math.prod(kernel), 1)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor)))


def _kaiming_deviation(tensor: Tensor, a: float, mode: FanMode, nonlinearity: str) -> float:
    check_choice("mode", mode, get_args(FanMode))
    fan_in, fan_out = _fans(tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(fan_in if mode == "fan_in" else fan_out)


@operation
def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fills a weight with random orthonormal rows, or columns if there are fewer of those.

    Its QR factorisation runs on the host, so it cannot be used inside `jit`.

    Args:
        tensor: A floating weight. The axes after the first count as one.
        gain: A factor for the result.

    Example:
        >>> w = nn.init.orthogonal_(ht.empty((2, 5)))
        >>> bool(ht.allclose(w @ w.T, ht.eye(2), atol=1e-5))
        True
    """
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    noise = ht.random.normal((max(rows, columns), min(rows, columns))).numpy()
    q, r = np.linalg.qr(noise)
    # With a positive diagonal in `r`, every orthogonal matrix is equally likely.
    q = q * np.copysign(1, np.diagonal(r)) * gain
    return _fill(tensor, ht.asarray(q.T if rows < columns else q).reshape(tensor.shape))


@operation
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01) -> Tensor:
    """Fills a matrix from a normal distribution, with zeros at random places in each column.

    Args:
        tensor: A floating matrix.
        sparsity: The share of each column, from 0 to 1, that is zero. The count is rounded up.
        std: The standard deviation of the other elements.

    Example:
        >>> (nn.init.sparse_(ht.empty((10, 2)), 0.25) == 0).sum(0).tolist()
        [3, 3]
    """
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_ needs a sparsity from 0 to 1, got {sparsity}")
    ranks = ht.argsort(ht.random.uniform(tensor.shape), axis=0)
    is_zero = ranks < math.ceil(sparsity * len(tensor))
    return _fill(tensor, ht.where(is_zero, 0.0, ht.random.normal(tensor.shape, std=std)))


def _fill(tensor: Tensor, values: Tensor) -> Tensor:
    tensor[...] = values.astype(tensor.dtype)
    return tensor
