"""Convolution, pooling and resizing against loops in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.graph.node import in_order
from hesper_typed.tensor.handle import node_of

X = np.random.default_rng(0).normal(size=(2, 4, 7, 9))


def close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5, atol=2e-5)


def windows(x, kernel, stride, widths, dilation=(1, 1), fill=0.0):
    """`b c rows columns kh kw`."""
    padded = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilation, strict=True)]
    view = sliding_window_view(padded, spans, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolve(x, weight, stride, widths, dilation, groups):
    seen = np.split(windows(x, weight.shape[2:], stride, widths, dilation), groups, axis=1)
    pairs = zip(seen, np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("bchwij,ocij->bohw", *pair) for pair in pairs], axis=1)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "widths", "dilation", "groups"),
    [
        ((3, 2), (2, 1), (1, 0), [(1, 1), (0, 0)], (1, 2), 1),
        ((2, 3), (1, 1), "same", [(0, 1), (2, 2)], (1, 2), 2),
        ((1, 1), (3, 3), "valid", [(0, 0), (0, 0)], (1, 1), 4),
    ],
)
def test_conv2d(kernel, stride, padding, widths, dilation, groups):
    layer = nn.Conv2d(4, 8, kernel, stride, padding, groups, dilation=dilation)
    expected = convolve(X, layer.weight.numpy(), stride, widths, dilation, groups)
    close(layer(ht.asarray(X)), expected + layer.bias.numpy()[:, None, None])


@pytest.mark.parametrize(
    ("mode", "numpys"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_modes(mode, numpys):
    layer = nn.Conv2d(4, 3, (3, 4), padding="same", bias=False, padding_mode=mode)
    padded = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 2)], numpys)
    expected = convolve(padded, layer.weight.numpy(), (1, 1), [(0, 0)] * 2, (1, 1), 1)
    close(layer(ht.asarray(X)), expected)


def test_conv1d():
    layer = nn.Conv1d(4, 6, 3, stride=2, padding=2, groups=2, bias=False, dilation=2)
    weight = layer.weight.numpy()[:, :, None]
    expected = convolve(X[:, :, :1], weight, (1, 2), [(0, 0), (2, 2)], (1, 2), 2)
    close(layer(ht.asarray(X[:, :, 0])), expected[:, :, 0])


def scatter(x, weight, stride, padding, dilation, extra, groups):
    """Each input adds its own copy of the kernel to the output."""
    (b, _, h, w), (kh, kw) = x.shape, weight.shape[2:]
    full = (np.array([h, w]) - 1) * stride + (np.array([kh, kw]) - 1) * dilation + 1 + extra
    y = np.zeros((b, weight.shape[1] * groups, *full))
    for i, j in np.ndindex(kh, kw):
        pairs = zip(np.split(x, groups, 1), np.split(weight[:, :, i, j], groups), strict=True)
        part = np.concatenate([np.einsum("bchw,co->bohw", *pair) for pair in pairs], axis=1)
        y[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :, :h, :w] += part
    return y[:, :, padding[0] : full[0] - padding[0], padding[1] : full[1] - padding[1]]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "extra", "groups"),
    [
        ((2, 2), (2, 2), (0, 0), (1, 1), (0, 0), 1),
        ((3, 4), (2, 3), (1, 2), (1, 1), (1, 2), 2),
        ((1, 3), (3, 1), (0, 3), (1, 2), (2, 1), 1),
    ],
)
def test_conv_transpose2d(kernel, stride, padding, dilation, extra, groups):
    options = {"dilation": dilation, "output_padding": extra}
    layer = nn.ConvTranspose2d(4, 6, kernel, stride, padding, groups, **options)
    expected = scatter(X, layer.weight.numpy(), stride, padding, dilation, extra, groups)
    close(layer(ht.asarray(X)), expected + layer.bias.numpy()[:, None, None])


def test_conv_transpose1d():
    layer = nn.ConvTranspose1d(4, 3, 5, stride=2, padding=1, bias=False)
    weight = layer.weight.numpy()[:, :, None]
    expected = scatter(X[:, :, :1], weight, (1, 2), (0, 1), (1, 1), (0, 0), 1)
    close(layer(ht.asarray(X[:, :, 0])), expected[:, :, 0])


@pytest.mark.parametrize(("kernel", "stride", "pad"), [((2, 2), None, 0), ((5, 4), (2, 1), 2)])
def test_pooling(kernel, stride, pad):
    def seen(fill):
        return windows(X, kernel, stride or kernel, [(pad, pad)] * 2, fill=fill)

    x = ht.asarray(X)
    close(nn.max_pool2d(x, kernel, stride, pad), seen(-np.inf).max((4, 5)))
    close(nn.avg_pool2d(x, kernel, stride, pad), seen(0).mean((4, 5)))
    inside = nn.avg_pool2d(x, kernel, stride, pad, count_include_pad=False)
    close(inside, np.nanmean(seen(np.nan), (4, 5)))


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(17, 17, 0), (63, 63, 0), (20, 7, 3)])
def test_pooling_by_long_windows(kernel, stride, pad):
    def seen(fill):
        row = X.reshape(2, 4, 1, 63)
        return windows(row, (1, kernel), (1, stride), [(0, 0), (pad, pad)], fill=fill)[:, :, 0]

    x = ht.asarray(X).flatten(2)
    close(nn.max_pool1d(x, kernel, stride, pad), seen(-np.inf).max((3, 4)))
    close(nn.avg_pool1d(x, kernel, stride, pad), seen(0).mean((3, 4)))


@pytest.mark.parametrize("pool", [nn.max_pool1d, nn.avg_pool1d])
def test_the_graph_does_not_grow_with_the_window(pool):
    def nodes(length):
        return len(list(in_order([node_of(pool(ht.zeros((2, 3, 2 * length)), length, 3))])))

    assert nodes(1000) == nodes(100)


def test_a_window_past_the_padding_averages_what_it_covers():
    x = ht.asarray([[[1.0, 2, 3, 4]]])
    close(nn.avg_pool1d(x, 3, 2, 1, ceil_mode=True), np.array([[[1, 3, 2]]]))
    inside = nn.avg_pool1d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)
    close(inside, np.array([[[1.5, 3, 4]]]))


def test_rounding_up_lets_a_window_be_longer_than_its_axis():
    close(nn.max_pool2d(ht.asarray(X), 10, ceil_mode=True), X.max((2, 3), keepdims=True))


def test_sizes_may_be_numpy_integers():
    layer = nn.Conv2d(*np.array([4, 60_013, 3]))
    assert (layer.weight.shape, layer.kernel_size) == ((60_013, 4, 3, 3), (3, 3))


def test_pooling_a_sequence():
    x = ht.asarray([[[1.0, 3.0, np.nan, 2.0, 5.0]]])
    close(nn.max_pool1d(x, 2, ceil_mode=True), np.array([[[3, np.nan, 5]]]))
    close(nn.avg_pool1d(x, 2), np.array([[[2, np.nan]]]))


def test_adaptive_pooling():
    x = ht.asarray(X)
    close(nn.adaptive_avg_pool2d(x, 1), X.mean((2, 3), keepdims=True))
    close(nn.adaptive_avg_pool2d(x, (2, 3)), windows(X, (4, 3), (3, 3), [(0, 0)] * 2).mean((4, 5)))


def test_upsampling():
    def stretched(row, scale):
        places = (np.arange(len(row) * scale) + 0.5) / scale - 0.5
        return np.interp(places, np.arange(len(row)), row)

    close(nn.upsample(ht.asarray(X), (2, 3)), X.repeat(2, 2).repeat(3, 3))
    expected = np.apply_along_axis(stretched, 2, np.apply_along_axis(stretched, 3, X, 3), 2)
    close(nn.upsample(ht.asarray(X), (2, 3), mode="bilinear"), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.Conv2d(4, 6, 3, groups=4), "6 channels into 4 groups"),
        (lambda x: nn.Conv2d(4, 4, 0), "kernel_size to be at least 1"),
        (lambda x: nn.Conv1d(4, 4, (3, 3)), "1 values for kernel_size, got 2"),
        (lambda x: nn.Conv2d(4, 4, 3, 2, "same", padding_mode="reflect")(x), "with a stride"),
        (lambda x: nn.Conv2d(4, 4, 8)(x), "window of 8 in an axis of 7"),
        (lambda x: nn.Conv2d(4, 4, 3, stride=0), "stride to be at least 1"),
        (lambda x: nn.Conv2d(4, 4, 3, stride=2, padding="same")(x), "with a stride"),
        (lambda x: nn.ConvTranspose2d(4, 4, 3, output_padding=1)(x), "output_padding below"),
        (lambda x: nn.ConvTranspose2d(4, 4, 1, padding=4)(x), "leaves nothing"),
        (lambda x: nn.max_pool2d(x, 2, padding=2), "at most half"),
        (lambda x: nn.avg_pool2d(x, (2, 2, 2)), "2 values for kernel_size, got 3"),
        (lambda x: nn.upsample(x, 0), "scale to be at least 1"),
    ],
)
def test_impossible_settings_are_refused(mistake, message):
    with pytest.raises(ht.ShapeError, match=message):
        mistake(ht.zeros(X.shape))


def test_a_fractional_size_is_refused():
    with pytest.raises(TypeError, match="integer"):
        nn.upsample(ht.zeros(X.shape), 1.5)


@pytest.mark.parametrize(("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect")])
def test_uneven_padding(mode, numpy_mode):
    layer = nn.Conv2d(2, 3, (3, 2), 2, ((2, 0), 1), bias=False, padding_mode=mode)
    x = np.random.default_rng(0).normal(size=(2, 2, 5, 6))
    padded = np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 1)], numpy_mode)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2, ::2]
    expected = np.einsum("bchwij,ocij->bohw", windows, layer.weight.numpy())
    np.testing.assert_allclose(layer(ht.asarray(x)), expected, atol=1e-5)
    assert layer.padding == ((2, 0), 1)
    with pytest.raises(ht.ShapeError, match="padding to be at least 0"):
        nn.Conv1d(2, 3, 3, padding=((1, -1),))
