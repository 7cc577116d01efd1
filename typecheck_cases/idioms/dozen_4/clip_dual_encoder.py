"""A CLIP dual encoder with a symmetric contrastive loss, in the style of OpenCLIP."""

import math
from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class VisionCfg:
    image_size: int = 224
    patch_size: int = 16
    width: int = 768
    head_width: int = 64
    layers: int = 12


@dataclass
class TextCfg:
    context_length: int = 77
    vocab_size: int = 49408
    width: int = 512
    heads: int = 8
    layers: int = 12


class ResidualBlock(nn.Module):
    def __init__(self, d_model: int, n_head: int, mlp_ratio: float = 4.0):
        super().__init__()
        mlp_width = int(d_model * mlp_ratio)
        self.ln_1 = nn.LayerNorm(d_model)
        self.attn = nn.MultiHeadAttention(d_model, n_head)
        self.ln_2 = nn.LayerNorm(d_model)
        self.mlp = nn.Sequential(
            nn.Linear(d_model, mlp_width), nn.gelu_quick, nn.Linear(mlp_width, d_model)
        )

    def __call__(
        self, x: Float[Tensor, "N L D"], attn_mask: Bool[Tensor, "L L"] | None = None
    ) -> Float[Tensor, "N L D"]:
        x = x + self.attn(self.ln_1(x), mask=attn_mask)
        return x + self.mlp(self.ln_2(x))


class VisionTower(nn.Module):
    def __init__(self, cfg: VisionCfg, output_dim: int):
        super().__init__()
        grid = cfg.image_size // cfg.patch_size
        scale = cfg.width**-0.5
        self.conv1 = nn.Conv2d(3, cfg.width, cfg.patch_size, stride=cfg.patch_size, bias=False)
        self.class_embedding = scale * ht.random.normal((cfg.width,))
        self.positional_embedding = scale * ht.random.normal((grid**2 + 1, cfg.width))
        self.ln_pre = nn.LayerNorm(cfg.width)
        heads = cfg.width // cfg.head_width
        self.resblocks = [ResidualBlock(cfg.width, heads) for _ in range(cfg.layers)]
        self.ln_post = nn.LayerNorm(cfg.width)
        self.proj = scale * ht.random.normal((cfg.width, output_dim))

    def __call__(self, image: Float[Tensor, "N 3 H W"]) -> Float[Tensor, "N E"]:
        x = self.conv1(image)
        x = x.reshape(x.shape[0], x.shape[1], -1).transpose(0, 2, 1)
        cls = ht.broadcast_to(self.class_embedding.reshape(1, 1, -1), (x.shape[0], 1, x.shape[-1]))
        x = ht.concat([cls, x], axis=1) + self.positional_embedding.astype(x.dtype)
        x = self.ln_pre(x)
        for block in self.resblocks:
            x = block(x)
        return self.ln_post(x[:, 0]) @ self.proj


class TextTower(nn.Module):
    def __init__(self, cfg: TextCfg, output_dim: int):
        super().__init__()
        self.context_length = cfg.context_length
        self.token_embedding = nn.Embedding(cfg.vocab_size, cfg.width)
        self.positional_embedding = ht.random.normal((cfg.context_length, cfg.width), std=0.01)
        self.resblocks = [ResidualBlock(cfg.width, cfg.heads) for _ in range(cfg.layers)]
        self.ln_final = nn.LayerNorm(cfg.width)
        self.text_projection = ht.random.normal((cfg.width, output_dim), std=cfg.width**-0.5)
        self._attn_mask = self.build_causal_mask()

    def build_causal_mask(self) -> Tensor:
        return ht.tril(ht.ones((self.context_length, self.context_length))) > 0

    def __call__(self, text: Int[Tensor, "N L"]) -> Float[Tensor, "N E"]:
        seq_len = text.shape[1]
        x = self.token_embedding(text) + self.positional_embedding[:seq_len]
        for block in self.resblocks:
            x = block(x, attn_mask=self._attn_mask[:seq_len, :seq_len])
        # The end-of-text token has the highest id in each row.
        pooled = self.ln_final(x)[ht.arange(x.shape[0]), text.argmax(axis=-1)]
        return pooled @ self.text_projection


class CLIP(nn.Module):
    def __init__(self, embed_dim: int, vision_cfg: VisionCfg, text_cfg: TextCfg):
        super().__init__()
        self.visual = VisionTower(vision_cfg, embed_dim)
        self.text = TextTower(text_cfg, embed_dim)
        self.logit_scale = ht.ones(()) * math.log(1 / 0.07)

    def encode_image(
        self, image: Float[Tensor, "N 3 H W"], normalize: bool = False
    ) -> Float[Tensor, "N embed_dim"]:
        features = self.visual(image)
        return nn.normalize(features, axis=-1) if normalize else features

    def __call__(
        self, image: Float[Tensor, "N 3 H W"], text: Int[Tensor, "M L"]
    ) -> tuple[Float[Tensor, "N M"], Float[Tensor, "M N"]]:
        image_features = self.encode_image(image, normalize=True)
        text_features = nn.normalize(self.text(text), axis=-1)
        image_logits = ht.exp(self.logit_scale) * image_features @ text_features.T
        return image_logits, image_logits.T


def clip_loss(
    model: CLIP, image: Float[Tensor, "N 3 H W"], text: Int[Tensor, "N L"]
) -> Float[Tensor, ""]:
    per_image, per_text = model(image, text)
    labels = ht.arange(per_image.shape[0])
    return (nn.cross_entropy(per_image, labels) + nn.cross_entropy(per_text, labels)) / 2


def main():
    ht.random.seed(0)
    vision_cfg = VisionCfg(image_size=20, patch_size=5, width=18, head_width=6, layers=2)
    text_cfg = TextCfg(context_length=13, vocab_size=41, width=14, heads=2, layers=1)
    model = CLIP(11, vision_cfg, text_cfg)
    images = ht.random.normal((7, 3, 20, 20))
    texts = ht.random.randint(1, 40, (7, 9))
    texts[:, -1] = 40
    loss, grads = ht.value_and_grad(clip_loss)(model, images, texts)
    ht.optim.AdamW(1e-3, betas=(0.9, 0.98)).step(model, grads)
    assert clip_loss(model, images, texts).item() < loss.item()
    zero_shot, _ = model(images, texts[:4])
    print(nn.softmax(zero_shot, axis=-1).argmax(axis=-1).tolist())


if __name__ == "__main__":
    main()
