"""A Segment-Anything-like two-way mask decoder, in the habits of Meta's vision code."""

import math

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class MLP(nn.Module):
    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int, num_layers: int) -> None:
        super().__init__()
        self.num_layers = num_layers
        h = [hidden_dim] * (num_layers - 1)
        self.layers = [
            nn.Linear(n, k) for n, k in zip([input_dim, *h], [*h, output_dim], strict=True)
        ]

    def __call__(self, x: Float[Tensor, "*B input_dim"]) -> Float[Tensor, "*B output_dim"]:
        for i, layer in enumerate(self.layers):
            x = nn.relu(layer(x)) if i < self.num_layers - 1 else layer(x)
        return x


class Attention(nn.Module):
    def __init__(self, embedding_dim: int, num_heads: int, downsample_rate: int = 1) -> None:
        super().__init__()
        self.internal_dim = embedding_dim // downsample_rate
        self.num_heads = num_heads
        assert self.internal_dim % num_heads == 0, "the heads must share the width evenly"
        self.q_proj = nn.Linear(embedding_dim, self.internal_dim)
        self.k_proj = nn.Linear(embedding_dim, self.internal_dim)
        self.v_proj = nn.Linear(embedding_dim, self.internal_dim)
        self.out_proj = nn.Linear(self.internal_dim, embedding_dim)

    def _to_heads(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N_heads N C_per_head"]:
        b, n, c = x.shape
        return x.reshape(b, n, self.num_heads, c // self.num_heads).swapaxes(1, 2)

    def _from_heads(self, x: Float[Tensor, "B N_heads N C_per_head"]) -> Float[Tensor, "B N C"]:
        b, n_heads, n, c_per_head = x.shape
        return x.swapaxes(1, 2).reshape(b, n, n_heads * c_per_head)

    def __call__(
        self, q: Float[Tensor, "B Nq C"], k: Float[Tensor, "B Nk C"], v: Float[Tensor, "B Nk C"]
    ) -> Float[Tensor, "B Nq C"]:
        q = self._to_heads(self.q_proj(q))
        k = self._to_heads(self.k_proj(k))
        v = self._to_heads(self.v_proj(v))
        _, _, _, c_per_head = q.shape
        attn = nn.softmax(q @ k.transpose(0, 1, 3, 2) / math.sqrt(c_per_head), axis=-1)
        return self.out_proj(self._from_heads(attn @ v))


class TwoWayBlock(nn.Module):
    def __init__(self, embedding_dim: int, num_heads: int, mlp_dim: int, skip_pe: bool) -> None:
        super().__init__()
        self.self_attn = Attention(embedding_dim, num_heads)
        self.token_to_image = Attention(embedding_dim, num_heads, downsample_rate=2)
        self.image_to_token = Attention(embedding_dim, num_heads, downsample_rate=2)
        self.mlp = MLP(embedding_dim, mlp_dim, embedding_dim, 2)
        self.norms = [nn.LayerNorm(embedding_dim) for _ in range(4)]
        self.skip_pe = skip_pe

    def __call__(
        self,
        queries: Float[Tensor, "B N_tokens C"],
        keys: Float[Tensor, "B HW C"],
        query_pe: Float[Tensor, "B N_tokens C"],
        key_pe: Float[Tensor, "#B HW C"],
    ) -> tuple[Float[Tensor, "B N_tokens C"], Float[Tensor, "B HW C"]]:
        q = queries if self.skip_pe else queries + query_pe
        queries = self.norms[0](queries + self.self_attn(q=q, k=q, v=queries))
        k = keys + key_pe
        queries = self.norms[1](queries + self.token_to_image(q=queries + query_pe, k=k, v=keys))
        queries = self.norms[2](queries + self.mlp(queries))
        keys = self.norms[3](keys + self.image_to_token(q=k, k=queries + query_pe, v=queries))
        return queries, keys


class MaskDecoder(nn.Module):
    def __init__(self, *, dim: int, num_heads: int, mlp_dim: int, num_multimask: int = 3) -> None:
        super().__init__()
        self.num_mask_tokens = num_multimask + 1
        self.iou_token = nn.Embedding(1, dim)
        self.mask_tokens = nn.Embedding(self.num_mask_tokens, dim)
        self.layers = [TwoWayBlock(dim, num_heads, mlp_dim, skip_pe=(i == 0)) for i in range(2)]
        self.upscale = nn.Sequential(
            nn.ConvTranspose2d(dim, dim // 4, kernel_size=2, stride=2),
            nn.GroupNorm(1, dim // 4),
            nn.gelu,
            nn.ConvTranspose2d(dim // 4, dim // 8, kernel_size=2, stride=2),
            nn.gelu,
        )
        self.hypernetworks = [MLP(dim, dim, dim // 8, 3) for _ in range(self.num_mask_tokens)]
        self.iou_head = MLP(dim, mlp_dim, self.num_mask_tokens, 3)

    def __call__(
        self,
        image_embeddings: Float[Tensor, "1 C H W"],
        image_pe: Float[Tensor, "1 C H W"],
        sparse_prompts: Float[Tensor, "B N_points C"],
        multimask_output: bool,
    ) -> tuple[Float[Tensor, "B N_masks 4*H 4*W"], Float[Tensor, "B N_masks"]]:
        tokens = ht.concat([self.iou_token.weight, self.mask_tokens.weight], axis=0)
        tokens = ht.broadcast_to(tokens[None], (sparse_prompts.shape[0], *tokens.shape))
        tokens = ht.concat((tokens, sparse_prompts), axis=1)
        src = ht.repeat(image_embeddings, tokens.shape[0], axis=0)
        b, c, h, w = src.shape
        hs, keys = tokens, src.flatten(2).transpose(0, 2, 1)
        for layer in self.layers:
            hs, keys = layer(hs, keys, tokens, image_pe.flatten(2).transpose(0, 2, 1))
        mask_tokens_out = hs[:, 1 : (1 + self.num_mask_tokens), :]
        upscaled = self.upscale(keys.swapaxes(1, 2).reshape(b, c, h, w))
        hyper_in_list: list[Tensor] = []
        for i in range(self.num_mask_tokens):
            hyper_in_list.append(self.hypernetworks[i](mask_tokens_out[:, i, :]))
        hyper_in = ht.stack(hyper_in_list, axis=1)
        b, c, h, w = upscaled.shape
        masks = (hyper_in @ upscaled.reshape(b, c, h * w)).reshape(b, -1, h, w)
        mask_slice = slice(1, None) if multimask_output else slice(0, 1)
        return masks[:, mask_slice, :, :], self.iou_head(hs[:, 0, :])[:, mask_slice]


def main() -> None:
    ht.random.seed(0)
    decoder = MaskDecoder(dim=48, num_heads=2, mlp_dim=19)
    image, pe = ht.random.normal((1, 48, 5, 7)), ht.random.normal((1, 48, 5, 7))
    prompts = ht.random.normal((9, 8, 48))
    target = (ht.random.uniform((9, 1, 20, 28)) > 0.5).astype(ht.float32)

    def criterion(model: MaskDecoder) -> Float[Tensor, ""]:
        masks, iou = model(image, pe, prompts, multimask_output=True)
        p, t = nn.sigmoid(masks).flatten(2), target.flatten(2)
        dice = 1 - (2 * (p * t).sum(-1) + 1) / (p.sum(-1) + t.sum(-1) + 1)
        return dice.min(axis=1).mean() + nn.mse_loss(iou, ht.stop_gradient(1 - dice))

    loss, grads = ht.value_and_grad(criterion)(decoder)
    ht.optim.AdamW(8e-4).step(decoder, grads)
    assert decoder(image, pe, prompts, multimask_output=False)[0].shape == (9, 1, 20, 28)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
