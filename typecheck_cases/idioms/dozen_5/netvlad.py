"""NetVLAD pooling for place recognition with a triplet loss, as a paper's argparse script."""

import argparse

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

parser = argparse.ArgumentParser(description="NetVLAD")
parser.add_argument("--batchSize", type=int, default=2, help="Number of triplets")
parser.add_argument("--nNeg", type=int, default=4, help="Negatives for each query")
parser.add_argument("--num_clusters", type=int, default=7)
parser.add_argument("--margin", type=float, default=0.3)
parser.add_argument("--lr", type=float, default=0.01)


def make_layers(cfg):
    layers = []
    in_channels = 3
    for v in cfg:
        if v == "M":
            layers += [lambda x: nn.max_pool2d(x, 2)]
        else:
            layers += [nn.Conv2d(in_channels, v, kernel_size=3, padding=1), nn.relu]
            in_channels = v
    return nn.Sequential(*layers[:-1]), in_channels


class NetVLAD(nn.Module):
    def __init__(self, num_clusters=64, dim=128, alpha=10.0, normalize_input=True):
        super().__init__()
        self.num_clusters = num_clusters
        self.dim = dim
        self.alpha = alpha
        self.normalize_input = normalize_input
        self.conv = nn.Conv2d(dim, num_clusters, kernel_size=(1, 1), bias=True)
        self.centroids = ht.random.uniform((num_clusters, dim))

    def init_params(self, clsts: Float[np.ndarray, "K C"]) -> None:
        self.centroids = ht.asarray(clsts)
        self.conv.weight = (2.0 * self.alpha * self.centroids)[:, :, None, None]
        self.conv.bias = -self.alpha * (self.centroids**2).sum(axis=1)

    def __call__(self, x: Float[Tensor, "N C H W"]) -> Float[Tensor, "N num_clusters*C"]:
        N, C = x.shape[:2]

        if self.normalize_input:
            x = nn.normalize(x, axis=1)

        soft_assign = self.conv(x).reshape(N, self.num_clusters, -1)
        soft_assign = nn.softmax(soft_assign, axis=1)
        x_flatten = x.reshape(N, C, -1)

        # one cluster at a time, which needs less memory
        vlad = ht.zeros([N, self.num_clusters, C], dtype=x.dtype)
        for k in range(self.num_clusters):
            residual = x_flatten - self.centroids[k : k + 1, :, None]
            residual *= soft_assign[:, k : k + 1, :]
            vlad[:, k, :] = residual.sum(axis=-1)

        vlad = nn.normalize(vlad, axis=2)  # intra-normalization
        vlad = vlad.reshape(x.shape[0], -1)
        return nn.normalize(vlad, axis=1)


class EmbedNet(nn.Module):
    def __init__(self, encoder, pool, out_dim):
        super().__init__()
        self.encoder = encoder
        self.pool = pool
        self.whiten = nn.Linear(pool.num_clusters * pool.dim, out_dim)

    def __call__(self, x: Float[Tensor, "N 3 H W"]) -> Float[Tensor, "N out_dim"]:
        return nn.normalize(self.whiten(self.pool(self.encoder(x))))


def triplet_loss(
    model: EmbedNet,
    query: Float[Tensor, "B 3 H W"],
    positives: Float[Tensor, "B 3 H W"],
    negatives: Float[Tensor, "B nNeg 3 H W"],
    margin: float,
) -> Float[Tensor, ""]:
    B, nNeg = negatives.shape[:2]
    encoding = model(ht.concat([query, positives, negatives.flatten(0, 1)]))
    vladQ, vladP, vladN = ht.split(encoding, [B, 2 * B])
    dPos = ((vladQ - vladP) ** 2).sum(1, keepdims=True)
    dNeg = ((vladQ[:, None] - vladN.reshape(B, nNeg, -1)) ** 2).sum(2)
    return nn.relu(dPos - dNeg + margin).mean()


def recall_at(qFeat: Float[Tensor, "Q D"], dbFeat: Float[Tensor, "M D"], n: int) -> float:
    _, predictions = ht.topk(qFeat @ dbFeat.T, n)
    gt = ht.arange(len(qFeat))
    return (predictions == gt[:, None]).any(axis=1).mean().item()


def main() -> None:
    opt = parser.parse_args([])
    encoder, encoder_dim = make_layers([6, "M", 10, "M", 13])
    net_vlad = NetVLAD(num_clusters=opt.num_clusters, dim=encoder_dim)
    clsts = np.random.default_rng(0).normal(size=(opt.num_clusters, encoder_dim)) * 0.3
    net_vlad.init_params(clsts.astype(np.float32))
    model = EmbedNet(encoder, net_vlad, 17)

    query = ht.random.normal((opt.batchSize, 3, 21, 37))
    positives = query + 0.1 * ht.random.normal(query.shape)
    negatives = ht.random.normal((opt.batchSize, opt.nNeg, *query.shape[1:]))
    loss, grads = ht.value_and_grad(triplet_loss)(model, query, positives, negatives, opt.margin)
    ht.optim.SGD(opt.lr, momentum=0.9).step(model, grads)

    dbFeat = model(ht.concat([positives, negatives[:, 0]]))
    print(f"====> Loss: {loss.item():.4f}, Recall@1: {recall_at(model(query), dbFeat, 1):.2f}")


if __name__ == "__main__":
    main()
