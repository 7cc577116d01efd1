"""BERT pre-training on masked tokens, with keyword outputs, in the manner of Hugging Face."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn

ACT2FN = {"gelu": nn.gelu, "relu": nn.relu}


@dataclass
class MaskedLMOutput:
    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class BertEmbeddings(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=0)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = nn.Embedding(2, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=1e-12)
        self._position_ids = ht.arange(config.max_position_embeddings).reshape((1, -1))

    def __call__(self, input_ids: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        seq_length = input_ids.shape[1]
        if token_type_ids is None:
            token_type_ids = ht.zeros_like(input_ids)
        embeddings = self.word_embeddings(input_ids) + self.token_type_embeddings(token_type_ids)
        embeddings += self.position_embeddings(self._position_ids[:, :seq_length])
        return self.LayerNorm(embeddings)


class BertSelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        if config.hidden_size % config.num_attention_heads != 0:
            raise ValueError("The hidden size is not a multiple of the number of heads")
        self.num_attention_heads = config.num_attention_heads
        self.attention_head_size = int(config.hidden_size / config.num_attention_heads)
        self.all_head_size = self.num_attention_heads * self.attention_head_size
        self.query = nn.Linear(config.hidden_size, self.all_head_size)
        self.key = nn.Linear(config.hidden_size, self.all_head_size)
        self.value = nn.Linear(config.hidden_size, self.all_head_size)

    def transpose_for_scores(self, x: Tensor) -> Tensor:
        new_x_shape = (*x.shape[:-1], self.num_attention_heads, self.attention_head_size)
        return x.reshape(new_x_shape).transpose(0, 2, 1, 3)

    def __call__(self, hidden_states: Tensor, attention_mask: Tensor, output_attentions=False):
        query_layer = self.transpose_for_scores(self.query(hidden_states))
        key_layer = self.transpose_for_scores(self.key(hidden_states))
        value_layer = self.transpose_for_scores(self.value(hidden_states))
        scores = ht.matmul(query_layer, key_layer.swapaxes(-1, -2))
        probs = nn.softmax(scores / math.sqrt(self.attention_head_size) + attention_mask, axis=-1)
        context_layer = ht.matmul(probs, value_layer).transpose(0, 2, 1, 3)
        context_layer = context_layer.reshape(*context_layer.shape[:-2], self.all_head_size)
        return (context_layer, probs) if output_attentions else (context_layer,)


class BertOutput(nn.Module):
    def __init__(self, config, input_size):
        super().__init__()
        self.dense = nn.Linear(input_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size)
        self.dropout = nn.Dropout(getattr(config, "hidden_dropout_prob", 0.1))

    def __call__(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(hidden_states)) + input_tensor)


class BertLayer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.self = BertSelfAttention(config)
        self.attention_output = BertOutput(config, config.hidden_size)
        self.intermediate = nn.Linear(config.hidden_size, config.intermediate_size)
        self.act_fn = ACT2FN[config.hidden_act]
        self.output = BertOutput(config, config.intermediate_size)

    def __call__(self, hidden_states, *args, **kwargs):
        attended = self.self(hidden_states, *args, **kwargs)[0]
        attended = self.attention_output(attended, hidden_states)
        return self.output(self.act_fn(self.intermediate(attended)), attended)


class BertForMaskedLM(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embeddings = BertEmbeddings(config)
        self.layer = [BertLayer(config) for _ in range(config.num_hidden_layers)]
        self.decoder = nn.Linear(config.hidden_size, config.vocab_size)
        self.tie_weights()

    def tie_weights(self):
        self.decoder.weight = self.embeddings.word_embeddings.weight

    def __call__(self, input_ids, attention_mask, token_type_ids=None, labels=None):
        if attention_mask.ndim == 3:
            extended = attention_mask[:, None, :, :]
        else:
            extended = attention_mask[:, None, None, :]
        extended = (1.0 - extended.astype(ht.float32)) * -10000.0
        hidden_states = self.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
        all_hidden_states = ()
        for layer_module in self.layer:
            hidden_states = layer_module(hidden_states, attention_mask=extended)
            all_hidden_states += (hidden_states,)
        scores = self.decoder(hidden_states)
        loss = None
        if labels is not None:
            flat = scores.reshape(-1, self.config.vocab_size)
            loss = nn.cross_entropy(flat, labels.reshape(-1), ignore_index=-100)
        return MaskedLMOutput(loss=loss, logits=scores, hidden_states=all_hidden_states)


def collate(examples, mask_token_id, mlm_probability=0.4):
    longest = max(map(len, examples))
    inputs = ht.asarray(np.array([e + [0] * (longest - len(e)) for e in examples]))
    attention_mask = (inputs != 0).astype(ht.int32)
    masked_indices = (ht.random.uniform(inputs.shape) < mlm_probability) & (inputs > 2)
    labels = inputs.copy()
    labels[~masked_indices] = -100
    inputs[masked_indices] = mask_token_id
    return {"input_ids": inputs, "attention_mask": attention_mask, "labels": labels}


def main():
    ht.random.seed(1)
    sizes = {"vocab_size": 41, "hidden_size": 20, "intermediate_size": 26, "num_hidden_layers": 2}
    config = SimpleNamespace(num_attention_heads=4, max_position_embeddings=13, **sizes)
    config.hidden_act = "gelu"
    batch = collate([[1, 9, 33, 17, 6, 28, 2], [1, 12, 5, 2], [1, 7, 7, 39, 21, 2]], 40)
    outputs = BertForMaskedLM(config)(**batch)
    rows, cols = ht.nonzero(batch["input_ids"] == 40)
    print(outputs.loss.item(), outputs.logits[rows, cols].argmax(axis=-1).tolist())
    print(outputs.hidden_states[-1][:, 0].shape)


if __name__ == "__main__":
    main()
