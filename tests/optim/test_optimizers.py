import math
import pickle

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.05}),
    ("Adam", {"lr": 0.05, "betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.05}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.5}),
]
X = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)


def new_layer():
    ht.random.seed(0)
    return nn.Linear(3, 5)


def step(model, optimizer):
    loss, grads = ht.value_and_grad(lambda m: (ht.sin(m(ht.asarray(X))) ** 2).mean())(model)
    optimizer.step(model, optim.clip_grad_norm(grads, 0.25))
    return loss


def assert_same(model, other, atol=0):
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), np.asarray(other.state_dict()[name]), 0, atol)


@pytest.mark.full
@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_ten_steps_follow_pytorch(name, settings, wrap):
    import torch

    model, twin = new_layer(), torch.nn.Linear(3, 5)
    twin.load_state_dict({key: torch.tensor(x.numpy()) for key, x in model.state_dict().items()})
    ours = getattr(optim, name)(**settings)
    theirs = getattr(torch.optim, name)(twin.parameters(), **settings)
    run = wrap(step)
    for number in range(10):
        # The bias sits out a few steps, so its count falls behind.
        is_frozen = 3 <= number < 6
        (model.freeze if is_frozen else model.unfreeze)("bias")
        twin.bias.requires_grad = not is_frozen
        run(model, ours)
        theirs.zero_grad()
        (torch.sin(twin(torch.tensor(X))) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.25)
        theirs.step()
        assert_same(model, twin, atol=5e-6)


def test_the_first_steps_by_hand():
    def after_two_steps(optimizer):
        x = ht.asarray([1.0])
        for gradient in (2.0, -1.0):
            optimizer.step(x, ht.asarray([gradient]))
        return x.item()

    assert after_two_steps(optim.SGD(0.1, momentum=0.5)) == pytest.approx(1 - 0.2 - 0.0)
    second = (0.08 / 0.19) / math.sqrt((0.003996 + 0.001) / (1 - 0.999**2))
    assert after_two_steps(optim.Adam(0.1)) == pytest.approx(0.9 - 0.1 * second)
    expected = (0.95 - 0.1) * 0.95 - 0.1 * second
    assert after_two_steps(optim.AdamW(0.1, weight_decay=0.5)) == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0.1, optim.Cosine(0.1, steps=8, warmup=4)], ids=["set", "cosine"])
def test_a_jitted_step_is_one_submit_and_a_new_rate_compiles_nothing(rate):
    (model, optimizer), (plain, reference) = ((new_layer(), optim.AdamW(rate)) for _ in range(2))
    jitted = ht.jit(step)
    for number in range(7):
        if isinstance(rate, float):
            optimizer.lr = reference.lr = rate / (number + 1)
        before = ht.stats()
        jitted(model, optimizer)
        after = ht.stats()
        if number >= 2:
            assert (after.submits - before.submits, after.compiles) == (1, before.compiles)
        step(plain, reference)
    assert_same(model, plain, atol=1e-6)
    assert optimizer.steps == 7


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_memory_stays_flat_with_dropout_and_batch_norm(wrap):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    optimizer, run, sizes = optim.Adam(), wrap(step), []
    for _ in range(12):
        run(model, optimizer)
        sizes.append(ht.stats().live_bytes)
    assert sizes[-1] <= sizes[4]
    assert model.state_dict()["1.running_mean"].numpy().any()


def test_schedules():
    assert [optim.Warmup(1.0, 4)(n) for n in (0, 3, 9)] == [0.25, 1, 1]
    cosine = optim.Cosine(2.0, steps=6, warmup=2, final=1.0)
    assert [cosine(n) for n in (0, 1, 2, 4, 6, 99)] == pytest.approx([1, 2, 2, 1.5, 1, 1])
    x, optimizer = ht.zeros(()), optim.SGD(cosine)
    optimizer.step(x, ht.ones(()))
    assert (x.item(), optimizer.lr) == pytest.approx((-1, 2))


def test_clipping():
    grads = {"a": ht.asarray([3.0]), "b": [ht.asarray(-4.0, dtype=ht.float16)]}
    assert optim.global_norm(grads).item() == pytest.approx(5)
    assert optim.clip_grad_norm(grads, 2.5)["b"][0].item() == -2
    assert optim.clip_grad_norm(grads, 10.0)["a"].item() == 3
    assert optim.clip_grad_value(grads, 3.5)["b"][0].item() == -3.5


def test_float16_parameters_keep_float32_moments():
    x = ht.ones((3,), dtype=ht.float16)
    optim.Adam(0.125).step(x, ht.full((3,), 1e-4, dtype=ht.float16))
    assert (x.dtype, x.tolist()) == (ht.float16, [0.875] * 3)


def test_a_pickled_optimiser_goes_on_alike():
    model, optimizer = new_layer(), optim.Adam(optim.Warmup(0.1, 3))
    step(model, optimizer)
    copy, its_optimizer = pickle.loads(pickle.dumps((model, optimizer)))
    step(model, optimizer)
    step(copy, its_optimizer)
    assert_same(model, copy)


@pytest.mark.parametrize(
    ("bias", "error", "message"),
    [
        ({}, ValueError, r"no gradient for \['bias'\]"),
        ({"bias": np.zeros(5), "gain": np.zeros(5)}, ValueError, r"parameter \['gain'\]"),
        ({"bias": np.zeros(1)}, ht.ShapeError, 'is "1", but the parameter is "5"'),
        ({"bias": np.zeros(5, int)}, ht.DTypeError, "must be floating"),
    ],
)
def test_gradients_that_do_not_match_change_nothing(bias, error, message):
    model, optimizer = new_layer(), optim.Adam()
    grads = {name: ht.asarray(x) for name, x in {"weight": np.ones((5, 3)), **bias}.items()}
    with pytest.raises(error, match=message):
        optimizer.step(model, grads)
    assert_same(model, new_layer())
    assert (optimizer.steps, optimizer.counts) == (0, {})


def test_an_optimiser_serves_one_model():
    optimizer = optim.Adam()
    step(new_layer(), optimizer)
    with pytest.raises(ht.ShapeError, match="give each model its own optimiser"):
        step(nn.Linear(3, 1), optimizer)


@pytest.mark.parametrize(
    "build",
    [
        lambda: optim.SGD(-0.1),
        lambda: optim.SGD(math.nan),
        lambda: optim.SGD(0.1, nesterov=True),
        lambda: optim.Adam(betas=(0.9, 1.0)),
        lambda: optim.Cosine(0.1, steps=5, warmup=5),
        lambda: optim.clip_grad_norm([], -1.0),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ValueError, match=r"must|needs"):
        build()
