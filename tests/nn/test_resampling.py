"""`interpolate`, `grid_sample` and `stft_magnitude` against NumPy and PyTorch."""

import itertools
import math
import random
from functools import partial

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from tests.references import close, same_as_numpy, same_as_pytorch

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(2, 3, 5, 7))
MODES = {"linear": [1], "bilinear": [2], "bicubic": [2], "trilinear": [3]}
MODES |= dict.fromkeys(["nearest", "nearest-exact", "area"], (1, 2, 3))


def triangle(distance):
    return np.maximum(1 - abs(distance), 0)


def cubic(distance, a=-0.75):
    d = abs(distance)
    near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.where(d <= 1, near, far * (d < 2))


def resize_matrix(old, new, mode, align_corners=False, antialias=False):
    """Each output's weight for each input."""
    kernel = partial(cubic, a=-0.5 if antialias else -0.75) if mode == "bicubic" else triangle
    outputs, inputs = np.arange(new)[:, None], np.arange(old)
    if mode == "nearest":
        return inputs == outputs * old // new
    centers = (
        outputs * (old - 1) / (new - 1) if align_corners else (outputs + 0.5) * old / new - 0.5
    )
    if mode == "area":
        weights = ((inputs + 1) * new > outputs * old) & (inputs * new < (outputs + 1) * old)
    elif antialias:
        weights = kernel((inputs - centers) / max(old / new, 1))
    else:
        extended = np.arange(-3, old + 3)
        weights = kernel(extended - centers) @ np.eye(old)[extended.clip(0, old - 1)]
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "area"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bicubic"},
        {"mode": "bicubic", "antialias": True},
    ],
    ids=str,
)
def test_interpolate(options):
    rows, columns = resize_matrix(5, 8, **options), resize_matrix(7, 3, **options)
    ours = partial(nn.interpolate, size=(8, 3), **options)
    same_as_numpy(ours, lambda x: rows @ x @ columns.T, IMAGES)


def test_interpolate_keeps_dtypes_and_confines_a_nan():
    labels = nn.interpolate(ht.asarray([[[2**30 + 1, 7]]]), scale_factor=1.5)
    assert labels.tolist() == [[[2**30 + 1, 2**30 + 1, 7]]]
    x = ht.asarray([[[0.0, 2.0, math.nan]]], ht.float16)
    y = nn.interpolate(x, 5, mode="linear", align_corners=True)
    assert y.dtype == ht.float16
    close(y, [[[0, 1, 2, math.nan, math.nan]]])
    assert nn.interpolate(ht.ones((0, 3, 2, 2)), 5, mode="bicubic").numpy().shape == (0, 3, 5, 5)


def test_a_result_of_the_same_size_is_a_tensor_of_its_own():
    x = ht.ones((1, 1, 2))
    nn.interpolate(x, 2)[:] = 0.0
    assert x.tolist() == [[[1, 1]]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 3, "scale_factor": 2}, "not both"),
        ({"scale_factor": 0.1}, "leaves nothing"),
        ({"scale_factor": math.nan}, "positive scale_factor"),
        ({"size": 3, "mode": "cubic"}, "mode must be one of"),
        ({"size": 3, "align_corners": True}, "linear and cubic modes"),
    ],
)
def test_interpolate_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        nn.interpolate(ht.asarray(IMAGES), **options)


def is_erratic_in_pytorch(old, new, options):
    """Where its CPU kernels depart from its formulas, as of 2.13."""
    if options.get("antialias"):
        return new[-1] == 1  # Every row repeats the first.
    if options["mode"] != "nearest" or len(old) == 1 or "size" in options:
        return False
    # For small results, a factor that rounds to the same or the double size is taken as 1 or 2.
    axes = zip(old, new, options["scale_factor"], strict=True)
    return any(b in (a, 2 * a) and b != a * factor for a, b, factor in axes)


