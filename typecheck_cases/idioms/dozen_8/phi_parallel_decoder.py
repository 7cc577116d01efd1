"""A Phi-like decoder with parallel attention and MLP, partial rotary embeddings and a KV cache."""

import math
from dataclasses import dataclass, field

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

HiddenStates = Float[Tensor, "batch seqlen n_embd"]


@dataclass
class DecoderConfig:
    vocab_size: int = 50295
    n_positions: int = 2048
    n_embd: int = 2048
    n_layer: int = 24
    n_head: int = 32
    n_inner: int | None = None
    rotary_dim: int = 32
    pad_vocab_size_multiple: int = 64

    def __post_init__(self) -> None:
        multiple = self.pad_vocab_size_multiple
        self.vocab_size = math.ceil(self.vocab_size / multiple) * multiple


@dataclass
class InferenceParams:
    seqlen_offset: int = 0
    kv_memory: dict[int, Float[Tensor, "batch _ 2 n_head head_dim"]] = field(default_factory=dict)


def _apply_rotary_emb(
    x: Float[Tensor, "batch seqlen n_head head_dim"], freqs: Float[Tensor, "seqlen half"]
) -> Float[Tensor, "batch seqlen n_head head_dim"]:
    rotary_dim = 2 * freqs.shape[-1]
    x_rot, x_pass = x[..., :rotary_dim], x[..., rotary_dim:]
    x1, x2 = ht.split(x_rot, 2, axis=-1)
    c, s = ht.cos(freqs)[:, None], ht.sin(freqs)[:, None]
    return ht.concat([x1 * c - x2 * s, x1 * s + x2 * c, x_pass], axis=-1)


class MHA(nn.Module):
    def __init__(self, config: DecoderConfig, layer_idx: int) -> None:
        super().__init__()
        self.layer_idx = layer_idx
        self.n_head = config.n_head
        self.head_dim = config.n_embd // config.n_head
        self.Wqkv = nn.Linear(config.n_embd, 3 * self.n_head * self.head_dim)
        self.out_proj = nn.Linear(config.n_embd, config.n_embd)
        steps = ht.arange(0, config.rotary_dim, 2, dtype=ht.float32)
        inv_freq = 1.0 / 10000 ** (steps / config.rotary_dim)
        self._freqs = ht.outer(ht.arange(config.n_positions, dtype=ht.float32), inv_freq)

    def __call__(self, x: HiddenStates, past: InferenceParams | None = None) -> HiddenStates:
        batch_size, seqlen = x.shape[:2]
        qkv = self.Wqkv(x).reshape(batch_size, seqlen, 3, self.n_head, self.head_dim)

        offset = past.seqlen_offset if past is not None else 0
        freqs = self._freqs[offset : offset + seqlen]
        q = _apply_rotary_emb(qkv[:, :, 0], freqs)
        kv = ht.stack([_apply_rotary_emb(qkv[:, :, 1], freqs), qkv[:, :, 2]], axis=2)
        if past is not None:
            if self.layer_idx in past.kv_memory:
                kv = ht.concat([past.kv_memory[self.layer_idx], kv], axis=1)
            past.kv_memory[self.layer_idx] = kv

        k, v = ht.unstack(kv, axis=2)
        seqlen_k = k.shape[1]
        scores = ht.einsum("bthd,bshd->bhts", q, k / math.sqrt(self.head_dim))
        rows, cols = ht.arange(seqlen)[:, None], ht.arange(seqlen_k)
        scores = ht.where(cols > rows + seqlen_k - seqlen, -10000.0, scores)
        output = ht.einsum("bhts,bshd->bthd", nn.softmax(scores, axis=-1), v)
        return self.out_proj(ht.rearrange(output, "... h d -> ... (h d)"))


class ParallelBlock(nn.Module):
    def __init__(self, config: DecoderConfig, block_idx: int) -> None:
        super().__init__()
        n_inner = config.n_inner if config.n_inner is not None else 4 * config.n_embd
        self.ln = nn.LayerNorm(config.n_embd)
        self.mixer = MHA(config, layer_idx=block_idx)
        self.fc1 = nn.Linear(config.n_embd, n_inner)
        self.fc2 = nn.Linear(n_inner, config.n_embd)

    def __call__(self, x: HiddenStates, past: InferenceParams | None = None) -> HiddenStates:
        residual = x
        x = self.ln(x)
        attn_outputs = self.mixer(x, past=past)
        mlp_outputs = self.fc2(nn.gelu(self.fc1(x), approximate=True))
        return attn_outputs + mlp_outputs + residual


class DecoderForCausalLM(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.h = [ParallelBlock(config, block_idx=i) for i in range(config.n_layer)]
        self.lm_head = nn.Sequential(
            nn.LayerNorm(config.n_embd), nn.Linear(config.n_embd, config.vocab_size)
        )

    def __call__(
        self, input_ids: Int[Tensor, "batch seqlen"], past: InferenceParams | None = None
    ) -> Float[Tensor, "batch seqlen vocab_size"]:
        hidden_states = self.wte(input_ids)
        for layer in self.h:
            hidden_states = layer(hidden_states, past=past)
        if past is not None:
            past.seqlen_offset += input_ids.shape[1]
        return self.lm_head(hidden_states).astype(ht.float32)


def causal_lm_loss(
    model: DecoderForCausalLM, input_ids: Int[Tensor, "batch seqlen"]
) -> Float[Tensor, ""]:
    logits = model(input_ids)[..., :-1, :]
    labels = input_ids[..., 1:]
    return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


def main() -> None:
    ht.random.seed(0)
    config = DecoderConfig(
        vocab_size=53, n_positions=19, n_embd=50, n_layer=2, n_head=5, rotary_dim=8
    )
    model = DecoderForCausalLM(config)
    input_ids = ht.random.randint(0, 53, (3, 11))
    loss, grads = ht.value_and_grad(causal_lm_loss)(model, input_ids)
    ht.optim.AdamW(1e-3).step(model, grads)

    past = InferenceParams()
    model(input_ids[:, :-1], past)
    last = model(input_ids[:, -1:], past)
    assert ht.allclose(last[:, 0], model(input_ids)[:, -1], atol=1e-4)
    print(f"loss {loss.item():.3f}, logits {last.shape}")


if __name__ == "__main__":
    main()
