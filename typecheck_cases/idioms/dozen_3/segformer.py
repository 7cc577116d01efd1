"""SegFormer in the manner of Hugging Face: a config of lists, stages and an output record."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

ACT2FN = {"gelu": nn.gelu, "relu": nn.relu}


class SegformerConfig:
    def __init__(self, hidden_sizes=(32, 64), num_attention_heads=(1, 2), num_labels=150, **kwargs):
        self.hidden_sizes = hidden_sizes
        self.num_attention_heads = num_attention_heads
        self.num_labels = num_labels
        self.num_channels = kwargs.pop("num_channels", 3)
        self.patch_sizes = kwargs.pop("patch_sizes", [7, 3])
        self.strides = kwargs.pop("strides", [4, 2])
        self.sr_ratios = kwargs.pop("sr_ratios", [2, 1])
        self.decoder_hidden_size = kwargs.pop("decoder_hidden_size", 256)
        self.hidden_act = kwargs.pop("hidden_act", "gelu")


@dataclass
class SemanticSegmenterOutput:
    logits: Float[Tensor, "batch labels rows cols"]
    loss: Float[Tensor, ""] | None = None
    hidden_states: tuple[Tensor, ...] | None = None


class OverlapPatchEmbeddings(nn.Module):
    def __init__(self, patch_size: int, stride: int, num_channels: int, hidden_size: int):
        self.proj = nn.Conv2d(num_channels, hidden_size, patch_size, stride, patch_size // 2)
        self.layer_norm = nn.LayerNorm(hidden_size)

    def __call__(self, pixels: Float[Tensor, "B C H W"]) -> tuple[Float[Tensor, "B N D"], int, int]:
        embeddings = self.proj(pixels)
        _, _, height, width = embeddings.shape
        return self.layer_norm(embeddings.flatten(2).swapaxes(1, 2)), height, width


class SegformerLayer(nn.Module):
    def __init__(self, config: SegformerConfig, hidden_size: int, num_heads: int, sr_ratio: int):
        self.num_heads, self.sr_ratio = num_heads, sr_ratio
        self.head_size = int(hidden_size / num_heads)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.kv = nn.Linear(hidden_size, hidden_size * 2)
        self.dense = nn.Linear(hidden_size, hidden_size)
        if sr_ratio > 1:
            self.sr = nn.Conv2d(hidden_size, hidden_size, kernel_size=sr_ratio, stride=sr_ratio)
        inner = hidden_size * 4
        self.dense1, self.dense2 = nn.Linear(hidden_size, inner), nn.Linear(inner, hidden_size)
        self.dwconv = nn.Conv2d(inner, inner, 3, 1, 1, groups=inner)
        self.act_fn = ACT2FN[config.hidden_act]

    def attend(self, x: Float[Tensor, "B N C"], height: int, width: int) -> Float[Tensor, "B N C"]:
        input_shape = x.shape[:-1]
        query = self.query(x).reshape(*input_shape, -1, self.head_size).swapaxes(1, 2)
        batch_size, _, num_channels = x.shape
        if self.sr_ratio > 1:
            x = self.sr(x.transpose(0, 2, 1).reshape(batch_size, num_channels, height, width))
            x = nn.layer_norm(x.reshape(batch_size, num_channels, -1).transpose(0, 2, 1))
        kv = self.kv(x).reshape(batch_size, -1, 2, self.num_heads, self.head_size)
        kv = kv.transpose(2, 0, 3, 1, 4)
        context = nn.attention(query, kv[0], kv[1]).transpose(0, 2, 1, 3)
        return self.dense(context.reshape(*input_shape, -1))

    def __call__(self, hidden_states: Tensor, height: int, width: int) -> tuple[Tensor]:
        hidden_states = hidden_states + self.attend(nn.layer_norm(hidden_states), height, width)
        y = self.dense1(nn.layer_norm(hidden_states))
        y = self.dwconv(y.swapaxes(1, 2).reshape(y.shape[0], -1, height, width))
        return (hidden_states + self.dense2(self.act_fn(y.flatten(2).swapaxes(1, 2))),)


class SegformerForSemanticSegmentation(nn.Module):
    def __init__(self, config: SegformerConfig):
        self.config = config
        self.patch_embeddings, self.block = [], []
        for i, size in enumerate(config.hidden_sizes):
            channels = config.num_channels if i == 0 else config.hidden_sizes[i - 1]
            self.patch_embeddings.append(
                OverlapPatchEmbeddings(config.patch_sizes[i], config.strides[i], channels, size)
            )
            self.block.append(
                SegformerLayer(config, size, config.num_attention_heads[i], config.sr_ratios[i])
            )
        dim = config.decoder_hidden_size
        self.linear_c = [nn.Linear(size, dim) for size in config.hidden_sizes]
        self.linear_fuse = nn.Conv2d(dim * len(config.hidden_sizes), dim, 1, bias=False)
        self.batch_norm = nn.BatchNorm2d(dim)
        self.classifier = nn.Conv2d(dim, config.num_labels, kernel_size=1)

    def __call__(
        self,
        pixel_values: Float[Tensor, "batch channels height width"],
        labels: Int[Tensor, "batch height width"] | None = None,
    ) -> SemanticSegmenterOutput:
        batch_size = pixel_values.shape[0]
        all_hidden_states: tuple[Tensor, ...] = ()
        hidden_states = pixel_values
        for embedding_layer, block in zip(self.patch_embeddings, self.block, strict=True):
            hidden_states, height, width = embedding_layer(hidden_states)
            hidden_states = block(hidden_states, height, width)[0]
            hidden_states = hidden_states.reshape(batch_size, height, width, -1)
            hidden_states = hidden_states.transpose(0, 3, 1, 2)
            all_hidden_states += (hidden_states,)
        upsampled = []
        for state, mlp in zip(all_hidden_states, self.linear_c, strict=True):
            state = ht.moveaxis(mlp(ht.moveaxis(state, 1, -1)), -1, 1)
            factor = all_hidden_states[0].shape[2] // state.shape[2]
            upsampled.append(nn.upsample(state, factor, mode="bilinear"))
        fused = self.batch_norm(self.linear_fuse(ht.concat(upsampled[::-1], axis=1)))
        logits = self.classifier(nn.relu(fused))
        loss = None
        if labels is not None:
            full = nn.upsample(logits, self.config.strides[0], mode="bilinear")
            loss = nn.cross_entropy(full.transpose(0, 2, 3, 1), labels, ignore_index=255)
        return SemanticSegmenterOutput(logits, loss, all_hidden_states)


def mean_iou(pred: Int[Tensor, "*pixels"], labels: Int[Tensor, "*pixels"], n: int) -> float:
    valid = labels != 255
    bins = labels[valid] * n + pred[valid]
    confusion = ht.index_add(ht.zeros(n * n), bins, 1.0).reshape(n, n)
    hits = (confusion * ht.eye(n)).sum(0)
    return (hits / (confusion.sum(0) + confusion.sum(1) - hits + 1e-9)).mean().item()


def main():
    config = SegformerConfig([9, 14], [1, 2], num_labels=5, decoder_hidden_size=11)
    model = SegformerForSemanticSegmentation(config).eval()
    labels = ht.random.randint(0, config.num_labels, (2, 16, 24))
    labels[:, :3] = 255
    inputs = {"pixel_values": ht.random.uniform((2, 3, 16, 24)), "labels": labels}
    outputs = model(**inputs)
    print(outputs.loss, mean_iou(outputs.logits.argmax(axis=1), labels[:, ::4, ::4], 5))


if __name__ == "__main__":
    main()
