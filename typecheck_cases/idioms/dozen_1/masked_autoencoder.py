"""A masked autoencoder with NumPy sine tables and shapes in comments, as research code has it."""

import argparse
from functools import partial

import numpy as np

import hesper_typed as ht
from hesper_typed import nn


def get_1d_sincos_pos_embed(embed_dim, pos):
    omega = 1.0 / 10000 ** (np.arange(embed_dim // 2) / (embed_dim / 2.0))
    out = np.einsum("m,d->md", pos.reshape(-1), omega)
    return np.concatenate([np.sin(out), np.cos(out)], axis=1)  # (M, D)


def get_2d_sincos_pos_embed(embed_dim, grid_size, cls_token=False):
    grid = np.meshgrid(np.arange(grid_size), np.arange(grid_size))
    emb = np.concatenate([get_1d_sincos_pos_embed(embed_dim // 2, g) for g in grid], axis=1)
    if cls_token:
        emb = np.concatenate([np.zeros([1, embed_dim]), emb], axis=0)
    return emb


class PatchEmbed(nn.Module):
    def __init__(self, img_size, patch_size, in_chans, embed_dim):
        super().__init__()
        self.patch_size = (patch_size, patch_size)
        self.num_patches = (img_size // patch_size) ** 2
        self.proj = nn.Conv2d(in_chans, embed_dim, self.patch_size, self.patch_size)

    def __call__(self, x):
        return self.proj(x).flatten(2).swapaxes(1, 2)  # BCHW -> BNC


class Block(nn.Module):
    def __init__(self, dim, num_heads, mlp_ratio=4.0, norm_layer=nn.LayerNorm):
        super().__init__()
        self.norm1, self.norm2 = norm_layer(dim), norm_layer(dim)
        self.attn = nn.MultiHeadAttention(dim, num_heads)
        self.fc1 = nn.Linear(dim, int(dim * mlp_ratio))
        self.fc2 = nn.Linear(self.fc1.out_features, dim)

    def __call__(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.fc2(nn.gelu(self.fc1(self.norm2(x))))


class MaskedAutoencoderViT(nn.Module):
    def __init__(self, args, norm_layer):
        super().__init__()
        dim, dec_dim = args.embed_dim, args.decoder_embed_dim
        self.patch_embed = PatchEmbed(args.input_size, args.patch_size, 3, dim)
        side = int(self.patch_embed.num_patches**0.5)
        self.cls_token = ht.zeros((1, 1, dim))
        self._pos_embed = ht.asarray(get_2d_sincos_pos_embed(dim, side, cls_token=True))[None]
        self.blocks = [Block(dim, args.num_heads, 1.5, norm_layer) for _ in range(args.depth)]

        self.decoder_embed = nn.Linear(dim, dec_dim, bias=True)
        self.mask_token = ht.random.normal((1, 1, dec_dim), std=0.02)
        self._decoder_pos_embed = ht.zeros((1, self.patch_embed.num_patches + 1, dec_dim))
        self._decoder_pos_embed[0] = ht.asarray(get_2d_sincos_pos_embed(dec_dim, side, True))
        self.decoder_block = Block(dec_dim, args.num_heads, norm_layer=norm_layer)
        self.decoder_pred = nn.Linear(dec_dim, args.patch_size**2 * 3)

    def patchify(self, imgs):
        """imgs: (N, 3, H, W) -> (N, L, patch_size**2 * 3)"""
        p = self.patch_embed.patch_size[0]
        assert imgs.shape[2] == imgs.shape[3] and imgs.shape[2] % p == 0
        h = w = imgs.shape[2] // p
        x = imgs.reshape((imgs.shape[0], 3, h, p, w, p))
        x = ht.einsum("nchpwq->nhwpqc", x)
        return x.reshape((imgs.shape[0], h * w, p**2 * 3))

    def unpatchify(self, x):
        p = self.patch_embed.patch_size[0]
        h = w = int(x.shape[1] ** 0.5)
        assert h * w == x.shape[1]
        x = ht.einsum("nhwpqc->nchpwq", x.reshape((x.shape[0], h, w, p, p, 3)))
        return x.reshape((x.shape[0], 3, h * p, h * p))

    def random_masking(self, x, mask_ratio):
        N, L, D = x.shape
        len_keep = int(L * (1 - mask_ratio))
        ids_shuffle = ht.argsort(ht.random.uniform((N, L)), axis=1)
        ids_restore = ht.argsort(ids_shuffle, axis=1)
        ids_keep = ids_shuffle[:, :len_keep]
        x_masked = ht.take_along_axis(x, ht.tile(ids_keep[..., None], (1, 1, D)), axis=1)
        mask = ht.ones([N, L])  # 0 is keep, 1 is remove
        mask[:, :len_keep] = 0
        return x_masked, ht.take_along_axis(mask, ids_restore, axis=1), ids_restore

    def forward_encoder(self, x, mask_ratio):
        x = self.patch_embed(x) + self._pos_embed[:, 1:, :]
        x, mask, ids_restore = self.random_masking(x, mask_ratio)
        cls_token = self.cls_token + self._pos_embed[:, :1, :]
        x = ht.concat((ht.repeat(cls_token, x.shape[0], axis=0), x), axis=1)
        for blk in self.blocks:
            x = blk(x)
        return x, mask, ids_restore

    def forward_decoder(self, x, ids_restore):
        x = self.decoder_embed(x)
        missing = ids_restore.shape[1] + 1 - x.shape[1]
        x_ = ht.concat([x[:, 1:, :], ht.tile(self.mask_token, (x.shape[0], missing, 1))], axis=1)
        x_ = x_[ht.arange(x.shape[0])[:, None], ids_restore]  # unshuffle
        x = ht.concat([x[:, :1, :], x_], axis=1) + self._decoder_pos_embed
        return self.decoder_pred(self.decoder_block(x))[:, 1:, :]

    def __call__(self, imgs, mask_ratio=0.75):
        latent, mask, ids_restore = self.forward_encoder(imgs, mask_ratio)
        pred = self.forward_decoder(latent, ids_restore)  # [N, L, p*p*3]
        target = self.patchify(imgs)
        var = target.var(axis=-1, keepdims=True, correction=1)
        target = (target - target.mean(axis=-1, keepdims=True)) / (var + 1.0e-6) ** 0.5
        loss = ((pred - target) ** 2).mean(axis=-1)  # [N, L]
        return (loss * mask).sum() / mask.sum(), pred, mask


def main():
    parser = argparse.ArgumentParser("MAE pre-training")
    parser.add_argument("--input_size", default=15, type=int)
    parser.add_argument("--patch_size", default=3, type=int)
    parser.set_defaults(embed_dim=28, decoder_embed_dim=12, num_heads=2, depth=2)
    args = parser.parse_args([])
    model = MaskedAutoencoderViT(args, norm_layer=partial(nn.LayerNorm, eps=1e-6))

    x = ht.einsum("nhwc->nchw", ht.asarray(np.random.rand(4, args.input_size, args.input_size, 3)))
    loss, y, mask = model(x, mask_ratio=0.7)
    mask = model.unpatchify(ht.tile(mask[..., None], (1, 1, args.patch_size**2 * 3)))
    im_paste = x * (1 - mask) + model.unpatchify(y) * mask
    print(loss.item(), im_paste.numpy().shape)


if __name__ == "__main__":
    main()
