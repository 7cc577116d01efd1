"""Noise of the default dtype is added to half-precision latents."""

from jaxtyping import Float16

import hesper_typed as ht
from hesper_typed import Tensor


def add_noise(latents: Float16[Tensor, "b c n"], sigma: float) -> Float16[Tensor, "b c n"]:
    noise = ht.random.normal(latents.shape)
    # error: add: cannot mix float16 "b c n" with float32 "b c n" [dtype]
    return latents + sigma * noise


def main() -> None:
    latents = ht.zeros((2, 3, 5), dtype=ht.float16)
    print(add_noise(latents, 0.5).dtype)


if __name__ == "__main__":
    main()
