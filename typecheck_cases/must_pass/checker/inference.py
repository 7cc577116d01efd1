"""Sizes that meet are equal from there on, and a call gives what the body does."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _split_heads(x: Tensor, heads: int) -> Tensor:
    b, t, d = x.shape
    return x.reshape(b, t, heads, d // heads).swapaxes(1, 2)


class Attention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        self.heads = heads
        self.qkv = nn.Linear(dim, 3 * dim)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        q, k, v = (_split_heads(part, self.heads) for part in ht.split(self.qkv(x), 3, axis=-1))
        scores = q @ k.mT  # shape: B heads T T
        return (nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)


def an_axis_may_have_another_name_than_the_width() -> None:
    y = Attention(12, 3)(ht.ones((2, 5, 12)))  # shape: 2 5 12
    assert y.shape == (2, 5, 12)


class Mlp(nn.Module):
    def __init__(self, d: int, hidden: int | None = None, ratio: float = 1.5) -> None:
        hidden = hidden or int(d * ratio)
        self.up, self.down = nn.Linear(d, 2 * hidden), nn.Linear(hidden, d)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        gate, value = ht.split(self.up(x), 2, axis=-1)  # shape: n hidden
        return self.down(nn.silu(gate) * value)


def a_chosen_width_is_one_size(x: Float[Tensor, "n 6"]) -> None:
    Mlp(6)(x)
    Mlp(6, 5)(x)


def a_name_may_be_a_literal(x: Float[Tensor, "n d"]) -> None:
    if x.shape[1] % 2 == 0:
        nn.Linear(x.shape[1] // 2, 3)(x[:, ::2])


def _squared(matrix: Tensor) -> Tensor:
    return matrix @ matrix + matrix.T


def a_bare_tensor_may_be_square(x: Float[Tensor, "n n"]) -> Float[Tensor, "n n"]:
    return _squared(x)  # shape: n n


def _masked_scores(k: Tensor, v: Tensor, mask: Bool[Tensor, "t t"]) -> Tensor:
    return ht.where(mask, k @ v.mT, -1e9)


def scores_may_be_square(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t t"]:
    t = x.shape[1]
    return _masked_scores(x, x, ht.tril(ht.ones((t, t))) > 0)


def _scaled(x: Tensor, scale: Tensor) -> Tensor:
    rows, columns = scale.shape
    return x * scale.reshape(rows, columns)


def an_inferred_axis_may_be_one(x: Float[Tensor, "n d"]) -> None:
    _scaled(x, x)
    _scaled(x, x[:, :1])


class Residual(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return x + self.layer(x)


def a_given_layer_may_be_square(x: Float[Tensor, "n d"]) -> None:
    Residual(nn.Linear(x.shape[1], x.shape[1]))(x)


class Head(nn.Module):
    def __init__(self, d: int, classes: int, project: bool) -> None:
        self.project = project
        self.out = nn.Linear(d, classes)

    def __call__(self, x: Tensor) -> Tensor:
        return self.out(x) if self.project else x


def a_path_that_is_not_taken_asks_nothing() -> None:
    y = Head(4, 3, project=False)(ht.ones((2, 7)))  # shape: 2 7
    assert y.shape == (2, 7)


def _squeezed(x: Tensor) -> Tensor:
    return x.squeeze()


def what_depends_on_a_value_is_worked_out_at_the_call() -> None:
    one = _squeezed(ht.ones((1, 4)))  # shape: 4
    two = _squeezed(ht.ones((2, 4)))  # shape: 2 4
    assert (one + two).shape == (2, 4)


def the_relative_shift_scrambles_nothing(x: Float[Tensor, "h q k"]) -> Float[Tensor, "h q k"]:
    h, q, k = x.shape
    padded = ht.concat([ht.zeros((h, q, 1)), x], axis=-1)
    return padded.reshape(h, k + 1, q)[:, 1:].reshape(h, q, k)


def skewing_scrambles_nothing(x: Float[Tensor, "h t t"]) -> Float[Tensor, "h t t"]:
    h, t, _ = x.shape
    return ht.pad(x, ((0, 0), (0, 0), (1, 0))).reshape(h, t + 1, t)[:, 1:]


def literal_sizes_are_mere_numbers() -> None:
    ht.arange(6).reshape(2, 3).reshape(3, 2)


def a_column_that_the_code_made_is_meant(a: Float[Tensor, " n"]) -> Float[Tensor, ""]:
    return ((a[:, None] - a) ** 2).mean()


def _from_windows(windows: Float[Tensor, "BnW N C"], ws: int, H: int, W: int) -> Tensor:
    x = windows.reshape(-1, H // ws, W // ws, ws, ws, windows.shape[-1])
    return x.transpose(0, 1, 3, 2, 4, 5).reshape(-1, H, W, windows.shape[-1])


def a_name_may_be_a_product_of_others() -> None:
    _from_windows(ht.ones((12, 4, 5)), 2, 4, 6)


def _flattened(x: Float[Tensor, "_ 3 4"]) -> Tensor:
    return x.reshape(x.shape[0], -1)  # shape: x.shape[0] 12


def an_unknown_size_equals_itself() -> None:
    _flattened(ht.ones((2, 3, 4)))
