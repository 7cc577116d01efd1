"""Every layer keeps track of its sizes."""

from jaxtyping import Bool, Float, Int

from hesper_typed import Tensor, nn


def dense(tokens: Int[Tensor, "b t"], d: int) -> Tensor:
    x = nn.Embedding(5, d)(tokens * 0)  # shape: b t d
    x = nn.Linear(d, 2 * d)(nn.LayerNorm(d)(x))  # shape: b t 2*d
    return nn.Identity()(nn.Dropout(0.1)(nn.RMSNorm(2 * d)(x)))  # shape: b t 2*d


def weights(d: int) -> None:
    _ = nn.Linear(d, 3).weight  # shape: 3 d
    _ = nn.Embedding(7, d).weight  # shape: 7 d
    _ = nn.Conv2d(4, d, (3, 2), groups=1).weight  # shape: d 4 _ _
    _ = nn.Conv1d(4, 6, 3, groups=2).weight  # shape: 6 2 _
    _ = nn.ConvTranspose2d(4, d, 3).weight  # shape: 4 d _ _


def images(x: Float[Tensor, "b 3 h w"], c: int) -> Tensor:
    x = nn.Conv2d(3, c, 3, padding=1, padding_mode="reflect")(x)  # shape: b c h w
    x = nn.ConvTranspose2d(c, 4, 4, stride=2, padding=1)(x)  # shape: b 4 2*h 2*w
    x = nn.Conv2d(4, 4, (1, 3), padding="same", dilation=2, groups=4)(x)  # shape: b 4 2*h 2*w
    return nn.GroupNorm(2, 4)(nn.BatchNorm2d(4)(x))  # shape: b 4 2*h 2*w


def signals(x: Float[Tensor, "b 2 11"]) -> Tensor:
    x = nn.BatchNorm1d(5)(nn.Conv1d(2, 5, 3, stride=2)(x))  # shape: b 5 5
    return nn.ConvTranspose1d(5, 1, 3, stride=2)(x)  # shape: b 1 11


def attending(
    x: Float[Tensor, "b t 8"], memory: Float[Tensor, "b s 8"], mask: Bool[Tensor, "t s"]
) -> Tensor:
    layer = nn.MultiHeadAttention(8, 2)
    return layer(layer(x, causal=True), memory, mask=mask)  # shape: b t 8


def recurrent(x: Float[Tensor, "b t d"], hidden: int) -> Tensor:
    lstm = nn.LSTM(x.shape[-1], hidden, num_layers=3, bidirectional=True)
    y, (h, c) = lstm(x)
    y = lstm(x, (h, c))[0]  # shape: b t 2*hidden
    _ = c  # shape: 6 b hidden
    return nn.GRU(2 * hidden, 4)(y)[1]  # shape: 1 b 4


def chained(x: Float[Tensor, "n 3"], d: int) -> Tensor:
    return nn.Sequential(nn.Linear(3, d), nn.relu, nn.Linear(d, 2)).eval()(x)  # shape: n 2
