"""Sparse autoencoders in the manner of TransformerLens: raw weights, named einsums, instances."""

from dataclasses import dataclass, field
from typing import Literal

import einops
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class SAEConfig:
    n_inst: int
    d_in: int
    expansion_factor: int = 4
    d_sae: int = field(init=False)
    architecture: Literal["standard", "topk"] = "standard"
    k: int = 4
    l1_coeff: float = 0.2
    tied_weights: bool = False

    def __post_init__(self):
        self.d_sae = self.d_in * self.expansion_factor


@dataclass
class SAEOutput:
    sae_out: Float[Tensor, "batch inst d_in"]
    acts: Float[Tensor, "batch inst d_sae"]
    losses: dict[str, Float[Tensor, "batch inst"]]


class SAE(nn.Module):
    W_enc: Float[Tensor, "inst d_in d_sae"]
    W_out: Float[Tensor, "inst d_sae d_in"] | None
    b_enc: Float[Tensor, "inst d_sae"]
    b_dec: Float[Tensor, "inst d_in"]

    def __init__(self, cfg: SAEConfig):
        super().__init__()
        self.cfg = cfg
        self.W_enc = ht.random.normal((cfg.n_inst, cfg.d_in, cfg.d_sae)) / cfg.d_in**0.5
        self.W_out = None if cfg.tied_weights else nn.normalize(self.W_enc.mT)
        self.b_enc = ht.zeros((cfg.n_inst, cfg.d_sae))
        self.b_dec = ht.zeros((cfg.n_inst, cfg.d_in))

    @property
    def W_dec(self) -> Float[Tensor, "inst d_sae d_in"]:
        return self.W_out if self.W_out is not None else self.W_enc.swapaxes(-1, -2)

    def encode(self, h: Float[Tensor, "... inst d_in"]) -> Float[Tensor, "... inst d_sae"]:
        pre = einops.einsum(
            h - self.b_dec, self.W_enc, "... inst d_in, inst d_in d_sae -> ... inst d_sae"
        )
        acts = nn.relu(pre + self.b_enc)
        if self.cfg.architecture == "topk":
            values, indices = ht.topk(acts, self.cfg.k)
            acts = (nn.one_hot(indices, self.cfg.d_sae) * values[..., None]).sum(-2)
        return acts

    def decode(self, acts: Float[Tensor, "... inst d_sae"]) -> Float[Tensor, "... inst d_in"]:
        return ht.einsum("...is,isd->...id", acts, self.W_dec) + self.b_dec

    def __call__(self, h: Float[Tensor, "batch inst d_in"]) -> SAEOutput:
        acts = self.encode(h)
        sae_out = self.decode(acts)
        dec_norms = ht.sqrt(ht.square(self.W_dec).sum(-1))
        losses = {
            "mse": ((sae_out - h) ** 2).mean(-1),
            "l1": self.cfg.l1_coeff * einops.reduce(acts * dec_norms, "b i s -> b i", "sum"),
        }
        return SAEOutput(sae_out=sae_out, acts=acts, losses=losses)

    def resample(self, dead: Bool[Tensor, "inst d_sae"]) -> None:
        fresh = nn.normalize(ht.random.normal(self.W_dec.shape))
        self.W_enc = ht.where(dead[:, None, :], 0.2 * fresh.mT, self.W_enc)
        if self.W_out is not None:
            self.W_out = ht.where(dead[..., None], fresh, self.W_out)
        self.b_enc[dead] = 0.0


def remove_parallel(
    grad: Float[Tensor, "inst d_sae d_in"], W_dec: Float[Tensor, "inst d_sae d_in"]
) -> Float[Tensor, "inst d_sae d_in"]:
    unit = nn.normalize(W_dec)
    return grad - ht.vecdot(grad, unit)[..., None] * unit


def loss_fn(sae: SAE, h: Float[Tensor, "batch inst d_in"]) -> tuple[Float[Tensor, ""], Tensor]:
    out = sae(h)
    return (out.losses["mse"] + out.losses["l1"]).mean(0).sum(), out.acts


def top_examples(
    acts: Float[Tensor, "batch pos d_sae"], latent_idx: int, k: int = 5
) -> Int[Tensor, "k 2"]:
    seq_len = acts.shape[1]
    flat = ht.topk(acts[..., latent_idx].flatten(), k)[1]
    return ht.stack((flat // seq_len, flat % seq_len), axis=1)


def explained_variance(
    h: Float[Tensor, "batch inst d_in"], out: SAEOutput
) -> Float[Tensor, " inst"]:
    return 1 - (h - out.sae_out).var(0).sum(-1) / h.var(0).sum(-1)


def main():
    cache = {"blocks.0.hook_resid_post": ht.random.normal((5, 11, 7))}
    resid = cache["blocks.0.hook_resid_post"]
    for cfg in (SAEConfig(2, 7, 3), SAEConfig(3, 7, architecture="topk", tied_weights=True)):
        sae, optimizer = SAE(cfg), ht.optim.Adam(1e-3)
        h = einops.repeat(resid, "batch pos d -> (batch pos) inst d", inst=cfg.n_inst)
        (loss, acts), grads = ht.value_and_grad(loss_fn, has_aux=True)(sae, h)
        if not cfg.tied_weights:
            grads["W_out"] = remove_parallel(grads["W_out"], sae.W_dec)
        optimizer.step(sae, grads)
        sae.resample((acts > 1e-8).mean(0) < 0.1)
        by_token = einops.rearrange(acts[:, 0], "(batch pos) d_sae -> batch pos d_sae", pos=11)
        rows, cols = top_examples(by_token, latent_idx=9, k=6).T
        print(loss.item(), by_token[rows, cols, 9].shape, explained_variance(h, sae(h)).tolist())


if __name__ == "__main__":
    main()
