"""What asserts and branches establish."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _asserted(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    assert len(x) == len(y)
    return x + y


def _raised(x: Float[Tensor, "a b"], y: Float[Tensor, "c d"]) -> Float[Tensor, "c b"]:
    if x.shape[0] != y.shape[0] or not x.shape[1] == y.shape[1]:
        raise ValueError("the shapes differ")
    return x + y


def _chained(x: Float[Tensor, "a b c"]) -> Float[Tensor, "a a a"]:
    assert x.shape[0] == x.shape[1] == x.shape[2] and x.size > 0
    return x


def _whole_shapes(x: Float[Tensor, "*a"], y: Float[Tensor, "*b"]) -> Float[Tensor, "*a"]:
    assert x.shape == y.shape
    return y


def _slices(x: Float[Tensor, "b t d"], mask: Bool[Tensor, "n s"]) -> Float[Tensor, "b t d"]:
    assert x.shape[:2] == mask.shape
    return x * mask[..., None]


def _products(x: Float[Tensor, "b n"], h: int, w: int) -> Float[Tensor, "b h w"]:
    assert h * w == x.shape[1]
    return x.reshape(len(x), h, w)


def _unsolvable(x: Float[Tensor, "a b"], h: int, w: int) -> Float[Tensor, "h w"]:
    assert h * w == x.size
    return x.reshape(h, w)


def _either(x: Float[Tensor, "n d"], bias: Float[Tensor, "m d"]) -> Float[Tensor, "n d"]:
    assert len(bias) == len(x) or len(bias) == 1
    return x + bias


def _among(x: Float[Tensor, "n d"], bias: Float[Tensor, "m d"]) -> Float[Tensor, "n d"]:
    assert len(bias) in (1, len(x))
    return x + bias


def _in_a_set(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    assert len({x.shape, y.shape}) == 1
    return x + y


def _for_all(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    assert all(len(each) == len(x) for each in (x, y))
    return x + y


def _flagged(x: Float[Tensor, " n"], y: Float[Tensor, " m"], add: bool) -> Float[Tensor, " n"]:
    if add:
        assert x.shape == y.shape
    x = x * 2
    return x + y if add else x


def _optional(x: Float[Tensor, " n"], y: Float[Tensor, " m"] | None) -> Float[Tensor, " n"]:
    if y is not None:
        assert x.shape == y.shape
    x = x * 2
    return x if y is None else x + y


def _cached(k: Float[Tensor, "t e"], past: Float[Tensor, "s e"] | None) -> Float[Tensor, "s+t e"]:
    if past is None:
        return k
    return ht.concat([past, k])


def in_a_branch(x: Float[Tensor, "n m"]) -> Float[Tensor, "n m"]:
    n, m = x.shape
    if n == m:
        x = x + x.T
    is_square = n == m
    if is_square:
        return x.T
    return x  # shape: n m


def a_special_case(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    y = x * 2 if x.shape[1] > 1 else x[:, 0][:, None]
    return y  # shape: b t d


def padded_or_trimmed(x: Float[Tensor, " n"], length: int) -> Float[Tensor, " length"]:
    if len(x) > length:
        return x[:length]
    if len(x) < length:
        return ht.pad(x, [(0, length - len(x))])
    return x


def odd_sizes(x: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    half = x[: len(x) // 2]
    if len(x) % 2 == 1:
        return ht.concat([half, half, x[:1]])
    return ht.concat([half, half])


def an_unpacked_batch(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch d"]:
    b, t, d = x.shape
    return x.reshape(b * t, d).reshape(b, t, d)


def by_rank(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch d"]:
    if x.ndim == 1:
        return x[None].sum(axis=0)
    if len(x.shape) > 2:
        return x.swapaxes(0, 1).swapaxes(0, 1)
    return x.T.T


def a_starred_batch(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch 2 d//2"]:
    *lead, d = x.shape
    assert d % 2 == 0
    x.reshape(*x.shape[:-1], 2, -1)  # shape: *batch 2 d//2
    return x.reshape(*lead, 2, d // 2)  # shape: *batch 2 d//2


def by_class(x: Float[Tensor, "n d"], scale: Float[Tensor, " n"] | float) -> Float[Tensor, "n d"]:
    if isinstance(scale, Tensor):
        scale = scale[:, None]
    return x * scale  # shape: n d


def by_pattern(x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    match x.shape:
        case (_, 3):
            return x * ht.ones((3,))
        case _:
            return x


class _Residual(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        self.is_residual = stride == 1 and c_in == c_out
        self.project = nn.Linear(c_in, c_out) if c_in != c_out else None
        self.linear = nn.Linear(c_in, c_out)

    def __call__(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if self.is_residual:
            return x + self.linear(x)
        if self.project is None:
            return x
        return self.project(x)


class _Checked(nn.Module):
    def __init__(self, d: int, heads: int, e: int, out: int, residual: bool) -> None:
        assert d == heads * e
        self.heads, self.e, self.residual = heads, e, residual
        if residual:
            assert out == d
        self.linear = nn.Linear(d, out)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b heads e"]:
        if self.residual:
            x = x + self.linear(x)
        return x.reshape(len(x), self.heads, self.e)


def uses() -> None:
    vector, square = ht.ones((4,)), ht.ones((4, 4))
    _asserted(vector, vector)
    _raised(square, square)
    _chained(ht.ones((2, 2, 2)))
    _whole_shapes(square, square)
    _slices(ht.ones((4, 4, 2)), square > 0)
    _products(square, 2, 2)
    _unsolvable(square, 2, 8)
    _either(square, square[:1])
    _among(square, square[:1])
    _in_a_set(vector, vector)
    _for_all(vector, vector)
    _flagged(vector, vector[1:], add=False)
    _optional(vector, None)
    _cached(square, square)  # shape: 8 4
    _Residual(4, 4)(square)
    _Residual(4, 6)(square)  # shape: 4 6
    _Checked(4, 2, 2, 3, residual=False)(square)  # shape: 4 2 2
