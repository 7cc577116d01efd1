"""A T5 encoder with bucketed relative position biases, in the manner of Hugging Face."""

import math

import hesper_typed as ht
from hesper_typed import Tensor, nn


class T5Config:
    def __init__(self, vocab_size=32128, d_model=512, d_kv=64, d_ff=2048, num_heads=8, **kwargs):
        self.vocab_size = vocab_size
        self.d_model = d_model
        self.d_kv = d_kv
        self.d_ff = d_ff
        self.num_heads = num_heads
        self.num_layers = kwargs.pop("num_layers", 6)
        self.relative_attention_num_buckets = kwargs.pop("relative_attention_num_buckets", 32)

    @property
    def hidden_size(self):
        return self.d_model


class T5Attention(nn.Module):
    def __init__(self, config: T5Config, has_relative_attention_bias=False):
        super().__init__()
        self.num_buckets = config.relative_attention_num_buckets
        self.d_model = config.d_model
        self.key_value_proj_dim = config.d_kv
        self.n_heads = config.num_heads
        self.inner_dim = self.n_heads * self.key_value_proj_dim
        self.q = nn.Linear(self.d_model, self.inner_dim, bias=False)
        self.k = nn.Linear(self.d_model, self.inner_dim, bias=False)
        self.v = nn.Linear(self.d_model, self.inner_dim, bias=False)
        self.o = nn.Linear(self.inner_dim, self.d_model, bias=False)
        if has_relative_attention_bias:
            self.relative_attention_bias = nn.Embedding(self.num_buckets, self.n_heads)

    @staticmethod
    def _relative_position_bucket(relative_position, num_buckets=32, max_distance=128):
        relative_buckets = 0
        num_buckets //= 2
        relative_buckets += (relative_position > 0).astype(ht.int32) * num_buckets
        relative_position = ht.abs(relative_position)
        max_exact = num_buckets // 2
        is_small = relative_position < max_exact
        ratio = ht.maximum(relative_position, 1).astype(ht.float32) / max_exact
        steps = ht.log(ratio) / math.log(max_distance / max_exact) * (num_buckets - max_exact)
        if_large = max_exact + steps.astype(ht.int32)
        if_large = ht.minimum(if_large, ht.full_like(if_large, num_buckets - 1))
        relative_buckets += ht.where(is_small, relative_position, if_large)
        return relative_buckets

    def compute_bias(self, query_length: int, key_length: int) -> Tensor:
        context_position = ht.arange(query_length, dtype=ht.int32)[:, None]
        memory_position = ht.arange(key_length, dtype=ht.int32)[None, :]
        bucket = self._relative_position_bucket(
            memory_position - context_position, num_buckets=self.num_buckets
        )
        values = self.relative_attention_bias(bucket)
        return ht.expand_dims(values.transpose([2, 0, 1]), 0)

    def __call__(
        self, hidden_states: Tensor, mask: Tensor | None = None, position_bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        batch_size, seq_length = hidden_states.shape[:2]

        def shape(states):
            states = states.reshape(batch_size, -1, self.n_heads, self.key_value_proj_dim)
            return states.swapaxes(1, 2)

        def unshape(states):
            return states.swapaxes(1, 2).reshape(batch_size, -1, self.inner_dim)

        query_states = shape(self.q(hidden_states))
        key_states = shape(self.k(hidden_states))
        value_states = shape(self.v(hidden_states))
        scores = ht.matmul(query_states, key_states.swapaxes(3, 2))
        if position_bias is None:
            position_bias = self.compute_bias(seq_length, key_states.shape[-2])
            if mask is not None:
                position_bias = position_bias + mask
        scores += position_bias
        attn_weights = nn.softmax(scores.astype(ht.float32), axis=-1).astype(scores.dtype)
        return self.o(unshape(ht.matmul(attn_weights, value_states))), position_bias


class T5Block(nn.Module):
    def __init__(self, config, has_relative_attention_bias=False):
        super().__init__()
        self.attention = T5Attention(config, has_relative_attention_bias)
        self.layer_norm = [nn.RMSNorm(config.hidden_size) for _ in range(2)]
        self.wi_0 = nn.Linear(config.d_model, config.d_ff, bias=False)
        self.wi_1 = nn.Linear(config.d_model, config.d_ff, bias=False)
        self.wo = nn.Linear(config.d_ff, config.d_model, bias=False)

    def __call__(self, hidden_states, attention_mask=None, position_bias=None):
        outputs = self.attention(self.layer_norm[0](hidden_states), attention_mask, position_bias)
        hidden_states = hidden_states + outputs[0]
        normed = self.layer_norm[1](hidden_states)
        hidden_states = hidden_states + self.wo(nn.gelu(self.wi_0(normed)) * self.wi_1(normed))
        return (hidden_states, *outputs[1:])


class T5EncoderModel(nn.Module):
    def __init__(self, config: T5Config):
        super().__init__()
        self.shared = nn.Embedding(config.vocab_size, config.d_model)
        self.block = [T5Block(config, bool(i == 0)) for i in range(config.num_layers)]
        self.final_layer_norm = nn.RMSNorm(config.hidden_size)

    def __call__(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        input_shape = input_ids.shape
        hidden_states = self.shared(input_ids.reshape(-1, input_shape[-1]))
        if attention_mask is None:
            attention_mask = ht.ones(input_shape)
        extended = attention_mask[:, None, None, :].astype(hidden_states.dtype)
        extended = (1.0 - extended) * ht.finfo(hidden_states.dtype).min
        position_bias = None
        for layer_module in self.block:
            layer_outputs = layer_module(hidden_states, extended, position_bias=position_bias)
            hidden_states, position_bias = layer_outputs[:2]
        return self.final_layer_norm(hidden_states)


def main():
    config = T5Config(37, d_model=14, d_kv=5, d_ff=22, num_heads=3, num_layers=2)
    model = T5EncoderModel(config).eval()
    input_ids = ht.asarray([[13, 7, 21, 4, 36, 9, 1], [5, 30, 8, 1, 0, 0, 0]])
    print(model(input_ids, attention_mask=input_ids != 0).numpy().shape)
    print(model(input_ids[:1]).mean().item())


if __name__ == "__main__":
    main()
