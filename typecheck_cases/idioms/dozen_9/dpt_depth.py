"""A DPT-like dense depth head on a ViT, in the style of the MiDaS and DINOv2 research code."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

MODEL_CONFIGS = {
    "tiny": {"embed_dim": 18, "num_heads": 3, "features": 10, "out_channels": [7, 11, 13]},
    "small": {"embed_dim": 384, "num_heads": 6, "features": 64, "out_channels": [48, 96, 192]},
}


class Block(nn.Module):
    def __init__(self, dim, num_heads):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attn = nn.MultiHeadAttention(dim, num_heads)
        self.mlp = nn.Sequential(nn.Linear(dim, dim * 4), nn.gelu, nn.Linear(dim * 4, dim))

    def __call__(self, x: Float[Tensor, "B N D"]) -> Float[Tensor, "B N D"]:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    def __init__(self, img_size, patch_size, embed_dim, num_heads, depth=4):
        super().__init__()
        self.patch_size = patch_size
        num_patches = (img_size[0] // patch_size) * (img_size[1] // patch_size)
        self.patch_embed = nn.Conv2d(3, embed_dim, kernel_size=patch_size, stride=patch_size)
        self.cls_token = ht.zeros((1, 1, embed_dim))
        self.pos_embed = ht.random.normal((1, num_patches + 1, embed_dim), std=0.02)
        self.blocks = [Block(embed_dim, num_heads) for _ in range(depth)]

    def get_intermediate_layers(
        self, x: Float[Tensor, "B 3 H W"], indices: list[int]
    ) -> list[tuple[Float[Tensor, "B N D"], Float[Tensor, "B D"]]]:
        x = self.patch_embed(x).flatten(2).swapaxes(1, 2)
        cls_tokens = ht.broadcast_to(self.cls_token, (x.shape[0], 1, x.shape[-1]))
        x = ht.concat((cls_tokens, x), axis=1) + self.pos_embed
        outputs = []
        for i, blk in enumerate(self.blocks):
            x = blk(x)
            if i in indices:
                outputs.append(x)
        return [(out[:, 1:], out[:, 0]) for out in outputs]


class FeatureFusionBlock(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.resConfUnit1 = nn.Sequential(nn.relu, nn.Conv2d(features, features, 3, padding=1))
        self.resConfUnit2 = nn.Sequential(nn.relu, nn.Conv2d(features, features, 3, padding=1))
        self.out_conv = nn.Conv2d(features, features, kernel_size=1)

    def __call__(self, *xs: Float[Tensor, "B C h w"]) -> Float[Tensor, "B C 2*h 2*w"]:
        output = xs[0]
        if len(xs) == 2:
            output = output + xs[1] + self.resConfUnit1(xs[1])
        output = output + self.resConfUnit2(output)
        return self.out_conv(nn.upsample(output, 2, mode="bilinear"))


def _make_scratch(in_shape, out_shape):
    scratch = nn.Module()
    scratch.layer1_rn = nn.Conv2d(in_shape[0], out_shape, 3, padding=1, bias=False)
    scratch.layer2_rn = nn.Conv2d(in_shape[1], out_shape, 3, padding=1, bias=False)
    scratch.layer3_rn = nn.Conv2d(in_shape[2], out_shape, 3, padding=1, bias=False)
    return scratch


class DPTHead(nn.Module):
    def __init__(self, in_channels, features, out_channels):
        super().__init__()
        self.readouts = [nn.Linear(2 * in_channels, in_channels) for _ in out_channels]
        self.projects = [nn.Conv2d(in_channels, c, kernel_size=1) for c in out_channels]
        self.resize_layers = [
            nn.ConvTranspose2d(out_channels[0], out_channels[0], kernel_size=4, stride=4),
            nn.ConvTranspose2d(out_channels[1], out_channels[1], kernel_size=2, stride=2),
            nn.Identity(),
        ]
        self.scratch = _make_scratch(out_channels, features)
        self.refinenet1 = FeatureFusionBlock(features)
        self.refinenet2 = FeatureFusionBlock(features)
        self.refinenet3 = FeatureFusionBlock(features)
        self.output_conv = nn.Sequential(
            nn.Conv2d(features, features // 2, kernel_size=3, padding=1),
            nn.relu,
            nn.Conv2d(features // 2, 1, kernel_size=1),
            nn.softplus,
        )

    def __call__(
        self,
        out_features: list[tuple[Float[Tensor, "B N D"], Float[Tensor, "B D"]]],
        patch_h: int,
        patch_w: int,
    ) -> Float[Tensor, "B 1 8*patch_h 8*patch_w"]:
        out = []
        for i, (x, cls_token) in enumerate(out_features):
            readout = ht.broadcast_to(cls_token[:, None], x.shape)
            x = nn.gelu(self.readouts[i](ht.concat((x, readout), -1)))
            x = x.transpose(0, 2, 1).reshape((x.shape[0], x.shape[-1], patch_h, patch_w))
            out.append(self.resize_layers[i](self.projects[i](x)))
        layer_1, layer_2, layer_3 = out
        path_3 = self.refinenet3(self.scratch.layer3_rn(layer_3))
        path_2 = self.refinenet2(path_3, self.scratch.layer2_rn(layer_2))
        path_1 = self.refinenet1(path_2, self.scratch.layer1_rn(layer_1))
        return self.output_conv(path_1)


class DPTDepthModel(nn.Module):
    def __init__(self, img_size, embed_dim, num_heads, features, out_channels):
        super().__init__()
        self.pretrained = VisionTransformer(img_size, 8, embed_dim, num_heads)
        self.depth_head = DPTHead(embed_dim, features, out_channels)

    def __call__(self, x: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B H W"]:
        patch_h, patch_w = x.shape[-2] // 8, x.shape[-1] // 8
        features = self.pretrained.get_intermediate_layers(x, [0, 2, 3])
        return self.depth_head(features, patch_h, patch_w).squeeze(1)


def silog_loss(
    pred: Float[Tensor, "B H W"], target: Float[Tensor, "B H W"], valid: Bool[Tensor, "B H W"]
) -> Float[Tensor, ""]:
    diff_log = ht.log(target[valid]) - ht.log(pred[valid])
    return ht.sqrt((diff_log**2).mean() - 0.5 * diff_log.mean() ** 2)


def main() -> None:
    model = DPTDepthModel((24, 40), **MODEL_CONFIGS["tiny"]).freeze("pretrained")
    img, depth = ht.random.normal((2, 3, 24, 40)), ht.random.uniform((2, 24, 40), 0.1, 12.0)
    loss, grads = ht.value_and_grad(lambda m: silog_loss(m(img), depth, depth < 10.0))(model)
    ht.optim.AdamW(1e-4).step(model, grads)
    assert model(img).shape == depth.shape
    print(f"silog {loss.item():.3f}")


if __name__ == "__main__":
    main()
