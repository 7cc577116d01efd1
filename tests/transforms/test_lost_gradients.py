"""A gradient that is lost draws a warning at the user's line, and right code draws none."""

import copy
import math
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn

pytestmark = pytest.mark.filterwarnings("error")

X = np.array([[2.0, 1.0], [0.5, 4.0]], np.float32)
passing = ht.custom_gradient(lambda gradient, result, x, *rest: gradient)


def with_side_effect(use):
    def loss(x):
        use(2 * x)
        return x.sum()

    return loss


@pytest.mark.parametrize(
    "use",
    [
        lambda h: np.exp(h),
        lambda h: np.maximum(h, h),
        lambda h: np.add.reduce(h),
        lambda h: np.sum(h),
        lambda h: np.mean(a=h),
        lambda h: np.dot(X, h),
        lambda h: np.concatenate([X, h]),
        lambda h: np.linalg.slogdet(h),
        lambda h: np.fft.fft(h),
        lambda h: np.asarray(h),
        lambda h: np.array([h[0, 0], h[1, 1]]),
        lambda h: np.array(h),
        lambda h: np.float32(h),
        lambda h: ht.quantize(h[0, 0] * ht.ones(32)),
        lambda h: np.from_dlpack(h),
        lambda h: np.copyto(X.copy(), h),
        lambda h: np.full_like(h, h[0, 0]),
        lambda h: np.exp(h.astype(ht.float16)),
        lambda h: (np.exp(h), np.isnan(h)),
        lambda h: ht.jit(lambda y: ht.asarray(np.exp(y)))(h),
        lambda h: ht.grad(lambda y: y * np.sum(h))(ht.ones(())),
    ],
)
def test_numpy_on_a_differentiated_value_warns_at_its_line(use):
    with pytest.warns(RuntimeWarning, match=r"no gradient passes.*x\.numpy\(\)") as caught:
        ht.grad(with_side_effect(use))(ht.asarray(X))
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, use.__code__.co_firstlineno)}


@pytest.mark.parametrize(
    "use",
    [
        lambda h: np.exp(h.numpy()),
        lambda h: (h.sum().item(), float(h[0, 0]), math.exp(h[0, 0]), h.tolist(), str(h)),
        lambda h: 1 if h.sum() > 0 else 0,
        lambda h: np.exp(ht.stop_gradient(h)),
        lambda h: np.exp(ht.floor(h)),
        lambda h: np.exp(ht.asarray(X) * 2),
        lambda h: np.mean(h > 0),
        lambda h: X[h.argmax(axis=0)],
        lambda h: (np.shape(h), np.argmax(h), np.allclose(h, X), np.nonzero(h)),
        lambda h: (np.isnan(h).any(), np.isfinite(h.sum()), np.greater(h, h)),
        lambda h: (np.zeros_like(h), np.full_like(h, 2), np.sign(h), np.round(h)),
        lambda h: np.float32(2) * h,
        lambda h: ht.asarray([h[0, 0], h[1, 1]]),
    ],
)
def test_reading_without_losing_a_gradient_is_quiet(use):
    assert ht.grad(with_side_effect(use))(ht.asarray(X)).tolist() == [[1, 1], [1, 1]]


def test_numpy_is_quiet_outside_grad_and_gives_its_own_types():
    _, kept = ht.grad(lambda x: (x.sum(), 2 * x), has_aux=True)(ht.asarray(X))
    assert type(np.exp(kept)) is np.ndarray
    assert type(np.exp(kept[0, 0])) is type(np.add.reduce(kept[0])) is np.float32
    subclass = type("Subclass", (np.ndarray,), {})
    assert type(np.add(kept, X.view(subclass))) is subclass


def test_numpy_is_the_business_of_a_custom_gradient_but_not_of_its_derivative():
    @ht.custom_gradient(lambda gradient, result, x: gradient * ht.asarray(np.cos(x)))
    def sine(x):
        return ht.asarray(np.sin(x + 0))

    assert ht.grad(sine)(ht.asarray(1.0)).item() == pytest.approx(math.cos(1))
    with pytest.warns(RuntimeWarning, match="NumPy was given"):
        ht.grad(ht.grad(sine))(ht.asarray(1.0))


