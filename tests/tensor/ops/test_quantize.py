import pickle

import gguf
import numpy as np
import pytest

import hesper_typed as ht

VALUES = np.random.default_rng(0).standard_normal((2, 3, 256), np.float32)


def test_q8_0_rounds_as_gguf_does():
    values = VALUES[..., :96].copy()
    values[0, 0, :32] = 0
    values[0, 1, :4] = [127, 0.5, -2.5, 1.5]
    kind = gguf.GGMLQuantizationType.Q8_0
    packed = ht.quantize(ht.asarray(values), "q8_0")
    want = gguf.dequantize(gguf.quantize(values, kind), kind)
    np.testing.assert_array_equal(packed.numpy(), want, strict=True)
    assert packed.nbytes < 0.28 * values.nbytes


def test_ternary_has_bitnets_levels_and_keeps_ternary_input():
    packed = ht.quantize(ht.asarray(VALUES), "ternary")
    levels = np.round(VALUES / np.abs(VALUES).mean()).clip(-1, 1)
    best = (VALUES * levels).sum(-1, keepdims=True) / np.abs(levels).sum(-1, keepdims=True)
    np.testing.assert_allclose(packed.numpy(), levels * best, rtol=1e-3)
    np.testing.assert_array_equal(ht.quantize(packed, "ternary").numpy(), packed.numpy())
    assert packed.nbytes < 0.07 * VALUES.nbytes


def test_it_is_an_ordinary_tensor(tmp_path):
    packed = ht.quantize(ht.asarray(VALUES))
    want, nbytes = packed.numpy(), packed.nbytes
    np.testing.assert_allclose((packed[1, :, 5:40] * 2).numpy(), want[1, :, 5:40] * 2)
    np.testing.assert_allclose(packed.sum(axis=1).numpy(), want.sum(axis=1), atol=1e-5)
    np.testing.assert_array_equal(ht.jit(lambda x: -x)(packed).numpy(), -want)
    np.testing.assert_allclose(ht.grad(lambda x: (x * x).sum())(packed).numpy(), 2 * want)
    ht.save(tmp_path / "x", {"x": packed})
    np.testing.assert_array_equal(ht.load(tmp_path / "x")["x"].numpy(), want)
    copy = pickle.loads(pickle.dumps(packed))
    np.testing.assert_array_equal(copy.numpy(), want)
    assert packed.nbytes == copy.nbytes == nbytes


def test_bad_input():
    with pytest.raises(ht.ShapeError, match="blocks of 32"):
        ht.quantize(ht.ones((2, 33)))
    with pytest.raises(ht.ShapeError, match="blocks of 256"):
        ht.quantize(ht.ones((2, 64)), "ternary")
    with pytest.raises(ht.DTypeError, match="floating"):
        ht.quantize(ht.arange(32))
    with pytest.raises(ValueError, match="'q4_0'"):
        ht.quantize(ht.ones((32,)), "q4_0")
    with pytest.raises(ValueError, match="NaN or infinity"):
        ht.quantize(ht.full((32,), np.nan))
    with pytest.raises(ValueError, match="this large"):
        ht.quantize(ht.full((32,), 1e9))
