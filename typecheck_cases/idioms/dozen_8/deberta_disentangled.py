"""A DeBERTa-like encoder with disentangled attention, in the habits of Hugging Face."""

import math
from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class EncoderConfig:
    def __init__(self, vocab_size=128100, hidden_size=1536, num_attention_heads=24, **kwargs):
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.num_attention_heads = num_attention_heads
        self.num_hidden_layers = kwargs.pop("num_hidden_layers", 2)
        self.intermediate_size = kwargs.pop("intermediate_size", 4 * hidden_size)
        self.position_buckets = kwargs.pop("position_buckets", 256)
        self.pos_att_type = kwargs.pop("pos_att_type", ["c2p", "p2c"])
        self.num_labels = kwargs.pop("num_labels", 2)


@dataclass
class TokenClassifierOutput:
    logits: Float[Tensor, "batch_size seq_len num_labels"]
    loss: Float[Tensor, ""] | None = None


def build_relative_position(
    query_size: int, key_size: int, bucket_size: int, max_position: int = 64
) -> Int[Tensor, "1 {query_size} {key_size}"]:
    relative_pos = (ht.arange(query_size)[:, None] - ht.arange(key_size)[None, :]).astype(
        ht.float32
    )
    mid = bucket_size // 2
    distance = ht.clip(ht.abs(relative_pos), min=1.0)
    log_pos = ht.ceil(ht.log(distance / mid) / math.log(max_position / mid) * (mid - 1)) + mid
    bucket_pos = ht.where(distance <= mid, relative_pos, log_pos * ht.sign(relative_pos))
    return ht.expand_dims(bucket_pos.astype(ht.int32), 0)


class DisentangledSelfAttention(nn.Module):
    def __init__(self, config: EncoderConfig):
        super().__init__()
        self.num_attention_heads = config.num_attention_heads
        self.attention_head_size = int(config.hidden_size / config.num_attention_heads)
        self.all_head_size = self.num_attention_heads * self.attention_head_size
        self.pos_att_type = config.pos_att_type
        self.att_span = config.position_buckets
        self.query_proj = nn.Linear(config.hidden_size, self.all_head_size)
        self.key_proj = nn.Linear(config.hidden_size, self.all_head_size)
        self.value_proj = nn.Linear(config.hidden_size, self.all_head_size)

    def transpose_for_scores(
        self, x: Float[Tensor, "batch_size length all_head_size"]
    ) -> Float[Tensor, "batch_size num_heads length head_size"]:
        new_x_shape = (*x.shape[:-1], self.num_attention_heads, -1)
        return x.reshape(new_x_shape).transpose(0, 2, 1, 3)

    def __call__(
        self,
        hidden_states: Float[Tensor, "batch_size seq_len hidden_size"],
        attention_mask: Bool[Tensor, "batch_size 1 seq_len seq_len"],
        relative_pos: Int[Tensor, "1 seq_len seq_len"],
        rel_embeddings: Float[Tensor, "num_positions hidden_size"],
    ) -> Float[Tensor, "batch_size seq_len hidden_size"]:
        query_layer = self.transpose_for_scores(self.query_proj(hidden_states))
        key_layer = self.transpose_for_scores(self.key_proj(hidden_states))
        value_layer = self.transpose_for_scores(self.value_proj(hidden_states))
        scores = ht.matmul(query_layer, key_layer.swapaxes(-1, -2))

        index = ht.clip(relative_pos + self.att_span, 0, self.att_span * 2 - 1)
        index = ht.broadcast_to(index, scores.shape)
        if "c2p" in self.pos_att_type:
            pos_key_layer = self.transpose_for_scores(self.key_proj(rel_embeddings[None]))
            c2p_att = ht.matmul(query_layer, pos_key_layer.swapaxes(-1, -2))
            scores += ht.take_along_axis(c2p_att, index, axis=-1)
        if "p2c" in self.pos_att_type:
            pos_query_layer = self.transpose_for_scores(self.query_proj(rel_embeddings[None]))
            p2c_att = ht.matmul(key_layer, pos_query_layer.swapaxes(-1, -2))
            scores += ht.take_along_axis(p2c_att, index.mT, axis=-1).swapaxes(-1, -2)

        scores = scores / math.sqrt(self.attention_head_size * (1 + len(self.pos_att_type)))
        scores = ht.where(attention_mask, scores, ht.finfo(scores.dtype).min)
        context_layer = ht.matmul(nn.softmax(scores, axis=-1), value_layer).transpose(0, 2, 1, 3)
        return context_layer.reshape((*context_layer.shape[:-2], self.all_head_size))


class EncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig):
        super().__init__()
        self.attention = DisentangledSelfAttention(config)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.intermediate = nn.Linear(config.hidden_size, config.intermediate_size)
        self.output = nn.Linear(config.intermediate_size, config.hidden_size)
        self.norms = [nn.LayerNorm(config.hidden_size, eps=1e-7) for _ in range(2)]

    def __call__(
        self, hidden_states: Float[Tensor, "batch_size seq_len hidden_size"], *args: Tensor
    ) -> tuple[Float[Tensor, "batch_size seq_len hidden_size"]]:
        attention_output = self.dense(self.attention(hidden_states, *args))
        attention_output = self.norms[0](attention_output + hidden_states)
        layer_output = self.output(nn.gelu(self.intermediate(attention_output)))
        return (self.norms[1](layer_output + attention_output),)


class EncoderForTokenClassification(nn.Module):
    def __init__(self, config: EncoderConfig):
        super().__init__()
        self.config = config
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=0)
        self.rel_embeddings = nn.Embedding(config.position_buckets * 2, config.hidden_size)
        self.layer = [EncoderLayer(config) for _ in range(config.num_hidden_layers)]
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)

    def __call__(
        self,
        input_ids: Int[Tensor, "batch_size seq_len"],
        labels: Int[Tensor, "batch_size seq_len"] | None = None,
    ) -> TokenClassifierOutput:
        seq_len = input_ids.shape[1]
        mask = (input_ids != 0)[:, None, None, :]
        mask = mask & mask.squeeze(-2)[..., None]
        relative_pos = build_relative_position(seq_len, seq_len, self.config.position_buckets)
        hidden_states = self.word_embeddings(input_ids)
        for layer_module in self.layer:
            outputs = layer_module(hidden_states, mask, relative_pos, self.rel_embeddings.weight)
            hidden_states = outputs[0]
        logits = self.classifier(hidden_states)
        loss = None
        if labels is not None:
            flat_logits = logits.reshape(-1, self.config.num_labels)
            loss = nn.cross_entropy(flat_logits, labels.reshape(-1), ignore_index=-100)
        return TokenClassifierOutput(logits=logits, loss=loss)


def main() -> None:
    config = EncoderConfig(61, 21, num_attention_heads=3, position_buckets=6, num_labels=5)
    model = EncoderForTokenClassification(config)
    input_ids = ht.random.randint(1, 61, (4, 13))
    input_ids[2, 9:] = 0
    labels = ht.where(input_ids == 0, -100, input_ids % 5)
    loss, grads = ht.value_and_grad(lambda m: m(input_ids, labels=labels).loss)(model)
    ht.optim.AdamW(5e-4).step(model, grads)
    print(f"loss {loss.item():.3f}, logits {model(input_ids).logits.shape}")


if __name__ == "__main__":
    main()
