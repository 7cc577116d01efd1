"""Whisper: a convolutional audio encoder, and a text decoder that attends to it."""

import math
from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Dimensions:
    n_mels: int
    n_audio_ctx: int
    n_state: int
    n_head: int
    n_vocab: int
    n_text_ctx: int
    n_layer: int = 1


def sinusoids(length: int, channels: int) -> Float[Tensor, "length channels"]:
    assert channels % 2 == 0
    increment = math.log(10000) / (channels // 2 - 1)
    rates = ht.exp(-increment * ht.arange(channels // 2, dtype=ht.float32))
    time = ht.arange(length, dtype=ht.float32)[:, None] * rates[None, :]
    return ht.concat([ht.sin(time), ht.cos(time)], axis=1)


class Attention(nn.Module):
    def __init__(self, n_state: int, n_head: int) -> None:
        self.n_head = n_head
        self.query = nn.Linear(n_state, n_state)
        self.key = nn.Linear(n_state, n_state, bias=False)
        self.value = nn.Linear(n_state, n_state)
        self.out = nn.Linear(n_state, n_state)

    def __call__(
        self,
        x: Float[Tensor, "b t n_state"],
        xa: Float[Tensor, "b s n_state"] | None = None,
        mask: Bool[Tensor, "ctx ctx"] | None = None,
    ) -> Float[Tensor, "b t n_state"]:
        q = self.query(x)
        k = self.key(x if xa is None else xa)
        v = self.value(x if xa is None else xa)
        _, n_ctx, n_state = q.shape
        scale = (n_state // self.n_head) ** -0.25
        q = q.reshape(*q.shape[:2], self.n_head, -1).transpose(0, 2, 1, 3) * scale
        k = k.reshape(*k.shape[:2], self.n_head, -1).transpose(0, 2, 3, 1) * scale
        v = v.reshape(*v.shape[:2], self.n_head, -1).transpose(0, 2, 1, 3)
        qk = q @ k
        if mask is not None:
            qk = ht.where(mask[:n_ctx, :n_ctx], qk, -math.inf)
        w = nn.softmax(qk.astype(ht.float32)).astype(q.dtype)
        return self.out((w @ v).transpose(0, 2, 1, 3).flatten(2))


class Block(nn.Module):
    def __init__(self, n_state: int, n_head: int, cross_attention: bool = False) -> None:
        self.attn = Attention(n_state, n_head)
        self.attn_ln = nn.LayerNorm(n_state)
        self.cross_attn = Attention(n_state, n_head) if cross_attention else None
        self.cross_attn_ln = nn.LayerNorm(n_state) if cross_attention else None
        n_mlp = n_state * 4
        self.mlp = nn.Sequential(nn.Linear(n_state, n_mlp), nn.gelu, nn.Linear(n_mlp, n_state))
        self.mlp_ln = nn.LayerNorm(n_state)

    def __call__(
        self,
        x: Float[Tensor, "b t n_state"],
        xa: Float[Tensor, "b s n_state"] | None = None,
        mask: Bool[Tensor, "ctx ctx"] | None = None,
    ) -> Float[Tensor, "b t n_state"]:
        x = x + self.attn(self.attn_ln(x), mask=mask)
        if self.cross_attn and self.cross_attn_ln:
            x = x + self.cross_attn(self.cross_attn_ln(x), xa)
        return x + self.mlp(self.mlp_ln(x))


class AudioEncoder(nn.Module):
    def __init__(self, dims: Dimensions) -> None:
        self.conv1 = nn.Conv1d(dims.n_mels, dims.n_state, kernel_size=3, padding=1)
        self.conv2 = nn.Conv1d(dims.n_state, dims.n_state, kernel_size=3, stride=2, padding=1)
        self._positions = sinusoids(dims.n_audio_ctx, dims.n_state)
        self.blocks = [Block(dims.n_state, dims.n_head) for _ in range(dims.n_layer)]
        self.ln_post = nn.LayerNorm(dims.n_state)

    def __call__(
        self, mel: Float[Tensor, "b n_mels frames"]
    ) -> Float[Tensor, "b n_audio_ctx n_state"]:
        x = nn.gelu(self.conv1(mel))
        x = nn.gelu(self.conv2(x))
        x = x.transpose(0, 2, 1)
        assert x.shape[1:] == self._positions.shape, "incorrect audio shape"
        x = (x + self._positions).astype(x.dtype)
        for block in self.blocks:
            x = block(x)
        return self.ln_post(x)


class TextDecoder(nn.Module):
    def __init__(self, dims: Dimensions) -> None:
        self.token_embedding = nn.Embedding(dims.n_vocab, dims.n_state)
        self.positional_embedding = ht.random.normal((dims.n_text_ctx, dims.n_state)) * 0.02
        self.blocks = [
            Block(dims.n_state, dims.n_head, cross_attention=True) for _ in range(dims.n_layer)
        ]
        self.ln = nn.LayerNorm(dims.n_state)
        self._mask = ht.tril(ht.ones((dims.n_text_ctx, dims.n_text_ctx), dtype=ht.bool))

    def __call__(
        self, tokens: Int[Tensor, "b t"], audio: Float[Tensor, "b s n_state"]
    ) -> Float[Tensor, "b t n_vocab"]:
        x = self.token_embedding(tokens) + self.positional_embedding[: tokens.shape[-1]]
        for block in self.blocks:
            x = block(x, audio, mask=self._mask)
        return self.ln(x) @ self.token_embedding.weight.T


def main() -> None:
    dims = Dimensions(n_mels=5, n_audio_ctx=7, n_state=8, n_head=2, n_vocab=13, n_text_ctx=6)
    encoder, decoder = AudioEncoder(dims), TextDecoder(dims)
    audio = encoder(ht.random.normal((3, dims.n_mels, 2 * dims.n_audio_ctx)))
    tokens = ht.random.randint(0, dims.n_vocab, (3, 4))
    logits = decoder(tokens, audio)
    assert ht.allclose(decoder(tokens[:, :2], audio), logits[:, :2], atol=1e-4)


if __name__ == "__main__":
    main()
