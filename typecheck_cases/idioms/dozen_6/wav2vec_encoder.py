"""A wav2vec-like convolutional feature encoder and transformer, in the habits of fairseq."""

from dataclasses import dataclass, field

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Wav2VecConfig:
    conv_feature_layers: list[tuple[int, int, int]] = field(
        default_factory=lambda: [(512, 10, 5)] + [(512, 3, 2)] * 4,
        metadata={"help": "(dim, kernel, stride) of each convolution"},
    )
    encoder_layers: int = field(default=12, metadata={"help": "transformer layers"})
    encoder_embed_dim: int = field(default=768, metadata={"help": "transformer width"})
    encoder_ffn_embed_dim: int = field(default=3072, metadata={"help": "feed-forward width"})
    encoder_attention_heads: int = field(default=12, metadata={"help": "attention heads"})
    conv_pos: int = field(default=128, metadata={"help": "kernel of the positional convolution"})
    conv_pos_groups: int = field(default=16, metadata={"help": "its groups"})
    final_dim: int = field(default=0, metadata={"help": "output width, or 0 for the encoder's"})


class ConvFeatureExtractor(nn.Module):
    def __init__(self, conv_layers: list[tuple[int, int, int]]):
        super().__init__()

        def block(n_in, n_out, k, stride, is_group_norm=False):
            conv = nn.Conv1d(n_in, n_out, k, stride=stride, bias=False)
            if is_group_norm:
                return nn.Sequential(conv, nn.GroupNorm(n_out, n_out), nn.gelu)
            return nn.Sequential(conv, nn.gelu)

        in_d = 1
        self.conv_layers = []
        for i, (dim, k, stride) in enumerate(conv_layers):
            self.conv_layers.append(block(in_d, dim, k, stride, is_group_norm=i == 0))
            in_d = dim

    def __call__(self, x: Float[Tensor, "B samples"]) -> Float[Tensor, "B C T"]:
        x = ht.expand_dims(x, 1)
        for conv in self.conv_layers:
            x = conv(x)
        return x


class EncoderLayer(nn.Module):
    def __init__(self, embed_dim: int, ffn_dim: int, num_heads: int):
        super().__init__()
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        assert self.head_dim * num_heads == embed_dim
        self.in_proj = nn.Linear(embed_dim, 3 * embed_dim)
        self.out_proj = nn.Linear(embed_dim, embed_dim)
        self.fc1 = nn.Linear(embed_dim, ffn_dim)
        self.fc2 = nn.Linear(ffn_dim, embed_dim)
        self.self_attn_layer_norm = nn.LayerNorm(embed_dim)
        self.final_layer_norm = nn.LayerNorm(embed_dim)

    def __call__(
        self, x: Float[Tensor, "T B C"], key_padding_mask: Bool[Tensor, "B T"] | None = None
    ) -> Float[Tensor, "T B C"]:
        tgt_len, bsz, embed_dim = x.shape
        q, k, v = (
            t.reshape(-1, bsz * self.num_heads, self.head_dim).swapaxes(0, 1)
            for t in ht.split(self.in_proj(x), 3, axis=-1)
        )
        q *= self.head_dim**-0.5
        src_len = k.shape[1]
        weights = q @ k.swapaxes(1, 2)
        assert list(weights.shape) == [bsz * self.num_heads, tgt_len, src_len]
        if key_padding_mask is not None:
            weights = weights.reshape(bsz, self.num_heads, tgt_len, src_len)
            weights = ht.where(key_padding_mask[:, None, None], float("-inf"), weights)
            weights = weights.reshape(bsz * self.num_heads, tgt_len, src_len)
        attn = (nn.softmax(weights) @ v).swapaxes(0, 1).reshape(tgt_len, bsz, embed_dim)
        x = self.self_attn_layer_norm(x + self.out_proj(attn))
        return self.final_layer_norm(x + self.fc2(nn.gelu(self.fc1(x))))


class Wav2VecModel(nn.Module):
    def __init__(self, cfg: Wav2VecConfig):
        super().__init__()
        self.cfg = cfg
        self.embed = cfg.conv_feature_layers[-1][0]
        dim = cfg.encoder_embed_dim
        self.feature_extractor = ConvFeatureExtractor(cfg.conv_feature_layers)
        self.layer_norm = nn.LayerNorm(self.embed)
        self.post_extract_proj = nn.Linear(self.embed, dim) if self.embed != dim else None
        self.mask_emb = ht.random.uniform((dim,))
        self.pos_conv = nn.Conv1d(
            dim, dim, cfg.conv_pos, padding=cfg.conv_pos // 2, groups=cfg.conv_pos_groups
        )
        self.remove = 1 if cfg.conv_pos % 2 == 0 else 0
        self.layers = [
            EncoderLayer(dim, cfg.encoder_ffn_embed_dim, cfg.encoder_attention_heads)
            for _ in range(cfg.encoder_layers)
        ]
        final_dim = cfg.final_dim if cfg.final_dim > 0 else dim
        self.final_proj = nn.Linear(dim, final_dim)
        self.project_q = nn.Linear(self.embed, final_dim)

    def __call__(
        self, source: Float[Tensor, "B samples"], lengths: Int[Tensor, "B"]
    ) -> dict[str, Tensor]:
        features = self.layer_norm(self.feature_extractor(source).swapaxes(1, 2))
        y = self.project_q(features)
        if self.post_extract_proj is not None:
            features = self.post_extract_proj(features)
        B, T, _ = features.shape
        for _, k, stride in self.cfg.conv_feature_layers:
            lengths = (lengths - k) // stride + 1
        padding_mask = ht.arange(T)[None] >= lengths[:, None]
        mask_indices = (ht.random.uniform((B, T)) < 0.5) & ~padding_mask
        x = ht.where(mask_indices[..., None], self.mask_emb, features)
        x[padding_mask] = 0
        x_conv = self.pos_conv(x.swapaxes(1, 2))
        if self.remove > 0:
            x_conv = x_conv[:, :, : -self.remove]
        x = (x + nn.gelu(x_conv).swapaxes(1, 2)).swapaxes(0, 1)  # time first from here
        for layer in self.layers:
            x = layer(x, key_padding_mask=padding_mask)
        x = self.final_proj(x.swapaxes(0, 1))
        logits = nn.normalize(x) @ nn.normalize(y).mT / 0.1
        target = ht.broadcast_to(ht.arange(T), (B, T))
        return {"logits": logits[mask_indices], "target": target[mask_indices]}


def criterion(model: Wav2VecModel, sample: dict) -> tuple[Float[Tensor, ""], int]:
    net_output = model(**sample["net_input"])
    loss = nn.cross_entropy(net_output["logits"], net_output["target"], reduction="sum")
    return loss, net_output["target"].size


def main() -> None:
    ht.random.seed(1)
    cfg = Wav2VecConfig([(11, 10, 5), (13, 3, 2), (14, 2, 2)], 2, 20, 29, 4, 6, 5, final_dim=7)
    model = Wav2VecModel(cfg)
    net_input = {"source": ht.random.normal((3, 347)), "lengths": ht.asarray([347, 290, 201])}
    (loss, size), grads = ht.value_and_grad(criterion, has_aux=True)(
        model, {"net_input": net_input}
    )
    ht.optim.Adam(5e-4, betas=(0.9, 0.98)).step(model, grads)
    print(f"loss {loss.item() / size:.3f} | sample_size {size}")


if __name__ == "__main__":
    main()
