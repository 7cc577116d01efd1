"""A sparse mixture-of-experts layer with balance and z losses, in the style of Llama's code."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class MoEArgs:
    num_experts: int = 8
    top_k: int = 2
    balance_coef: float = 0.01
    z_coef: float = 0.001


@dataclass
class ModelArgs:
    moe: MoEArgs
    dim: int = 4096
    multiple_of: int = 256
    ffn_dim_multiplier: float | None = None
    norm_eps: float = 1e-5


class Routing(NamedTuple):
    logits: Float[Tensor, "tokens experts"]
    weights: Float[Tensor, "tokens k"]
    indices: Int[Tensor, "tokens k"]


class RMSNorm(nn.Module):
    def __init__(self, dim: int, eps: float = 1e-6):
        super().__init__()
        self.eps = eps
        self.weight = ht.ones(dim)

    def _norm(self, x):
        return x * ht.rsqrt((x**2).mean(-1, keepdims=True) + self.eps)

    def __call__(self, x: Float[Tensor, "... dim"]) -> Float[Tensor, "... dim"]:
        return self._norm(x.astype(ht.float32)).astype(x.dtype) * self.weight


class FeedForward(nn.Module):
    def __init__(self, dim: int, hidden_dim: int, multiple_of: int, multiplier: float | None):
        super().__init__()
        hidden_dim = int(2 * hidden_dim / 3)
        if multiplier is not None:
            hidden_dim = int(multiplier * hidden_dim)
        hidden_dim += -hidden_dim % multiple_of

        self.w1 = nn.Linear(dim, hidden_dim, bias=False)
        self.w2 = nn.Linear(hidden_dim, dim, bias=False)
        self.w3 = nn.Linear(dim, hidden_dim, bias=False)

    def __call__(self, x: Float[Tensor, "tokens dim"]) -> Float[Tensor, "tokens dim"]:
        return self.w2(nn.silu(self.w1(x)) * self.w3(x))


class Router(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.top_k = args.moe.top_k
        self.gate = nn.Linear(args.dim, args.moe.num_experts, bias=False)

    def __call__(self, x: Float[Tensor, "tokens dim"]) -> Routing:
        logits = self.gate(x).astype(ht.float32)
        weights, indices = ht.topk(nn.softmax(logits, axis=-1), self.top_k, axis=-1)
        weights = weights / weights.sum(axis=-1, keepdims=True)
        return Routing(logits, weights.astype(x.dtype), indices)


def load_balancing_loss(
    logits: Float[Tensor, "tokens experts"], indices: Int[Tensor, "tokens k"]
) -> Float[Tensor, ""]:
    _, num_experts = logits.shape
    assignments = nn.one_hot(indices, num_experts)  # (tokens, k, experts)
    load = assignments.mean(axis=(0, 1))
    importance = nn.softmax(logits, axis=-1).mean(axis=0)
    return num_experts * (load * importance).sum()


def router_z_loss(logits: Float[Tensor, "tokens experts"]) -> Float[Tensor, ""]:
    return ht.square(ht.logsumexp(logits, axis=-1)).mean()


class MoE(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.args = args
        self.dim = args.dim
        self.ffn_norm = RMSNorm(args.dim, eps=args.norm_eps)
        self.router = Router(args)
        self.shared_expert = FeedForward(args.dim, 2 * args.dim, args.multiple_of, None)
        self.experts = [
            FeedForward(args.dim, 4 * args.dim, args.multiple_of, args.ffn_dim_multiplier)
            for _ in range(args.moe.num_experts)
        ]

    def __call__(
        self, x: Float[Tensor, "bsz seqlen dim"]
    ) -> tuple[Float[Tensor, "bsz seqlen dim"], dict[str, Float[Tensor, ""]]]:
        bsz, seqlen, _ = x.shape
        h = self.ffn_norm(x).reshape(-1, self.dim)
        routing = self.router(h)

        out = ht.zeros_like(h)
        for i, expert in enumerate(self.experts):
            token_idx, slot = ht.nonzero(routing.indices == i)
            if token_idx.shape[0] == 0:
                continue
            routed = expert(h[token_idx]) * routing.weights[token_idx, slot, None]
            out = ht.index_add(out, token_idx, routed)
        out += self.shared_expert(h)

        aux = {
            "balance": self.args.moe.balance_coef
            * load_balancing_loss(routing.logits, routing.indices),
            "z": self.args.moe.z_coef * router_z_loss(routing.logits),
        }
        return x + out.reshape(bsz, seqlen, -1), aux


def loss_fn(
    model: MoE, x: Float[Tensor, "bsz seqlen dim"], target: Float[Tensor, "bsz seqlen dim"]
) -> tuple[Float[Tensor, ""], dict[str, Tensor]]:
    y, aux = model(x)
    return nn.mse_loss(y, target) + sum(aux.values()), aux


def main():
    ht.random.seed(1)
    args = ModelArgs(MoEArgs(num_experts=5, top_k=2), dim=14, multiple_of=4, ffn_dim_multiplier=1.3)
    model = MoE(args)
    x = ht.random.normal((3, 11, args.dim))
    target = ht.roll(x, 1, axis=-1)
    optimizer = ht.optim.AdamW(3e-3, betas=(0.9, 0.95))
    for step in range(3):
        (loss, aux), grads = ht.value_and_grad(loss_fn, has_aux=True)(model, x, target)
        optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))
        print(step, loss.item(), {name: value.item() for name, value in aux.items()})
    assert abs(grads["router.gate.weight"]).max().item() > 0


if __name__ == "__main__":
    main()
