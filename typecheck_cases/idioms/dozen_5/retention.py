"""A RetNet block in parallel and recurrent forms, written with einops patterns."""

from einops.array_api import rearrange, repeat
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, einsum, nn

# helpers


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def FeedForward(dim, mult=4):
    dim_inner = int(dim * mult)
    return nn.Sequential(
        nn.RMSNorm(dim), nn.Linear(dim, dim_inner), nn.gelu, nn.Linear(dim_inner, dim)
    )


# rotary positions


def rotate_half(x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
    x = rearrange(x, "... (d r) -> ... d r", r=2)
    x1, x2 = ht.unstack(x, axis=-1)
    return rearrange(ht.stack((-x2, x1), axis=-1), "... d r -> ... (d r)")


def apply_rotary(t: Float[Tensor, "b h n d"], offset=0) -> Float[Tensor, "b h n d"]:
    *_, seq_len, dim = t.shape
    seq = ht.arange(seq_len, dtype=t.dtype) + offset
    freqs = einsum("i, j -> i j", seq, 10000 ** -ht.linspace(0, 1, dim // 2))
    freqs = repeat(freqs, "n d -> n (d r)", r=2)
    return t * ht.cos(freqs) + rotate_half(t) * ht.sin(freqs)


# retention


class Retention(nn.Module):
    def __init__(self, dim, *, heads=8, dim_head=64, dim_value=None):
        super().__init__()
        dim_value = default(dim_value, dim_head * 2)
        self.heads = heads
        self.scale = dim_head**-0.5

        self.norm = nn.RMSNorm(dim)
        self.to_qk = nn.Linear(dim, dim_head * heads * 2, bias=False)
        self.to_v = nn.Linear(dim, dim_value * heads, bias=False)
        self.to_gates = nn.Sequential(nn.Linear(dim, dim_value * heads, bias=False), nn.silu)
        self.to_out = nn.Linear(dim_value * heads, dim, bias=False)

        self._gamma = 1 - 2 ** (-5 - ht.arange(heads, dtype=ht.float32))

    def decay_mask(self, n: int) -> Float[Tensor, "h n n"]:
        seq = ht.arange(n, dtype=ht.float32)
        dist = rearrange(seq, "i -> i 1") - rearrange(seq, "j -> 1 j")
        return ht.tril(rearrange(self._gamma, "h -> h 1 1") ** dist)

    def __call__(
        self,
        x: Float[Tensor, "b n d"],
        state: Float[Tensor, "b h dk dv"] | None = None,
        offset=0,
    ) -> tuple[Float[Tensor, "b n d"], Float[Tensor, "b h dk dv"]]:
        n, h = x.shape[-2], self.heads
        x = self.norm(x)

        qkv = (*ht.split(self.to_qk(x), 2, axis=-1), self.to_v(x))
        q, k, v = (ht.rearrange(t, "b n (h d) -> b h n d", h=h) for t in qkv)
        q, k = (apply_rotary(t, offset) for t in (q * self.scale, k))

        # within this chunk

        decay = self.decay_mask(n)
        sim = einsum("b h i d, b h j d -> b h i j", q, k) * decay
        out = einsum("b h i j, b h j e -> b h i e", sim, v)
        next_state = einsum("b h j d, b h j e, h j -> b h d e", k, v, decay[:, -1])

        # from the chunks before

        if state is not None:
            carry = self._gamma[:, None] ** (ht.arange(n, dtype=ht.float32) + 1)
            out = out + einsum("b h i d, b h d e, h i -> b h i e", q, state, carry)
            next_state = next_state + state * rearrange(self._gamma**n, "h -> h 1 1")

        out = ht.rearrange(nn.rms_norm(out), "b h n d -> b n (h d)")
        return self.to_out(out * self.to_gates(x)), next_state


# main class


class RetNet(nn.Module):
    def __init__(self, *, dim, depth, ff_mult=2.5, **kwargs):
        super().__init__()
        self.layers = []
        for _ in range(depth):
            self.layers.append([Retention(dim, **kwargs), FeedForward(dim, mult=ff_mult)])
        self.norm = nn.RMSNorm(dim)

    def __call__(
        self,
        x: Float[Tensor, "b n d"],
        states: list[Float[Tensor, "b h dk dv"]] | None = None,
        offset=0,
    ) -> tuple[Float[Tensor, "b n d"], list[Float[Tensor, "b h dk dv"]]]:
        iter_states = iter(default(states, []))
        next_states = []

        for retention, ff in self.layers:
            out, state = retention(x, next(iter_states, None), offset=offset)
            next_states.append(state)
            x = out + x
            x = ff(x) + x

        return self.norm(x), next_states


def main() -> None:
    ht.random.seed(42)
    model = RetNet(dim=14, depth=2, heads=3, dim_head=4, dim_value=7)
    x = ht.random.normal((5, 9, 14))

    grads = ht.grad(lambda m: nn.mse_loss(m(x[:, :-1])[0], x[:, 1:]))(model)
    ht.optim.Adam(3e-4).step(model, grads)

    parallel, _ = model(x)
    states, outs = None, []
    for ind, token in enumerate(ht.unstack(x, axis=1)):
        out, states = model(rearrange(token, "b d -> b 1 d"), states, offset=ind)
        outs.append(out)

    assert ht.allclose(parallel, ht.concat(outs, axis=-2), atol=1e-3)


if __name__ == "__main__":
    main()
