"""The decoder layers of Llama and its descendants. Attributes are named as in checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from jaxtyping import Float, Integer

from hesper_typed import Tensor, nn
from hesper_typed.models._architectures.rope import Rotary, Rotation
from hesper_typed.models._core.kv_cache import Span
from hesper_typed.models._core.language_model import LanguageModel

ACTIVATIONS: Final[dict[str, Callable[[Tensor], Tensor]]] = {
    "silu": nn.silu,
    "swish": nn.silu,
    "gelu": nn.gelu,
    "gelu_pytorch_tanh": lambda x: nn.gelu(x, approximate=True),
    "gelu_new": lambda x: nn.gelu(x, approximate=True),
    "relu": nn.relu,
    "relu2": lambda x: nn.relu(x) * x,
}


@dataclass(frozen=True)
class Config:
    """A model's sizes. Where its layers differ, each has its own copy."""

    vocab: int
    d: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    layers: int
    rotary: Rotary
    eps: float = 1e-6
    activation: str = "silu"
    tied: bool = False
    window: int | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False


def activate(name: str, x: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
    return ACTIVATIONS[name](x)


def split_heads(
    x: Float[Tensor, "b t heads*e"], heads: int, e: int
) -> Float[Tensor, "b heads t e"]:
    b, t, _ = x.shape
    return x.reshape(b, t, heads, e).swapaxes(1, 2)


def merge_heads(x: Float[Tensor, "b heads t e"]) -> Float[Tensor, "b t heads*e"]:
    b, heads, t, e = x.shape
    return x.swapaxes(1, 2).reshape(b, t, heads * e)


class Attention(nn.Module):
    """Grouped-query attention. A family may put norms in place of the identities."""

    def __init__(self, config: Config, layer: int) -> None:
        assert config.heads % config.kv_heads == 0
        self.config = config
        self.layer = layer
        width, kv_width = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self.q_proj = nn.Linear(config.d, width, bias=config.qkv_bias)
        self.k_proj = nn.Linear(config.d, kv_width, bias=config.qkv_bias)
        self.v_proj = nn.Linear(config.d, kv_width, bias=config.qkv_bias)
        self.o_proj = nn.Linear(width, config.d, bias=config.output_bias)
        self.q_norm: nn.RMSNorm | nn.Identity = nn.Identity()
        self.k_norm: nn.RMSNorm | nn.Identity = nn.Identity()
        self.attn_sub_norm: nn.RMSNorm | nn.Identity = nn.Identity()

    def __call__(
        self, x: Float[Tensor, "b t d"], span: Span, rotate: Rotation
    ) -> Float[Tensor, "b t d"]:
        q = split_heads(self.q_proj(x), self.config.heads, self.config.head_dim)
        k = split_heads(self.k_proj(x), self.config.kv_heads, self.config.head_dim)
        v = split_heads(self.v_proj(x), self.config.kv_heads, self.config.head_dim)
        span.remember(self.layer, rotate(self.k_norm(k)), v)
        y = span.attend(self.layer, rotate(self.q_norm(q)), window=self.config.window)
        return self.o_proj(self.attn_sub_norm(merge_heads(y)))


class GatedMLP(nn.Module):
    """A gated feed-forward layer: SwiGLU, GeGLU or the same with another activation."""

    def __init__(self, config: Config) -> None:
        self.activation = config.activation
        self.gate_proj = nn.Linear(config.d, config.hidden, bias=config.mlp_bias)
        self.up_proj = nn.Linear(config.d, config.hidden, bias=config.mlp_bias)
        self.down_proj = nn.Linear(config.hidden, config.d, bias=config.mlp_bias)
        self.ffn_sub_norm: nn.RMSNorm | nn.Identity = nn.Identity()

    def __call__(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch d"]:
        gated = activate(self.activation, self.gate_proj(x)) * self.up_proj(x)
        return self.down_proj(self.ffn_sub_norm(gated))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.input_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.self_attn = Attention(config, layer)
        self.post_attention_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.mlp = GatedMLP(config)

    def __call__(
        self, x: Float[Tensor, "b t d"], span: Span, rotate: Rotation
    ) -> Float[Tensor, "b t d"]:
        x = x + self.self_attn(self.input_layernorm(x), span, rotate)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(LanguageModel):
    """The embedding, last norm and head that go around a family's layers."""

    def __init__(self, config: Config, cached: Sequence[Config]) -> None:
        heads = [(layer.kv_heads, layer.head_dim) for layer in cached]
        super().__init__(config.vocab, config.rotary.context, heads)
        self.config = config
        self._depends_on_length = any(type(layer.rotary) is not Rotary for layer in cached)
        self.embed_tokens = nn.Embedding(config.vocab, config.d)
        self.norm = nn.RMSNorm(config.d, eps=config.eps)
        self.lm_head = nn.Linear(config.d, config.vocab, bias=False)
        if config.tied:
            self.lm_head.weight = self.embed_tokens.weight

    def _head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        return self.lm_head(self.norm(x))


class Llama(Decoder):
    def __init__(self, config: Config) -> None:
        super().__init__(config, [config] * config.layers)
        self.layers = [Block(config, layer) for layer in range(config.layers)]

    def _features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        rotate = self.config.rotary.at(span.positions_of(tokens), span.lengths_of(tokens))
        x = self.embed_tokens(tokens)
        for block in self.layers:
            x = block(x, span, rotate)
        return x
