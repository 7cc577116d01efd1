"""BitNet b1.58: a Llama with a norm before each output projection, and its ternary layer."""

from typing import Final

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._architectures import llama
from hesper_typed.models._architectures.decoder import Llama
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping, Shapes

SMALLEST_SCALE: Final = 1e-5


class BitLinear(nn.Linear):
    """A linear layer with ternary weights and 8-bit activations."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool, norm_eps: float | None
    ) -> None:
        super().__init__(in_features, out_features, bias=bias)
        self.weight_scale = ht.ones((1,))
        self.rms_norm = nn.Identity() if norm_eps is None else nn.RMSNorm(in_features, eps=norm_eps)

    def __call__(
        self, x: Float[Tensor, "*batch in_features"]
    ) -> Float[Tensor, "*batch out_features"]:
        x = self.rms_norm(x)
        largest = ht.stop_gradient(ht.abs(x).max(axis=-1, keepdims=True))
        steps = 127 / ht.maximum(largest, SMALLEST_SCALE)
        # The straight-through estimator, so that an adapter before this layer gets a gradient.
        scaled = x * steps
        rounded = ht.round(scaled) + (scaled - ht.stop_gradient(scaled))
        y = rounded @ self.weight.T * (self.weight_scale / steps)
        return y if self.bias is None else y + self.bias


def _build(options: Options) -> Llama:
    options.assume(hidden_act="relu2", rms_norm_eps=1e-5, rope_theta=5e5, num_key_value_heads=5)
    config = llama.read_config(options)
    model = Llama(config)
    for block in model.layers:
        block.self_attn.attn_sub_norm = nn.RMSNorm(config.heads * config.head_dim, eps=config.eps)
        block.mlp.ffn_sub_norm = nn.RMSNorm(config.hidden, eps=config.eps)
    return model


def _gguf_mapping(default_activation: str) -> GgufMapping:
    def config(keys: Options, shapes: Shapes) -> dict[str, object]:
        activation = keys.text("hidden_activation", default_activation)
        return llama.gguf_config(keys, shapes) | {"model_type": "bitnet", "hidden_act": activation}

    norms = {
        "blk.#.attn_sub_norm": "layers.#.self_attn.attn_sub_norm",
        "blk.#.ffn_sub_norm": "layers.#.mlp.ffn_sub_norm",
    }
    return GgufMapping(config, llama.GGUF_NAMES | norms)


FAMILY = Family(
    builders={"bitnet": _build},
    # llama.cpp's name is for the first replicas, which used SiLU; the other is Microsoft's.
    gguf_mappings={"bitnet": _gguf_mapping("silu"), "bitnet-b1.58": _gguf_mapping("relu2")},
)
