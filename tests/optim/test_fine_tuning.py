"""Parameter groups, gradient accumulation, loss scaling, and checkpoints of what is trained."""

import pickle

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim

either_way = pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((7, 5), np.float32), RANDOM.standard_normal((7, 2), np.float32)


def new_model():
    ht.random.seed(0)
    return nn.Sequential(nn.Linear(5, 3), nn.Linear(3, 2))


def loss(model, x, y):
    return nn.mse_loss(model(x).astype(ht.float32), y)


def values(*modules):
    return [{name: x.tolist() for name, x in each.state_dict().items()} for each in modules]


def assert_close(actual, expected, **tolerance):
    assert list(actual) == list(expected)
    for name, x in actual.items():
        np.testing.assert_allclose(x.numpy(), expected[name].numpy(), err_msg=name, **tolerance)


@either_way
@pytest.mark.parametrize("method", [optim.SGD, optim.AdamW])
def test_groups_step_as_separate_optimisers_do(method, wrap):
    groups = [
        optim.Group(".1.bias", lr=0.3),
        optim.Group(lambda name, x: x.ndim == 1, lr_scale=0.5, weight_decay=0),
        optim.Group(["1"], lr=optim.Warmup(0.2, 3), weight_decay=0.4),
    ]
    optimizer = method(optim.Cosine(0.1, 5), weight_decay=0.1, groups=groups)
    separate = {
        "0.weight": method(optim.Cosine(0.1, 5), weight_decay=0.1),
        "0.bias": method(optim.Cosine(0.05, 5), weight_decay=0),
        "1.weight": method(optim.Warmup(0.2, 3), weight_decay=0.4),
        "1.bias": method(0.3, weight_decay=0.1),
    }
    model, twin, step = new_model(), new_model(), wrap(optimizer.step)
    for _ in range(4):
        gradients = {name: ht.random.normal(x.shape) for name, x in model.parameters().items()}
        step(model, gradients)
        for name, x in twin.parameters().items():
            separate[name].step(x, gradients[name])
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-6)


def test_a_group_finds_a_tied_or_frozen_tensor_and_can_be_changed_under_jit():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)).freeze("0.bias", "1.bias")
    model[1].weight = nn.init.zeros_(model[0].weight)
    optimizer = optim.SGD(1.0, groups=[optim.Group("0.bias", lr=8), optim.Group("1", lr=2)])
    step = ht.jit(lambda: optimizer.step(model, {"0.weight": ht.ones((1, 1))}))
    step(), step()
    optimizer.groups = [optim.Group("1", lr=4)]
    step()
    assert model[0].weight.item() == -8


def test_a_group_that_selects_nothing_is_an_error():
    model, optimizer = new_model(), optim.Adam(groups=[optim.Group("bais", lr=1)])
    before = values(model, optimizer)
    with pytest.raises(
        ValueError, match="'bais' selects no tensor of the model; did you mean 'bias'"
    ):
        optimizer.step(model, model.parameters())
    assert values(model, optimizer) == before
    for select in (model, model.parameters().values(), [model[0].bias]):
        with pytest.raises(TypeError, match="a group selects"):
            optim.Group(select)
    with pytest.raises(ValueError, match="lr must be finite"):
        optim.Group("bias", lr=-1)
    with pytest.raises(TypeError, match=r"Group.*got.* dict"):
        optim.SGD(groups=[{"params": [], "lr": 1}])


@pytest.mark.parametrize("where", ["eager", "inner jit", "outer jit"])
def test_accumulating_uneven_batches_gives_the_gradient_of_the_whole(where):
    model, both = new_model(), ht.value_and_grad(loss)
    batches = [(ht.asarray(X[a:b]), ht.asarray(Y[a:b])) for a, b in [(0, 1), (1, 4), (4, 7)]]
    inner = ht.jit(both) if where == "inner jit" else both

    def accumulated(batches):
        return optim.accumulate(inner, model, iter(batches), weights=[1, ht.asarray(3), 3])

    value, gradients = (ht.jit(accumulated) if where == "outer jit" else accumulated)(batches)
    expected, whole = both(model, ht.asarray(X), ht.asarray(Y))
    assert value.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_close(gradients, whole, atol=1e-6)


