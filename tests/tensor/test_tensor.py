"""Value semantics, errors, and the graphs that indexing builds."""

import traceback
from collections import deque

import numpy as np
import pytest
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed.graph.node import in_order
from hesper_typed.tensor.handle import node_of


def primitives(x):
    return [type(node.op).__name__ for node in in_order([node_of(x)]) if node.inputs]


def test_a_write_changes_no_other_tensor():
    x = ht.arange(4)
    others = [x[:], x.reshape(4), x.astype(ht.int32), +x, ht.concat([x]), x**1, ht.clip(x)]
    others += [x.copy(), round(x)]
    x[1:] = x[:-1]
    x += 10
    assert x.tolist() == [10, 10, 11, 12]
    assert [other.tolist() for other in others] == [[0, 1, 2, 3]] * len(others)


def test_holders_count_the_live_tensors():
    x = ht.ones(3)
    node, y = node_of(x), x.reshape(3)
    assert node.holders == 2
    x += 1
    assert (node.holders, node_of(x).holders) == (1, 1)
    del y
    assert node.holders == 0


def test_a_cache_write_is_one_scatter():
    cache, keys = ht.zeros((2, 3, 8, 4)), ht.ones((2, 3, 2, 4))
    cache[:, :, ht.asarray([5, 6])] = keys
    assert primitives(cache) == ["CheckIndex", "Scatter"]


def test_a_fill_by_mask_reads_nothing():
    @ht.jit
    def blanked(x):
        x = +x
        x[:, x[0] > 0] = -1
        return x

    assert blanked(ht.asarray([[1, 0], [5, 6]])).tolist() == [[-1, 0], [-1, 6]]


def test_indices_of_any_kind():
    data = np.arange(12).reshape(3, 4)
    for index in ([2, 0], range(2), np.array([2, 0]), [True, False, True], [], np.int64(1), True):
        np.testing.assert_array_equal(ht.asarray(data)[index], data[index], strict=False)
        assert ht.asarray(data)[index].shape == data[index].shape


def test_any_sequence_of_tensors_joins_and_keeps_its_gradient():
    def total(x):
        recent = deque([x, 2 * x])
        return ht.concat(recent).sum() + ht.stack(recent).sum() + ht.asarray(recent).sum()

    assert ht.grad(total)(ht.ones(2)).tolist() == [9, 9]


def test_iteration_goes_along_the_first_axis():
    first, second = ht.arange(4).reshape(2, 2)
    assert (first.tolist(), second.tolist()) == ([0, 1], [2, 3])
    assert 3 in second and 1 not in second


def test_an_index_out_of_range_raises_as_soon_as_it_is_known():
    x = ht.ones((3, 2))
    with pytest.raises(IndexError, match="index -4 is out of range for an axis of size 3"):
        x[ht.asarray([0, -4])]
    lazy = x[ht.arange(2) * 3]
    with pytest.raises(IndexError, match="out of range"):
        lazy.numpy()


