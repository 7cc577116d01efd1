"""A BLOOM-like decoder with ALiBi and a key-value cache, in the style of a model-hub library."""

import math
from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

HiddenStates = Float[Tensor, "batch_size seq_length hidden_size"]
Past = Float[Tensor, "batch_size num_heads past_length head_dim"]
Present = Float[Tensor, "batch_size num_heads kv_length head_dim"]


class BloomConfig:
    def __init__(self, vocab_size=250880, hidden_size=64, n_layer=2, n_head=8, **kwargs):
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = n_layer
        self.num_attention_heads = n_head
        self.layer_norm_epsilon = kwargs.pop("layer_norm_epsilon", 1e-5)


@dataclass
class CausalLMOutput:
    logits: Float[Tensor, "batch_size seq_length vocab_size"]
    past_key_values: list[tuple[Present, Present]]


def build_alibi_tensor(
    attention_mask: Int[Tensor, "batch_size kv_length"], num_heads: int
) -> Float[Tensor, "batch_size num_heads 1 kv_length"]:
    power_of_2 = 2 ** math.floor(math.log2(num_heads))
    slopes = 2.0 ** (-8.0 / power_of_2 * ht.arange(1, power_of_2 + 1, dtype=ht.float32))
    if power_of_2 != num_heads:
        odd = ht.arange(1, 2 * (num_heads - power_of_2) + 1, 2, dtype=ht.float32)
        slopes = ht.concat([slopes, 2.0 ** (-4.0 / power_of_2 * odd)], axis=0)
    position_ids = (attention_mask.cumsum(axis=-1) - 1) * attention_mask
    return slopes[None, :, None, None] * position_ids[:, None, None, :].astype(slopes.dtype)


class BloomAttention(nn.Module):
    def __init__(self, config: BloomConfig):
        super().__init__()
        self.hidden_size = config.hidden_size
        self.num_heads = config.num_attention_heads
        self.head_dim = self.hidden_size // self.num_heads
        self.query_key_value = nn.Linear(self.hidden_size, 3 * self.hidden_size, bias=True)
        self.dense = nn.Linear(self.hidden_size, self.hidden_size)

    def __call__(
        self,
        hidden_states: HiddenStates,
        alibi: Float[Tensor, "batch_size num_heads 1 kv_length"],
        attention_mask: Bool[Tensor, "batch_size 1 seq_length kv_length"],
        layer_past: tuple[Past, Past] | None = None,
    ) -> tuple[HiddenStates, tuple[Present, Present]]:
        batch_size, q_length, _ = hidden_states.shape
        fused_qkv = self.query_key_value(hidden_states)
        fused_qkv = fused_qkv.reshape(batch_size, q_length, self.num_heads, 3, self.head_dim)
        query_layer = fused_qkv[..., 0, :].swapaxes(1, 2)
        key_layer = fused_qkv[..., 1, :].swapaxes(1, 2)
        value_layer = fused_qkv[..., 2, :].swapaxes(1, 2)
        if layer_past is not None:
            key_layer = ht.concat((layer_past[0], key_layer), axis=2)
            value_layer = ht.concat((layer_past[1], value_layer), axis=2)
        scores = alibi + query_layer @ key_layer.swapaxes(-1, -2) / math.sqrt(self.head_dim)
        scores = ht.where(attention_mask, scores, ht.finfo(scores.dtype).min)
        context_layer = ht.matmul(nn.softmax(scores, axis=-1), value_layer).transpose(0, 2, 1, 3)
        context_layer = context_layer.reshape(batch_size, q_length, self.hidden_size)
        return self.dense(context_layer), (key_layer, value_layer)


class BloomBlock(nn.Module):
    def __init__(self, config: BloomConfig):
        super().__init__()
        hidden_size = config.hidden_size
        self.input_layernorm = nn.LayerNorm(hidden_size, eps=config.layer_norm_epsilon)
        self.self_attention = BloomAttention(config)
        self.post_attention_layernorm = nn.LayerNorm(hidden_size, eps=config.layer_norm_epsilon)
        self.dense_h_to_4h = nn.Linear(hidden_size, 4 * hidden_size)
        self.dense_4h_to_h = nn.Linear(4 * hidden_size, hidden_size)

    def __call__(
        self, hidden_states: HiddenStates, **kwargs
    ) -> tuple[HiddenStates, tuple[Present, Present]]:
        attn_output, present = self.self_attention(self.input_layernorm(hidden_states), **kwargs)
        residual = hidden_states + attn_output
        hidden_states = self.dense_h_to_4h(self.post_attention_layernorm(residual))
        return residual + self.dense_4h_to_h(nn.gelu(hidden_states, approximate=True)), present


class BloomForCausalLM(nn.Module):
    def __init__(self, config: BloomConfig):
        super().__init__()
        self.config = config
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.word_embeddings_layernorm = nn.LayerNorm(config.hidden_size)
        self.h = [BloomBlock(config) for _ in range(config.num_hidden_layers)]
        self.ln_f = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_epsilon)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.lm_head.weight = self.word_embeddings.weight

    def __call__(
        self,
        input_ids: Int[Tensor, "batch_size seq_length"],
        attention_mask: Int[Tensor, "batch_size kv_length"],
        past_key_values: list[tuple[Past, Past]] | None = None,
    ) -> CausalLMOutput:
        past_length = 0 if past_key_values is None else past_key_values[0][0].shape[2]
        cache_position = ht.arange(past_length, past_length + input_ids.shape[1])
        causal_mask = ht.arange(attention_mask.shape[-1]) <= cache_position.reshape(-1, 1)
        causal_mask = causal_mask[None, None, :, :] & (attention_mask[:, None, None, :] == 1)
        alibi = build_alibi_tensor(attention_mask, self.config.num_attention_heads)
        hidden_states = self.word_embeddings_layernorm(self.word_embeddings(input_ids))
        presents = []
        for i, block in enumerate(self.h):
            past = past_key_values[i] if past_key_values is not None else None
            outputs = block(hidden_states, alibi=alibi, attention_mask=causal_mask, layer_past=past)
            hidden_states = outputs[0]
            presents.append(outputs[1])
        logits = self.lm_head(self.ln_f(hidden_states))
        return CausalLMOutput(logits=logits, past_key_values=presents)


def main() -> None:
    ht.random.seed(0)
    config = BloomConfig(vocab_size=53, hidden_size=42, n_layer=2, n_head=6)
    model = BloomForCausalLM(config)
    input_ids = ht.random.randint(0, config.vocab_size, (5, 11))
    attention_mask = ht.ones_like(input_ids)
    attention_mask[0, :3] = 0
    prefix = model(input_ids[:, :-1], attention_mask[:, :-1])
    last = model(input_ids[:, -1:], attention_mask, past_key_values=prefix.past_key_values)
    assert ht.allclose(last.logits, model(input_ids, attention_mask).logits[:, -1:], atol=1e-3)

    def compute_loss(model: BloomForCausalLM) -> Float[Tensor, ""]:
        shift_logits = model(input_ids, attention_mask).logits[..., :-1, :]
        shift_labels = ht.where(attention_mask[..., :-1] == 1, input_ids[..., 1:], -100).flatten()
        return nn.cross_entropy(shift_logits.reshape(-1, config.vocab_size), shift_labels, -100)

    loss, grads = ht.value_and_grad(compute_loss)(model)
    ht.optim.AdamW(1e-3).step(model, grads)
    assert compute_loss(model).item() < loss.item()


if __name__ == "__main__":
    main()
