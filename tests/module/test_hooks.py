import copy
import pickle

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn

X = np.random.default_rng(0).standard_normal((5, 3), np.float32)


def new_model():
    ht.random.seed(0)
    return nn.Sequential(nn.Linear(3, 7, bias=False), nn.Linear(7, 2, bias=False))


def doubled(layer, args, output):
    return output * 2


def close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_hooks_read_and_replace_until_they_are_removed(wrap):
    model, seen = new_model(), {}
    first, second = (layer.weight.numpy() for layer in model)
    call, attributes = wrap(lambda x: model(x)), set(vars(model[0]))
    close(call(ht.asarray(X)), X @ first.T @ second.T)
    with (
        model[0].register_forward_hook(lambda _, args, y: seen.update(x=args[0], y=y)),
        model[1].register_forward_pre_hook(lambda _, args: nn.relu(args[0])),
    ):
        for x in (X, X + 1, X * 3, X - 2):
            close(call(ht.asarray(x)), np.maximum(x @ first.T, 0) @ second.T)
            close(seen["x"], x)
            close(seen["y"], x @ first.T)
        assert list(model.state_dict()) == ["0.weight", "1.weight"]
    close(call(ht.asarray(X)), X @ first.T @ second.T)
    assert (type(model[0]), set(vars(model[0]))) == (nn.Linear, attributes)


def test_a_recording_serves_only_the_hooks_that_it_saw():
    layer, x = nn.Identity(), ht.ones(())
    call = ht.jit(lambda x: layer(x))
    for step in (1.0, 2.0, 3.0):
        with layer.register_forward_hook(lambda _, args, y, step=step: y + step):
            assert [call(x).item(), call(x).item()] == [1 + step] * 2


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_gradients_pass_through_a_hook_and_reach_what_it_adds(wrap):
    model = new_model()
    second = model[1].weight.numpy()

    def loss(both, x):
        model, shift = both
        with model[0].register_forward_hook(lambda _, args, y: y * 3 + shift):
            return model(x).sum()

    gradient = wrap(ht.grad(loss))
    for x in (X, X + 1, X + 2):
        of_model, of_shift = gradient((model, ht.zeros(7)), ht.asarray(x))
        close(of_shift, 5 * second.sum(0))
        np.testing.assert_allclose(
            of_model["0.weight"].numpy(), 3 * np.outer(second.sum(0), x.sum(0)), atol=1e-4
        )
    assert type(model[0]) is nn.Linear


def test_hooks_run_in_order_once_and_only_on_their_own_layer():
    class Twice(nn.Identity):
        def __call__(self, x):
            return super().__call__(super().__call__(x))

    layer, x = Twice(), ht.ones(())
    handles = [layer.register_forward_hook(doubled) for _ in range(2)]
    layer.register_forward_hook(lambda _, args, y: y + 1)
    layer.register_forward_hook(lambda _, args, y: y + 10, prepend=True)
    assert (layer(x).item(), Twice()(x).item()) == (45, 1)
    handles[0].remove()
    handles[0].remove()
    assert layer(x).item() == 23


def test_a_jitted_module_runs_the_hooks_of_its_original_once():
    layer, x = nn.Identity(), ht.ones(())
    earlier = ht.jit(layer)
    earlier(x)
    with layer.register_forward_hook(doubled):
        later = [ht.jit(layer), ht.remat(layer), ht.jit(ht.remat(layer))]
        assert [each(x).item() for each in (earlier, *later)] == [2] * 4
    assert [each(x).item() for each in (earlier, *later)] == [1] * 4
    for each in (earlier, *later, ht.remat(nn.Identity())):
        with each.register_forward_hook(doubled):
            assert each(x).item() == 2


def test_keywords_reach_a_hook_that_asks_for_them():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, a, kw: (a, {"x": kw["x"] + 1}), with_kwargs=True)
    layer.register_forward_hook(lambda _, a, kw, y: y * kw["x"], with_kwargs=True)
    assert layer(x=ht.asarray(2.0)).item() == 9


@pytest.mark.parametrize("wrap", [lambda m: m, ht.jit, ht.remat])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_hooks_of_its_own(clone, wrap):
    layer = nn.Identity()
    with layer.register_forward_hook(doubled):
        twin = clone(wrap(layer))
    assert (twin(ht.ones(())).item(), layer(ht.ones(())).item()) == (2, 1)


def test_a_hooked_layer_is_still_printed_summarised_and_checked():
    model = new_model()
    before = repr(model), model.summary(ht.asarray(X))
    model[0].register_forward_hook(doubled)
    assert (repr(model), model.summary(ht.asarray(X))) == before
    with pytest.raises(ht.ShapeError, match="in_features"):
        model(ht.ones((5, 4)))


@pytest.mark.parametrize(
    ("hook", "error", "text"),
    [
        (lambda _, args, y: y[0], ht.ShapeError, 'output of Linear, "5 7", with "7"'),
        (lambda _, args, y: y.astype(ht.float16), ht.DTypeError, "float32, with float16"),
        (lambda _, args, y: (y,), TypeError, "a Tensor, with a tuple"),
    ],
)
def test_a_hook_keeps_shapes_and_dtypes(hook, error, text):
    model = new_model()
    with model[0].register_forward_hook(hook), pytest.raises(error, match=text):
        model(ht.asarray(X))
    model.register_forward_pre_hook(lambda _, args: args[0][:1])
    with pytest.raises(ht.ShapeError, match="an input of Sequential"):
        model(ht.asarray(X))


def test_a_hook_may_drop_an_input_but_no_part_of_an_output():
    class Both(nn.Module):
        def __call__(self, x, extra=None):
            return x, x if extra is None else x + extra

    layer, x = Both(), ht.ones(())
    layer.register_forward_pre_hook(lambda _, args: args[:1])
    assert layer(x, x)[1].item() == 1
    layer.register_forward_hook(lambda _, args, output: output[:1])
    with pytest.raises(TypeError, match="the output of Both, a Tensor, with a NoneType"):
        layer(x)


@pytest.mark.parametrize("wrap", [ht.jit, ht.remat, lambda layer: ht.jit(ht.remat(layer))])
@pytest.mark.parametrize("is_hooked_first", [True, False])
def test_a_wrapper_runs_its_layers_hooks_once(wrap, is_hooked_first):
    layer, x = nn.Identity(), ht.ones(2)
    wrapper = None if is_hooked_first else wrap(layer)
    with layer.register_forward_hook(lambda layer, args, output: 3 * output):
        wrapper = wrapper or wrap(layer)
        assert ht.grad(lambda x: wrapper(x).sum())(x).tolist() == wrapper(x).tolist() == [3, 3]
    assert wrapper(x).tolist() == [1, 1]
