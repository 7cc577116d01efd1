"""A selective state-space block, run over a whole sequence and one step at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Args:
    d_model: int
    d_state: int = 5
    d_conv: int = 3
    expand: int = 2
    d_inner: int = field(init=False)
    dt_rank: int = field(init=False)

    def __post_init__(self) -> None:
        self.d_inner = self.expand * self.d_model
        self.dt_rank = math.ceil(self.d_model / 4)


def selective_scan(
    u: Float[Tensor, "b l d"],
    delta: Float[Tensor, "b l d"],
    A: Float[Tensor, "d n"],
    B: Float[Tensor, "b l n"],
    C: Float[Tensor, "b l n"],
    D: Float[Tensor, " d"],
) -> Float[Tensor, "b l d"]:
    (b, length, d), n = u.shape, A.shape[1]
    decay = ht.exp(ht.einsum("bld,dn->bldn", delta, A))
    drive = ht.einsum("bld,bln,bld->bldn", delta, B, u)
    state = ht.zeros((b, d, n))
    ys = []
    for i in range(length):
        state = decay[:, i] * state + drive[:, i]
        ys.append(ht.einsum("bdn,bn->bd", state, C[:, i, :]))
    return ht.stack(ys, axis=1) + u * D


class Mamba(nn.Module):
    def __init__(self, args: Args) -> None:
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
        rates = ht.arange(1, args.d_state + 1, dtype=ht.float32)
        self.A_log = ht.log(ht.tile(rates, (args.d_inner, 1)))
        self.D = ht.ones((args.d_inner,))
        self.out_proj = nn.Linear(args.d_inner, args.d_model, bias=False)

    def select(
        self, x: Float[Tensor, "*batch d_inner"]
    ) -> tuple[
        Float[Tensor, "*batch d_inner"],
        Float[Tensor, "*batch d_state"],
        Float[Tensor, "*batch d_state"],
    ]:
        rank, n = self.args.dt_rank, self.args.d_state
        delta, B, C = ht.split(self.x_proj(x), [rank, rank + n], axis=-1)
        return nn.softplus(self.dt_proj(delta)), B, C

    def __call__(self, x: Float[Tensor, "b l d_model"]) -> Float[Tensor, "b l d_model"]:
        length = x.shape[1]
        x, gate = ht.split(self.in_proj(x), 2, axis=-1)
        x = ht.rearrange(x, "b l d -> b d l")
        x = self.conv1d(x)[:, :, :length]
        x = nn.silu(ht.rearrange(x, "b d l -> b l d"))
        delta, B, C = self.select(x)
        y = selective_scan(x, delta, -ht.exp(self.A_log), B, C, self.D)
        return self.out_proj(y * nn.silu(gate))

    def step(
        self,
        token: Float[Tensor, "b d_model"],
        window: Float[Tensor, "b d_inner d_conv"],
        state: Float[Tensor, "b d_inner d_state"],
    ) -> tuple[
        Float[Tensor, "b d_model"],
        Float[Tensor, "b d_inner d_conv"],
        Float[Tensor, "b d_inner d_state"],
    ]:
        x, gate = ht.split(self.in_proj(token), 2, axis=-1)
        window = ht.concat([window[:, :, 1:], x[:, :, None]], axis=-1)
        x = (window * self.conv1d.weight.squeeze(1)).sum(axis=-1)
        if self.conv1d.bias is not None:
            x += self.conv1d.bias
        x = nn.silu(x)
        delta, B, C = self.select(x)
        state = state * ht.exp(-delta[..., None] * ht.exp(self.A_log))
        state += (delta * x)[..., None] * B[:, None]
        y = (state @ C[..., None]).squeeze(-1) + self.D * x
        return self.out_proj(y * nn.silu(gate)), window, state


def main() -> None:
    args = Args(d_model=6)
    block = Mamba(args)
    x = ht.random.normal((2, 4, 6))
    window, state = ht.zeros((2, 12, 3)), ht.zeros((2, args.d_inner, args.d_state))
    whole = block(x)
    for i, token in enumerate(x.swapaxes(0, 1)):
        y, window, state = block.step(token, window, state)
        assert ht.allclose(y, whole[:, i], atol=1e-5)


if __name__ == "__main__":
    main()
