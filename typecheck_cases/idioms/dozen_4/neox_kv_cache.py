"""A GPT-NeoX decoder with partial rotary embeddings and a key-value cache, Hugging Face style."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class NeoXConfig:
    def __init__(
        self,
        vocab_size: int = 50432,
        hidden_size: int = 6144,
        num_hidden_layers: int = 44,
        num_attention_heads: int = 64,
        rotary_pct: float = 0.25,
    ):
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = num_hidden_layers
        self.num_attention_heads = num_attention_heads
        self.intermediate_size = 4 * hidden_size
        self.rotary_pct = rotary_pct


class DynamicCache:
    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def get_seq_length(self) -> int:
        return self.layers[0][0].shape[-2] if self.layers else 0

    def update(self, key: Tensor, value: Tensor, layer_idx: int) -> tuple[Tensor, Tensor]:
        if layer_idx in self.layers:
            past_key, past_value = self.layers[layer_idx]
            key = ht.concat((past_key, key), axis=-2)
            value = ht.concat((past_value, value), axis=-2)
        self.layers[layer_idx] = (key, value)
        return key, value


def rotate_half(x):
    half = x.shape[-1] // 2
    return ht.concat((-x[..., half:], x[..., :half]), axis=-1)


class NeoXAttention(nn.Module):
    def __init__(self, config: NeoXConfig, layer_idx: int):
        super().__init__()
        self.layer_idx = layer_idx
        self.num_heads = config.num_attention_heads
        self.head_size = config.hidden_size // config.num_attention_heads
        self.rotary_ndims = int(self.head_size * config.rotary_pct)
        self.query_key_value = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        exponents = ht.arange(0, self.rotary_ndims, 2).astype(ht.float32) / self.rotary_ndims
        self._inv_freq = 1.0 / (10000**exponents)

    def _apply_rotary(
        self,
        states: Float[Tensor, "batch_size num_heads seq_len head_size"],
        position_ids: Int[Tensor, "#batch_size seq_len"],
    ) -> Float[Tensor, "batch_size num_heads seq_len head_size"]:
        freqs = position_ids[:, :, None].astype(ht.float32) * self._inv_freq[None, None, :]
        emb = ht.expand_dims(ht.concat((freqs, freqs), axis=-1), 1)
        rotated, passed = states[..., : self.rotary_ndims], states[..., self.rotary_ndims :]
        rotated = rotated * ht.cos(emb) + rotate_half(rotated) * ht.sin(emb)
        return ht.concat((rotated, passed), axis=-1)

    def __call__(
        self,
        hidden_states: Float[Tensor, "batch_size seq_len hidden_size"],
        position_ids: Int[Tensor, "#batch_size seq_len"],
        layer_past: DynamicCache | None = None,
    ) -> Float[Tensor, "batch_size seq_len hidden_size"]:
        input_shape = hidden_states.shape[:-1]
        hidden_shape = (*input_shape, self.num_heads, 3 * self.head_size)
        qkv = self.query_key_value(hidden_states).reshape(hidden_shape).swapaxes(1, 2)
        query, key, value = ht.split(qkv, 3, axis=-1)
        query, key = self._apply_rotary(query, position_ids), self._apply_rotary(key, position_ids)
        if layer_past is not None:
            key, value = layer_past.update(key, value, self.layer_idx)

        attn_weights = ht.matmul(query, key.swapaxes(2, 3)) * self.head_size**-0.5
        causal_mask = ht.arange(key.shape[-2]) <= position_ids[:, None, :, None]
        attn_weights = ht.where(causal_mask, attn_weights, ht.finfo(attn_weights.dtype).min)
        attn_output = ht.matmul(nn.softmax(attn_weights, axis=-1), value)
        return self.dense(attn_output.swapaxes(1, 2).reshape(*input_shape, -1))


class NeoXLayer(nn.Module):
    def __init__(self, config: NeoXConfig, layer_idx: int):
        super().__init__()
        self.input_layernorm = nn.LayerNorm(config.hidden_size)
        self.post_attention_layernorm = nn.LayerNorm(config.hidden_size)
        self.attention = NeoXAttention(config, layer_idx)
        self.dense_h_to_4h = nn.Linear(config.hidden_size, config.intermediate_size)
        self.dense_4h_to_h = nn.Linear(config.intermediate_size, config.hidden_size)

    def __call__(
        self, hidden_states: Float[Tensor, "batch_size seq_len hidden_size"], **kwargs
    ) -> Float[Tensor, "batch_size seq_len hidden_size"]:
        attn_output = self.attention(self.input_layernorm(hidden_states), **kwargs)
        mlp_output = nn.gelu(self.dense_h_to_4h(self.post_attention_layernorm(hidden_states)))
        return hidden_states + attn_output + self.dense_4h_to_h(mlp_output)


class NeoXForCausalLM(nn.Module):
    def __init__(self, config: NeoXConfig):
        super().__init__()
        self.config = config
        self.embed_in = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [NeoXLayer(config, i) for i in range(config.num_hidden_layers)]
        self.final_layer_norm = nn.LayerNorm(config.hidden_size)
        self.embed_out = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    def __call__(
        self,
        input_ids: Int[Tensor, "batch_size seq_len"],
        past_key_values: DynamicCache | None = None,
    ) -> Float[Tensor, "batch_size seq_len vocab_size"]:
        past_seen = past_key_values.get_seq_length() if past_key_values is not None else 0
        position_ids = ht.arange(past_seen, past_seen + input_ids.shape[1])[None]
        states = self.embed_in(input_ids)
        for layer in self.layers:
            states = layer(states, position_ids=position_ids, layer_past=past_key_values)
        return self.embed_out(self.final_layer_norm(states))


def causal_lm_loss(model: NeoXForCausalLM, labels: Int[Tensor, "batch_size seq_len"]) -> Tensor:
    shift_logits = model(labels)[..., :-1, :].reshape(-1, model.config.vocab_size)
    return nn.cross_entropy(shift_logits, labels[..., 1:].reshape(-1), ignore_index=-100)


def main():
    ht.random.seed(0)
    model = NeoXForCausalLM(NeoXConfig(53, 48, num_hidden_layers=2, num_attention_heads=3))
    input_ids = ht.random.randint(0, 53, (5, 7))
    ht.optim.AdamW(1e-3).step(model, ht.grad(causal_lm_loss)(model, input_ids))
    cache = DynamicCache()
    logits = model(input_ids, past_key_values=cache)
    for _ in range(4):
        next_tokens = logits[:, -1, :].argmax(axis=-1)
        input_ids = ht.concat([input_ids, next_tokens[:, None]], axis=-1)
        logits = model(input_ids[:, -1:], past_key_values=cache)
    assert ht.allclose(logits[:, -1], model(input_ids)[:, -1], atol=1e-4)


if __name__ == "__main__":
    main()
