"""PointNet's transform nets and PointNet++'s set abstraction, as a research script writes them."""

import numpy as np

import hesper_typed as ht
from hesper_typed import nn


def square_distance(src, dst):
    """src: [B, N, C], dst: [B, M, C] -> [B, N, M]"""
    B, N, _ = src.shape
    _, M, _ = dst.shape
    dist = -2 * ht.matmul(src, dst.transpose(0, 2, 1))
    dist += ht.sum(src**2, -1).reshape(B, N, 1)
    dist += ht.sum(dst**2, -1).reshape(B, 1, M)
    return dist


def index_points(points, idx):
    """points: [B, N, C], idx: [B, S] or [B, S, K] -> [B, S, C] or [B, S, K, C]"""
    B = points.shape[0]
    view_shape = list(idx.shape)
    view_shape[1:] = [1] * (len(view_shape) - 1)
    repeat_shape = list(idx.shape)
    repeat_shape[0] = 1
    batch_indices = ht.tile(ht.arange(B).reshape(view_shape), repeat_shape)
    return points[batch_indices, idx, :]


def farthest_point_sample(xyz, npoint):
    B, N, _ = xyz.shape
    centroids = ht.zeros((B, npoint), dtype=ht.int32)
    distance = ht.ones((B, N)) * 1e10
    farthest = ht.random.randint(0, N, (B,))
    batch_indices = ht.arange(B)
    for i in range(npoint):
        centroids[:, i] = farthest
        centroid = xyz[batch_indices, farthest, :].reshape(B, 1, 3)
        dist = ht.sum((xyz - centroid) ** 2, -1)
        mask = dist < distance
        distance[mask] = dist[mask]
        farthest = distance.argmax(-1)
    return centroids


class STNkd(nn.Module):
    def __init__(self, k=64):
        super().__init__()
        self.conv1 = nn.Conv1d(k, 10, 1)
        self.bn1 = nn.BatchNorm1d(10)
        self.fc1 = nn.Linear(10, 14)
        self.bn2 = nn.BatchNorm1d(14)
        self.fc2 = nn.Linear(14, k * k)
        self.k = k

    def __call__(self, x):
        batchsize = x.shape[0]
        x = nn.relu(self.bn1(self.conv1(x)))
        x = ht.max(x, 2, keepdims=True)
        x = x.reshape(-1, 10)
        x = self.fc2(nn.relu(self.bn2(self.fc1(x))))
        iden = ht.asarray(np.eye(self.k).flatten().astype(np.float32)).reshape(1, self.k * self.k)
        x = x + ht.tile(iden, (batchsize, 1))
        return x.reshape(-1, self.k, self.k)


class SetAbstraction(nn.Module):
    def __init__(self, npoint, nsample, in_channel, mlp, group_all=False):
        super().__init__()
        self.npoint, self.nsample, self.group_all = npoint, nsample, group_all
        self.mlp_convs, self.mlp_bns = [], []
        last_channel = in_channel
        for out_channel in mlp:
            self.mlp_convs.append(nn.Conv2d(last_channel, out_channel, 1))
            self.mlp_bns.append(nn.BatchNorm2d(out_channel))
            last_channel = out_channel

    def __call__(self, xyz, points):
        xyz = xyz.transpose(0, 2, 1)
        B, N, C = xyz.shape
        if self.group_all:
            new_xyz = ht.zeros((B, 1, C))
            idx = ht.broadcast_to(ht.arange(N), (B, 1, N))
        else:
            new_xyz = index_points(xyz, farthest_point_sample(xyz, self.npoint))
            idx = ht.argsort(square_distance(new_xyz, xyz))[:, :, : self.nsample]
        new_points = index_points(xyz, idx) - new_xyz[:, :, None]
        if points is not None:
            grouped = index_points(points.transpose(0, 2, 1), idx)
            new_points = ht.concat([new_points, grouped], axis=-1)
        new_points = new_points.transpose(0, 3, 2, 1)  # [B, C+D, nsample, npoint]
        for i, conv in enumerate(self.mlp_convs):
            new_points = nn.relu(self.mlp_bns[i](conv(new_points)))
        return new_xyz.transpose(0, 2, 1), new_points.max(2)


class get_model(nn.Module):
    def __init__(self, num_class, normal_channel=True):
        super().__init__()
        in_channel = 6 if normal_channel else 3
        self.normal_channel = normal_channel
        self.stn = STNkd(k=3)
        self.sa1 = SetAbstraction(npoint=7, nsample=5, in_channel=in_channel, mlp=[8, 12])
        self.sa2 = SetAbstraction(None, None, in_channel=12 + 3, mlp=[17], group_all=True)
        self.fc = nn.Linear(17, num_class)

    def __call__(self, xyz):
        B, _, _ = xyz.shape
        norm = None
        if self.normal_channel:
            norm = xyz[:, 3:, :]
            xyz = xyz[:, :3, :]
        trans = self.stn(xyz)
        xyz = (xyz.swapaxes(2, 1) @ trans).swapaxes(2, 1)
        _, l2_points = self.sa2(*self.sa1(xyz, norm))
        return nn.log_softmax(self.fc(l2_points.reshape(B, 17)), -1), trans


def get_loss(pred, target, trans):
    nll = -pred[ht.arange(len(target)), target].mean()
    gap = trans @ trans.swapaxes(2, 1) - ht.eye(trans.shape[1])[None, :, :]
    return nll + 0.001 * ht.sqrt((gap**2).sum(axis=(1, 2))).mean()


def main():
    cloud = np.random.randn(4, 29, 6)
    cloud[:, :, 0:3] -= cloud[:, :, 0:3].mean(axis=1, keepdims=True)
    target = ht.asarray(np.array([[3], [0], [10], [7]]))[:, 0]
    for use_normals in (True, False):
        points = ht.asarray(cloud if use_normals else cloud[:, :, :3]).swapaxes(2, 1)
        pred, trans = get_model(11, normal_channel=use_normals)(points)
        print(get_loss(pred, target, trans).item())


if __name__ == "__main__":
    main()
