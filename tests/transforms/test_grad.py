import itertools
import math
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.graph.primitives import Primitive
from hesper_typed.tensor import lost_gradients
from hesper_typed.tensor.handle import node_of
from hesper_typed.transforms.grad import _Marks


class Pair(NamedTuple):
    left: ht.Tensor
    right: ht.Tensor


class Tied(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2, bias=False)
        self.second = nn.Linear(2, 2)
        self.second.weight = self.first.weight

    def __call__(self, x):
        return self.second(self.first(x)).sum()


def test_the_gradient_has_the_structure_of_the_argument():
    tree = {"pair": Pair(ht.asarray(2.0), ht.asarray([3.0])), "rest": [None, ht.ones((2,))]}
    value, grads = ht.value_and_grad(lambda t: (t["pair"].left * t["pair"].right).sum())(tree)
    assert value.item() == 6
    assert (grads["pair"].left.item(), grads["pair"].right.tolist()) == (3, [2])
    assert grads["rest"][0] is None
    assert grads["rest"][1].tolist() == [0, 0]


def test_tied_weights_sum_their_gradients_and_frozen_ones_have_none():
    model, x = Tied().freeze("second.bias"), np.array([1.0, -2.0], np.float32)
    w = model.first.weight.numpy()
    grads = ht.grad(lambda m: m(ht.asarray(x)))(model)
    assert list(grads) == list(model.parameters()) == ["first.weight"]
    expected = np.outer(np.ones(2), w @ x) + np.outer(w.sum(0), x)
    np.testing.assert_allclose(grads["first.weight"].numpy(), expected, atol=1e-6)


def test_modules_in_a_container_give_dicts():
    layers = (nn.Linear(2, 3), nn.Linear(3, 1))
    grads = ht.grad(lambda pair: pair[1](pair[0](ht.ones((2,)))).sum())(layers)
    assert [list(each) for each in grads] == [["weight", "bias"]] * 2
    np.testing.assert_allclose(grads[0]["bias"].numpy(), layers[1].weight.numpy()[0])


def test_auxiliary_outputs_pass_through():
    def loss(x, scale):
        return (scale * x * x).sum(), {"largest": x.max()}

    (value, aux), gradient = ht.value_and_grad(loss, has_aux=True)(ht.asarray([1.0, 2.0]), scale=3)
    assert (value.item(), aux["largest"].item(), gradient.tolist()) == (15, 2, [6, 12])
    gradient, aux = ht.grad(loss, has_aux=True)(ht.asarray([1.0]), 1)
    assert (gradient.tolist(), aux["largest"].item()) == ([2], 1)


def test_only_the_first_argument_varies():
    x = ht.asarray(3.0)
    assert ht.grad(lambda a, b: a * b * x)(x, x).item() == 9
    assert ht.grad(lambda a: a * ht.stop_gradient(a))(x).item() == 3
    assert ht.grad(lambda a: a * ht.grad(lambda b: a * b * b)(x))(x).item() == 36


def test_float16_gives_float16():
    gradient = ht.grad(lambda x: (x.astype(ht.float32) ** 2).sum())(ht.ones((3,), dtype=ht.float16))
    assert (gradient.dtype, gradient.tolist()) == (ht.float16, [2, 2, 2])


def test_the_function_may_read_values_and_then_overwrite_them():
    def loss(x):
        y = ht.exp(x)
        assert y.sum().item() > 0
        y[0] = 0.0
        return y.sum() if y.sum().item() > 0 else -y.sum()

    np.testing.assert_allclose(ht.grad(loss)(ht.asarray([1.0, 2.0])).numpy(), [0, np.exp(2)], 1e-6)


def test_reading_values_keeps_no_history(no_collector):
    def loss(x):
        value = (x * x).sum()
        value.item()
        return value

    x, sizes = ht.ones((1000,)), []
    for _ in range(6):
        x = x - 0.1 * ht.grad(loss)(x)
        sizes.append(ht.stats().live_bytes)
    assert sizes[-1] == sizes[2]


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = x + 0.001
        return x

    assert ht.grad(chain)(ht.asarray(0.0)).item() == 1


def test_a_failure_leaves_the_module_as_it_was():
    layer = nn.Linear(2, 2)
    before = node_of(layer.weight)
    with pytest.raises(ht.ShapeError):
        ht.grad(lambda m: m(ht.ones((2,))))(layer)
    assert node_of(layer.weight) is before


