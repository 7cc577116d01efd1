"""A Mamba language model with a sequential scan and a recurrent step, written with einops."""

from __future__ import annotations

import math
from dataclasses import dataclass

from einops.array_api import rearrange, repeat
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class ModelArgs:
    d_model: int
    n_layer: int
    vocab_size: int
    d_state: int = 16
    expand: int = 2
    dt_rank: int | None = None
    d_conv: int = 4
    pad_vocab_size_multiple: int = 8

    def __post_init__(self):
        self.d_inner = int(self.expand * self.d_model)
        if self.dt_rank is None:
            self.dt_rank = math.ceil(self.d_model / 4)
        self.vocab_size += -self.vocab_size % self.pad_vocab_size_multiple


def selective_scan(
    u: Float[Tensor, "b l d_in"],
    delta: Float[Tensor, "b l d_in"],
    A: Float[Tensor, "d_in n"],
    B: Float[Tensor, "b l n"],
    C: Float[Tensor, "b l n"],
    D: Float[Tensor, " d_in"],
) -> Float[Tensor, "b l d_in"]:
    (b, seqlen, d_in) = u.shape
    n = A.shape[1]
    deltaA = ht.exp(ht.einsum("bld,dn->bldn", delta, A))
    deltaB_u = ht.einsum("bld,bln,bld->bldn", delta, B, u)
    x = ht.zeros((b, d_in, n), dtype=deltaA.dtype)
    ys = []
    for i in range(seqlen):
        x = deltaA[:, i] * x + deltaB_u[:, i]
        ys.append(ht.einsum("bdn,bn->bd", x, C[:, i, :]))
    return ht.stack(ys, axis=1) + u * D


class MambaBlock(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.args = args
        self.in_proj = nn.Linear(args.d_model, args.d_inner * 2, bias=False)
        self.conv1d = nn.Conv1d(
            in_channels=args.d_inner,
            out_channels=args.d_inner,
            kernel_size=args.d_conv,
            groups=args.d_inner,
            padding=args.d_conv - 1,
        )
        self.x_proj = nn.Linear(args.d_inner, args.dt_rank + args.d_state * 2, bias=False)
        self.dt_proj = nn.Linear(args.dt_rank, args.d_inner)
        A = repeat(ht.arange(1, args.d_state + 1, dtype=ht.float32), "n -> d n", d=args.d_inner)
        self.A_log = ht.log(A)
        self.D = ht.ones(args.d_inner)
        self.out_proj = nn.Linear(args.d_inner, args.d_model, bias=False)

    def select(self, x):
        rank, n = self.args.dt_rank, self.A_log.shape[-1]
        delta, B, C = ht.split(self.x_proj(x), [rank, rank + n], axis=-1)
        return nn.softplus(self.dt_proj(delta)), B, C

    def __call__(self, x: Float[Tensor, "b l d"]) -> Float[Tensor, "b l d"]:
        seqlen = x.shape[1]
        x, res = ht.split(self.in_proj(x), [self.args.d_inner], axis=-1)
        x = rearrange(x, "b l d_in -> b d_in l")
        x = self.conv1d(x)[:, :, :seqlen]
        x = nn.silu(rearrange(x, "b d_in l -> b l d_in"))
        delta, B, C = self.select(x)
        y = selective_scan(x, delta, -ht.exp(self.A_log), B, C, self.D)
        return self.out_proj(y * nn.silu(res))

    def allocate_inference_cache(self, batch_size: int):
        conv_state = ht.zeros((batch_size, self.args.d_inner, self.args.d_conv))
        return conv_state, ht.zeros((batch_size, *self.A_log.shape))

    def step(
        self,
        hidden: Float[Tensor, "b 1 d"],
        conv_state: Float[Tensor, "b d_in w"],
        ssm_state: Float[Tensor, "b d_in n"],
    ) -> tuple[Float[Tensor, "b 1 d"], Float[Tensor, "b d_in w"], Float[Tensor, "b d_in n"]]:
        x, z = ht.split(self.in_proj(hidden.squeeze(1)), 2, axis=-1)
        conv_state = ht.roll(conv_state, -1, axis=-1)
        conv_state[:, :, -1] = x
        x = ht.sum(conv_state * rearrange(self.conv1d.weight, "d 1 w -> d w"), axis=-1)
        if self.conv1d.bias is not None:
            x = x + self.conv1d.bias
        x = nn.silu(x)
        dt, B, C = self.select(x)
        dA = ht.exp(dt[..., None] * -ht.exp(self.A_log))
        ssm_state = ssm_state * dA + rearrange(x * dt, "b d -> b d 1") * B[:, None]
        y = (ssm_state @ C[..., None]).squeeze(-1) + self.D * x
        return self.out_proj(y * nn.silu(z))[:, None], conv_state, ssm_state


class Mamba(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.embedding = nn.Embedding(args.vocab_size, args.d_model)
        self.layers = [(nn.RMSNorm(args.d_model), MambaBlock(args)) for _ in range(args.n_layer)]
        self.norm_f = nn.RMSNorm(args.d_model)

    def __call__(self, input_ids: Int[Tensor, "b l"]) -> Float[Tensor, "b l vocab"]:
        x = self.embedding(input_ids)
        for norm, mixer in self.layers:
            x = mixer(norm(x)) + x
        return self.norm_f(x) @ self.embedding.weight.T


def main():
    args = ModelArgs(d_model=11, n_layer=2, vocab_size=29, d_state=5)
    print(Mamba(args)(ht.random.randint(0, 29, (6, 7))).numpy().shape)

    block = MambaBlock(args)
    x = ht.random.normal((2, 9, args.d_model))
    cache = block.allocate_inference_cache(len(x))
    outputs = []
    for t in range(x.shape[1]):
        y, *cache = block.step(x[:, t : t + 1], *cache)
        outputs.append(y)
    assert ht.allclose(ht.concat(outputs, axis=1), block(x), atol=1e-4)


if __name__ == "__main__":
    main()
