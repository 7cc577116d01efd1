"""PatchTST in the manner of the time-series libraries: a class of options and shape comments."""

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Configs:
    seq_len = 23
    pred_len = 9
    enc_in = 3
    patch_len = 6
    stride = 4
    d_model = 10
    n_heads = 2
    d_ff = 17
    e_layers = 2
    moving_avg = 5
    individual = False


def positional_table(max_len: int, d_model: int) -> Tensor:
    pe = np.zeros((max_len, d_model), dtype=np.float32)
    position = np.arange(max_len)[:, None]
    div_term = np.exp(np.arange(0, d_model, 2) * -(np.log(10000.0) / d_model))
    pe[:, 0::2] = np.sin(position * div_term)
    pe[:, 1::2] = np.cos(position * div_term)
    return ht.asarray(pe)[None]


def unfold(x: Tensor, size: int, step: int) -> Tensor:
    starts = ht.arange(0, x.shape[-1] - size + 1, step)
    return x[..., starts[:, None] + ht.arange(size)]


def series_decomp(x: Tensor, kernel_size: int) -> tuple[Tensor, Tensor]:
    front = ht.tile(x[:, 0:1, :], (1, (kernel_size - 1) // 2, 1))
    end = ht.tile(x[:, -1:, :], (1, (kernel_size - 1) // 2, 1))
    padded = ht.concat([front, x, end], axis=1)
    trend = nn.avg_pool1d(padded.transpose(0, 2, 1), kernel_size, stride=1).transpose(0, 2, 1)
    return x - trend, trend


class RevIN(nn.Module):
    def __init__(self, num_features: int, eps=1e-5):
        self.eps = eps
        self.affine_weight = ht.ones(num_features)
        self.affine_bias = ht.zeros(num_features)

    def __call__(self, x, mode: str):
        if mode == "norm":
            dim2reduce = tuple(range(1, x.ndim - 1))
            self._mean = ht.stop_gradient(ht.mean(x, axis=dim2reduce, keepdims=True))
            self._stdev = ht.stop_gradient(ht.sqrt(x.var(dim2reduce, keepdims=True) + self.eps))
            return (x - self._mean) / self._stdev * self.affine_weight + self.affine_bias
        return (x - self.affine_bias) / self.affine_weight * self._stdev + self._mean


class EncoderLayer(nn.Module):
    def __init__(self, d_model, n_heads, d_ff=None):
        d_ff = d_ff or 4 * d_model
        self.attention = nn.MultiHeadAttention(d_model, n_heads)
        self.conv1 = nn.Conv1d(in_channels=d_model, out_channels=d_ff, kernel_size=1)
        self.conv2 = nn.Conv1d(in_channels=d_ff, out_channels=d_model, kernel_size=1)
        self.norm1 = nn.Sequential(
            ht.matrix_transpose, nn.BatchNorm1d(d_model), ht.matrix_transpose
        )
        self.norm2 = nn.LayerNorm(d_model)

    def __call__(self, x):
        y = x = self.norm1(x + self.attention(x))
        y = nn.gelu(self.conv1(y.swapaxes(-1, 1)))
        y = self.conv2(y).swapaxes(-1, 1)
        return self.norm2(x + y)


class Model(nn.Module):
    def __init__(self, configs: Configs):
        self.configs = configs
        patch_num = int((configs.seq_len - configs.patch_len) / configs.stride + 2)
        self.revin = RevIN(configs.enc_in)
        self.value_embedding = nn.Linear(configs.patch_len, configs.d_model, bias=False)
        self._pe = positional_table(50, configs.d_model)
        self.encoder = nn.Sequential()
        for _ in range(configs.e_layers):
            self.encoder.append(EncoderLayer(configs.d_model, configs.n_heads, configs.d_ff))
        self.head_nf = configs.d_model * patch_num
        n_linear = configs.enc_in if configs.individual else 1
        self.heads = [nn.Linear(self.head_nf, configs.pred_len) for _ in range(n_linear)]
        self.trend = nn.Linear(configs.seq_len, configs.pred_len)

    def __call__(self, x_enc):  # x_enc: [bs x seq_len x nvars]
        z, trend = series_decomp(self.revin(x_enc, "norm"), self.configs.moving_avg)
        z = z.transpose(0, 2, 1)  # [bs x nvars x seq_len]
        n_vars = z.shape[1]
        z = ht.pad(z, [(0, 0), (0, 0), (0, self.configs.stride)], mode="edge")
        z = unfold(z, self.configs.patch_len, self.configs.stride)
        z = ht.reshape(z, (z.shape[0] * z.shape[1], z.shape[2], z.shape[3]))
        z = self.encoder(self.value_embedding(z) + self._pe[:, : z.shape[1]])
        z = ht.reshape(z, (-1, n_vars, z.shape[-2], z.shape[-1]))
        z = z.transpose(0, 1, 3, 2)  # [bs x nvars x d_model x patch_num]
        if self.configs.individual:
            outs = [self.heads[i](z[:, i, :, :].flatten(-2)) for i in range(n_vars)]
            z = ht.stack(outs, axis=1)
        else:
            z = self.heads[0](z.flatten(start=-2))
        z = z + self.trend(trend.transpose(0, 2, 1))  # [bs x nvars x pred_len]
        return self.revin(z.transpose(0, 2, 1), "denorm")


def metric(pred: np.ndarray, true: np.ndarray):
    return np.mean(np.abs(pred - true)), np.mean((pred - true) ** 2)


def main():
    args = Configs()
    series = np.sin(np.arange(80)[:, None] / np.array([3.0, 5.0, 11.0]))
    windows = np.stack([series[i : i + args.seq_len + args.pred_len] for i in range(0, 42, 6)])
    batch = ht.asarray(windows, dtype=ht.float32)
    batch_x, batch_y = batch[:, : args.seq_len], batch[:, -args.pred_len :, :]
    for features in ("M", "MS"):
        args.individual = features == "MS"
        f_dim = -1 if features == "MS" else 0
        outputs = Model(args)(batch_x)
        loss = nn.mse_loss(outputs[:, :, f_dim:], batch_y[:, :, f_dim:])
        print(loss.item(), metric(outputs.numpy(), batch_y.numpy()))


if __name__ == "__main__":
    main()
