"""The gradients and the limits of scatters. `calls.py` has their random calls."""

import numpy as np
import pytest

import hesper_typed as ht
from tests.references import close, same_as_numpy, same_as_pytorch
from tests.tensor.ops.calls import REFERENCES

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("reduce", "include_self"), [("max", True), ("min", False), ("mean", True)]
)
def test_gradients(reduce, include_self):
    indices = np.array([0, 2, 0, -1, 0]), np.array([1, 1, 1, 1, 0])
    tensors = tuple(map(ht.asarray, indices))
    how = {"reduce": reduce, "axis": 1, "include_self": include_self}
    same_as_numpy(
        lambda x, values: ht.index_reduce(x, tensors, values, **how),
        lambda x, values: REFERENCES["index_reduce"](x, indices, values, **how),
        RNG.normal(size=(2, 3, 2)),
        RNG.normal(size=(2, 5)),
    )


def test_equal_extremes_share_the_gradient():
    def total(values):
        return ht.index_reduce(ht.ones(1), ht.zeros(4, dtype=ht.int32), values, "max").sum()

    close(ht.grad(total)(ht.asarray([1.0, -ht.inf, 1.0, 1.0])), [0.25, 0, 0.25, 0.25])


def test_each_index_is_checked_against_its_own_axis():
    for columns in (ht.asarray([3]), ht.arange(1) + 3):
        with pytest.raises(IndexError):
            ht.index_reduce(ht.zeros((5, 3)), (ht.asarray([0]), columns), 1.0, "max").numpy()


@pytest.mark.parametrize("indices", [[0, 1], np.arange(2)])
def test_indices_on_the_host_are_refused_with_advice(indices):
    with pytest.raises(TypeError, match=r"index_add: `indices` .* `ht.asarray`"):
        ht.index_add(ht.zeros(3), indices, 1.0)


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ValueError, match="reduce must be one of"):
        ht.index_reduce(ht.zeros(3), ht.arange(2), 1.0, "prod")


@pytest.mark.full
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_against_pytorch_with_ties(reduce, include_self):
    import torch

    # PyTorch counts an element of `x` among the ties even where it is not included.
    x = RNG.integers(-3, 4, (3, 41, 5)) + 0.5 * (not include_self)
    values, how = RNG.integers(-3, 4, (3, 131, 5)) * 1.0, {"include_self": include_self}
    for shape in [values.shape, (1, 131, 1)]:
        indices = RNG.integers(0, 37, shape)
        theirs = torch.tensor(indices).expand(values.shape)
        ours = ht.scatter_reduce if shape[0] > 1 else ht.index_reduce
        places = ht.asarray(indices.squeeze())
        same_as_pytorch(
            lambda x, v, ours=ours, places=places: ours(x, places, v, reduce, 1, **how),
            lambda x, v, theirs=theirs: x.scatter_reduce(1, theirs, v, reduce, **how),
            x,
            values,
        )


@pytest.mark.full
def test_several_indices_against_pytorch():
    import torch

    indices = RNG.integers(-7, 7, (33, 1)), RNG.integers(0, 3, 9)
    tensors = tuple(map(ht.asarray, indices))
    same_as_pytorch(
        lambda x, values: ht.index_add(x, tensors, values),
        lambda x, values: x.index_put(tuple(map(torch.tensor, indices)), values, accumulate=True),
        RNG.normal(size=(7, 3, 5)),
        RNG.normal(size=(9, 5)),
    )
