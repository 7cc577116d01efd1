"""A mixture density network with raw weights, einsums and hooks, as in TransformerLens."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class MDNConfig:
    d_in: int
    d_out: int
    d_model: int
    n_components: int
    d_mlp: int = -1
    n_layers: int = 2
    init_range: float = 0.2

    def __post_init__(self) -> None:
        if self.d_mlp == -1:
            self.d_mlp = 4 * self.d_model


class HookPoint(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hooks: list[Callable[[Tensor], None]] = []

    def __call__(self, x: Tensor) -> Tensor:
        for hook in self.hooks:
            hook(x)
        return x


class MLP(nn.Module):
    def __init__(self, cfg: MDNConfig):
        super().__init__()
        self.cfg = cfg
        self.W_in = ht.random.normal((self.cfg.d_model, self.cfg.d_mlp), std=cfg.init_range)
        self.b_in = ht.zeros(self.cfg.d_mlp)
        self.W_out = ht.random.normal((self.cfg.d_mlp, self.cfg.d_model), std=cfg.init_range)
        self.hook_post = HookPoint()  # [batch, d_mlp]

    def __call__(self, resid: Float[Tensor, "batch d_model"]) -> Float[Tensor, "batch d_model"]:
        post = self.hook_post(nn.gelu(resid @ self.W_in + self.b_in))
        return post @ self.W_out


class HookedMDN(nn.Module):
    def __init__(self, cfg: MDNConfig | dict):
        super().__init__()
        if isinstance(cfg, dict):
            cfg = MDNConfig(**cfg)
        self.cfg = cfg
        self.W_E: Float[Tensor, "d_in d_model"] = ht.random.normal((cfg.d_in, cfg.d_model))
        self.blocks = [MLP(self.cfg) for _ in range(self.cfg.n_layers)]
        self.W_pi: Float[Tensor, "d_model n_components"] = ht.zeros((cfg.d_model, cfg.n_components))
        shape = (cfg.n_components, cfg.d_model, cfg.d_out)
        self.W_mu = ht.random.normal(shape, std=cfg.init_range)
        self.W_sigma = ht.zeros(shape)

    @property
    def W_in(self) -> Float[Tensor, "n_layers d_model d_mlp"]:
        return ht.stack([block.W_in for block in self.blocks], axis=0)

    def __call__(
        self, x: Float[Tensor, "batch d_in"]
    ) -> tuple[
        Float[Tensor, "batch component"],
        Float[Tensor, "batch component d_out"],
        Float[Tensor, "batch component d_out"],
    ]:
        resid = x @ self.W_E
        for block in self.blocks:
            resid = resid + block(nn.layer_norm(resid))
        log_pi = nn.log_softmax(resid @ self.W_pi, axis=-1)
        mu = ht.einsum("bm,kmo->bko", resid, self.W_mu)
        sigma = nn.softplus(ht.einsum("bm,kmo->bko", resid, self.W_sigma)) + 1e-3
        return log_pi, mu, sigma

    def loss_fn(
        self,
        x: Float[Tensor, "batch d_in"],
        y: Float[Tensor, "batch d_out"],
        per_example: bool = False,
    ) -> Float[Tensor, ""] | Float[Tensor, "batch"]:
        log_pi, mu, sigma = self(x)
        z = (ht.rearrange(y, "batch d_out -> batch 1 d_out") - mu) / sigma
        log_probs = (-0.5 * z**2 - ht.log(sigma) - 0.5 * math.log(2 * math.pi)).sum(-1)
        nll = -ht.logsumexp(log_pi + log_probs, axis=-1)
        return nll if per_example else nll.mean()

    def sample(
        self, x: Float[Tensor, "batch d_in"], n_samples: int
    ) -> Float[Tensor, "n_samples batch d_out"]:
        log_pi, mu, sigma = self(x)
        logits = ht.broadcast_to(log_pi, (n_samples, *log_pi.shape))
        component: Int[Tensor, "n_samples batch"] = ht.random.categorical(logits)
        batch_index = ht.arange(x.shape[0])
        loc, scale = mu[batch_index, component], sigma[batch_index, component]
        return loc + scale * ht.random.normal(loc.shape)


def main() -> None:
    ht.random.seed(0)
    model = HookedMDN({"d_in": 3, "d_out": 2, "d_model": 11, "n_components": 5, "n_layers": 4})
    y = ht.random.uniform((23, 2), -1.0, 1.0)
    x = ht.concat([y**2, y.prod(axis=-1, keepdims=True)], axis=-1)

    optimizer = ht.optim.AdamW(3e-3)
    initial = model.loss_fn(x, y).item()
    for _ in range(6):
        optimizer.step(model, ht.grad(HookedMDN.loss_fn)(model, x, y))
    assert model.loss_fn(x, y, per_example=True).mean().item() < initial

    cache: list[Float[Tensor, "batch d_mlp"]] = []
    model.blocks[0].hook_post.hooks.append(cache.append)
    assert model.sample(x, n_samples=7).shape == (7, 23, 2)
    top_neuron = cache[0].mean(0).argmax()
    print("Top neuron reads", model.W_in[0, :, top_neuron].shape)


if __name__ == "__main__":
    main()