def test_accumulation_is_in_float32_and_passes_over_a_batch_of_no_weight():
    batches = [ht.asarray(x, dtype=ht.float16) for x in (6e4, 6e4, np.nan)]
    assert optim.accumulate(lambda _, x: x, None, batches[:2]).item() == 6e4
    assert optim.accumulate(lambda _, x: x, None, batches, weights=[1, 1, 0]).item() == 6e4


def test_accumulation_holds_one_batch_at_a_time(no_collector):
    model, live = nn.Linear(256, 1), []

    def batches():
        for _ in range(6):
            live.append(ht.stats().live_bytes)
            yield ht.asarray(np.ones((256, 256), np.float32))

    optim.accumulate(ht.grad(lambda model, x: ht.tanh(model(x)).sum()), model, batches())
    assert live[1] - live[0] > 0 and live[-1] == live[2]


@pytest.mark.parametrize(
    ("sizes", "weights", "text"),
    [
        ([], None, "no batches"),
        ([1, 1], [1], "more batches than"),
        ([1], [1, 1], "but 2 weights"),
        ([1], [0], "all 0"),
        ([1, 2], None, "cannot average"),
    ],
)
def test_accumulation_names_a_mistake(sizes, weights, text):
    with pytest.raises((ValueError, ht.ShapeError), match=text):
        optim.accumulate(lambda _, x: x, None, map(ht.ones, sizes), weights=weights)


@either_way
def test_loss_scaling_recovers_gradients_that_float16_loses(wrap):
    x, y, half = ht.asarray(X), ht.asarray(Y), new_model().astype(ht.float16)
    exact = ht.grad(loss)(new_model(), x, y)

    def small(model):
        return loss(model, x.astype(ht.float16), y) * 1e-8, "aux"

    lost = ht.grad(small, has_aux=True)(half)[0]
    assert not any(each.numpy().any() for each in lost.values())
    optimizer = optim.SGD(loss_scaling=optim.LossScaling(2.0**30))
    (value, aux), found = wrap(optimizer.value_and_grad(small, has_aux=True))(half)
    assert (value.item(), aux) == (pytest.approx(small(half)[0].item(), rel=1e-3), "aux")
    assert_close({name: each * 1e8 for name, each in found.items()}, exact, atol=3e-3)


@either_way
def test_an_overflow_skips_its_step_even_after_clipping(wrap):
    scaling = optim.LossScaling(4.0, growth_interval=2)
    x, twin = ht.ones(3, dtype=ht.float16), ht.ones(3, dtype=ht.float16)
    optimizer, plain = optim.AdamW(1e-3, loss_scaling=scaling), optim.AdamW(1e-3)

    @wrap
    def step(x, factor):
        gradient = optimizer.value_and_grad(lambda x: (x.astype(ht.float32) * factor).sum())(x)[1]
        optimizer.step(x, optim.clip_grad_value(gradient, 2.0))

    scales = []
    for slope in (1e5, 1.0, 3.0, 0.5, 2e4, -1.0, np.nan, 1.0):
        step(x, ht.asarray([1.0, slope, 1.0]))
        scales.append(optimizer.loss_scale)
        if slope < 10:
            plain.step(twin, ht.asarray([1.0, min(slope, 2.0), 1.0]))
    assert scales == [2, 2, 4, 4, 2, 2, 1, 1]
    assert (optimizer.steps, optimizer.skipped_steps, x.tolist()) == (8, 3, twin.tolist())
    expected = {name: each for name, each in plain.state_dict().items() if name != "steps"}
    assert_close({name: optimizer.state_dict()[name] for name in expected}, expected, rtol=1e-6)


