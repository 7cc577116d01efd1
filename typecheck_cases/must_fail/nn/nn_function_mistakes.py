"""One mistake for each function in `nn`."""

from jaxtyping import Bool, Float, Float16, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def relu_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: relu: expected floating [dtype]
    return nn.relu(x)


def leaky_relu_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: leaky_relu: expected floating [dtype]
    return nn.leaky_relu(x)


def elu_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: elu: expected floating [dtype]
    return nn.elu(x)


def gelu_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: gelu: expected floating [dtype]
    return nn.gelu(x)


def gelu_quick_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: gelu_quick: expected floating [dtype]
    return nn.gelu_quick(x)


def silu_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: silu: expected floating [dtype]
    return nn.silu(x)


def sigmoid_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: sigmoid: expected floating [dtype]
    return nn.sigmoid(x)


def softplus_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: softplus: expected floating [dtype]
    return nn.softplus(x)


def dropout_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: dropout: expected floating [dtype]
    return nn.dropout(x)


def softmax_past_the_last_axis(x: Float[Tensor, "n d"]) -> object:
    # error: axis 2 is out of range for "n d" [shape]
    return nn.softmax(x, axis=2)


def log_softmax_past_the_last_axis(x: Float[Tensor, "n d"]) -> object:
    # error: axis 2 is out of range for "n d" [shape]
    return nn.log_softmax(x, axis=2)


def normalize_past_the_last_axis(x: Float[Tensor, "n d"]) -> object:
    # error: axis 2 is out of range for "n d" [shape]
    return nn.normalize(x, axis=2)


def layer_norm_weight(x: Float[Tensor, "n d"]) -> object:
    # error: needs a weight of shape "d", got "n" [shape]
    return nn.layer_norm(x, x[:, 0])


def layer_norm_bias(x: Float[Tensor, "n d"]) -> object:
    # error: argument "bias": cannot broadcast "1 n" to "n d" [shape]
    return nn.layer_norm(x, bias=x[:, :1].T, axis=0)


def rms_norm_weight(x: Float[Tensor, "n d"]) -> object:
    # error: dim is n, not d [shape]
    return nn.rms_norm(x, x[:, 0])


def rms_norm_dtypes(x: Float16[Tensor, "n 3"]) -> object:
    # error: cannot mix float16 [dtype]
    return nn.rms_norm(x, ht.ones((3,)))