@pytest.mark.parametrize("transform", [lambda f: f, ht.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: passing(lambda x: m(x))(x),
        lambda m, x: passing(lambda x, m: m(x))(x, m),
        lambda m, x: passing(lambda x, s: x * s.w)(x, SimpleNamespace(w=m.bias)),
        lambda m, x: passing(lambda x: x * m(x).sum())(m(x)),
        lambda m, x: passing(lambda x: passing(lambda y: y + m.bias)(x))(x),
        lambda m, x: ht.map(passing(lambda v: v * m.bias[0]), x),
    ],
)
def test_a_custom_gradient_that_hides_a_trained_weight_warns(call, transform):
    with pytest.warns(RuntimeWarning, match="has a custom gradient.*as an argument") as caught:
        transform(ht.grad(lambda m, x: call(m, x).sum()))(nn.Linear(2, 2), ht.asarray(X))
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, call.__code__.co_firstlineno)]


def test_a_weight_is_hidden_also_behind_numpy_and_from_an_outer_grad():
    def through_numpy(layer):
        return passing(lambda x: x * ht.asarray(np.exp(layer.bias)))(ht.ones(2)).sum()

    def outer(w):
        return ht.value_and_grad(passing(lambda x: x * w))(ht.ones(()))[0]

    for loss, argument in ((through_numpy, nn.Linear(2, 2)), (outer, ht.ones(()))):
        with pytest.warns(RuntimeWarning, match="has a custom gradient"):
            ht.grad(loss)(argument)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: passing(ht.round)(m(x)),
        lambda m, x: passing(lambda x: x * m.bias)(m(x)),
        lambda m, x: passing(lambda x: x @ ht.stop_gradient(m.weight))(m(x)),
        lambda m, x: passing(lambda x: x * (m.weight > 0))(m(x)),
        lambda m, x: m(x) + ht.stop_gradient(passing(lambda x: m(x))(x)),
        lambda m, x: (passing(lambda x: m(x))(x), m(x))[1],
        lambda m, x: ht.custom_gradient(lambda g, y, x, w: (None, g))(ht.add)(x, m.weight),
    ],
)
def test_a_custom_gradient_that_hides_nothing_is_quiet(call):
    layer = nn.Linear(2, 2).freeze("bias")
    assert ht.grad(lambda m: call(m, ht.asarray(X)).sum())(layer)["weight"].any()


@pytest.mark.parametrize("transform", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_a_deep_copy_of_a_module_is_a_constant(transform):
    def loss(layer, x):
        return (layer(x) * copy.deepcopy(layer)(x)).sum()

    layer, x = nn.Linear(2, 2), ht.asarray(X)
    gradients = transform(ht.grad(loss))(layer, x)
    np.testing.assert_allclose(gradients["weight"], layer(x).numpy().T @ X, atol=1e-5)


def test_a_deep_copy_is_a_constant_to_every_enclosing_grad_but_has_gradients_of_its_own():
    def loss(x):
        return x * ht.grad(lambda y: y * y * copy.deepcopy({"x": x})["x"])(copy.deepcopy(x))

    assert ht.grad(loss)(ht.asarray(3.0)).item() == 18


@pytest.mark.parametrize("duplicate", [ht.Tensor.copy, copy.copy, lambda x: copy.deepcopy(x * 1)])
def test_other_copies_keep_their_gradient(duplicate):
    assert ht.grad(lambda x: x * duplicate(x))(ht.asarray(3.0)).item() == 6


def test_a_warning_that_is_an_error_leaves_the_module_usable():
    layer = nn.Linear(2, 1)
    with pytest.raises(RuntimeWarning):
        ht.grad(lambda m: ht.asarray(np.sum(m.bias)))(layer)
    with warnings.catch_warnings(action="error"):
        np.sum(layer.bias)
    assert ht.grad(lambda m: m.bias.sum())(layer)["bias"].tolist() == [1]


def test_noting_a_line_keeps_no_tensor_alive(no_collector):
    kept = []

    def loss(x):
        kept.append(weakref.ref(hidden := 2 * x))
        return passing(ht.round)(hidden).sum()

    ht.grad(loss)(ht.ones(2))
    assert kept[0]() is None
