"""A SigLIP two-tower model with attention pooling, in the style of a research lab's release."""

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class ResidualAttentionBlock(nn.Module):
    def __init__(self, d_model: int, n_head: int):
        super().__init__()
        self.attn = nn.MultiHeadAttention(d_model, n_head)
        self.ln_1 = nn.LayerNorm(d_model)
        self.mlp = nn.Sequential(
            nn.Linear(d_model, d_model * 4), nn.gelu_quick, nn.Linear(d_model * 4, d_model)
        )
        self.ln_2 = nn.LayerNorm(d_model)

    def __call__(self, x: Float[Tensor, "N L D"]) -> Float[Tensor, "N L D"]:
        x = x + self.attn(self.ln_1(x))
        x = x + self.mlp(self.ln_2(x))
        return x


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int):
        super().__init__()
        self.width = width
        self.resblocks = nn.Sequential(
            *[ResidualAttentionBlock(width, heads) for _ in range(layers)]
        )

    def __call__(self, x: Float[Tensor, "N L width"]) -> Float[Tensor, "N L width"]:
        return self.resblocks(x)


class AttentionPool(nn.Module):
    def __init__(self, embed_dim: int, num_heads: int, output_dim: int | None = None):
        super().__init__()
        self.probe = ht.random.normal((1, 1, embed_dim)) / embed_dim**0.5
        self.kv_proj = nn.Linear(embed_dim, embed_dim * 2)
        self.c_proj = nn.Linear(embed_dim, output_dim or embed_dim)
        self.num_heads = num_heads

    def __call__(self, x: Float[Tensor, "N L embed_dim"]) -> Float[Tensor, "N C"]:
        k, v = ht.split(self.kv_proj(x), 2, axis=-1)
        q = ht.tile(self.probe, (x.shape[0], 1, 1))
        scale = (x.shape[-1] // self.num_heads) ** -0.25
        q = q.reshape(*q.shape[:2], self.num_heads, -1).transpose(0, 2, 1, 3) * scale
        k = k.reshape(*k.shape[:2], self.num_heads, -1).transpose(0, 2, 3, 1) * scale
        v = v.reshape(*v.shape[:2], self.num_heads, -1).transpose(0, 2, 1, 3)
        w = nn.softmax((q @ k).astype(ht.float32), axis=-1).astype(q.dtype)
        return self.c_proj((w @ v).transpose(0, 2, 1, 3).flatten(2)).squeeze(1)


class VisionTransformer(nn.Module):
    def __init__(self, resolution: int, patch_size: int, width: int, layers: int, output_dim: int):
        super().__init__()
        heads = width // 8
        self.conv1 = nn.Conv2d(3, width, kernel_size=patch_size, stride=patch_size, bias=False)
        grid = resolution // patch_size
        self.positional_embedding = width**-0.5 * ht.random.normal((grid**2, width))
        self.transformer = Transformer(width, layers, heads)
        self.ln_post = nn.LayerNorm(width)
        self.attnpool = AttentionPool(width, heads, output_dim)

    def __call__(
        self, x: Float[Tensor, "N 3 resolution resolution"]
    ) -> Float[Tensor, "N output_dim"]:
        x = self.conv1(x)
        x = x.reshape(x.shape[0], x.shape[1], -1).transpose(0, 2, 1)  # NCHW -> NLD
        x = x + self.positional_embedding.astype(x.dtype)
        return self.attnpool(self.ln_post(self.transformer(x)))


class SigLIP(nn.Module):
    def __init__(
        self,
        embed_dim: int,
        # vision
        image_resolution: int,
        vision_patch_size: int,
        vision_width: int,
        # text
        context_length: int,
        vocab_size: int,
        text_width: int,
        text_heads: int,
        layers: int = 2,
    ):
        super().__init__()
        self.visual = VisionTransformer(
            image_resolution, vision_patch_size, vision_width, layers, output_dim=embed_dim
        )
        self.token_embedding = nn.Embedding(vocab_size, text_width)
        self.positional_embedding = ht.random.normal((context_length, text_width), std=0.01)
        self.transformer = Transformer(width=text_width, layers=layers, heads=text_heads)
        self.ln_final = nn.LayerNorm(text_width)
        self.text_projection = ht.random.normal((text_width, embed_dim), std=text_width**-0.5)
        self.logit_scale = ht.ones(()) * float(np.log(10))
        self.logit_bias = ht.full((), -10.0)

    def encode_text(self, text: Int[Tensor, "M context_length"]) -> Float[Tensor, "M embed_dim"]:
        x = self.token_embedding(text) + self.positional_embedding
        x = self.ln_final(self.transformer(x))
        # the end-of-text token has the largest id
        return x[ht.arange(x.shape[0]), text.argmax(axis=-1)] @ self.text_projection

    def __call__(
        self, image: Float[Tensor, "N 3 H W"], text: Int[Tensor, "M context_length"]
    ) -> tuple[Float[Tensor, "N M"], Float[Tensor, "M N"]]:
        image_features = nn.normalize(self.visual(image), axis=1)
        text_features = nn.normalize(self.encode_text(text), axis=1)
        logits = ht.exp(self.logit_scale) * image_features @ text_features.T + self.logit_bias
        return logits, logits.T


def sigmoid_loss(
    model: SigLIP, image: Float[Tensor, "N 3 H W"], text: Int[Tensor, "N L"]
) -> Float[Tensor, ""]:
    logits_per_image, _ = model(image, text)
    labels = 2 * ht.eye(len(image)) - 1
    return nn.softplus(-labels * logits_per_image).sum() / len(image)


def main() -> None:
    ht.random.seed(0)
    model = SigLIP(13, 20, 5, 24, context_length=9, vocab_size=47, text_width=22, text_heads=2)
    image = ht.random.normal((7, 3, 20, 20))
    text = ht.random.randint(0, 46, (7, 9))
    text[:, -1] = 46
    loss, grads = ht.value_and_grad(sigmoid_loss)(model, image, text)
    ht.optim.Adam(1e-3, betas=(0.9, 0.95)).step(model, grads)
    assert sigmoid_loss(model, image, text).item() < loss.item()
    logits_per_image, logits_per_text = model(image[:4], text)
    assert logits_per_text.shape == (7, 4)
    print("Label probs:", nn.sigmoid(logits_per_image).numpy()[0])


if __name__ == "__main__":
    main()
