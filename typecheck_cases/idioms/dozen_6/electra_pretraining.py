"""An ELECTRA-like generator and discriminator, in the habits of Google Research's BERT code."""

import copy
from typing import NamedTuple

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class PretrainingConfig:
    def __init__(self, **kwargs):
        self.vocab_size = 30522
        self.embedding_size = 128
        self.hidden_size = 256
        self.num_attention_heads = 4
        self.num_hidden_layers = 12
        self.max_seq_length = 128
        self.max_predictions_per_seq = 19
        self.generator_hidden_size = 0.25
        self.disc_weight = 50.0
        self.mask_id = 1
        self.__dict__.update(kwargs)


class Inputs(NamedTuple):
    input_ids: Int[Tensor, "batch_size seq_length"]
    input_mask: Bool[Tensor, "batch_size seq_length"]
    masked_lm_positions: Int[Tensor, "batch_size n_predictions"]


def get_shape_list(tensor, expected_rank=None):
    assert expected_rank is None or tensor.ndim == expected_rank
    return list(tensor.shape)


def get_generator_config(config: PretrainingConfig) -> PretrainingConfig:
    gen_config = copy.deepcopy(config)
    gen_config.hidden_size = round(config.hidden_size * config.generator_hidden_size)
    gen_config.num_attention_heads = max(1, config.num_attention_heads // 2)
    return gen_config


def gather_positions(
    sequence: Float[Tensor, "batch_size seq_length depth"],
    positions: Int[Tensor, "batch_size n_positions"],
) -> Float[Tensor, "batch_size n_positions depth"]:
    B, L, D = get_shape_list(sequence, expected_rank=3)
    flat_positions = ht.reshape(positions + ht.expand_dims(L * ht.arange(B), -1), [-1])
    gathered = ht.take(ht.reshape(sequence, [B * L, D]), flat_positions, axis=0)
    return ht.reshape(gathered, [B, -1, D])


def scatter_update(
    sequence: Int[Tensor, "batch_size seq_length"],
    updates: Int[Tensor, "batch_size n_positions"],
    positions: Int[Tensor, "batch_size n_positions"],
) -> Int[Tensor, "batch_size seq_length"]:
    hits = nn.one_hot(positions, sequence.shape[1], dtype=ht.int32)
    return ht.where(ht.sum(hits, 1) > 0, ht.sum(hits * updates[:, :, None], 1), sequence)


class BertTower(nn.Module):
    def __init__(self, config: PretrainingConfig):
        width = config.hidden_size
        self.embeddings_project = nn.Linear(config.embedding_size, width)
        self.layers = [
            {
                "attention": nn.MultiHeadAttention(width, config.num_attention_heads),
                "attention_norm": nn.LayerNorm(width),
                "intermediate": nn.Linear(width, 4 * width),
                "output": nn.Linear(4 * width, width),
                "output_norm": nn.LayerNorm(width),
            }
            for _ in range(config.num_hidden_layers)
        ]

    def __call__(
        self,
        embeddings: Float[Tensor, "batch_size seq_length embedding_size"],
        input_mask: Bool[Tensor, "batch_size seq_length"],
    ) -> Float[Tensor, "batch_size seq_length hidden_size"]:
        batch_size, seq_length = get_shape_list(input_mask, expected_rank=2)
        attention_mask = ht.reshape(input_mask, [batch_size, 1, 1, seq_length])
        x = self.embeddings_project(embeddings)
        for layer in self.layers:
            x = layer["attention_norm"](x + layer["attention"](x, mask=attention_mask))
            x = layer["output_norm"](x + layer["output"](nn.gelu(layer["intermediate"](x))))
        return x


class PretrainingModel(nn.Module):
    def __init__(self, config: PretrainingConfig):
        self._config = config
        gen_config = get_generator_config(config)
        self.word_embeddings = ht.random.normal([config.vocab_size, config.embedding_size]) * 0.02
        self.position_embeddings = ht.zeros([config.max_seq_length, config.embedding_size])
        self.generator = BertTower(gen_config)
        self.discriminator = BertTower(config)
        self.generator_transform = nn.Linear(gen_config.hidden_size, config.embedding_size)
        self.output_bias = ht.zeros([config.vocab_size])
        self.discriminator_predictions = nn.Linear(config.hidden_size, 1)

    def _embed(
        self, input_ids: Int[Tensor, "batch_size seq_length"]
    ) -> Float[Tensor, "batch_size seq_length embedding_size"]:
        seq_length = get_shape_list(input_ids)[1]
        return nn.layer_norm(
            self.word_embeddings[input_ids] + self.position_embeddings[:seq_length]
        )

    def __call__(self, inputs: Inputs) -> tuple[Float[Tensor, ""], dict[str, Float[Tensor, ""]]]:
        input_ids, input_mask, positions = inputs
        masked_lm_ids = ht.take_along_axis(input_ids, positions, axis=1)
        masked = scatter_update(input_ids, ht.full_like(positions, self._config.mask_id), positions)
        hidden = gather_positions(self.generator(self._embed(masked), input_mask), positions)
        hidden = nn.layer_norm(nn.gelu(self.generator_transform(hidden)))
        logits = ht.matmul(hidden, self.word_embeddings.T) + self.output_bias
        oh_labels = nn.one_hot(masked_lm_ids, self._config.vocab_size)
        mlm_loss = ht.mean(-ht.sum(nn.log_softmax(logits) * oh_labels, axis=-1))

        gumbel = -ht.log(-ht.log(ht.random.uniform(get_shape_list(logits)) + 1e-9) + 1e-9)
        fake_ids = scatter_update(input_ids, ht.argmax(logits + gumbel, -1), positions)
        labels = ht.astype(ht.not_equal(fake_ids, input_ids), ht.float32)
        hidden = self.discriminator(self._embed(fake_ids), input_mask)
        logits = ht.squeeze(self.discriminator_predictions(hidden), -1)
        weights = ht.astype(input_mask, ht.float32)
        losses = nn.binary_cross_entropy(logits, labels, reduction="none") * weights
        disc_loss = ht.sum(losses) / (1e-6 + ht.sum(weights))
        total_loss = mlm_loss + self._config.disc_weight * disc_loss
        return total_loss, {"mlm_loss": mlm_loss, "disc_loss": disc_loss}


def main() -> None:
    ht.random.seed(0)
    hparams = {"vocab_size": 43, "embedding_size": 7, "hidden_size": 40, "num_hidden_layers": 2}
    config = PretrainingConfig(max_seq_length=17, max_predictions_per_seq=3, **hparams)
    model = PretrainingModel(config)
    input_mask = ht.arange(13) < ht.asarray([[13], [9], [11], [6], [8]])
    scores = ht.random.uniform([5, 13]) * input_mask
    _, positions = ht.topk(scores, config.max_predictions_per_seq)
    inputs = Inputs(ht.random.randint(2, config.vocab_size, [5, 13]), input_mask, positions)
    (_, metrics), grads = ht.value_and_grad(lambda m: m(inputs), has_aux=True)(model)
    ht.optim.AdamW(5e-4).step(model, ht.optim.clip_grad_norm(grads, 1.0))
    print({name: round(value.item(), 3) for name, value in metrics.items()})


if __name__ == "__main__":
    main()
