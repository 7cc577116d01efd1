"""BitNet b1.58: a Llama with a norm before each output projection.

Its ternary layers are in `ternary.py`, since `quantization_config` can give them to any family.
"""

from hesper_typed import nn
from hesper_typed.models import llama
from hesper_typed.models.decoder import Llama
from hesper_typed.models.family import Dialect, Family, Shapes
from hesper_typed.models.options import Options


def _build(options: Options) -> Llama:
    options.assume(hidden_act="relu2", rms_norm_eps=1e-5, rope_theta=5e5, num_key_value_heads=5)
    config = llama.read_config(options)
    model = Llama(config)
    for block in model.layers:
        block.self_attn.attn_sub_norm = nn.RMSNorm(config.heads * config.head_dim, eps=config.eps)
        block.mlp.ffn_sub_norm = nn.RMSNorm(config.hidden, eps=config.eps)
    return model


def _dialect(usual_activation: str) -> Dialect:
    def config(keys: Options, shapes: Shapes) -> dict[str, object]:
        activation = keys.text("hidden_activation", usual_activation)
        return llama.gguf_config(keys, shapes) | {"model_type": "bitnet", "hidden_act": activation}

    norms = {
        "blk.#.attn_sub_norm": "layers.#.self_attn.attn_sub_norm",
        "blk.#.ffn_sub_norm": "layers.#.mlp.ffn_sub_norm",
    }
    return Dialect(config, llama.GGUF_NAMES | norms)


FAMILY = Family(
    builders={"bitnet": _build},
    # llama.cpp's name is for the first replicas, which used SiLU; the other is Microsoft's.
    dialects={"bitnet": _dialect("silu"), "bitnet-b1.58": _dialect("relu2")},
)
