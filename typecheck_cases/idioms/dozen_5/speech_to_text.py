"""A Whisper-like audio encoder and text decoder, sized by one dataclass of dimensions."""

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class ModelDimensions:
    n_mels: int
    n_audio_ctx: int
    n_vocab: int
    n_text_ctx: int
    n_state: int
    n_head: int
    n_layer: int


def sinusoids(length: int, channels: int) -> Float[Tensor, "length channels"]:
    assert channels % 2 == 0
    rates = ht.exp(-math.log(10000) * ht.linspace(0, 1, channels // 2))
    phase = ht.arange(length, dtype=ht.float32)[:, None] * rates[None, :]
    return ht.concat([ht.sin(phase), ht.cos(phase)], axis=1)


class MultiHeadAttention(nn.Module):
    def __init__(self, n_state: int, n_head: int):
        super().__init__()
        self.n_head = n_head
        self.query = nn.Linear(n_state, n_state)
        self.key = nn.Linear(n_state, n_state, bias=False)
        self.value = nn.Linear(n_state, n_state)
        self.out = nn.Linear(n_state, n_state)

    def __call__(
        self,
        x: Float[Tensor, "n_batch n_ctx n_state"],
        xa: Float[Tensor, "n_batch n_audio_ctx n_state"] | None = None,
        mask: Float[Tensor, "n_text_ctx n_text_ctx"] | None = None,
    ) -> Float[Tensor, "n_batch n_ctx n_state"]:
        _, n_ctx, n_state = x.shape
        source = x if xa is None else xa
        q, k, v = self.query(x), self.key(source), self.value(source)
        q = q.reshape(*q.shape[:2], self.n_head, -1).transpose(0, 2, 1, 3)
        k = k.reshape(*k.shape[:2], self.n_head, -1).transpose(0, 2, 3, 1)
        v = v.reshape(*v.shape[:2], self.n_head, -1).transpose(0, 2, 1, 3)
        qk = q @ k / math.sqrt(n_state // self.n_head)
        if mask is not None:
            qk = qk + mask[:n_ctx, :n_ctx]
        w = nn.softmax(qk.astype(ht.float32)).astype(q.dtype)
        return self.out((w @ v).transpose(0, 2, 1, 3).flatten(2))


class Block(nn.Module):
    def __init__(self, n_state: int, n_head: int, cross_attention: bool = False):
        super().__init__()
        self.attn = MultiHeadAttention(n_state, n_head)
        self.attn_ln = nn.LayerNorm(n_state)
        self.cross_attn = MultiHeadAttention(n_state, n_head) if cross_attention else None
        self.cross_ln = nn.LayerNorm(n_state) if cross_attention else None
        n_mlp = 4 * n_state
        self.mlp = nn.Sequential(nn.Linear(n_state, n_mlp), nn.gelu, nn.Linear(n_mlp, n_state))
        self.mlp_ln = nn.LayerNorm(n_state)

    def __call__(
        self,
        x: Float[Tensor, "n_batch n_ctx n_state"],
        xa: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Float[Tensor, "n_batch n_ctx n_state"]:
        x = x + self.attn(self.attn_ln(x), mask=mask)
        if self.cross_attn is not None and self.cross_ln is not None:
            x = x + self.cross_attn(self.cross_ln(x), xa)
        return x + self.mlp(self.mlp_ln(x))


class AudioEncoder(nn.Module):
    def __init__(self, n_mels: int, n_ctx: int, n_state: int, n_head: int, n_layer: int):
        super().__init__()
        self.conv1 = nn.Conv1d(n_mels, n_state, kernel_size=3, padding=1)
        self.conv2 = nn.Conv1d(n_state, n_state, kernel_size=3, stride=2, padding=1)
        self._positions = sinusoids(n_ctx, n_state)
        self.blocks = [Block(n_state, n_head) for _ in range(n_layer)]
        self.ln_post = nn.LayerNorm(n_state)

    def __call__(
        self, x: Float[Tensor, "n_batch n_mels n_frames"]
    ) -> Float[Tensor, "n_batch n_ctx n_state"]:
        x = nn.gelu(self.conv2(nn.gelu(self.conv1(x))))
        x = x.transpose(0, 2, 1)
        assert x.shape[1:] == self._positions.shape, "the clip has the wrong length"
        x = x + self._positions
        for block in self.blocks:
            x = block(x)
        return self.ln_post(x)


class TextDecoder(nn.Module):
    def __init__(self, n_vocab: int, n_ctx: int, n_state: int, n_head: int, n_layer: int):
        super().__init__()
        self.token_embedding = nn.Embedding(n_vocab, n_state)
        self.positions = ht.random.normal((n_ctx, n_state), std=0.01)
        self.blocks = [Block(n_state, n_head, cross_attention=True) for _ in range(n_layer)]
        self.ln = nn.LayerNorm(n_state)
        self._mask = ht.triu(ht.full((n_ctx, n_ctx), -math.inf), 1)

    def __call__(
        self, x: Int[Tensor, "n_batch n_tokens"], xa: Float[Tensor, "n_batch n_audio_ctx n_state"]
    ) -> Float[Tensor, "n_batch n_tokens n_vocab"]:
        x = self.token_embedding(x) + self.positions[: x.shape[-1]]
        for block in self.blocks:
            x = block(x, xa, mask=self._mask)
        return self.ln(x) @ self.token_embedding.weight.T


class Transcriber(nn.Module):
    def __init__(self, dims: ModelDimensions):
        super().__init__()
        self.dims = dims
        trunk = (dims.n_state, dims.n_head, dims.n_layer)
        self.encoder = AudioEncoder(dims.n_mels, dims.n_audio_ctx, *trunk)
        self.decoder = TextDecoder(dims.n_vocab, dims.n_text_ctx, *trunk)

    def __call__(
        self, mel: Float[Tensor, "n_batch n_mels n_frames"], tokens: Int[Tensor, "n_batch n_tokens"]
    ) -> Float[Tensor, "n_batch n_tokens n_vocab"]:
        return self.decoder(tokens, self.encoder(mel))


def main() -> None:
    dims = ModelDimensions(7, 11, n_vocab=37, n_text_ctx=13, n_state=18, n_head=3, n_layer=2)
    model = Transcriber(dims)
    mel = ht.random.normal((5, dims.n_mels, 2 * dims.n_audio_ctx))
    text = ht.random.randint(0, dims.n_vocab, (5, 9))
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(mel, text[:, :-1]), text[:, 1:]))(
        model
    )
    ht.optim.AdamW(1e-3).step(model, grads)
    print(loss.item(), model(mel, text)[:, -1].argmax(axis=-1).tolist())


if __name__ == "__main__":
    main()
