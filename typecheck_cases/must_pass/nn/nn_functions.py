"""The activations, norms, losses and attention keep track of shapes and dtypes."""

from jaxtyping import Bool, Float, Float16, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def activations(x: Float16[Tensor, "*batch d"]) -> Float16[Tensor, "*batch d"]:
    x = nn.relu(x) + nn.leaky_relu(x, 0.1) + nn.elu(x) + nn.softplus(x)  # shape: float16 *batch d
    x = nn.gelu(x, approximate=True) + nn.gelu_quick(x)  # shape: float16 *batch d
    return nn.dropout(nn.silu(nn.sigmoid(x)), 0.1)  # shape: float16 *batch d


def along_an_axis(x: Float32[Tensor, "b t d"]) -> Float32[Tensor, "b t d"]:
    return nn.normalize(nn.log_softmax(nn.softmax(x, axis=-3), 2))  # shape: float32 b t d


def norms(x: Float[Tensor, "b c h w"], scale: Float[Tensor, " c"]) -> Float[Tensor, "b h w c"]:
    x = nn.layer_norm(x, scale, scale[:, None, None], axis=1)  # shape: b c h w
    return nn.rms_norm(ht.moveaxis(x, 1, -1), scale, eps=1e-5)  # shape: b h w c


def dense(x: Float[Tensor, "*batch d"], w: Float[Tensor, "k d"]) -> Float[Tensor, "*batch k"]:
    return nn.linear(x, w, w[:, 0])  # shape: *batch k


def encoded(labels: Int[Tensor, "b t"], classes: int) -> Float32[Tensor, "b t classes"]:
    return nn.one_hot(labels * 0, classes)  # shape: float32 b t classes


def losses(x: Float[Tensor, "n k"], y: Float[Tensor, "n k"]) -> Float[Tensor, ""]:
    each = nn.binary_cross_entropy(x, y, reduction="none")  # shape: n k
    each = nn.binary_cross_entropy(each, y, reduction="none", pos_weight=y[0])  # shape: n k
    return nn.mse_loss(each, y) + nn.l1_loss(x, y, reduction="sum")  # shape: ()


def token_losses(
    logits: Float[Tensor, "b t v"], labels: Int[Tensor, "b t"]
) -> Float[Tensor, "b t"]:
    _ = nn.cross_entropy(logits, labels * 0, weight=logits[0, 0])  # shape: ()
    return nn.cross_entropy(logits, labels * 0, ignore_index=-1, reduction="none")  # shape: b t


def grouped_attention(
    q: Float[Tensor, "b 2*heads t e"],
    k: Float[Tensor, "b heads s e"],
    v: Float[Tensor, "b heads s f"],
    is_token: Bool[Tensor, "b s"],
) -> Float[Tensor, "b 2*heads t f"]:
    mask = is_token[:, None, None]
    return nn.attention(q, k, v, mask=mask, causal=True)  # shape: b 2*heads t f


def biased_attention(q: Float16[Tensor, "b h t e"], slopes: Float32[Tensor, " h"]) -> Tensor:
    alibi = slopes[:, None, None] * ht.arange(q.shape[2], dtype=ht.float32)
    return nn.attention(q, q, q, bias=alibi, softcap=50.0)  # shape: float16 b h t e


def rotated(x: Float[Tensor, "b heads t 8"], starts: Int[Tensor, " b"]) -> Tensor:
    return nn.rope(nn.rope(x, offset=3), offset=starts[:, None])  # shape: b heads t 8


def convolved(x: Float[Tensor, "b 4 9 12"], w: Float[Tensor, "k 4 3 5"]) -> Tensor:
    y = nn.conv2d(x, w, stride=(2, 1), padding=1)  # shape: b k 5 10
    y = nn.conv_transpose2d(y, w, stride=2, output_padding=1)  # shape: b 4 12 24
    row = nn.conv1d(y[:, :, 0], w[:, :, 0], padding="same")  # shape: b k 24
    return nn.conv_transpose1d(row, w[:, :, 0])  # shape: b 4 28


def pooled(x: Float[Tensor, "b c h w"]) -> Tensor:
    halved = nn.max_pool2d(nn.upsample(x, 4), 2)  # shape: b c 2*h 2*w
    same = nn.avg_pool2d(halved, 3, stride=1, padding=1)  # shape: b c 2*h 2*w
    fixed = nn.adaptive_avg_pool2d(same, (2, 7))  # shape: b c 2 7
    row = nn.max_pool1d(fixed[:, :, 0], 2, ceil_mode=True)  # shape: b c 4
    return nn.avg_pool1d(row, 3, ceil_mode=True)  # shape: b c 2


def mobile(x: Float[Tensor, "b c h w"], slopes: Float[Tensor, " c"]) -> Float[Tensor, "b c h w"]:
    x = nn.hardswish(x) * nn.hardsigmoid(x) + nn.mish(x)  # shape: b c h w
    return nn.PReLU()(nn.PReLU(len(slopes))(nn.prelu(x, slopes)))  # shape: b c h w


def distilled(
    x: Float[Tensor, "b t v"], y: Float[Tensor, "b t v"], labels: Int[Tensor, "b t"]
) -> Float[Tensor, ""]:
    each = nn.nll_loss(x, labels, reduction="none")  # shape: b t
    angles = nn.cosine_similarity(x, y[0])  # shape: b t
    loss = nn.huber_loss(each, angles, delta=2)  # shape: ()
    return loss + nn.kl_div(x, y, reduction="batchmean")  # shape: ()


def partly(q: Float[Tensor, "b h t 10"], table: Float[Tensor, "t 2"]) -> Float[Tensor, "b h t 10"]:
    q = nn.rope(q, cos=table, sin=table, rotary_dim=4, interleaved=True)  # shape: b h t 10
    return nn.attention(q, q, q, dropout_p=0.1)  # shape: b h t 10


def initialised(m: int, n: int) -> Float32[Tensor, "m n"]:
    w = nn.init.trunc_normal_(nn.init.eye_(ht.empty((m, n))), std=0.02)  # shape: float32 m n
    w = nn.init.orthogonal_(nn.init.sparse_(nn.init.constant_(w, 1), 0.5))  # shape: float32 m n
    w = nn.init.dirac_(nn.init.zeros_(w)[..., None])[..., 0]  # shape: float32 m n
    return nn.init.kaiming_normal_(w, mode="fan_out")  # shape: float32 m n