def _write(x, index, value):
    x[index] = value


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x @ x, ht.ShapeError, "matmul: .* inner sizes 3 and 2 differ; did you mean"),
        (lambda x: x.sum(2), ht.ShapeError, "sum: axis 2 is out of range"),
        (lambda x: x[0].mT, ht.ShapeError, "mT: "),
        (lambda x: 2.5 * x.argmax(), ht.DTypeError, r"\.astype\(ht.float32\)"),
        (lambda x: x.argmax() ** -1, ht.DTypeError, "pow: the power -1 of an integer"),
        (lambda x: x[2], IndexError, '2 is out of range for the 2 of "2 3"'),
        (lambda x: x.expect("n n"), ht.ShapeError, "n is 2, not 3"),
        (lambda x: x + np.ones(3), TypeError, "cannot be an ndarray; .* `ht.asarray`"),
        (lambda x: np.ones(3) + x, TypeError, "cannot be an ndarray"),
        (lambda x: x == np.ones(3), TypeError, "cannot be an ndarray"),
        (lambda x: x == (2, 3), TypeError, r"cannot be \(2, 3\)"),
        (lambda x: ht.exp([1.0]), TypeError, "exp: `x` cannot be"),
        (lambda x: ht.concat(x), TypeError, "`tensors` cannot be a Tensor; pass a list"),
        (lambda x: ht.eval([x, x]), TypeError, "pass tensors one by one"),
        (lambda x: ht.split(x, np.array([1])), TypeError, "an ndarray; read numbers from it"),
        (lambda x: ht.random.normal(2, mean=x.sum()), TypeError, "`mean` cannot be a Tensor"),
        (lambda x: ht.repeat(x, [1, 2], axis=1), ht.ShapeError, "2 counts for 3 elements"),
        (lambda x: ht.repeat(x, [1, -2], axis=0), ht.ShapeError, "cannot repeat -2 times"),
        (lambda x: round(x.argmax(), -1), ht.DTypeError, "round: expected floating"),
        (lambda x: ht.broadcast_shapes((-2,), (1,)), ht.ShapeError, "negative size"),
        (lambda x: ht.can_cast(x, "float32"), ht.DTypeError, "expected a dtype"),
        (lambda x: x.reshape(3.0, 2), TypeError, r"`shape` cannot be \(a float, 2\)"),
        (lambda x: x.sum(keepdims=None), TypeError, "`keepdims` cannot be None"),
        (lambda x: x.astype("float16"), TypeError, "`dtype` cannot be 'float16'"),
        (lambda x: ht.zeros(2, 3), TypeError, "a shape is one tuple"),
        (lambda x: ht.random.uniform(2, 0, 1e6, dtype=ht.float16), TypeError, "does not fit"),
        (lambda x: ht.random.uniform(2, -3e38, 3e38), TypeError, "distance .* does not fit"),
        (lambda x: ht.random.uniform(2, 0, ht.nan), TypeError, "does not fit"),
        (lambda x: x[0.5], TypeError, "an index cannot be a float"),
        (lambda x: x[: 3 / 2], TypeError, "a slice cannot have a float"),
        (lambda x: x[x > 0, [0, 1]], ht.ShapeError, "3 axes are indexed"),
        (lambda x: x[[True, True], [0, 1, 2]], ht.ShapeError, "indexing: cannot broadcast"),
    ],
)
def test_a_mistake_raises_on_the_line_that_makes_it(mistake, error, message):
    with pytest.raises(error, match=message) as caught:
        mistake(ht.ones((2, 3)))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "<lambda>"


def test_a_failed_write_changes_nothing():
    x = ht.arange(4)
    with pytest.raises(ht.ShapeError, match='assignment: cannot broadcast "3" to "2"'):
        _write(x, x > 1, ht.arange(3))
    assert x.tolist() == [0, 1, 2, 3]


def test_remembered_calls_tell_equal_scalars_of_different_types_apart():
    x = ht.arange(2)
    assert (x + 1).dtype is ht.int32
    with pytest.raises(ht.DTypeError):
        x + 1.0


def test_expect_binds_names_for_one_call_of_a_function():
    def load(images, labels, width):
        images.expect("n width")
        return labels.expect("n")

    for n in (2, 3):
        assert load(ht.ones((n, 4)), ht.ones(n), 4).shape == (n,)
    with pytest.raises(ht.ShapeError, match="n is 2, not 3"):
        load(ht.ones((2, 4)), ht.ones(3), 4)
    with pytest.raises(ht.ShapeError, match="width is 5, not 4"):
        load(ht.ones((2, 4)), ht.ones(2), 5)


def test_expect_knows_the_names_of_a_checked_signature_and_of_the_module():
    class Lookup(ht.nn.Module):
        def __init__(self, width: int) -> None:
            self.width = width

        def __call__(self, x: Float[ht.Tensor, "*batch n"], outside):
            (lambda: outside.expect("n ..."))()  # Another function has its own names.
            return outside.expect("*batch n width")

    lookup, x = Lookup(4), ht.ones((2, 3))
    assert lookup(x, ht.ones((2, 3, 4))).shape == (2, 3, 4)
    for shape, message in [
        ((2, 5, 4), "n is 3, not 5"),
        ((1, 3, 4), "batch is"),
        ((2, 3, 5), "width is Lookup.width, 4, not 5"),
    ]:
        with pytest.raises(ht.ShapeError, match=message):
            lookup(x, ht.ones(shape))


def test_expect_binds_afresh_in_each_pass_of_a_loop():
    for rows in (2, 3):
        x = ht.ones((rows, 4)).expect("n 4")
        assert x[:, 0].expect("n").expect("{rows}").shape == (rows,)
