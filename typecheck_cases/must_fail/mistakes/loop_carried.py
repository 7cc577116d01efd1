"""The cell's output is not the width of the state that it feeds back."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Recurrent(nn.Module):
    def __init__(self, d: int, hidden: int) -> None:
        self.hidden = hidden
        self.cell = nn.Linear(d + hidden, d)

    def __call__(self, xs: Float[Tensor, "b t d"]) -> Float[Tensor, "b hidden"]:
        state: Float[Tensor, "b hidden"] = ht.zeros((xs.shape[0], self.hidden))
        for step in range(xs.shape[1]):
            joined = ht.concat([xs[:, step], state], axis=1)
            # error: d is not hidden (Recurrent.hidden) [shape]
            state = ht.tanh(self.cell(joined))
        return state


def main() -> None:
    print(Recurrent(3, 5)(ht.random.normal((2, 4, 3))).shape)


if __name__ == "__main__":
    main()