@pytest.mark.full
@pytest.mark.parametrize("mode", MODES)
def test_interpolate_against_pytorch(mode):
    import torch

    draw = random.Random(mode)
    for turn in range(60):
        rank, options = draw.choice(MODES[mode]), {"mode": mode}
        x = RNG.normal(size=(2, 3, *(draw.choice([3, 4, 7, 14, 26]) for _ in range(rank))))
        if draw.random() < 0.5:
            options["size"] = tuple(draw.choice([1, 2, 7, 13, 22, 46]) for _ in range(rank))
        else:
            options["scale_factor"] = tuple(draw.choices([0.34, 0.5, 1.1, 1.7, 2, 2.2], k=rank))
            options["recompute_scale_factor"] = draw.choice([None, True])
        if "linear" in mode or "cubic" in mode:
            options["align_corners"] = draw.choice([None, True])
            options["antialias"] = rank == 2 and draw.random() < 0.5
        ours = partial(nn.interpolate, **options)
        theirs = partial(torch.nn.functional.interpolate, **options)
        expected = theirs(torch.tensor(x, dtype=torch.float32)).numpy()
        if is_erratic_in_pytorch(x.shape[2:], expected.shape[2:], options):
            continue
        actual = ours(ht.asarray(x)).numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=f"{x.shape} {options}")
        # For a fractional factor, PyTorch's gradient of "nearest" is not that of its result.
        if turn < 6 and "size" in options:
            same_as_pytorch(ours, theirs, x)


@pytest.mark.parametrize(
    ("mode", "padding_mode", "align_corners"),
    [("bilinear", "zeros", False), ("bicubic", "reflection", True), ("nearest", "border", False)],
)
def test_grid_sample(mode, padding_mode, align_corners):
    kernel = {"bilinear": triangle, "bicubic": cubic, "nearest": lambda d: abs(d) < 0.5}[mode]
    how = {"zeros": "constant", "border": "edge", "reflection": "reflect"}[padding_mode]

    def weights(coordinates, size):
        half = (size - align_corners) / 2
        return kernel(np.arange(-9, size + 9) - (coordinates[..., None] * half + (size - 1) / 2))

    def reference(x, grid):
        padded = np.pad(x, [(0, 0), (0, 0), (9, 9), (9, 9)], how)
        rows, columns = weights(grid[..., 1], 5), weights(grid[..., 0], 7)
        return np.einsum("bchw,bijh,bijw->bcij", padded, rows, columns)

    ours = partial(
        nn.grid_sample, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )
    same_as_numpy(ours, reference, IMAGES, RNG.uniform(-1.6, 1.6, (2, 4, 3, 2)))


def test_grid_sample_takes_any_coordinates():
    grid = ht.asarray([[[[1e30, 0.0], [-1e30, 0.0], [math.nan, 0.0]]]])
    x = ht.asarray([[[[1.0, 2.0]]]])
    close(nn.grid_sample(x, grid), [[[[0, 0, math.nan]]]])
    close(nn.grid_sample(x, grid, padding_mode="border"), [[[[2, 1, math.nan]]]])


@pytest.mark.full
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_against_pytorch(mode, padding_mode):
    import torch

    sizes = [(5, 9), (1, 3), *[(3, 4, 5)] * (mode != "bicubic")]
    for size, align_corners in itertools.product(sizes, [False, True]):
        options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        grid = RNG.normal(size=(2, *(7, 3, 2)[: len(size)], len(size))) * 1.5
        grid.reshape(-1, len(size))[:2] = [[-1], [1]]
        same_as_pytorch(
            partial(nn.grid_sample, **options),
            partial(torch.nn.functional.grid_sample, **options),
            RNG.normal(size=(2, 3, *size)),
            grid,
        )


@pytest.mark.parametrize("power", [1, 2])
def test_stft_magnitude(power):
    def reference(x, window):
        padded = np.pad(x, [(0, 0), (0, 0), (5, 5)], "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, 10, axis=-1)[..., ::3, :]
        return abs(np.fft.rfft(frames * np.pad(window, (1, 2)))).mT ** power

    same_as_numpy(
        lambda x, window: nn.stft_magnitude(x, 10, 3, 7, window, power=power),
        reference,
        RNG.normal(size=(2, 3, 23)),
        RNG.normal(size=7),
    )


def test_silence_has_a_finite_gradient():
    close(ht.grad(lambda x: nn.stft_magnitude(x, 4).sum())(ht.zeros(9)), np.zeros(9))


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 400, "hop_length": 160},
        {"n_fft": 37, "win_length": 20, "center": False, "normalized": True},
        {"n_fft": 15, "hop_length": 19, "pad_mode": "constant", "onesided": False},
        {"n_fft": 2048, "pad_mode": "circular"},
    ],
    ids=str,
)
def test_stft_magnitude_against_pytorch(options):
    import torch

    length = options.get("win_length", options["n_fft"])
    window = torch.hann_window(length)
    same_as_pytorch(
        partial(nn.stft_magnitude, window=nn.hann_window(length), **options),
        lambda x: torch.stft(x, window=window, return_complex=True, **options).abs(),
        RNG.normal(size=(2, 3001)),
        tolerance=2e-3,
    )
