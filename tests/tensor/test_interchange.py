import copy
import pickle

import einops
import einops.array_api
import numpy as np
import pytest

import hesper_typed as ht

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_printing():
    x = ht.asarray([[1.5, 2], [3, 4]])
    assert str(x) == "Tensor([[1.5, 2. ],\n        [3. , 4. ]], shape=(2, 2), dtype=float32)"
    assert f"{x[0, 0]:.2f}" == "1.50"
    assert "..." in repr(ht.asarray(np.zeros(2000)))


def test_python_numbers():
    assert [type(ht.asarray([n]).item()) for n in (1.0, 1, True)] == [float, int, bool]
    assert (int(ht.asarray(2.9)), float(ht.asarray(2)), "abc"[ht.asarray(1)]) == (2, 2.0, "b")


@pytest.mark.parametrize(
    "clone", [ht.Tensor.copy, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent(clone):
    x = ht.asarray(DATA, dtype=ht.float16) * 2
    y = clone(x)
    x[0] = 0
    assert y.dtype is ht.float16
    np.testing.assert_array_equal(y, DATA * 2)


def test_numpy_takes_and_gives_tensors():
    x = ht.from_dlpack(DATA)
    np.testing.assert_array_equal(np.from_dlpack(x + 1), DATA + 1)
    assert np.asarray(x, np.int8).dtype == np.int8
    assert np.sum(x, axis=0).shape == np.mean(x, 0).shape == np.max(x, 0).shape == (3, 4)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)


@pytest.mark.parametrize("index", [1, [1], [[1]], [1, 0], True, [False, True]])
def test_a_tensor_indexes_an_array_as_an_array_would(index):
    np.testing.assert_array_equal(DATA[ht.asarray(index)], DATA[np.asarray(index)], strict=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.fill_diagonal(x, 1),
        lambda x: np.copyto(x, 1),
        lambda x: np.sum(np.ones((3, 2, 2)), axis=0, out=x),
    ],
)
def test_numpy_is_not_left_to_write_to_a_copy(write):
    with pytest.raises(TypeError, match="cannot write to a tensor"):
        write(ht.zeros((2, 2)))


@pytest.mark.parametrize("library", [einops, einops.array_api])
def test_einops(library):
    def use(x):
        x = library.rearrange([x, x], "n b t (h e) -> (n b) h t e", h=2)
        x = library.repeat(library.reduce(x, "b h t e -> b t", "mean"), "b t -> b (t 2)")
        return library.pack([x, x[:, 0]], "b *")[0]

    result = use(ht.asarray(DATA))
    assert isinstance(result, ht.Tensor)
    np.testing.assert_allclose(result, use(DATA))


def test_matplotlib():
    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), ht.asarray(DATA)
    (line,) = axes.plot(x[0, 0], x[1, 0])
    np.testing.assert_array_equal(line.get_xydata(), DATA[:, 0].T)
    np.testing.assert_array_equal(axes.imshow(x[0]).get_array(), DATA[0])
    assert axes.hist(x.flatten(), bins=2)[0].tolist() == [12, 12]


def test_the_array_namespace():
    xp = ht.ones(1).__array_namespace__(api_version="2023.12")
    assert xp is ht
    assert xp.finfo(xp.float16).max == 65504 and xp.iinfo(xp.uint32).max == 2**32 - 1
    assert xp.isdtype(xp.uint32, ("real floating", "integral"))
    assert xp.result_type(xp.float16, 2.0) is xp.float16
    assert not xp.can_cast(xp.int32, xp.float32)
    with pytest.raises(ValueError, match="no device 'cuda'"):
        xp.zeros(1, device="cuda")


@pytest.mark.full
def test_pytorch_takes_and_gives_tensors():
    import torch

    source = torch.tensor(DATA).permute(2, 0, 1)
    for x in (ht.asarray(source), ht.from_dlpack(source)):
        assert torch.equal(torch.from_dlpack(x * 2), source * 2)
        assert torch.equal(torch.as_tensor(x), source)
    for convert in (ht.asarray, ht.from_dlpack):
        assert torch.equal(torch.as_tensor(convert(source.bfloat16())), source)
    with pytest.raises(TypeError, match=r"cannot be a torch\.Tensor; make a tensor"):
        _ = x == source
