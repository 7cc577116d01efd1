"""Each kind of evidence that two sizes differ, and what a call asks of its arguments."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn
from typecheck_cases.must_pass.checker.inference import Attention


def _split_heads(x: Tensor, heads: int) -> Tensor:
    b, t, d = x.shape
    return x.reshape(b, t, heads, d // heads).swapaxes(1, 2)


class Scores(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        self.heads = heads
        self.q, self.k = nn.Linear(dim, dim), nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Tensor:
        q, k = _split_heads(self.q(x), self.heads), _split_heads(self.k(x), self.heads)
        return q @ k  # error: C//heads and T differ [shape]


def a_helper_hides_no_forgotten_transpose() -> None:
    Scores(12, 3)(ht.ones((2, 5, 12)))


class Gated(nn.Module):
    def __init__(self, d: int, hidden: int | None = None) -> None:
        hidden = hidden or 4 * d
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(2 * hidden, d)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return self.down(self.up(x))  # error: 2*hidden, not hidden [shape]


def a_chosen_width_is_not_its_double() -> None:
    Gated(3)(ht.ones((2, 3)))


def a_call_is_held_to_what_the_body_assumed() -> None:
    # error: line 20 of inference.py, in Attention: ... 12, not 10 [shape]
    Attention(12, 3)(ht.ones((2, 5, 10)))


def _pooled(x: Tensor) -> Tensor:
    return x.mean(axis=1)


def a_bare_result_keeps_its_names(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t"]:
    return _pooled(x)  # error: expected "b t", got "b d" [shape]


class Centre(nn.Module):
    def __init__(self, dim: int) -> None:
        self.embed = nn.Linear(3, dim)

    def __call__(self, points: Tensor) -> Tensor:
        _, _, _ = points.shape
        x = self.embed(points)
        return x - x.mean(axis=-1)  # error: cannot broadcast [shape]


def forgotten_keepdims_without_shape_strings() -> None:
    Centre(4)(ht.ones((2, 5, 3)))


def _differences(x: Tensor) -> Tensor:
    _, _ = x.shape
    return x[:, 1:] - x  # error: cannot broadcast [shape]


def an_axis_is_not_one_longer_than_itself() -> None:
    _differences(ht.ones((2, 5)))


class Adapter(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        self.down = ht.ones((rank, base.in_features))

    def __call__(self, x: Float[Tensor, "n in_features"]) -> Tensor:
        return x @ self.down.T @ self.down.T  # error: inner sizes [shape]


def the_two_sides_of_a_weight_differ() -> None:
    Adapter(nn.Linear(6, 4), 2)(ht.ones((3, 6)))


class Heads(nn.Module):
    def __init__(self, d_model: int = 64, heads: int = 4, d_head: int = 8) -> None:
        self.value = nn.Linear(d_model, heads * d_head)

    def __call__(self, x: Float[Tensor, "n d_model"]) -> Float[Tensor, "n d_model"]:
        return x + self.value(x)  # error: cannot broadcast [shape]


def the_defaults_have_to_work() -> None:
    Heads()(ht.ones((3, 64)))


def a_token_in_front_is_no_skew(x: Float[Tensor, "b n d"]) -> Tensor:
    b, n, d = x.shape
    tokens = ht.concat([ht.zeros((b, 1, d)), x], axis=1)
    return tokens.reshape(b, d, n + 1)  # error: scrambles [shape-order]


def inferred_axes_have_an_order(x: Float[Tensor, "b t 12"]) -> None:
    _merged(_split_heads(x, 2))


def _merged(y: Tensor) -> Tensor:
    b, heads, t, e = y.shape
    return y.reshape(b, t, heads * e)  # error: scrambles [shape-order]


def transposed_literals_have_an_order() -> Tensor:
    return ht.ones((5, 2, 4)).swapaxes(0, 1).reshape(5, 8)  # error: scrambles [shape-order]


def folds_have_an_order(x: Float[Tensor, "b h t"], y: Float[Tensor, "h b t"]) -> Tensor:
    t = x.shape[2]
    return x.reshape(-1, t) + y.reshape(-1, t)  # error: folded as (b h) ... (h b) [shape-order]


def a_head_of_width_one(x: Float[Tensor, "n d"], target: Float[Tensor, " n"]) -> Tensor:
    prediction = nn.Linear(x.shape[1], 1)(x)
    return ((prediction - target) ** 2).mean()  # error: the column "n 1" [shape-column]