def linear_transposed(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"]) -> object:
    # error: in_features is k, not d [shape]
    return nn.linear(x, w)


def one_hot_of_floats(x: Float[Tensor, "n d"]) -> object:
    # error: expected integer [dtype]
    return nn.one_hot(x, 3)


def mse_loss_broadcasting(x: Float[Tensor, "n 1"]) -> object:
    # error: a loss never broadcasts [shape]
    return nn.mse_loss(x, x[:, 0])


def l1_loss_broadcasting(x: Float[Tensor, "n 1"]) -> object:
    # error: a loss never broadcasts [shape]
    return nn.l1_loss(x, x[:, 0])


def binary_cross_entropy_broadcasting(x: Float[Tensor, "n 1"]) -> object:
    # error: a loss never broadcasts [shape]
    return nn.binary_cross_entropy(x, x[:, 0])


def float_labels(x: Float[Tensor, "n d"]) -> object:
    # error: argument "labels": expected integer [dtype]
    return nn.cross_entropy(x, x[:, 0])


def classes_second(x: Float[Tensor, "b k t"], y: Int[Tensor, "b t"]) -> object:
    # error: the classes go on the last axis [shape]
    return nn.cross_entropy(x, y)


def key_width(q: Float[Tensor, "b h t e"], k: Float[Tensor, "b h s f"]) -> object:
    # error: f is not e [shape]
    return nn.attention(q, k, k)


def value_length(q: Float[Tensor, "b h t e"], v: Float[Tensor, "b h s e"]) -> object:
    # error: argument "k" made s t, not s [shape]
    return nn.attention(q, q, v)


def key_heads(q: Float[Tensor, "b 4 t e"]) -> object:
    # error: 3 key heads do not divide 4 query heads [shape]
    return nn.attention(q, q[:, :3], q[:, :3])


def mask_rank(q: Float[Tensor, "b h t e"], mask: Bool[Tensor, "b t"]) -> object:
    # error: on axis -3, b is not h [shape]
    return nn.attention(q, q, q, mask=mask[:, None])


def additive_mask(q: Float[Tensor, "b h t e"]) -> object:
    # error: write `mask == 0` [dtype]
    return nn.attention(q, q, q, mask=q @ q.mT)


def bias_rank(q: Float[Tensor, "b h t e"], bias: Float[Tensor, "b t t"]) -> object:
    # error: on axis -3, b is not h [shape]
    return nn.attention(q, q, q, bias=bias)


def boolean_bias(q: Float[Tensor, "b h t e"], mask: Bool[Tensor, "t t"]) -> object:
    # error: as `mask=` [dtype]
    return nn.attention(q, q, q, bias=mask)


def integer_bias(q: Float[Tensor, "b h t e"]) -> object:
    # error: argument "bias" [dtype]
    return nn.attention(q, q, q, bias=ht.arange(q.shape[2]))


def odd_rope(x: Float[Tensor, "b t 5"]) -> object:
    # error: odd [shape]
    return nn.rope(x)


def rope_offsets(q: Float[Tensor, "b h t e"], starts: Int[Tensor, " b"]) -> object:
    # error: b is not h [shape]
    return nn.rope(q, offset=starts)


def conv1d_channels(x: Float[Tensor, "b c t"], w: Float[Tensor, "c k 1"]) -> object:
    # error: in_channels is k, not c [shape]
    return nn.conv1d(x, w)


def conv2d_too_small(x: Float[Tensor, "b c 4 6"], w: Float[Tensor, "k c 5 5"]) -> object:
    # error: window of 5 in an axis of 4 [shape]
    return nn.conv2d(x, w)


def conv_transpose1d_channels(x: Float[Tensor, "b c t"], w: Float[Tensor, "k c 1"]) -> object:
    # error: in_channels is k, not c [shape]
    return nn.conv_transpose1d(x, w)


def conv_transpose2d_bias(x: Float[Tensor, "b c 4 6"], w: Float[Tensor, "c k 2 2"]) -> object:
    # error: out_channels is k, not c [shape]
    return nn.conv_transpose2d(x, w, x[0, :, 0, 0])


def max_pool1d_of_images(x: Float[Tensor, "b c 4 6"]) -> object:
    # error: the ranks differ [shape]
    return nn.max_pool1d(x, 2)


def avg_pool1d_padding(x: Float[Tensor, "b c t"]) -> object:
    # error: at most half the kernel size [shape]
    return nn.avg_pool1d(x, 2, padding=2)


def max_pool2d_too_small(x: Float[Tensor, "b c 4 6"]) -> object:
    # error: window of 5 in an axis of 4 [shape]
    return nn.max_pool2d(x, 5)


def avg_pool2d_of_signals(x: Float[Tensor, "b c t"]) -> object:
    # error: the ranks differ [shape]
    return nn.avg_pool2d(x, 2)


def adaptive_avg_pool2d_of_signals(x: Float[Tensor, "b c t"]) -> object:
    # error: the ranks differ [shape]
    return nn.adaptive_avg_pool2d(x, 2)


def upsample_of_signals(x: Float[Tensor, "b c t"]) -> object:
    # error: the ranks differ [shape]
    return nn.upsample(x, 2)


def class_weights(logits: Float[Tensor, "n k"], labels: Int[Tensor, " n"]) -> object:
    # error: classes is k, not n [shape]
    return nn.cross_entropy(logits, labels, weight=logits[:, 0])


def positive_weights(logits: Float[Tensor, "n k"]) -> object:
    # error: n is not k [shape]
    return nn.binary_cross_entropy(logits, logits, pos_weight=logits[:, 0])


def hardswish_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: hardswish: expected floating [dtype]
    return nn.hardswish(x)


def hardsigmoid_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: hardsigmoid: expected floating [dtype]
    return nn.hardsigmoid(x)


def mish_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: mish: expected floating [dtype]
    return nn.mish(x)


def prelu_with_channels_last(x: Float[Tensor, "b t d"], slopes: Float[Tensor, " d"]) -> object:
    # error: d slopes do not fit the t channels [shape]
    return nn.prelu(x, slopes)


def prelu_layer_of_another_width(x: Float[Tensor, "b 4 t"]) -> object:
    # error: 8 slopes do not fit the 4 channels [shape]
    return nn.PReLU(8)(x)


def huber_loss_of_a_column(x: Float[Tensor, "n 1"], y: Float[Tensor, " n"]) -> object:
    # error: a loss never broadcasts [shape]
    return nn.huber_loss(x, y)


def kl_div_of_labels(x: Float[Tensor, "n k"], y: Int[Tensor, " n"]) -> object:
    # error: a loss never broadcasts [shape]
    return nn.kl_div(x, y)


def nll_loss_with_classes_second(x: Float[Tensor, "b k t"], y: Int[Tensor, "b t"]) -> object:
    # error: the classes go on the last axis [shape]
    return nn.nll_loss(x, y)


def cosines_of_two_batches(x: Float[Tensor, "m d"], y: Float[Tensor, "n d"]) -> object:
    # error: cannot broadcast [shape]
    return nn.cosine_similarity(x, y)


def rope_with_repeated_tables(x: Float[Tensor, "b h t 8"], table: Float[Tensor, "t 8"]) -> object:
    # error: needs a column for each of 4 pairs [shape]
    return nn.rope(x, cos=table, sin=table)


def rope_with_tables_of_other_positions(
    x: Float[Tensor, "b h t 8"], table: Float[Tensor, "s 4"]
) -> object:
    # error: s is not t [shape]
    return nn.rope(x, cos=table, sin=table)


def rope_of_too_many_features(x: Float[Tensor, "b h t 8"]) -> object:
    # error: rotary_dim must be even, and from 0 to 8 [shape]
    return nn.rope(x, rotary_dim=16)


def xavier_of_a_bias(bias: Float[Tensor, " n"]) -> object:
    # error: axes for outputs and inputs [shape]
    return nn.init.xavier_uniform_(bias)


def normal_of_integers(x: Int[Tensor, "m n"]) -> object:
    # error: normal_: expected floating [dtype]
    return nn.init.normal_(x)


def eye_of_kernels(x: Float[Tensor, "m n k"]) -> object:
    # error: eye_: argument "tensor" [shape]
    return nn.init.eye_(x)


def dirac_of_a_matrix(x: Float[Tensor, "m n"]) -> object:
    # error: expected a convolution's weight [shape]
    return nn.init.dirac_(x)
