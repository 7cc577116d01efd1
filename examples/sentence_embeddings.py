"""Ranks sentences by their likeness to the first, with all-MiniLM-L6-v2: a port of BERT."""

import argparse
import json
from dataclasses import dataclass, fields
from pathlib import Path

from huggingface_hub import hf_hub_download
from jaxtyping import Bool, Float, Int
from tokenizers import Tokenizer

import hesper_typed as ht
from hesper_typed import Tensor, nn

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # Where sentence-transformers cuts a text for this model.

# Our name for each of the checkpoint's. The order matters, as one may be part of another.
RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "out",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "mlp_norm",
}
UNUSED = ("pooler.", "embeddings.position_ids")


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int
    max_position_embeddings: int
    type_vocab_size: int
    layer_norm_eps: float


class Layer(nn.Module):
    def __init__(self, d: int, hidden: int, heads: int, eps: float) -> None:
        assert d % heads == 0
        self.heads = heads
        self.query, self.key, self.value = nn.Linear(d, d), nn.Linear(d, d), nn.Linear(d, d)
        self.out = nn.Linear(d, d)
        self.attention_norm = nn.LayerNorm(d, eps=eps)
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(hidden, d)
        self.mlp_norm = nn.LayerNorm(d, eps=eps)

    def __call__(
        self, x: Float[Tensor, "b t d"], mask: Bool[Tensor, "b t"]
    ) -> Float[Tensor, "b t d"]:
        b, t, d = x.shape
        q, k, v = (
            layer(x).reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        y = nn.attention(q, k, v, mask=mask[:, None, None]).swapaxes(1, 2).reshape(b, t, d)
        x = self.attention_norm(x + self.out(y))
        return self.mlp_norm(x + self.down(nn.gelu(self.up(x))))


class Encoder(nn.Module):
    """BERT, and then the mean over each sentence's tokens, scaled to length 1."""

    def __init__(self, config: Config) -> None:
        d, eps = config.hidden_size, config.layer_norm_eps
        self.words = nn.Embedding(config.vocab_size, d)
        self.positions = nn.Embedding(config.max_position_embeddings, d)
        self.segments = nn.Embedding(config.type_vocab_size, d)
        self.norm = nn.LayerNorm(d, eps=eps)
        self.layers = [
            Layer(d, config.intermediate_size, config.num_attention_heads, eps)
            for _ in range(config.num_hidden_layers)
        ]

    def __call__(
        self, tokens: Int[Tensor, "b t"], mask: Bool[Tensor, "b t"]
    ) -> Float[Tensor, "b hidden_size"]:
        x = self.words(tokens) + self.positions(ht.arange(tokens.shape[1]))
        x = self.norm(x + self.segments.weight[0])
        for layer in self.layers:
            x = layer(x, mask)
        return nn.normalize(ht.where(mask[..., None], x, 0.0).sum(axis=1))


def load(name: str = NAME) -> tuple[Encoder, Tokenizer]:
    """From a folder, or else from Hugging Face."""

    def find(file: str) -> Path:
        return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))

    options = json.loads(find("config.json").read_text(encoding="utf-8"))
    if (options.get("model_type"), options.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError(f"{name} is not a BERT model with the activation gelu")
    config = Config(**{field.name: options[field.name] for field in fields(Config)})
    weights = ht.load(find("model.safetensors")).items()
    state = {renamed(key): value for key, value in weights if not key.startswith(UNUSED)}
    tokenizer = Tokenizer.from_file(str(find("tokenizer.json")))
    tokenizer.enable_truncation(min(MOST_TOKENS, config.max_position_embeddings))
    tokenizer.enable_padding()
    return Encoder(config).load_state_dict(state), tokenizer


def renamed(key: str) -> str:
    for theirs, ours in RENAMED.items():
        key = key.replace(theirs, ours)
    return key


def embed(model: Encoder, tokenizer: Tokenizer, sentences: list[str]) -> Float[Tensor, "b d"]:
    batch = tokenizer.encode_batch(sentences)
    mask = ht.asarray([each.attention_mask for each in batch]).astype(ht.bool)
    return model(ht.asarray([each.ids for each in batch]), mask)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=NAME, help="a name or a folder")
    given = parser.parse_args()
    try:
        vectors = embed(*load(given.model), [given.query, *given.sentences])
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    cosines = (vectors[1:] @ vectors[0]).tolist()
    for cosine, sentence in sorted(zip(cosines, given.sentences, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")
