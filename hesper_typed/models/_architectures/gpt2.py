"""GPT-2. The attributes are named as in its checkpoints."""

from dataclasses import dataclass

from jaxtyping import Float, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping, Shapes
from hesper_typed.models._core.kv_cache import Span
from hesper_typed.models._core.language_model import LanguageModel


@dataclass(frozen=True)
class Config:
    vocab: int = 50257
    context: int = 1024
    d: int = 768
    hidden: int = 3072
    heads: int = 12
    layers: int = 12
    eps: float = 1e-5
    approximate_gelu: bool = True
    tied: bool = True


class Attention(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        assert config.d % config.heads == 0
        self.heads = config.heads
        self.layer = layer
        self.c_attn = nn.Linear(config.d, 3 * config.d)
        self.c_proj = nn.Linear(config.d, config.d)

    def __call__(self, x: Float[Tensor, "b t d"], span: Span) -> Float[Tensor, "b t d"]:
        b, t, d = x.shape
        q, k, v = (
            part.reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for part in ht.split(self.c_attn(x), 3, axis=-1)
        )
        span.remember(self.layer, k, v)
        y = span.attend(self.layer, q)
        return self.c_proj(y.swapaxes(1, 2).reshape(b, t, d))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        self.approximate = config.approximate_gelu
        self.c_fc = nn.Linear(config.d, config.hidden)
        self.c_proj = nn.Linear(config.hidden, config.d)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        return self.c_proj(nn.gelu(self.c_fc(x), approximate=self.approximate))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.ln_1 = nn.LayerNorm(config.d, eps=config.eps)
        self.attn = Attention(config, layer)
        self.ln_2 = nn.LayerNorm(config.d, eps=config.eps)
        self.mlp = MLP(config)

    def __call__(self, x: Float[Tensor, "b t d"], span: Span) -> Float[Tensor, "b t d"]:
        x = x + self.attn(self.ln_1(x), span)
        return x + self.mlp(self.ln_2(x))


class GPT2(LanguageModel):
    def __init__(self, config: Config) -> None:
        heads = (config.heads, config.d // config.heads)
        super().__init__(config.vocab, config.context, [heads] * config.layers)
        self.wte = nn.Embedding(config.vocab, config.d)
        self.wpe = nn.Embedding(config.context, config.d)
        self.h = [Block(config, layer) for layer in range(config.layers)]
        self.ln_f = nn.LayerNorm(config.d, eps=config.eps)
        self.lm_head = nn.Linear(config.d, config.vocab, bias=False)
        if config.tied:
            self.lm_head.weight = self.wte.weight

    def _features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        x = self.wte(tokens) + self.wpe(span.positions_of(tokens))
        for block in self.h:
            x = block(x, span)
        return x

    def _head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        return self.lm_head(self.ln_f(x))


def build(options: Options) -> GPT2:
    options.ignore(r"n_ctx|n_special|summary_\w+|predict_special_tokens|reorder_and_upcast_attn")
    options.require("scale_attn_weights", True)
    options.require("scale_attn_by_inverse_layer_idx", False)
    d, heads = options.size("n_embd", Config.d), options.size("n_head", Config.heads)
    if d % heads:
        raise options.error("n_head", f"is {heads}, which does not divide n_embd, {d}")
    gelus = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu")
    config = Config(
        vocab=options.size("vocab_size", Config.vocab),
        context=options.size("n_positions", Config.context),
        d=d,
        hidden=options.size("n_inner", 4 * d),
        heads=heads,
        layers=options.layer_count("n_layer", Config.layers),
        eps=options.number("layer_norm_epsilon", Config.eps),
        approximate_gelu=options.choice("activation_function", gelus, "gelu_new") != "gelu",
        tied=options.flag("tie_word_embeddings", True),
    )
    return GPT2(config)


def _gguf_config(keys: Options, shapes: Shapes) -> dict[str, object]:
    return {
        "model_type": "gpt2",
        "n_positions": keys.size("context_length"),
        "n_embd": keys.size("embedding_length"),
        "n_inner": keys.size("feed_forward_length"),
        "n_head": keys.size("attention.head_count"),
        "n_layer": keys.layer_count("block_count"),
        "layer_norm_epsilon": keys.number("attention.layer_norm_epsilon"),
    }


_GGUF_NAMES = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "blk.#.attn_norm": "h.#.ln_1",
    "blk.#.attn_qkv": "h.#.attn.c_attn",
    "blk.#.attn_output": "h.#.attn.c_proj",
    "blk.#.ffn_norm": "h.#.ln_2",
    "blk.#.ffn_up": "h.#.mlp.c_fc",
    "blk.#.ffn_down": "h.#.mlp.c_proj",
    "output_norm": "ln_f",
    "output": "lm_head",
}

FAMILY = Family(
    builders={"gpt2": build},
    gguf_mappings={"gpt2": GgufMapping(_gguf_config, _GGUF_NAMES)},
    unused=r"h\.\d+\.attn\.(masked_)?bias",
    transposed=r".*\.c_(attn|proj|fc)\.weight",
)
