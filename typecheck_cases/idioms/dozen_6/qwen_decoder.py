"""A Qwen-like decoder with query-key norm and a cache, in the habits of Hugging Face."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

HiddenStates = Float[Tensor, "batch seq_len hidden_size"]
Rotary = tuple[Float[Tensor, "batch seq_len head_dim"], Float[Tensor, "batch seq_len head_dim"]]


class QwenConfig:
    def __init__(self, vocab_size=151936, hidden_size=1024, head_dim=128, **kwargs):
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.head_dim = head_dim
        self.intermediate_size = kwargs.pop("intermediate_size", 3 * hidden_size)
        self.num_hidden_layers = kwargs.pop("num_hidden_layers", 28)
        self.num_attention_heads = kwargs.pop("num_attention_heads", 16)
        self.num_key_value_heads = kwargs.pop("num_key_value_heads", self.num_attention_heads)


class Cache:
    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def get_seq_length(self) -> int:
        return self.layers[0][0].shape[-2] if self.layers else 0

    def update(self, keys: Tensor, values: Tensor, layer_idx: int) -> tuple[Tensor, Tensor]:
        if layer_idx in self.layers:
            keys = ht.concat([self.layers[layer_idx][0], keys], axis=-2)
            values = ht.concat([self.layers[layer_idx][1], values], axis=-2)
        self.layers[layer_idx] = (keys, values)
        return keys, values


def rotate_half(x: Float[Tensor, "*lead head_dim"]) -> Float[Tensor, "*lead head_dim"]:
    half = x.shape[-1] // 2
    return ht.concat((-x[..., half:], x[..., :half]), axis=-1)


def repeat_kv(
    states: Float[Tensor, "batch kv_heads kv_len head_dim"], n_rep: int
) -> Float[Tensor, "batch kv_heads*{n_rep} kv_len head_dim"]:
    batch, kv_heads, kv_len, head_dim = states.shape
    if n_rep == 1:
        return states
    states = ht.broadcast_to(states[:, :, None], (batch, kv_heads, n_rep, kv_len, head_dim))
    return states.reshape(batch, kv_heads * n_rep, kv_len, head_dim)


class QwenAttention(nn.Module):
    def __init__(self, config: QwenConfig, layer_idx: int):
        super().__init__()
        self.layer_idx = layer_idx
        self.head_dim = getattr(
            config, "head_dim", config.hidden_size // config.num_attention_heads
        )
        self.num_key_value_groups = config.num_attention_heads // config.num_key_value_heads
        q_size = config.num_attention_heads * self.head_dim
        kv_size = config.num_key_value_heads * self.head_dim
        self.q_proj = nn.Linear(config.hidden_size, q_size, bias=False)
        self.k_proj = nn.Linear(config.hidden_size, kv_size, bias=False)
        self.v_proj = nn.Linear(config.hidden_size, kv_size, bias=False)
        self.o_proj = nn.Linear(q_size, config.hidden_size, bias=False)
        self.q_norm = nn.RMSNorm(self.head_dim)
        self.k_norm = nn.RMSNorm(self.head_dim)

    def __call__(self, hidden: HiddenStates, rotary: Rotary, cache: Cache | None) -> HiddenStates:
        input_shape = hidden.shape[:-1]
        hidden_shape = (*input_shape, -1, self.head_dim)
        query = self.q_norm(self.q_proj(hidden).reshape(hidden_shape)).swapaxes(1, 2)
        key = self.k_norm(self.k_proj(hidden).reshape(hidden_shape)).swapaxes(1, 2)
        value = self.v_proj(hidden).reshape(hidden_shape).swapaxes(1, 2)
        cos, sin = (ht.expand_dims(table, 1) for table in rotary)
        query = query * cos + rotate_half(query) * sin
        key = key * cos + rotate_half(key) * sin
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        key = repeat_kv(key, self.num_key_value_groups)
        value = repeat_kv(value, self.num_key_value_groups)
        attn_output = nn.attention(query, key, value, causal=True).swapaxes(1, 2)
        return self.o_proj(attn_output.reshape(*input_shape, -1))


class QwenDecoderLayer(nn.Module):
    def __init__(self, config: QwenConfig, layer_idx: int):
        super().__init__()
        self.self_attn = QwenAttention(config=config, layer_idx=layer_idx)
        self.gate_up_proj = nn.Linear(config.hidden_size, 2 * config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)
        self.input_layernorm = nn.RMSNorm(config.hidden_size)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size)

    def __call__(self, hidden: HiddenStates, rotary: Rotary, cache: Cache | None) -> HiddenStates:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), rotary, cache)
        gate, up = ht.split(self.gate_up_proj(self.post_attention_layernorm(hidden)), 2, axis=-1)
        return hidden + self.down_proj(nn.silu(gate) * up)


class QwenForCausalLM(nn.Module):
    def __init__(self, config: QwenConfig):
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [QwenDecoderLayer(config, i) for i in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        exponents = ht.arange(0, config.head_dim, 2).astype(ht.float32) / config.head_dim
        self._inv_freq = 1.0 / (1e6**exponents)

    def __call__(
        self, input_ids: Int[Tensor, "batch seq_len"], past_key_values: Cache | None = None
    ) -> Float[Tensor, "batch seq_len vocab_size"]:
        seen = past_key_values.get_seq_length() if past_key_values is not None else 0
        position_ids = ht.broadcast_to(ht.arange(seen, seen + input_ids.shape[1]), input_ids.shape)
        freqs = position_ids[:, :, None].astype(ht.float32) * self._inv_freq[None, None, :]
        emb = ht.concat((freqs, freqs), axis=-1)
        hidden = self.embed_tokens(input_ids)
        for decoder_layer in self.layers:
            hidden = decoder_layer(hidden, (ht.cos(emb), ht.sin(emb)), past_key_values)
        return self.lm_head(self.norm(hidden))


def causal_lm_loss(model: QwenForCausalLM, ids: Int[Tensor, "batch seq_len"]) -> Float[Tensor, ""]:
    logits = model(ids)
    shift_labels = ht.pad(ids, ((0, 0), (0, 1)), value=-100)[..., 1:]
    return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), shift_labels.reshape(-1), -100)


def main() -> None:
    ht.random.seed(0)
    config = QwenConfig(
        53, 22, 10, num_hidden_layers=2, num_attention_heads=6, num_key_value_heads=2
    )
    model = QwenForCausalLM(config)
    input_ids = ht.random.randint(0, config.vocab_size, (5, 9))
    loss, grads = ht.value_and_grad(causal_lm_loss)(model, input_ids)
    ht.optim.AdamW(1e-3).step(model, grads)
    cache = Cache()
    model(input_ids[:, :-1], past_key_values=cache)
    last = model(input_ids[:, -1:], past_key_values=cache)
    assert ht.allclose(last, model(input_ids)[:, -1:], atol=1e-4)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
