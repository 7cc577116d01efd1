"""AlphaFold-like triangle updates and pair-biased attention, in OpenFold's manner."""

import math
from typing import Any

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

config: dict[str, Any] = {
    "pair_block": {"c_s": 19, "c_z": 11, "c_hidden_mul": 6, "c_hidden_att": 5, "no_heads": 4},
    "distogram": {"c_z": 11, "no_bins": 13},
    "loss": {"min_bin": 0.5, "max_bin": 4.0, "eps": 1e-6},
}


def permute_final_dims(tensor: Tensor, inds: tuple[int, ...]) -> Tensor:
    lead = tensor.ndim - len(inds)
    return ht.permute_dims(tensor, list(range(lead)) + [lead + i for i in inds])


def flatten_final_dims(t: Tensor, no_dims: int) -> Tensor:
    return t.reshape((*t.shape[:-no_dims], -1))


class TriangleMultiplicativeUpdate(nn.Module):
    def __init__(self, c_z: int, c_hidden: int, _outgoing: bool = True):
        super().__init__()
        self._outgoing = _outgoing
        self.layer_norm_in = nn.LayerNorm(c_z)
        self.layer_norm_out = nn.LayerNorm(c_hidden)
        self.linear_ab_p = nn.Linear(c_z, c_hidden * 2)
        self.linear_ab_g = nn.Linear(c_z, c_hidden * 2)
        self.linear_g = nn.Linear(c_z, c_z)
        self.linear_z = nn.Linear(c_hidden, c_z)
        self.c_hidden = c_hidden

    def __call__(
        self,
        z: Float[Tensor, "*batch N_res N_res C_z"],
        mask: Float[Tensor, "*batch N_res N_res"] | None = None,
    ) -> Float[Tensor, "*batch N_res N_res C_z"]:
        if mask is None:
            mask = ht.ones(z.shape[:-1])
        mask = ht.expand_dims(mask, -1)

        z = self.layer_norm_in(z)
        ab = mask * nn.sigmoid(self.linear_ab_g(z)) * self.linear_ab_p(z)
        a, b = ab[..., : self.c_hidden], ab[..., self.c_hidden :]

        # [*, C, N_res, N_res]
        if self._outgoing:
            p = permute_final_dims(a, (2, 0, 1)) @ permute_final_dims(b, (2, 1, 0))
        else:
            p = permute_final_dims(a, (2, 1, 0)) @ permute_final_dims(b, (2, 0, 1))

        x = self.linear_z(self.layer_norm_out(permute_final_dims(p, (1, 2, 0))))
        return x * nn.sigmoid(self.linear_g(z))


class Attention(nn.Module):
    def __init__(self, c_in: int, c_hidden: int, no_heads: int):
        super().__init__()
        self.c_hidden = c_hidden
        self.no_heads = no_heads
        self.linear_q = nn.Linear(c_in, self.c_hidden * self.no_heads, bias=False)
        self.linear_k = nn.Linear(c_in, self.c_hidden * self.no_heads, bias=False)
        self.linear_v = nn.Linear(c_in, self.c_hidden * self.no_heads, bias=False)
        self.linear_g = nn.Linear(c_in, self.c_hidden * self.no_heads)
        self.linear_o = nn.Linear(self.c_hidden * self.no_heads, c_in)

    def _split_heads(self, x: Float[Tensor, "*batch Q HC"]) -> Float[Tensor, "*batch H Q C"]:
        return x.reshape((*x.shape[:-1], self.no_heads, -1)).swapaxes(-2, -3)

    def __call__(
        self, x: Float[Tensor, "*batch Q C_in"], biases: list[Tensor]
    ) -> Float[Tensor, "*batch Q C_in"]:
        q = self._split_heads(self.linear_q(x)) / math.sqrt(self.c_hidden)
        k = self._split_heads(self.linear_k(x))
        v = self._split_heads(self.linear_v(x))

        # [*, H, Q, K]
        a = ht.matmul(q, permute_final_dims(k, (1, 0)))
        for b in biases:
            a += b
        o = ht.matmul(nn.softmax(a, -1), v).swapaxes(-2, -3)
        return self.linear_o(flatten_final_dims(o, 2) * nn.sigmoid(self.linear_g(x)))


class PairBlock(nn.Module):
    def __init__(self, c_s: int, c_z: int, c_hidden_mul: int, c_hidden_att: int, no_heads: int):
        super().__init__()
        self.inf = 1e9
        self.tri_mul_out = TriangleMultiplicativeUpdate(c_z, c_hidden_mul)
        self.tri_mul_in = TriangleMultiplicativeUpdate(c_z, c_hidden_mul, _outgoing=False)
        self.layer_norm_m = nn.LayerNorm(c_s)
        self.linear_z = nn.Linear(c_z, no_heads, bias=False)
        self.mha = Attention(c_s, c_hidden_att, no_heads)

    def __call__(
        self,
        m: Float[Tensor, "*batch N_seq N_res C_s"],
        z: Float[Tensor, "*batch N_res N_res C_z"],
        seq_mask: Float[Tensor, "*batch N_res"],
    ) -> tuple[Float[Tensor, "*batch N_seq N_res C_s"], Float[Tensor, "*batch N_res N_res C_z"]]:
        pair_mask = seq_mask[..., None] * seq_mask[..., None, :]
        z = z + self.tri_mul_out(z, mask=pair_mask)
        z = z + self.tri_mul_in(z, mask=pair_mask)

        # [*, 1, 1, 1, N_res] and [*, 1, H, N_res, N_res]
        mask_bias = (self.inf * (seq_mask - 1))[..., None, None, None, :]
        pair_bias = ht.expand_dims(permute_final_dims(self.linear_z(z), (2, 0, 1)), -4)
        return m + self.mha(self.layer_norm_m(m), biases=[mask_bias, pair_bias]), z


def distogram_loss(
    logits: Float[Tensor, "*batch N_res N_res no_bins"],
    coords: Float[Tensor, "*batch N_res 3"],
    min_bin: float,
    max_bin: float,
    **kwargs,
) -> Float[Tensor, ""]:
    no_bins = logits.shape[-1]
    boundaries = ht.linspace(min_bin, max_bin, no_bins - 1) ** 2
    dists = ht.sum((coords[..., None, :] - coords[..., None, :, :]) ** 2, axis=-1, keepdims=True)
    true_bins = ht.sum(dists > boundaries, axis=-1)
    return -ht.sum(nn.one_hot(true_bins, no_bins) * nn.log_softmax(logits), axis=-1).mean()


def main() -> None:
    ht.random.seed(0)
    block = PairBlock(**config["pair_block"])
    head = nn.Linear(config["distogram"]["c_z"], config["distogram"]["no_bins"])
    m, z = ht.random.normal((2, 9, 7, 19)), ht.random.normal((2, 7, 7, 11))
    seq_mask = (ht.arange(7) < ht.asarray([[7], [5]])).astype(ht.float32)
    coords = ht.random.normal((2, 7, 3))

    def loss_fn(modules: tuple[PairBlock, nn.Linear]) -> Float[Tensor, ""]:
        m_out, z_out = modules[0](m, z, seq_mask)
        logits = modules[1](z_out + z_out.swapaxes(-2, -3))
        return distogram_loss(logits, coords, **config["loss"]) + 0.01 * (m_out**2).mean()

    loss, grads = ht.value_and_grad(loss_fn)((block, head))
    ht.optim.Adam(1e-3).step((block, head), grads)
    assert loss_fn((block, head)).item() < loss.item()


if __name__ == "__main__":
    main()
