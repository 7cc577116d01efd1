"""An ECAPA-like speaker encoder with attentive statistics pooling, in the style of SpeechBrain."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def length_to_mask(length: Float[Tensor, "batch"], max_len: int) -> Float[Tensor, "batch max_len"]:
    """Marks the frames that each sequence really has."""
    mask = ht.arange(max_len, dtype=length.dtype)[None, :] < ht.expand_dims(length, 1)
    return mask.astype(length.dtype)


class TDNNBlock(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, dilation, activation=nn.relu):
        super().__init__()
        self.padding = dilation * (kernel_size - 1) // 2
        self.conv = nn.Conv1d(in_channels, out_channels, kernel_size, dilation=dilation)
        self.activation = activation
        self.norm = nn.BatchNorm1d(out_channels)

    def __call__(
        self, x: Float[Tensor, "batch in_channels time"]
    ) -> Float[Tensor, "batch out_channels time"]:
        x = ht.pad(x, ((0, 0), (0, 0), (self.padding, self.padding)), mode="reflect")
        return self.norm(self.activation(self.conv(x)))


class SERes2NetBlock(nn.Module):
    def __init__(self, channels, scale=8, se_channels=128, kernel_size=3, dilation=1):
        super().__init__()
        assert channels % scale == 0
        self.scale = scale
        width = channels // scale
        self.tdnn1 = TDNNBlock(channels, channels, kernel_size=1, dilation=1)
        self.blocks = [TDNNBlock(width, width, kernel_size, dilation) for _ in range(scale - 1)]
        self.tdnn2 = TDNNBlock(channels, channels, kernel_size=1, dilation=1)
        self.se1 = nn.Conv1d(in_channels=channels, out_channels=se_channels, kernel_size=1)
        self.se2 = nn.Conv1d(in_channels=se_channels, out_channels=channels, kernel_size=1)

    def __call__(
        self, x: Float[Tensor, "batch channels time"], lengths: Float[Tensor, "batch"]
    ) -> Float[Tensor, "batch channels time"]:
        residual = x
        y = []
        for i, x_i in enumerate(ht.split(self.tdnn1(x), self.scale, axis=1)):
            if i == 0:
                y_i = x_i
            elif i == 1:
                y_i = self.blocks[i - 1](x_i)
            else:
                y_i = self.blocks[i - 1](x_i + y_i)
            y.append(y_i)
        x = self.tdnn2(ht.concat(y, axis=1))

        L = x.shape[-1]
        mask = ht.expand_dims(length_to_mask(lengths * L, max_len=L), 1)
        s = (x * mask).sum(axis=2, keepdims=True) / mask.sum(axis=2, keepdims=True)
        return nn.sigmoid(self.se2(nn.relu(self.se1(s)))) * x + residual


class AttentiveStatisticsPooling(nn.Module):
    def __init__(self, channels, attention_channels=128, global_context=True):
        super().__init__()
        self.eps = 1e-12
        self.global_context = global_context
        if global_context:
            self.tdnn = TDNNBlock(channels * 3, attention_channels, 1, 1)
        else:
            self.tdnn = TDNNBlock(channels, attention_channels, 1, 1)
        self.conv = nn.Conv1d(attention_channels, channels, kernel_size=1)

    def __call__(
        self, x: Float[Tensor, "batch channels time"], lengths: Float[Tensor, "batch"]
    ) -> Float[Tensor, "batch 2*channels 1"]:
        L = x.shape[-1]

        def _statistics(x, m, dim=2):
            mean = (m * x).sum(dim)
            var = (m * (x - ht.expand_dims(mean, dim)) ** 2).sum(dim)
            return mean, ht.sqrt(ht.clip(var, self.eps))

        mask = ht.expand_dims(length_to_mask(lengths * L, max_len=L), 1)
        if self.global_context:
            mean, std = _statistics(x, mask / mask.sum(axis=2, keepdims=True))
            mean = ht.tile(ht.expand_dims(mean, 2), (1, 1, L))
            std = ht.tile(ht.expand_dims(std, 2), (1, 1, L))
            attn = ht.concat([x, mean, std], axis=1)
        else:
            attn = x
        attn = self.conv(ht.tanh(self.tdnn(attn)))
        attn = nn.softmax(ht.where(mask == 0, float("-inf"), attn), axis=2)
        return ht.expand_dims(ht.concat(_statistics(x, attn), axis=1), 2)


class ECAPA_TDNN(nn.Module):
    def __init__(self, input_size, channels, dilations, lin_neurons=192, scale=8, bottleneck=128):
        super().__init__()
        self.blocks = [TDNNBlock(input_size, channels[0], 5, dilations[0])]
        for i in range(1, len(channels) - 1):
            self.blocks.append(SERes2NetBlock(channels[i], scale, bottleneck, 3, dilations[i]))
        self.mfa = TDNNBlock(channels[-2] * (len(channels) - 2), channels[-1], 1, dilations[-1])
        self.asp = AttentiveStatisticsPooling(channels[-1], attention_channels=bottleneck)
        self.asp_bn = nn.BatchNorm1d(channels[-1] * 2)
        self.fc = nn.Conv1d(channels[-1] * 2, lin_neurons, kernel_size=1)

    def __call__(
        self, x: Float[Tensor, "batch time input_size"], lengths: Float[Tensor, "batch"]
    ) -> Float[Tensor, "batch 1 lin_neurons"]:
        x = x.swapaxes(1, 2)
        xl = []
        for layer in self.blocks:
            x = layer(x) if isinstance(layer, TDNNBlock) else layer(x, lengths=lengths)
            xl.append(x)
        x = self.mfa(ht.concat(xl[1:], axis=1))
        return self.fc(self.asp_bn(self.asp(x, lengths=lengths))).swapaxes(1, 2)


def compute_objectives(
    modules: dict,
    feats: Float[Tensor, "batch time n_mels"],
    lens: Float[Tensor, "batch"],
    spkid: Int[Tensor, "batch 1"],
) -> Float[Tensor, ""]:
    """The additive-margin softmax loss."""
    embeddings = modules["embedding_model"](feats, lens).squeeze(1)
    cosine = nn.linear(nn.normalize(embeddings), nn.normalize(modules["classifier"].weight))
    targets = nn.one_hot(spkid.squeeze(1), cosine.shape[1])
    return nn.cross_entropy(30.0 * (cosine - 0.2 * targets), spkid.squeeze(1))


def main() -> None:
    hparams = {"n_mels": 13, "emb_dim": 11, "out_n_neurons": 17, "lr": 0.001}
    encoder = ECAPA_TDNN(
        hparams["n_mels"], [12, 12, 12, 22], [1, 2, 3, 1], hparams["emb_dim"], scale=3, bottleneck=7
    )
    classifier = nn.Linear(hparams["emb_dim"], hparams["out_n_neurons"], bias=False)
    modules = {"embedding_model": encoder, "classifier": classifier}
    feats = ht.random.normal((5, 29, hparams["n_mels"]))
    lens = ht.asarray([1.0, 0.6, 0.8, 0.45, 0.9])
    spkid = ht.random.randint(0, hparams["out_n_neurons"], (5, 1))
    loss, grads = ht.value_and_grad(compute_objectives)(modules, feats, lens, spkid)
    ht.optim.Adam(hparams["lr"]).step(modules, grads)
    assert encoder.eval()(feats, lens).shape == (5, 1, 11)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
