"""Adds noise to half-precision latents."""

from jaxtyping import Float16

import hesper_typed as ht
from hesper_typed import Tensor


def add_noise(latents: Float16[Tensor, "b c n"], sigma: float) -> Float16[Tensor, "b c n"]:
    noise = ht.random.normal(latents.shape, dtype=latents.dtype)
    return latents + sigma * noise


def main() -> None:
    latents = ht.zeros((2, 3, 5), dtype=ht.float16)
    print(add_noise(latents, 0.5).dtype)


if __name__ == "__main__":
    main()