@pytest.mark.parametrize(
    ("function", "argument", "error", "message"),
    [
        (lambda x: x, [1.0, 2.0], ht.ShapeError, 'must be a scalar, not "2"'),
        (lambda x: x.argmax(), [1.0], ht.DTypeError, "loss must be floating, not int32"),
        (lambda x: x.sum(), [1], ht.DTypeError, "argument must be floating, not int32"),
        (lambda x: (x.sum(), x), [1.0], TypeError, "has_aux=True"),
        (lambda x: x.sum().item(), [1.0], TypeError, "must be a tensor, not a float"),
    ],
)
def test_bad_losses_are_named(function, argument, error, message):
    with pytest.raises(error, match=message):
        ht.grad(function)(ht.asarray(argument))


def test_a_python_number_is_refused():
    with pytest.raises(TypeError, match="but it has a float"):
        ht.grad(ht.sin)(1.0)


def test_an_operation_with_no_gradient_is_named():
    class Mystery(Primitive):
        pass

    def loss(x):
        return ht.Tensor(Node(Mystery(), (node_of(x),), (), ht.float32))

    with pytest.raises(TypeError, match="Mystery has no gradient"):
        ht.grad(loss)(ht.ones(()))


def test_parameters_beside_a_captured_module_draw_a_warning(recwarn):
    model, x = nn.Linear(3, 1), ht.ones((2, 3))
    ht.grad(lambda m: m(x).sum())(model)
    ht.grad(lambda p: (x @ p["weight"].T).sum() + model(x).sum())(model.parameters())
    ht.grad(lambda p: x.sum())(model.parameters())
    assert not recwarn
    with pytest.warns(RuntimeWarning, match="every gradient is zero"):
        gradients = ht.grad(lambda p: model(x).sum())(model.parameters())
    assert not gradients["weight"].any()


def test_the_angle_of_the_origin_has_no_slope():
    gradient = ht.grad(lambda point: ht.atan2(point[0], point[1]))(ht.zeros((2,)))
    assert gradient.tolist() == [0, 0]


@pytest.mark.parametrize("as_exponent", [int, float, lambda k: ht.asarray(float(k))])
@pytest.mark.parametrize("k", [0, 1, 2, 4])
def test_every_derivative_of_a_power_is_finite_at_and_near_zero(k, as_exponent):
    x = np.array([0, 1e-30, -2, 3], np.float32)
    derivative = lambda x: x ** as_exponent(k)  # noqa: E731
    for order in range(1, k + 3):
        derivative = ht.grad(lambda x, f=derivative: f(x).sum())
        if order >= k:
            assert derivative(ht.asarray(x)).tolist() == [math.factorial(k) * (order == k)] * 4


def test_the_derivatives_of_a_power_of_zero_by_its_exponent_are_zero():
    assert ht.grad(ht.grad(lambda y: 0.0**y))(ht.asarray(2.0)).item() == 0


def test_ctrl_c_at_any_line_leaves_no_mark_claim_or_retention():
    layer = nn.Linear(1, 1)
    before = node_of(layer.weight), node_of(layer.bias)
    gradient = ht.grad(lambda m: ht.custom_gradient(lambda g, y, x: g)(ht.exp)(m.bias[0]))
    watched = ("grad.py", "lost_gradients.py", "handle.py", "node.py", "contextlib.py")

    def interrupt(frame, event, _):
        if not frame.f_code.co_filename.endswith(watched):
            return None
        if event == "line" and next(countdown) == 0:
            raise KeyboardInterrupt
        return interrupt

    for chosen in itertools.count():
        countdown, tracer = itertools.count(chosen, -1), sys.gettrace()
        sys.settrace(interrupt)
        try:
            gradient(layer)
            break
        except KeyboardInterrupt:
            # A prompt keeps the traceback, so nothing may count on its frames being freed.
            assert (node_of(layer.weight), node_of(layer.bias)) == before
            assert not is_retaining()
            assert lost_gradients._audit.get() is None
            assert not _Marks._claims
        finally:
            sys.settrace(tracer)
    assert chosen > 100


def test_threads_that_differentiate_one_module_take_turns():
    layer, results = nn.Linear(1, 1), {}
    is_inside, may_finish = threading.Event(), threading.Event()

    def slow(layer):
        value = 2 * layer.bias.sum()
        is_inside.set()
        may_finish.wait()
        return value + layer.bias.sum()

    def run(name, loss):
        results[name] = ht.grad(loss)(layer)["bias"].item()

    first = threading.Thread(target=run, args=("slow", slow))
    second = threading.Thread(target=run, args=("quick", lambda m: 5 * m.bias.sum()))
    first.start()
    is_inside.wait()
    second.start()
    second.join(0.05)
    waited = second.is_alive()
    may_finish.set()
    first.join()
    second.join()
    assert (waited, results) == (True, {"slow": 3, "quick": 5})
