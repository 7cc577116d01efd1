"""Linear systems, inverses, determinants and Cholesky factors, with their gradients.

All compute in `float32`. A gradient comes from its closed form, so no step of the elimination is
kept for the backward pass.
"""

import math
from typing import NamedTuple

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.closed_form import with_gradient
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.linalg.elimination import back_substitute, lower_cholesky, triangulate
from hesper_typed.tensor.linalg.norms import vector_norm
from hesper_typed.tensor.linalg.products import diagonal
from hesper_typed.tensor.operation import operation


class SlogdetResult(NamedTuple):
    """What `slogdet` gives. The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


@operation
def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Solves `x1 @ result == x2`, by Gaussian elimination with partial pivoting.

    A matrix whose elimination meets a pivot of zero gives all NaNs, and does not affect the others.
    One that is singular only to within rounding gives large numbers that mean nothing.

    Args:
        x1: Floating matrices, `*batch n n`, where `n` is at most 256.
        x2: One vector `n`, or matrices `*batch n k`, whose batch broadcasts with that of `x1`. A
            batch of vectors needs a last axis of size 1.

    Returns:
        A tensor `*batch n` for a vector, and otherwise `*batch n k`.

    Example:
        >>> a = ht.asarray([[0.0, 2.0], [4.0, 1.0]])
        >>> ht.linalg.solve(a, ht.asarray([2.0, 9.0])).tolist()
        [2.0, 1.0]
    """
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    batch = ht.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    a, b = (ht.broadcast_to(_wide(x), (*batch, *x.shape[-2:])) for x in (x1, x2))
    return with_gradient(_solution, _solution_gradients, a, b).astype(x1.dtype)


def _solution(a: Tensor, b: Tensor) -> Tensor:
    upper, pivots, sides = _triangular_system(a, b)
    is_singular = (pivots == 0).any(-1)[..., None, None]
    return ht.where(is_singular, math.nan, back_substitute(upper, pivots, sides))


def _solution_gradients(gradient: Tensor, x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    of_b = solve(a.mT, gradient)
    return [-of_b @ x.mT, of_b]


def _triangular_system(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of `back_substitute` for `a @ x == b`."""
    n = a.shape[-1]
    system = triangulate(ht.concat([a, b], axis=-1))
    return system[..., :n], diagonal(system[..., :n]), system[..., n:]


@operation
def inv(x: Tensor, /) -> Tensor:
    """The inverse of each matrix of `*batch n n`, where `n` is at most 256.

    As with `solve`, a singular matrix gives all NaNs.

    Example:
        >>> ht.linalg.inv(ht.asarray([[2.0, 1.0], [1.0, 1.0]])).tolist()
        [[1.0, -1.0], [-1.0, 2.0]]
    """
    inverse = with_gradient(
        lambda a: _solution(a, _identity_like(a)),
        lambda gradient, inverse, a: [-inverse.mT @ gradient @ inverse.mT],
        _wide(x),
    )
    return inverse.astype(x.dtype)


@operation
def det(x: Tensor, /) -> Tensor:
    """The determinant of each matrix of `*batch n n`, where `n` is at most 256.

    A singular matrix gives 0, to within rounding, and still has a gradient. The determinant of a
    large matrix soon overflows or underflows, where `slogdet` does not.

    Example:
        >>> ht.linalg.det(ht.asarray([[1.0, 2.0], [4.0, 2.0]])).item()
        -6.0
    """
    determinant = with_gradient(
        lambda a: _product(diagonal(triangulate(a))),
        lambda gradient, _, a: [gradient[..., None, None] * _cofactors(a)],
        _wide(x),
    )
    return determinant.astype(x.dtype)


def _product(pivots: Tensor) -> Tensor:
    """Their product, which overflows or underflows only if the whole does, and not a part."""
    is_regular = ht.isfinite(pivots) & (pivots != 0)
    exponents = ht.where(is_regular, ht.log2(abs(ht.stop_gradient(pivots))), 0.0)
    # Rounding the running total, and not each term, keeps any run of scaled pivots near 1.
    totals = ht.round(ht.cumulative_sum(exponents, axis=-1, include_initial=True))
    scaled = _times_power_of_two(pivots, -ht.diff(totals, axis=-1))
    return _times_power_of_two(scaled.prod(-1), totals[..., -1])


def _times_power_of_two(x: Tensor, exponents: Tensor) -> Tensor:
    """Exactly, by two factors whose exponent bits are set directly."""
    whole = ht.clip(exponents, -252, 252).astype(DType.int32)
    for part in (whole >> 1, whole - (whole >> 1)):
        x = x * Tensor(build.bitcast(node_of((part + 127) << 23), DType.float32))
    return x


def _cofactors(a: Tensor) -> Tensor:
    """`det(a) * inv(a).mT`. A pivot of zero is moved by a rounding error, which then cancels."""
    upper, pivots, sides = _triangular_system(a, _identity_like(a))
    scale = vector_norm(ht.stop_gradient(a), axis=(-2, -1), ord=math.inf)[..., None]
    pivots = ht.where(pivots == 0, pivots + ht.where(scale == 0, 1.0, scale) * 2.0**-24, pivots)
    return _product(pivots)[..., None, None] * back_substitute(upper, pivots, sides).mT


@operation
def slogdet(x: Tensor, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude.

    The matrices are `*batch n n`, where `n` is at most 256. A singular one gives 0 and `-inf`.

    Example:
        >>> sign, logabsdet = ht.linalg.slogdet(ht.asarray([[0.0, 1.0], [1.0, 0.0]]))
        >>> sign.item(), logabsdet.item()
        (-1.0, 0.0)
    """
    wide = _wide(x)
    pivots = diagonal(triangulate(ht.stop_gradient(wide)))
    logarithm = with_gradient(
        lambda a: ht.log(abs(pivots)).sum(-1),
        lambda gradient, _, a: [gradient[..., None, None] * inv(a).mT],
        wide,
    )
    return SlogdetResult(ht.sign(pivots).prod(-1).astype(x.dtype), logarithm.astype(x.dtype))


@operation
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ L.mT == x`.

    A matrix that is not positive definite gives all NaNs. The gradient is symmetric, as in PyTorch.

    Args:
        x: Symmetric floating matrices, `*batch n n`, where `n` is at most 256. Only the triangle
            that the result has is read.
        upper: Whether to give `L.mT` instead.

    Example:
        >>> ht.linalg.cholesky(ht.asarray([[4.0, 2.0], [2.0, 10.0]])).numpy().round(3).tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """
    if upper:
        return cholesky(x.mT).mT
    return with_gradient(lower_cholesky, _cholesky_gradients, _wide(x)).astype(x.dtype)


def _cholesky_gradients(gradient: Tensor, factor: Tensor, a: Tensor) -> list[Tensor]:
    """`inv(L).mT @ S @ inv(L)`, where `S` mirrors the lower triangle of `L.mT @ gradient / 2`."""
    product = factor.mT @ ht.tril(gradient) / 2
    mirrored = ht.tril(product) + ht.tril(product, k=-1).mT
    half = back_substitute(factor.mT, diagonal(factor), mirrored)
    return [back_substitute(factor.mT, diagonal(factor), half.mT)]


def _identity_like(a: Tensor) -> Tensor:
    return ht.broadcast_to(ht.eye(a.shape[-1]), a.shape)


def _wide(x: Tensor) -> Tensor:
    return x.astype(DType.float32)
