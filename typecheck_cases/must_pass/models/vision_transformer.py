"""A vision transformer with a class token, masked as in MAE and paired with text as in CLIP."""

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def patchify(images: Float[Tensor, "b c h w"], p: int) -> Float[Tensor, "b (h//p)*(w//p) p*p*c"]:
    return ht.rearrange(images, "b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=p, p2=p)


def random_masking(
    x: Float[Tensor, "b n d"], ratio: float
) -> tuple[Float[Tensor, "b kept d"], Bool[Tensor, "b n"]]:
    b, n, d = x.shape
    keep = int(n * (1 - ratio))
    shuffle = ht.argsort(ht.random.uniform((b, n)), axis=1)
    restore = ht.argsort(shuffle, axis=1)
    indices = ht.broadcast_to(shuffle[:, :keep, None], (b, keep, d))
    return ht.take_along_axis(x, indices, axis=1), restore >= keep


class Encoder(nn.Module):
    def __init__(self, dim: int, heads: int, mlp_ratio: float = 2.0, drop: float = 0.1) -> None:
        hidden = int(dim * mlp_ratio)
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attention = nn.MultiHeadAttention(dim, heads)
        self.fc1 = nn.Linear(dim, hidden)
        self.fc2 = nn.Linear(hidden, dim)
        self.drop = nn.Dropout(drop) if drop > 0 else nn.Identity()
        self.gamma = ht.full((dim,), 0.1)

    def __call__(
        self, x: Float[Tensor, "b n dim"], padding: Bool[Tensor, "b n"] | None = None
    ) -> Float[Tensor, "b n dim"]:
        mask = None if padding is None else ~padding[:, None, None, :]
        x = x + self.drop(self.attention(self.norm1(x), mask=mask))
        return x + self.gamma * self.fc2(nn.gelu_quick(self.fc1(self.norm2(x))))


class ViT(nn.Module):
    def __init__(self, *, size: int, patch: int, dim: int, out: int, pool: str = "cls") -> None:
        if size % patch != 0:
            raise ValueError("the patch must divide the image")
        self.patch, self.pool = patch, pool
        self.num_patches = (size // patch) ** 2
        self.embed = nn.Linear(3 * patch**2, dim)
        self.cls_token = ht.zeros((1, 1, dim))
        self.pos_embed = ht.random.normal((1, self.num_patches + 1, dim))
        self.blocks = nn.Sequential(*(Encoder(dim, 2) for _ in range(2)))
        self.head = nn.Linear(dim, out)

    def __call__(self, images: Float[Tensor, "b 3 size size"]) -> Float[Tensor, "b out"]:
        x = self.embed(patchify(images, self.patch)) + self.pos_embed[:, 1:]
        if self.training:
            x, _ = random_masking(x, 0.5)
        cls = ht.repeat(self.cls_token + self.pos_embed[:, :1], x.shape[0], axis=0)
        x = self.blocks(ht.concat((cls, x), axis=1))
        x = x[:, 0] if self.pool == "cls" else x[:, 1:].mean(axis=1)
        return self.head(x)


class Clip(nn.Module):
    def __init__(self, vocab: int, width: int, shared: int) -> None:
        self.visual = ViT(size=12, patch=4, dim=10, out=shared)
        self.tokens = nn.Embedding(vocab, width)
        self.text = Encoder(width, heads=3)
        self.text_projection = ht.random.normal((width, shared))
        self.logit_scale = ht.asarray(2.0)

    def encode_text(self, text: Int[Tensor, "n t"]) -> Float[Tensor, "n shared"]:
        x = self.text(self.tokens(text), padding=text == 0)
        return x[ht.arange(x.shape[0]), text.argmax(axis=-1)] @ self.text_projection

    def __call__(
        self, images: Float[Tensor, "m 3 12 12"], text: Int[Tensor, "n t"]
    ) -> Float[Tensor, "m n"]:
        image_features = nn.normalize(self.visual(images))
        text_features = nn.normalize(self.encode_text(text))
        return ht.exp(self.logit_scale) * image_features @ text_features.T


def contrastive_loss(logits: Float[Tensor, "n n"]) -> Float[Tensor, ""]:
    labels = ht.arange(len(logits))
    return (nn.cross_entropy(logits, labels) + nn.cross_entropy(logits.T, labels)) / 2


def main() -> None:
    model = Clip(vocab=17, width=6, shared=7)
    images, text = ht.random.normal((4, 3, 12, 12)), ht.random.randint(1, 17, (4, 5))
    assert contrastive_loss(model(images, text)).item() > 0
    assert model.eval()(images[:2], text).shape == (2, 4)


if __name__ == "__main__":
    main()
