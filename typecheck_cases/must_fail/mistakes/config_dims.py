"""The down projection reads the wrong config field."""

from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Config:
    d_model: int
    d_ff: int


class FeedForward(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.up = nn.Linear(cfg.d_model, cfg.d_ff)
        self.down = nn.Linear(cfg.d_model, cfg.d_model)

    def __call__(self, x: Float[Tensor, "b t d_model"]) -> Float[Tensor, "b t d_model"]:
        # error: Linear.in_features is d_model, not d_ff [shape]
        return self.down(nn.gelu(self.up(x)))


def main() -> None:
    block = FeedForward(Config(d_model=4, d_ff=10))
    print(block(ht.random.normal((2, 3, 4))).shape)


if __name__ == "__main__":
    main()
