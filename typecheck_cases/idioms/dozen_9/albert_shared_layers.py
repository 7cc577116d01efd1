"""An ALBERT with factorised embeddings and one shared layer, in the style of Hugging Face."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

ACT2FN = {"gelu": nn.gelu, "relu": nn.relu, "silu": nn.silu}


class AlbertConfig:
    def __init__(self, vocab_size=30000, embedding_size=128, hidden_size=768, **kwargs):
        self.vocab_size = vocab_size
        self.embedding_size = embedding_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = kwargs.pop("num_hidden_layers", 12)
        self.num_attention_heads = kwargs.pop("num_attention_heads", 12)
        self.intermediate_size = kwargs.pop("intermediate_size", 4 * hidden_size)
        self.max_position_embeddings = kwargs.pop("max_position_embeddings", 512)
        self.hidden_act = kwargs.pop("hidden_act", "gelu")


@dataclass
class AlbertForPreTrainingOutput:
    prediction_logits: Float[Tensor, "batch_size sequence_length vocab_size"]
    sop_logits: Float[Tensor, "batch_size 2"]
    hidden_states: tuple[Float[Tensor, "batch_size sequence_length hidden_size"], ...]


class AlbertEmbeddings(nn.Module):
    def __init__(self, config: AlbertConfig):
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.embedding_size, padding_idx=0)
        self.pos_embeddings = nn.Embedding(config.max_position_embeddings, config.embedding_size)
        self.token_type_embeddings = nn.Embedding(2, config.embedding_size)
        self.LayerNorm = nn.LayerNorm(config.embedding_size, eps=1e-12)
        self._position_ids = ht.arange(config.max_position_embeddings).reshape(1, -1)

    def __call__(
        self,
        input_ids: Int[Tensor, "batch_size sequence_length"],
        token_type_ids: Int[Tensor, "batch_size sequence_length"] | None = None,
    ) -> Float[Tensor, "batch_size sequence_length embedding_size"]:
        input_shape = input_ids.shape
        if token_type_ids is None:
            token_type_ids = ht.zeros(input_shape, dtype=ht.int32)
        embeddings = self.word_embeddings(input_ids) + self.token_type_embeddings(token_type_ids)
        embeddings += self.pos_embeddings(self._position_ids[:, : input_shape[1]])
        return self.LayerNorm(embeddings)


class AlbertLayer(nn.Module):
    def __init__(self, config: AlbertConfig):
        super().__init__()
        self.num_attention_heads = config.num_attention_heads
        self.attention_head_size = int(config.hidden_size / config.num_attention_heads)
        self.all_head_size = self.num_attention_heads * self.attention_head_size
        self.query = nn.Linear(config.hidden_size, self.all_head_size)
        self.key = nn.Linear(config.hidden_size, self.all_head_size)
        self.value = nn.Linear(config.hidden_size, self.all_head_size)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.attention_norm = nn.LayerNorm(config.hidden_size)
        self.ffn = nn.Linear(config.hidden_size, config.intermediate_size)
        self.ffn_output = nn.Linear(config.intermediate_size, config.hidden_size)
        self.output_norm = nn.LayerNorm(config.hidden_size)
        self.activation = ACT2FN[config.hidden_act]

    def transpose_for_scores(
        self, x: Float[Tensor, "batch_size sequence_length all_head_size"]
    ) -> Float[Tensor, "batch_size num_heads sequence_length head_size"]:
        new_x_shape = (*x.shape[:-1], self.num_attention_heads, self.attention_head_size)
        return x.reshape(new_x_shape).transpose(0, 2, 1, 3)

    def __call__(
        self,
        hidden_states: Float[Tensor, "batch_size sequence_length hidden_size"],
        attention_mask: Float[Tensor, "batch_size 1 1 sequence_length"],
    ) -> Float[Tensor, "batch_size sequence_length hidden_size"]:
        query_layer = self.transpose_for_scores(self.query(hidden_states))
        key_layer = self.transpose_for_scores(self.key(hidden_states))
        value_layer = self.transpose_for_scores(self.value(hidden_states))
        scores = ht.matmul(query_layer, key_layer.swapaxes(-1, -2)) / self.attention_head_size**0.5
        context_layer = ht.matmul(nn.softmax(scores + attention_mask, axis=-1), value_layer)
        context_layer = context_layer.swapaxes(2, 1).flatten(2)
        attention_output = self.attention_norm(hidden_states + self.dense(context_layer))
        ffn_output = self.ffn_output(self.activation(self.ffn(attention_output)))
        return self.output_norm(ffn_output + attention_output)


class AlbertForPreTraining(nn.Module):
    def __init__(self, config: AlbertConfig):
        super().__init__()
        self.config = config
        self.embeddings = AlbertEmbeddings(config)
        self.embedding_hidden_mapping_in = nn.Linear(config.embedding_size, config.hidden_size)
        self.albert_layer = AlbertLayer(config)
        self.pooler = nn.Linear(config.hidden_size, config.hidden_size)
        self.sop_classifier = nn.Linear(config.hidden_size, 2)
        self.transform = nn.Linear(config.hidden_size, config.embedding_size)
        self.decoder = nn.Linear(config.embedding_size, config.vocab_size)
        self.decoder.weight = self.embeddings.word_embeddings.weight

    def __call__(
        self,
        input_ids: Int[Tensor, "batch_size sequence_length"],
        attention_mask: Int[Tensor, "batch_size sequence_length"],
        token_type_ids: Int[Tensor, "batch_size sequence_length"] | None = None,
    ) -> AlbertForPreTrainingOutput:
        hidden_states = self.embedding_hidden_mapping_in(self.embeddings(input_ids, token_type_ids))
        extended_mask = attention_mask[:, None, None, :].astype(hidden_states.dtype)
        extended_mask = (1.0 - extended_mask) * ht.finfo(hidden_states.dtype).min
        all_hidden_states: tuple[Tensor, ...] = (hidden_states,)
        for _ in range(self.config.num_hidden_layers):
            hidden_states = self.albert_layer(hidden_states, extended_mask)
            all_hidden_states += (hidden_states,)
        return AlbertForPreTrainingOutput(
            prediction_logits=self.decoder(nn.gelu(self.transform(hidden_states))),
            sop_logits=self.sop_classifier(ht.tanh(self.pooler(hidden_states[:, 0]))),
            hidden_states=all_hidden_states,
        )


def main() -> None:
    config = AlbertConfig(53, 10, hidden_size=21, num_hidden_layers=4, num_attention_heads=3)
    model = AlbertForPreTraining(config)
    input_ids = ht.random.randint(2, config.vocab_size, (5, 9))
    attention_mask = (ht.arange(9) < ht.asarray([9, 6, 8, 4, 9])[:, None]).astype(ht.int32)
    masked = ht.broadcast_to(ht.arange(9) % 3 == 1, input_ids.shape) & (attention_mask == 1)
    inputs = {"input_ids": ht.where(masked, 1, input_ids), "attention_mask": attention_mask}

    def compute_loss(model, inputs, labels, sentence_order_label):
        outputs = model(**inputs)
        logits = outputs.prediction_logits.reshape(-1, model.config.vocab_size)
        masked_lm_loss = nn.cross_entropy(logits, labels.reshape(-1), ignore_index=-100)
        return masked_lm_loss + nn.cross_entropy(outputs.sop_logits, sentence_order_label)

    labels, order = ht.where(masked, input_ids, -100), ht.random.randint(0, 2, (5,))
    loss, grads = ht.value_and_grad(compute_loss)(model, inputs, labels, order)
    ht.optim.AdamW(1e-3).step(model, grads)
    assert len(model(**inputs).hidden_states) == config.num_hidden_layers + 1
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
