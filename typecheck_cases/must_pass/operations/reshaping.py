"""Operations that keep the elements and change the axes."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def heads_and_back(x: Float[Tensor, "b t heads*e"], heads: int, e: int) -> Tensor:
    b, t, d = x.shape
    y = x.reshape(b, t, heads, -1)  # shape: b t heads e
    y = ht.reshape(x, (b, t, heads, d // heads))  # shape: b t heads e
    y = y.swapaxes(1, 2)  # shape: b heads t e
    y = y.transpose(0, 2, 1, 3).reshape(b, t, -1)  # shape: b t heads*e
    return y


def windows(
    x: Float[Tensor, "b rows*size columns*size c"], rows: int, columns: int, size: int
) -> Tensor:
    b, h, w, c = x.shape
    y = x.reshape(b, h // size, size, w // size, size, c)  # shape: b rows size columns size c
    y = ht.permute_dims(y, (0, 1, 3, 2, 4, 5))
    y = y.reshape(-1, size * size, c)  # shape: b*rows*columns size*size c
    return y


def any_batch(x: Float[Tensor, "*batch t d"]) -> Tensor:
    y = x.reshape(-1, x.shape[-1]).reshape(x.shape)  # shape: *batch t d
    y = x.reshape(*x.shape[:-1], 1, x.shape[-1])  # shape: *batch t 1 d
    y = x.mT  # shape: *batch d t
    y = ht.matrix_transpose(x)  # shape: *batch d t
    y = ht.swapaxes(x, -1, -2)  # shape: *batch d t
    y = x.flatten(-2)  # shape: *batch t*d
    y = ht.expand_dims(x, axis=-2)  # shape: *batch t 1 d
    return y


def moves(x: Float[Tensor, "b c h w"]) -> Tensor:
    y = ht.moveaxis(x, 1, -1)  # shape: b h w c
    y = ht.moveaxis(x, (0, 1), (-1, -2))  # shape: h w c b
    y = x.transpose()  # shape: w h c b
    y = ht.flatten(x, 1)  # shape: b c*h*w
    y = y.T  # shape: c*h*w b
    return y


def ones(x: Float[Tensor, "n 1 d"], n: int) -> Tensor:
    y = x.squeeze(1)  # shape: n d
    y = ht.squeeze(x[None], axis=(0, 2))  # shape: n d
    y = ht.expand_dims(x, axis=(0, -1))  # shape: 1 n 1 d 1
    y = ht.broadcast_to(x, (2, n, 5, x.shape[-1]))  # shape: 2 n 5 d
    y = ht.broadcast_arrays(x, x[:, 0])[1]  # shape: n n d
    return y


def patterns(x: Float[Tensor, "b t heads*e"], heads: int, e: int) -> Tensor:
    y = ht.rearrange(x, "b t (h e) -> b h t e", h=heads)  # shape: b heads t e
    y = ht.rearrange(y, "... t e -> (...) 1 (t e)")  # shape: b*heads 1 t*e
    return y


def attributes(x: Float[Tensor, "n d"]) -> Tensor:
    y = ht.zeros((len(x), x.ndim, x.size))  # shape: n 2 n*d
    y = x.expect("n d")  # shape: n d
    for row in x:
        y = row  # shape: d
    return y
