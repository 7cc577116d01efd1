"""Half-precision weights meet full-precision activations without a cast."""

from jaxtyping import Float16, Float32

import hesper_typed as ht
from hesper_typed import Tensor


def project(x: Float32[Tensor, "n d"], w: Float16[Tensor, "d k"]) -> Float32[Tensor, "n k"]:
    return x @ w  # error: matmul: cannot mix float32 "n d" with float16 "d k" [dtype]


def main() -> None:
    w = ht.random.normal((3, 5), dtype=ht.float16)
    print(project(ht.random.normal((2, 3)), w).dtype)


if __name__ == "__main__":
    main()
