# mypy: enable-error-code="shape-assumed"
"""One mistake for each layer."""

from jaxtyping import Bool, Float, Int

from hesper_typed import Tensor, nn


def linear(x: Float[Tensor, "b t 8"]) -> object:
    # error: 4, not 8 [shape]
    return nn.Linear(4, 8)(x)


def linear_of_tokens(x: Int[Tensor, "b 8"]) -> object:
    # error: expected floating, got int32 [dtype]
    return nn.Linear(8, 2)(x)


def embedding(x: Float[Tensor, "b t 8"]) -> object:
    # error: expected integer [dtype]
    return nn.Embedding(9, 4)(x)


def layer_norm(x: Float[Tensor, "b t 8"]) -> object:
    # error: 4, not 8 [shape]
    return nn.LayerNorm(4)(x)


def rms_norm(x: Float[Tensor, "b t 8"]) -> object:
    # error: 1, not 8 [shape]
    return nn.RMSNorm(1)(x)


def batch_norm1d(x: Float[Tensor, "b t 8"]) -> object:
    # error: t is taken to be 8 [shape-assumed]
    return nn.BatchNorm1d(8)(x)


def batch_norm2d(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: 8, not 3 [shape]
    return nn.BatchNorm2d(8)(x)


def group_norm(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: 8, not 3 [shape]
    return nn.GroupNorm(2, 8)(x)


def group_norm_groups() -> object:
    # error: GroupNorm tests ... and raises, since groups is 3, channels is 8 [shape]
    return nn.GroupNorm(3, 8)


def conv1d(x: Float[Tensor, "b t 8"]) -> object:
    # error: t is taken to be 8 [shape-assumed]
    return nn.Conv1d(8, 4, 1)(x)


def conv2d(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: window of 9 in an axis of 8 [shape]
    return nn.Conv2d(3, 4, 5, dilation=2)(x)


def conv2d_groups(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: 4 channels into 3 groups [shape]
    return nn.Conv2d(3, 4, 1, groups=3)(x)


def conv_transpose1d(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: the ranks differ [shape]
    return nn.ConvTranspose1d(3, 4, 2)(x)


def conv_transpose2d(x: Float[Tensor, "b 3 8 8"]) -> object:
    # error: output_padding below [shape]
    return nn.ConvTranspose2d(3, 4, 2, output_padding=1)(x)


def attention_heads() -> object:
    # error: MultiHeadAttention tests ... and raises, since heads is 3, dim is 8 [shape]
    return nn.MultiHeadAttention(8, 3)


def attention_context(x: Float[Tensor, "b t 8"]) -> object:
    # error: 8, not 4 [shape]
    return nn.MultiHeadAttention(8, 2)(x, x[..., :4])


def attention_mask(x: Float[Tensor, "b t 8"], mask: Bool[Tensor, "b t"]) -> object:
    # error: b is not t [shape]
    return nn.MultiHeadAttention(8, 2)(x, mask=mask)


def lstm(x: Float[Tensor, "b t 8"]) -> object:
    # error: 4, not 8 [shape]
    return nn.LSTM(4, 8)(x)


def gru_state(x: Float[Tensor, "b t 8"]) -> object:
    # error: 2, not 1 [shape]
    return nn.GRU(8, 8, num_layers=2)(x, x[None, :, 0])


def dropout(x: Int[Tensor, "b t"]) -> object:
    # error: expected floating [dtype]
    return nn.Dropout(0.1)(x)


def identity(x: Float[Tensor, "b t 8"]) -> object:
    # error: inner sizes 8 and t differ [shape]
    return nn.Identity()(x) @ x


def sequential(x: Float[Tensor, "b t 8"]) -> object:
    # error: 8, not 4 [shape]
    return nn.Sequential(nn.Linear(8, 4), nn.relu, nn.LayerNorm(8))(x)
