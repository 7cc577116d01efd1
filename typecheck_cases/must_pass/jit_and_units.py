from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@ht.jit
def _gram(x: Float[Tensor, "n d"]) -> Float[Tensor, "n n"]:
    return x @ x.T


class Projection(nn.Module):
    def __init__(self, d: int) -> None:
        self.linear = nn.Linear(d, 3)

    @ht.jit
    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b 3"]:
        return self.linear(x)


def main() -> None:
    gram = _gram(ht.ones((2, 5)))  # shape: 2 2
    projected = Projection(2)(gram)  # shape: 2 3
    again = ht.jit(Projection(3))(projected)  # shape: 2 3
    desc = ht.TensorDesc((2, 5), ht.float32)
    moved: ht.Bytes = desc.elements * desc.itemsize + ht.trace(_gram, desc).bytes
    work = sum(kernel.flops for kernel in ht.trace(_gram, again).kernels)
    assert moved > 0 and work / moved > 0
