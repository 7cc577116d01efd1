"""Attention, rotary positions and the recurrent layers against NumPy."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from tests.references import same_as_numpy

RNG = np.random.default_rng(0)


def close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.numpy(), expected, rtol=5e-5, atol=5e-5)


def attend(q, k, v, allowed=True, scale=None):
    k, v = (x.repeat(q.shape[-3] // k.shape[-3], axis=-3) for x in (k, v))
    weights = np.exp(q @ k.mT * (scale or q.shape[-1] ** -0.5)) * allowed
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
def test_attention_with_shared_key_heads_and_both_masks(batch):
    q, k, v = (RNG.normal(size=(*batch, *shape)) for shape in [(4, 3, 6), (2, 5, 6), (2, 5, 7)])
    mask = RNG.random((*batch, 1, 3, 5)) > 0.3
    mask[..., 0, :] = False
    tensors = [ht.asarray(x) for x in (q, k, v)]
    close(nn.attention(*tensors, scale=0.3), attend(q, k, v, scale=0.3))
    both = nn.attention(*tensors, mask=ht.asarray(mask), causal=True)
    close(both, attend(q, k, v, mask & np.tri(3, 5, 2, dtype=bool)))


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_attention_with_a_bias_and_a_softcap(batch):
    q, k, v = (RNG.normal(size=(*batch, *shape)) for shape in [(4, 3, 6), (4, 5, 6), (4, 5, 7)])
    bias = RNG.normal(size=(*batch[1:], 4, 1, 5))
    weights = np.exp(2 * np.tanh(q @ k.mT * 6**-0.5 / 2) + bias)
    weights /= weights.sum(-1, keepdims=True)
    tensors = [ht.asarray(x) for x in (q, k, v)]
    close(nn.attention(*tensors, bias=ht.asarray(bias), softcap=2), weights @ v)

    of_scores = weights * (v.sum(-1)[..., None, :] - (weights @ v).sum(-1, keepdims=True))
    of_bias = ht.grad(lambda b: nn.attention(*tensors, bias=b, softcap=2).sum())(ht.asarray(bias))
    close(of_bias, of_scores.sum(-2).reshape(-1, *bias.shape).sum(0))


@pytest.mark.parametrize("softcap", [0, -1.0, np.inf, np.nan])
def test_a_softcap_is_a_positive_number(softcap):
    x = ht.ones((1, 2, 4))
    with pytest.raises(ValueError, match="finite positive number"):
        nn.attention(x, x, x, softcap=softcap)


@pytest.mark.parametrize("is_cross", [False, True])
def test_multi_head_attention(is_cross):
    layer = nn.MultiHeadAttention(6, 2)
    state = {name: RNG.normal(size=x.shape) / 2 for name, x in layer.state_dict().items()}
    layer.load_state_dict(state)
    x = RNG.normal(size=(2, 3, 6))
    context = RNG.normal(size=(2, 5, 6)) if is_cross else x
    parts = np.split(state["in_proj_weight"], 3), np.split(state["in_proj_bias"], 3)
    q, k, v = (
        (source @ weight.T + bias).reshape(2, -1, 2, 3).swapaxes(1, 2)
        for source, weight, bias in zip([x, context, context], *parts, strict=True)
    )
    mask = np.arange(context.shape[1]) != 1
    merged = attend(q, k, v, mask).swapaxes(1, 2).reshape(x.shape)
    result = layer(ht.asarray(x), ht.asarray(context) if is_cross else None, mask=ht.asarray(mask))
    close(result, merged @ state["out_proj.weight"].T + state["out_proj.bias"])


@pytest.mark.parametrize("offset", [0, 11, np.array(11), np.array([[2], [40]])])
def test_rope_is_a_complex_rotation(offset):
    x = RNG.normal(size=(2, 3, 5, 8))
    angles = (np.arange(5) + np.expand_dims(offset, -1))[..., None] * 500.0 ** (-np.arange(4) / 4)
    turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    start = offset if isinstance(offset, int) else ht.asarray(offset)
    result = nn.rope(ht.asarray(x), offset=start, base=500.0)
    close(result, np.concatenate([turned.real, turned.imag], axis=-1))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(from_input, from_hidden, h, c):
    i, f, g, o = np.split(from_input + from_hidden, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(from_input, from_hidden, h, c):
    (r, z, n), (hr, hz, hn) = np.split(from_input, 3, axis=-1), np.split(from_hidden, 3, axis=-1)
    keep = sigmoid(z + hz)
    return (1 - keep) * np.tanh(n + sigmoid(r + hr) * hn) + keep * h, c


@pytest.mark.parametrize(("kind", "step"), [(nn.LSTM, lstm_step), (nn.GRU, gru_step)])
def test_recurrent_layers_in_both_directions(kind, step):
    layer = kind(3, 5, bidirectional=True)
    state = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    x, (h, c) = RNG.normal(size=(2, 4, 3)), RNG.normal(size=(2, 2, 2, 5))
    start = (ht.asarray(h), ht.asarray(c)) if kind is nn.LSTM else ht.asarray(h)
    output, last = layer(ht.asarray(x), start)
    expected = np.zeros((2, 4, 2, 5))
    for side, suffix in enumerate(["l0", "l0_reverse"]):
        for t in range(4)[:: 1 - 2 * side]:
            gates = (
                value @ state[f"weight_{source}_{suffix}"].T + state[f"bias_{source}_{suffix}"]
                for value, source in [(x[:, t], "ih"), (h[side], "hh")]
            )
            h[side], c[side] = step(*gates, h[side], c[side])
            expected[:, t, side] = h[side]
    close(output, expected.reshape(2, 4, 10))
    close(ht.stack(last) if kind is nn.LSTM else last, np.stack([h, c]) if kind is nn.LSTM else h)


def test_recurrent_states_are_checked_and_sequences_may_be_empty():
    layer = nn.GRU(3, 5, num_layers=2)
    output, last = layer(ht.zeros((4, 0, 3)))
    assert (output.shape, last.shape) == ((4, 0, 5), (2, 4, 5))
    with pytest.raises(ht.ShapeError, match="is 2, not 1"):
        layer(ht.zeros((4, 1, 3)), ht.zeros((1, 4, 5)))


def test_a_tensor_is_no_scale_since_its_gradient_would_be_lost():
    x = ht.ones((1, 2, 2))
    with pytest.raises(TypeError, match="multiply `q`"):
        nn.attention(x, x, x, scale=ht.asarray(2.0))


def test_rope_never_takes_an_offset_for_each_text_as_one_for_each_head():
    with pytest.raises(ht.ShapeError, match='"2" needs an axis for each of "2 2"'):
        nn.rope(ht.ones((2, 2, 5, 8)), offset=ht.asarray([0, 7]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_turns_some_features_by_given_angles(interleaved):
    first, second = (np.s_[0:4:2], np.s_[1:4:2]) if interleaved else (np.s_[0:2], np.s_[2:4])
    random, options = np.random.default_rng(0), {"interleaved": interleaved, "rotary_dim": 4}

    def reference(x, angles):
        turned, y = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles), x.copy()
        y[..., first], y[..., second] = turned.real, turned.imag
        return y

    def ours(x, angles):
        return nn.rope(x, cos=ht.cos(angles), sin=ht.sin(angles), **options)

    x = random.normal(size=(2, 3, 5, 7))
    same_as_numpy(ours, reference, x, random.normal(size=(2, 1, 5, 2)))
    expected = reference(x, np.arange(3, 8)[:, None] * [1, 0.01])
    np.testing.assert_allclose(nn.rope(ht.asarray(x), offset=3, **options), expected, atol=1e-5)


def test_rope_takes_tables_or_an_offset():
    x, table = ht.ones((3, 4)), ht.ones((3, 2))
    with pytest.raises(ValueError, match="both of cos and sin"):
        nn.rope(x, cos=table)
    with pytest.raises(ValueError, match="replace offset and base"):
        nn.rope(x, cos=table, sin=table, offset=1)


def test_attention_dropout_zeroes_some_weights_and_scales_the_others():
    ht.random.seed(0)
    q, k, bias = map(ht.random.normal, [(2, 4, 19, 3), (2, 2, 17, 3), (19, 17)])
    identity = ht.broadcast_to(ht.eye(17), (2, 2, 17, 17))
    options = {"causal": True, "bias": bias, "softcap": 2.0}
    weights = nn.attention(q, k, identity, **options).numpy()
    attend = ht.jit(lambda q: nn.attention(q, k, identity, dropout_p=0.25, **options))
    first, second = attend(q).numpy(), attend(q).numpy()
    np.testing.assert_allclose(first, np.where(first == 0, 0, weights / 0.75), atol=1e-5)
    assert abs((first[weights > 0] == 0).mean() - 0.25) < 0.04
    assert (first != second).any()


def test_attention_dropout_hides_padding_and_has_the_usual_gradients():
    ht.random.seed(0)
    is_token = ht.asarray([True, True, False])
    x = ht.where(is_token[:, None], ht.random.normal((1, 3, 4)), ht.nan)

    def total(x, p):
        return (nn.attention(x, x, x, mask=is_token & is_token[:, None], dropout_p=p) ** 2).sum()

    expected = ht.grad(total)(x, 0.0).numpy()
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(ht.grad(total)(x, 1e-9), expected, atol=1e-4)


def test_multi_head_attention_drops_weights_only_while_training():
    layer, x = nn.MultiHeadAttention(4, 2, dropout=1.0), ht.ones((1, 3, 4))
    assert not layer(x).any()
    assert layer.eval()(x).any()
    with pytest.raises(ValueError, match="from 0 to 1"):
        nn.attention(x, x, x, dropout_p=1.5)
