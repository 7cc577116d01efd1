"""A mixture of experts, routed sparsely with a loop and densely with stacked weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

ACTIVATIONS: Final[dict[str, Callable[[Tensor], Tensor]]] = {"silu": nn.silu, "gelu": nn.gelu}


@dataclass(frozen=True)
class Routing:
    experts: int = 4
    top_k: int = 2


@dataclass(frozen=True)
class Config:
    d: int
    hidden: int
    routing: Routing = Routing()
    activation: str = "silu"


class Expert(nn.Module):
    def __init__(self, config: Config) -> None:
        self.up = nn.Linear(config.d, config.hidden, bias=False)
        self.down = nn.Linear(config.hidden, config.d, bias=False)
        self.act = ACTIVATIONS[config.activation]

    def __call__(self, x: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens d"]:
        return self.down(self.act(self.up(x)))


def balance_loss(
    probabilities: Float[Tensor, "n experts"], chosen: Int[Tensor, "n k"]
) -> Float[Tensor, ""]:
    experts = probabilities.shape[-1]
    load = nn.one_hot(chosen, experts).sum(axis=1).mean(axis=0)
    return experts * (load @ probabilities.mean(axis=0))


class Mixture(nn.Module):
    def __init__(self, config: Config) -> None:
        self.top_k = config.routing.top_k
        self.gate = nn.Linear(config.d, config.routing.experts, bias=False)
        self.experts = [Expert(config) for _ in range(config.routing.experts)]
        self.shared = Expert(replace(config, hidden=2 * config.hidden))
        self.last_loss: Tensor | None = None

    def route(
        self, x: Float[Tensor, "n d"]
    ) -> tuple[Float[Tensor, "n {self.top_k}"], Int[Tensor, "n {self.top_k}"]]:
        probabilities = nn.softmax(self.gate(x))
        weights, chosen = ht.topk(probabilities, self.top_k)
        self.last_loss = balance_loss(probabilities, chosen)
        weights /= weights.sum(axis=-1, keepdims=True)
        return weights, chosen

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        shape = x.shape
        x = x.reshape(-1, shape[-1])
        weights, chosen = self.route(x)
        y = self.shared(x)
        for index, expert in enumerate(self.experts):
            rows, slots = ht.nonzero(chosen == index)
            if rows.size == 0:
                continue
            y[rows] += weights[rows, slots, None] * expert(x[rows])
        return y.reshape(*shape)

    def dense(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        tokens = x.flatten(0, 1)
        weights, chosen = self.route(tokens)
        up = ht.stack([expert.up.weight for expert in self.experts])
        down = ht.stack([expert.down.weight for expert in self.experts])
        hidden = nn.silu(ht.einsum("nd,nkhd->nkh", tokens, up[chosen]))
        outputs = ht.einsum("nkh,nkdh->nkd", hidden, down[chosen])
        mixed = (outputs * ht.expand_dims(weights, axis=-1)).sum(axis=1)
        return mixed.reshape(x.shape) + self.shared(x)


def main() -> None:
    layer = Mixture(Config(d=6, hidden=10))
    x = ht.random.normal((3, 5, 6))
    assert ht.allclose(layer(x), layer.dense(x), atol=1e-5)


if __name__ == "__main__":
    main()
