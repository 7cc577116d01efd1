"""einops' own functions."""

import einops
from einops import rearrange, reduce, repeat
from jaxtyping import Float

from hesper_typed import Tensor


def rearranged(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    return rearrange(x, "b t d -> t b d")  # error: got "t b d" [shape]


def repeated(x: Float[Tensor, "t d"], b: int) -> Float[Tensor, "t b d"]:
    return repeat(x, "t d -> b t d", b=b)  # error: got "b t d" [shape]


def reduced(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b d"]:
    return reduce(x, "b t d -> b t", "mean")  # error: got "b t" [shape]


def contracted(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "k n"]:
    return einops.einsum(x, w, "n d, d k -> n k")  # error: got "n k" [shape]


def packed(x: Float[Tensor, "b t d"], token: Float[Tensor, "b d"]) -> Float[Tensor, "b t d"]:
    both, _ = einops.pack([token, x], "b * d")
    return both  # error: got "b t+1 d" [shape]


def unpacked(x: Float[Tensor, "b t d"], token: Float[Tensor, "b d"]) -> Float[Tensor, "b t d"]:
    both, shapes = einops.pack([token, x], "b * d")
    first, _ = einops.unpack(both, shapes, "b * d")
    return first  # error: got "b d" [shape]