def test_the_loss_scale_is_saved_and_a_checkpoint_without_one_still_loads(tmp_path):
    def new_optimizer():
        return optim.Adam(loss_scaling=optim.LossScaling(8), groups=[optim.Group("bias", lr=1)])

    model, optimizer, path = new_model(), new_optimizer(), tmp_path / "run"
    for factor in (np.inf, 1.0):
        optimizer.step(model, {name: x * factor for name, x in model.parameters().items()})
    ht.save_checkpoint(path, model, optimizer)
    assert ht.load_metadata(path)["hesper.checkpoint"] == "1.2"
    ht.load_checkpoint(path, new_model(), resumed := new_optimizer())
    assert (resumed.loss_scale, resumed.skipped_steps) == (4, 1)
    assert values(resumed, pickle.loads(pickle.dumps(optimizer))) == values(optimizer) * 2
    with pytest.raises(ValueError, match=r"unexpected 'loss_scaling\."):
        ht.load_checkpoint(path, model, optim.Adam())
    ht.save_checkpoint(path, model, optim.Adam())
    assert (ht.load_checkpoint(path, model, resumed), resumed.loss_scale) == (0, 4)


def test_a_checkpoint_of_what_is_trained_resumes_exactly(tmp_path):
    def start():
        ht.random.seed(0)
        layers = nn.Linear(5, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2)
        return nn.Sequential(*layers).freeze("0", "1"), optim.Adam(0.1)

    def step(model, optimizer):
        optimizer.step(model, ht.grad(loss)(model, ht.asarray(X), ht.asarray(Y)))

    path, (model, optimizer) = tmp_path / "run", start()
    step(model, optimizer)
    ht.save_checkpoint(path, model.freeze("3.bias"), optimizer, trained_only=True)
    saved = {name.removeprefix("model.") for name in ht.load(path)} & set(model.state_dict())
    assert set(model.state_dict()) - saved == {"0.weight", "0.bias", "1.weight", "1.bias"}
    step(model, optimizer)

    other, fresh = start()
    before = values(other, fresh)
    with pytest.raises(ValueError, match=r"lacks '0\.weight'; freeze"):
        ht.load_checkpoint(path, other.unfreeze("0"), fresh)
    with pytest.raises(ValueError, match="which Linear lacks"):
        ht.load_checkpoint(path, nn.Linear(3, 2).freeze(), fresh)
    assert values(other, fresh) == before
    assert ht.load_checkpoint(path, other.freeze("0", "3.bias"), fresh) == 1
    step(other, fresh)
    assert values(other, fresh) == values(model, optimizer)


@pytest.mark.full
def test_groups_accumulation_and_scaling_together_follow_pytorch():
    import torch

    model = new_model()
    twin = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Linear(3, 2))
    twin.load_state_dict({k: torch.tensor(x.numpy()) for k, x in model.state_dict().items()})
    biases = {"params": [layer.bias for layer in twin], "lr": 0.1, "weight_decay": 0}
    theirs = torch.optim.AdamW([{"params": [x.weight for x in twin]}, biases], 0.02, weight_decay=1)
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    ours = optim.AdamW(
        0.02,
        weight_decay=1,
        groups=[optim.Group("bias", lr=0.1, weight_decay=0)],
        loss_scaling=optim.LossScaling(growth_interval=3),
    )

    @ht.jit
    def step(batches):
        gradients = optim.accumulate(ours.value_and_grad(loss), model, batches)[1]
        ours.step(model, optim.clip_grad_norm(gradients, 0.5))

    for number in range(12):
        batches = [(X[:3], Y[:3]), (X[3:], Y[3:] * np.float32(1e37 if number in (0, 5) else 1))]
        step([tuple(map(ht.asarray, batch)) for batch in batches])
        theirs.zero_grad()
        for x, y in batches:
            value = torch.nn.functional.mse_loss(twin(torch.tensor(x)), torch.tensor(y))
            scaler.scale(value / 2).backward()
        scaler.unscale_(theirs)
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        scaler.step(theirs)
        scaler.update()
        assert ours.loss_scale == scaler.get_scale()
    assert ours.skipped_steps == 2
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-5)
