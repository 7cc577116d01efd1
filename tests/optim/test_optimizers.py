import copy
import math
import pickle

import numpy as np
import pytest
from jaxtyping import TypeCheckError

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
def test_memory_stays_flat_with_dropout_and_batch_norm(wrap, no_collector):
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


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda *run: pickle.loads(pickle.dumps(run)),
        lambda *run: [pickle.loads(pickle.dumps(each)) for each in run],
        lambda *run: copy.deepcopy(run),
        lambda model, optimizer: (
            new_layer().load_state_dict(model.state_dict()),
            optim.Adam(optim.Warmup(0.1, 3)).load_state_dict(optimizer.state_dict()),
        ),
    ],
    ids=["pickled together", "pickled apart", "copied", "rebuilt"],
)
def test_a_duplicate_goes_on_alike(duplicate):
    model, optimizer = new_layer(), optim.Adam(optim.Warmup(0.1, 3))
    step(model, optimizer)
    twin, its_optimizer = duplicate(model, optimizer)
    step(model, optimizer)
    step(twin, its_optimizer)
    assert_same(model, twin)
    with pytest.raises(ValueError, match="its own optimiser"):
        step(model, its_optimizer)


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
    assert (optimizer.steps, set(optimizer.state_dict())) == (0, {"lr", "steps"})


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("is_captured", [False, True])
def test_an_optimiser_with_moments_serves_one_model(wrap, is_captured):
    model, other, optimizer = new_layer(), new_layer(), optim.Adam(0.1)
    run = wrap((lambda model, _: step(model, optimizer)) if is_captured else step)
    for _ in range(3):
        run(model, None if is_captured else optimizer)
    with pytest.raises(ValueError, match=r"'weight' is not the tensor .* its own optimiser"):
        run(other, None if is_captured else optimizer)
    with pytest.raises(ht.ShapeError, match="give each model its own optimiser"):
        run(nn.Linear(3, 1), None if is_captured else optimizer)
    assert_same(other, new_layer())
    assert optimizer.steps == 3


def test_moments_follow_a_reloaded_model_and_can_be_passed_on():
    model, unbroken = new_layer(), new_layer()
    optimizer, reference = optim.Adam(0.1), optim.Adam(0.1)
    for _ in range(3):
        step(unbroken, reference)
    step(model, optimizer)
    step(model.load_state_dict(model.state_dict()), optimizer)
    rebuilt = copy.deepcopy(model)
    step(rebuilt, optimizer.load_state_dict(optimizer.state_dict()))
    assert_same(rebuilt, unbroken)


def test_plain_descent_keeps_nothing_and_serves_any_model():
    first, second, optimizer = new_layer(), new_layer(), optim.SGD(0.1)
    step(first, optimizer)
    step(second, optimizer)
    assert_same(first, second)


def test_parameters_whose_names_collide_are_refused():
    parameters = {1: ht.ones(()), "1": ht.ones(())}
    with pytest.raises(ValueError, match="both named '1'"):
        optim.SGD(0.1).step(parameters, parameters)


def test_a_fixed_rate_is_state_and_a_schedule_is_not():
    scheduled, fixed = optim.Adam(optim.Warmup(1.0, 4)), optim.Adam(0.5)
    assert fixed.load_state_dict(scheduled.state_dict()).lr == 0.5
    assert scheduled.load_state_dict(fixed.state_dict()).lr == 0.5


def test_the_state_of_another_kind_is_refused_and_a_part_is_taken_on_request():
    optimizer = optim.Adam()
    step(new_layer(), optimizer)
    state = optimizer.state_dict()
    with pytest.raises(ValueError, match=r"unexpected 'steps\.weight'"):
        optim.SGD(momentum=0.9).load_state_dict(state)
    del state["exp_avg.bias"]
    with pytest.raises(ValueError, match=r"missing 'exp_avg\.bias'"):
        optim.Adam().load_state_dict(state)
    taken = optim.Adam().load_state_dict(state, strict=False).state_dict()
    assert set(taken) == {key for key in state if "bias" not in key}


def test_an_optimiser_shows_no_attribute_and_no_parameter():
    optimizer = optim.AdamW()
    step(new_layer(), optimizer)
    assert [name for name in vars(optimizer) if not name.startswith("_")] == []
    assert optimizer.parameters() == {}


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


def test_pytorchs_first_argument_is_refused_by_name():
    with pytest.raises((TypeError, TypeCheckError), match="lr"):
        optim.Adam(new_layer().parameters())
