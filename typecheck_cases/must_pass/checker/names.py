"""What the names in a shape string stand for."""

import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Optional, TypeAlias, cast

import jaxtyping as jt
import numpy as np
from jaxtyping import Float, Float16, Float32, Int, Shaped
from jaxtyping import Float as F

import hesper_typed as ht
from hesper_typed import Tensor, nn

Image = Float[Tensor, "3 h w"]
Pair: TypeAlias = tuple[Image, Image]
Images = Float[Image, "b"]
WIDTH = 8
SIDES = (WIDTH, WIDTH // 2)


def _halves(half: Float[Tensor, "e//2"], whole: Float[Tensor, " e"]) -> Float[Tensor, " e"]:
    return whole + ht.concat([half, half])


def whatever_the_order_of_parameters(x: Float[Tensor, " n"]) -> None:
    assert len(x) % 2 == 0
    y = _halves(x[::2], x)  # shape: n
    assert y.ndim == 1


def _table(n: int, columns: int = 3) -> Float[Tensor, "n {columns}"]:
    return ht.zeros((n, columns))


def integers_and_their_defaults(x: Float[Tensor, "b d"]) -> Tensor:
    ht.eval(_table(columns=len(x), n=2))
    return _table(x.shape[1] + 1)  # shape: d+1 3


def _positive(x: Float[Tensor, " n"]) -> Float[Tensor, " kept"]:
    return x[x > 0]


def an_unbound_name_is_any_size(x: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    kept: Float[Tensor, " anything"] = _positive(x)  # shape: kept
    return kept + x


def _add(a: Float[Tensor, "#n d"], b: Float[Tensor, "#n d"]) -> Float[Tensor, "n d"]:
    return a + b


def a_marked_axis_may_be_one(x: Float[Tensor, "rows=r d"]) -> Tensor:
    return _add(x[:1], x)  # shape: r d


def anonymous_axes(x: Shaped[Tensor, "... _ d"]) -> Tensor:
    return x.sum(axis=-2)  # shape: ... d


def aliases(pair: Pair, more: Images) -> Tensor:
    return ht.concat([ht.stack(pair), more])  # shape: b+2 3 h w


def other_spellings(
    a: F[Tensor, "n d"],
    b: jt.Float32[ht.Tensor, "d 2"],
    c: "Float[Tensor, 'n']",
    mask: Optional[jt.Bool[Tensor, "n"]] = None,  # noqa: UP045
) -> typing.Tuple[Float[Tensor, "n 2"], Float[Tensor, ""]]:  # noqa: UP006
    return a @ b, (c if mask is None else c * mask).sum()  # shape: ("n 2", "")


def constants() -> Tensor:
    return ht.zeros((*SIDES, WIDTH * 2))  # shape: float32 8 4 16


def even_division(x: Float[Tensor, "b h d"], heads: int) -> Float[Tensor, "b h//2 d"]:
    b, h, d = x.shape
    assert d % heads == 0 and h % 2 == 0
    y = x.reshape(b, h, heads, d // heads).reshape(b, h, heads * (d // heads))
    return y[:, : (h - 1) // 2 + 1] + y[:, : (h + 1) // 2]


def a_window(x: Float[Tensor, " n"], t: int) -> Float[Tensor, " t"]:
    start = int(x[0].item()) - 1
    assert start + t <= len(x)
    return x[start : start + t]  # shape: t


def scalar_factors(x: Float16[Tensor, "b d"]) -> Float16[Tensor, "b d"]:
    d = x.shape[-1]
    scale = d**-0.5
    y = x * float(np.sqrt(d)) / (d / 2) * 2**3  # shape: float16 b d
    return scale * y  # shape: float16 b d


def a_dtype_is_followed(x: Float16[Tensor, " n"]) -> Float16[Tensor, " n"]:
    return x + ht.ones(x.shape, dtype=x.dtype)  # shape: float16 n


def items_by_dtype(labels: Int[Tensor, " n"], x: Float32[Tensor, " n"]) -> float:
    return x[0].item() + labels[0].item()


def _twice(
    f: Callable[[Float[Tensor, "n d"]], Float[Tensor, "n d"]], x: Float[Tensor, "b 4"]
) -> Tensor:
    f(x.T)  # shape: 4 b
    return f(f(x))  # shape: b 4


def callables_bind_afresh(x: Float[Tensor, "b 4"]) -> None:
    _twice(nn.relu, x)
    _twice(lambda y: y * 2, x)


def _classify(head: Annotated[nn.Linear, "d 10"], x: Float[Tensor, "b d"]) -> Float[Tensor, "b 10"]:
    return head(x)  # shape: b 10


def _apply(layer: nn.Linear, x: Float[Tensor, "b d"]) -> Tensor:
    return layer(x)  # shape: b layer.out_features


def sized_layers(x: Float[Tensor, "b e"]) -> None:
    head = nn.Linear(x.shape[1], 10)
    _classify(head, x)  # shape: b 10
    _apply(head, x)


def data_from_outside() -> Tensor:
    images = ht.asarray(np.rot90(np.zeros((784, 5)))).expect("n 784")  # shape: n 784
    labels = ht.asarray(np.hanning(5)).expect("n")
    return images * labels[:, None]  # shape: n 784


def a_cast_is_believed() -> Tensor:
    x: object = ht.ones((2, 3))
    return cast(Float[Tensor, "2 3"], x)  # shape: 2 3


def generators(x: Float[Tensor, "n d"]) -> Iterator[Float[Tensor, " d"]]:
    yield x[0]
    yield from x


def inner_functions(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "n k"]:
    def project(rows: Float[Tensor, "m d"]) -> Float[Tensor, "m k"]:
        return rows @ w

    project(x[1:])  # shape: n-1 k
    return project(x)


def _one_or_many(x: Float[Tensor, " d"] | Float[Tensor, "n d"]) -> Tensor:
    return x * 2


def unions(x: Float[Tensor, "n d"]) -> None:
    _one_or_many(x)
    _one_or_many(x[0])


def a_parameter_may_be_rebound(x: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
    x = x.sum(axis=1)
    return x
