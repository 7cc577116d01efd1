"""A radiance field with hierarchical sampling and volume rendering, as in nerf-pytorch."""

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def get_embedder(multires, input_dims=3):
    embed_fns = [lambda x: x]
    out_dim = input_dims
    for freq in 2.0 ** np.linspace(0.0, multires - 1, multires):
        for p_fn in (ht.sin, ht.cos):
            embed_fns.append(lambda x, p_fn=p_fn, freq=float(freq): p_fn(x * freq))
            out_dim += input_dims
    return lambda x: ht.concat([fn(x) for fn in embed_fns], -1), out_dim


class NeRF(nn.Module):
    def __init__(self, D=8, W=256, input_ch=3, input_ch_views=3, skips=(4,)):
        super().__init__()
        self.input_ch, self.skips = input_ch, skips
        self.pts_linears = [nn.Linear(input_ch, W)] + [
            nn.Linear(W, W) if i not in skips else nn.Linear(W + input_ch, W) for i in range(D - 1)
        ]
        self.views_linear = nn.Linear(input_ch_views + W, W // 2)
        self.alpha_linear = nn.Linear(W, 1)
        self.rgb_linear = nn.Linear(W // 2, 3)

    def __call__(self, x: Float[Tensor, "*bs encoded"]) -> Float[Tensor, "*bs 4"]:
        input_pts, input_views = ht.split(x, [self.input_ch], axis=-1)
        h = input_pts
        for i, layer in enumerate(self.pts_linears):
            h = nn.relu(layer(h))
            if i in self.skips:
                h = ht.concat([input_pts, h], -1)
        alpha = self.alpha_linear(h)
        h = nn.relu(self.views_linear(ht.concat([h, input_views], -1)))
        return ht.concat([self.rgb_linear(h), alpha], -1)


def get_rays(
    H: int, W: int, focal: float, c2w: Float[Tensor, "3 4"]
) -> tuple[Float[Tensor, "{H} {W} 3"], Float[Tensor, "{H} {W} 3"]]:
    i, j = ht.meshgrid(ht.linspace(0, W - 1, W), ht.linspace(0, H - 1, H), indexing="xy")
    dirs = ht.stack([(i - W * 0.5) / focal, -(j - H * 0.5) / focal, -ht.ones_like(i)], -1)
    rays_d = ht.sum(dirs[..., np.newaxis, :] * c2w[:3, :3], -1)
    return ht.broadcast_to(c2w[:3, -1], rays_d.shape), rays_d


def run_network(inputs, viewdirs, fn, embed_fn, embeddirs_fn, netchunk=200):
    flat = ht.reshape(inputs, [-1, inputs.shape[-1]])
    dirs = ht.broadcast_to(viewdirs[:, None], inputs.shape).reshape(-1, 3)
    embedded = ht.concat([embed_fn(flat), embeddirs_fn(dirs)], -1)
    out = ht.concat([fn(embedded[i : i + netchunk]) for i in range(0, len(embedded), netchunk)], 0)
    return ht.reshape(out, [*list(inputs.shape[:-1]), out.shape[-1]])


def raw2outputs(
    raw: Float[Tensor, "num_rays num_samples 4"],
    z_vals: Float[Tensor, "num_rays num_samples"],
    rays_d: Float[Tensor, "num_rays 3"],
    white_bkgd: bool = True,
) -> dict[str, Tensor]:
    dists = z_vals[..., 1:] - z_vals[..., :-1]
    dists = ht.concat([dists, ht.full_like(z_vals[..., :1], 1e10)], -1)
    dists = dists * ht.sqrt((rays_d[..., None, :] ** 2).sum(-1))
    alpha = 1.0 - ht.exp(-nn.relu(raw[..., 3]) * dists)
    through = ht.concat([ht.ones((alpha.shape[0], 1)), 1.0 - alpha + 1e-10], -1)
    weights = alpha * ht.cumprod(through, -1)[:, :-1]
    rgb_map = ht.sum(weights[..., None] * nn.sigmoid(raw[..., :3]), -2)
    if white_bkgd:
        rgb_map = rgb_map + (1.0 - ht.sum(weights, -1)[..., None])
    return {"rgb": rgb_map, "depth": ht.sum(weights * z_vals, -1), "weights": weights}


def sample_pdf(
    bins: Float[Tensor, "rays edges"], weights: Float[Tensor, "rays edges-1"], N_samples: int
) -> Float[Tensor, "rays {N_samples}"]:
    weights = weights + 1e-5
    cdf = ht.cumsum(weights / ht.sum(weights, -1, keepdims=True), -1)
    cdf = ht.concat([ht.zeros_like(cdf[..., :1]), cdf], -1)
    u = ht.random.uniform([*cdf.shape[:-1], N_samples])
    inds = (u[..., None] >= cdf[:, None, :]).sum(-1)
    inds_g = ht.stack([ht.maximum(inds - 1, 0), ht.minimum(inds, cdf.shape[-1] - 1)], -1)
    matched_shape = [inds_g.shape[0], inds_g.shape[1], cdf.shape[-1]]
    cdf_g = ht.take_along_axis(ht.broadcast_to(cdf[:, None], matched_shape), inds_g, 2)
    bins_g = ht.take_along_axis(ht.broadcast_to(bins[:, None], matched_shape), inds_g, 2)
    denom = cdf_g[..., 1] - cdf_g[..., 0]
    t = (u - cdf_g[..., 0]) / ht.where(denom < 1e-5, ht.ones_like(denom), denom)
    return bins_g[..., 0] + t * (bins_g[..., 1] - bins_g[..., 0])


def render_rays(ray_batch, query_fn, N_samples, N_importance=0):
    rays_o, rays_d = ray_batch[:, 0:3], ray_batch[:, 3:6]
    bounds = ht.reshape(ray_batch[..., 6:8], [-1, 1, 2])
    near, far = bounds[..., 0], bounds[..., 1]
    t_vals = ht.linspace(0.0, 1.0, N_samples)
    z_vals = near * (1.0 - t_vals) + far * t_vals

    def march(z):
        pts = rays_o[..., None, :] + rays_d[..., None, :] * z[..., :, None]
        return raw2outputs(query_fn(pts, nn.normalize(rays_d)), z, rays_d)

    ret = march(z_vals)
    if N_importance > 0:
        z_mid = 0.5 * (z_vals[..., 1:] + z_vals[..., :-1])
        z_samples = sample_pdf(z_mid, ret["weights"][..., 1:-1], N_importance)
        ret = march(ht.sort(ht.concat([z_vals, ht.stop_gradient(z_samples)], -1), -1))
    return ret


def main():
    embed_fn, input_ch = get_embedder(2)
    embeddirs_fn, input_ch_views = get_embedder(1)
    model = NeRF(D=4, W=22, input_ch=input_ch, input_ch_views=input_ch_views, skips=(1,))

    def query_fn(pts, viewdirs):
        return run_network(pts, viewdirs, model, embed_fn, embeddirs_fn)

    pose = ht.eye(4)
    pose[2, 3] = 4.0
    rays_o, rays_d = get_rays(5, 7, 6.5, pose[:3, :4])
    sh = rays_d.shape
    rays_o, rays_d = rays_o.reshape(-1, 3), rays_d.reshape(-1, 3)
    near, far = 2.0 * ht.ones_like(rays_d[..., :1]), 6.0 * ht.ones_like(rays_d[..., :1])
    ret = render_rays(ht.concat([rays_o, rays_d, near, far], -1), query_fn, 13, N_importance=6)
    for k in ret:
        ret[k] = ht.reshape(ret[k], list(sh[:-1]) + list(ret[k].shape[1:]))
    psnr = -10.0 * ht.log10(ht.mean((ret["rgb"] - ht.asarray(np.random.rand(5, 7, 3))) ** 2))
    print(psnr.item(), ret["depth"].shape)


if __name__ == "__main__":
    main()
