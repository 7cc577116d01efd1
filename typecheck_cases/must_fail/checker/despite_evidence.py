"""A helper's check, or a layer's class, settles the sizes that it is about and no others."""

from jaxtyping import Float

from hesper_typed import Tensor, nn


def _check_widths(a: Tensor, b: Tensor) -> None:
    assert a.ndim == 2 and a.shape[-1] == b.shape[-1]


def another_axis(x: Float[Tensor, "n d"], y: Float[Tensor, "m d"]) -> Tensor:
    _check_widths(x, y)
    return x + y  # error: [shape]


def before_the_check(x: Float[Tensor, "n d"], y: Float[Tensor, "n e"]) -> Tensor:
    total = x + y  # error: [shape]
    _check_widths(x, y)
    return total


def the_wrong_branch(x: Float[Tensor, "b c_in"], c_in: int, c_out: int) -> Tensor:
    skip = nn.Identity() if c_in == c_out else nn.Linear(c_in, c_out)
    if isinstance(skip, nn.Identity):
        return x
    return x + skip(x)  # error: [shape]
