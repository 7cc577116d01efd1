"""Shifted-window attention and patch merging, in the manner of timm's Swin Transformer."""

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def to_2tuple(x):
    return tuple(x) if isinstance(x, (tuple, list)) else (x, x)


def window_partition(x: Tensor, window_size: tuple[int, int]) -> Tensor:
    B, H, W, C = x.shape
    wh, ww = window_size
    x = x.reshape(B, H // wh, wh, W // ww, ww, C)
    return x.transpose(0, 1, 3, 2, 4, 5).reshape(-1, wh, ww, C)


def window_reverse(windows: Tensor, window_size: tuple[int, int], H: int, W: int) -> Tensor:
    C = windows.shape[-1]
    x = windows.reshape(-1, H // window_size[0], W // window_size[1], *window_size, C)
    return x.transpose(0, 1, 3, 2, 4, 5).reshape(-1, H, W, C)


def get_relative_position_index(win_h: int, win_w: int):
    coords = np.stack(np.meshgrid(np.arange(win_h), np.arange(win_w), indexing="ij"))
    flat = ht.asarray(coords).flatten(1)
    relative = (flat[:, :, None] - flat[:, None, :]).transpose(1, 2, 0)
    relative[:, :, 0] += win_h - 1
    relative[:, :, 1] += win_w - 1
    relative[:, :, 0] *= 2 * win_w - 1
    return relative.sum(-1)


class WindowAttention(nn.Module):
    def __init__(self, dim: int, num_heads: int, window_size=7, head_dim: int | None = None):
        super().__init__()
        win_h, win_w = to_2tuple(window_size)
        self.window_area = win_h * win_w
        self.num_heads = num_heads
        head_dim = head_dim or dim // num_heads
        attn_dim = head_dim * num_heads
        self.scale = head_dim**-0.5
        self.bias_table = ht.random.normal(((2 * win_h - 1) * (2 * win_w - 1), num_heads), std=0.02)
        self._index = get_relative_position_index(win_h, win_w)
        self.qkv = nn.Linear(dim, attn_dim * 3)
        self.proj = nn.Linear(attn_dim, dim)

    def _get_rel_pos_bias(self) -> Tensor:
        bias = self.bias_table[self._index.reshape(-1)]
        return bias.reshape(self.window_area, self.window_area, -1).transpose(2, 0, 1)[None]

    def __call__(
        self, x: Float[Tensor, "B_ N C"], mask: Float[Tensor, "nW N N"] | None = None
    ) -> Float[Tensor, "B_ N C"]:
        B_, N, _ = x.shape
        qkv = self.qkv(x).reshape(B_, N, 3, self.num_heads, -1).transpose(2, 0, 3, 1, 4)
        q, k, v = qkv[0], qkv[1], qkv[2]
        attn = (q * self.scale) @ k.swapaxes(-2, -1) + self._get_rel_pos_bias()
        if mask is not None:
            num_win = mask.shape[0]
            attn = attn.reshape(B_ // num_win, num_win, self.num_heads, N, N) + mask[None, :, None]
            attn = attn.reshape(-1, self.num_heads, N, N)
        x = nn.softmax(attn, axis=-1) @ v
        return self.proj(x.swapaxes(1, 2).reshape(B_, N, -1))


class SwinBlock(nn.Module):
    def __init__(self, dim, input_resolution, num_heads, window_size, shift=False, mlp_ratio=2.5):
        super().__init__()
        self.window_size = to_2tuple(window_size)
        self.window_area = self.window_size[0] * self.window_size[1]
        self.shift_size = tuple(w // 2 if shift else 0 for w in self.window_size)
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.attn = WindowAttention(dim, num_heads, self.window_size)
        hidden = int(dim * mlp_ratio)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden), nn.gelu, nn.Linear(hidden, dim))
        self._attn_mask = self.get_attn_mask(*input_resolution) if shift else None

    def get_attn_mask(self, H, W):
        (wh, ww), (sh, sw) = self.window_size, self.shift_size
        img_mask = ht.zeros((1, H, W, 1))
        cnt = 0
        for h in (slice(0, -wh), slice(-wh, -sh), slice(-sh, None)):
            for w in (slice(0, -ww), slice(-ww, -sw), slice(-sw, None)):
                img_mask[:, h, w, :] = cnt
                cnt += 1
        mask_windows = window_partition(img_mask, self.window_size).reshape(-1, self.window_area)
        return ht.where(mask_windows[:, None] != mask_windows[:, :, None], -100.0, 0.0)

    def __call__(self, x: Float[Tensor, "B H W C"]) -> Float[Tensor, "B H W C"]:
        B, H, W, C = x.shape
        shifted = ht.roll(self.norm1(x), (-self.shift_size[0], -self.shift_size[1]), axis=(1, 2))
        windows = window_partition(shifted, self.window_size).reshape(-1, self.window_area, C)
        windows = self.attn(windows, mask=self._attn_mask).reshape(-1, *self.window_size, C)
        shifted = window_reverse(windows, self.window_size, H, W)
        x = (x + ht.roll(shifted, self.shift_size, axis=(1, 2))).reshape(B, -1, C)
        x = x + self.mlp(self.norm2(x))
        return x.reshape(B, H, W, C)


class PatchMerging(nn.Module):
    def __init__(self, dim: int, out_dim: int | None = None):
        super().__init__()
        self.out_dim = out_dim or 2 * dim
        self.norm = nn.LayerNorm(4 * dim)
        self.reduction = nn.Linear(4 * dim, self.out_dim, bias=False)

    def __call__(self, x: Float[Tensor, "B H W C"]) -> Float[Tensor, "B H//2 W//2 D"]:
        assert x.shape[1] % 2 == 0 and x.shape[2] % 2 == 0, "the grid is not even"
        corners = [x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]]
        return self.reduction(self.norm(ht.concat(corners, -1)))


class SwinTransformer(nn.Module):
    def __init__(self, img_size, patch_size, embed_dim, num_heads, window_size, num_classes):
        super().__init__()
        self.patch_embed = nn.Conv2d(3, embed_dim, patch_size, stride=patch_size)
        grid = tuple(s // patch_size for s in to_2tuple(img_size))
        dims = [int(embed_dim * 2**i) for i in range(len(num_heads))]
        layers = []
        for i, heads in enumerate(num_heads):
            if i > 0:
                layers += [PatchMerging(dims[i - 1])]
                grid = (grid[0] // 2, grid[1] // 2)
            layers += [SwinBlock(dims[i], grid, heads, window_size, j % 2 == 1) for j in range(2)]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(dims[-1], num_classes)

    def __call__(self, x: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B num_classes"]:
        x = self.layers(self.patch_embed(x).transpose(0, 2, 3, 1))
        return self.head(x.mean(axis=(1, 2)))


def main():
    model = SwinTransformer((16, 36), 2, 14, num_heads=(2, 4), window_size=(2, 3), num_classes=11)
    print(model(ht.random.normal((5, 3, 16, 36))).numpy().shape)


if __name__ == "__main__":
    main()
