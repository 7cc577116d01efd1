"""`float16` parameters follow a `float32` run, rounded."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
OPTIMISERS = {
    "plain": lambda: optim.SGD(1e-4),
    "momentum": lambda: optim.SGD(5e-5, 0.5, weight_decay=0.1, nesterov=True),
    "Adam": lambda: optim.Adam(1e-4, weight_decay=0.1),
    "AdamW": lambda: optim.AdamW(1e-4, weight_decay=0.5),
}
EACH = pytest.mark.parametrize("make", OPTIMISERS.values(), ids=OPTIMISERS)
START = np.random.default_rng(0).uniform(1, 2, 37).astype(np.float16)


def new_layer(dtype=ht.float16):
    return nn.RMSNorm(len(START)).astype(dtype).load_state_dict({"weight": START})


def step(model, optimizer):
    optimizer.step(model, {name: ht.ones_like(x) for name, x in model.parameters().items()})


def after(count, model, optimizer, run=step):
    for _ in range(count):
        run(model, optimizer)
    return model.weight.numpy()


@WRAPS
@EACH
def test_steps_below_an_ulp_add_up(make, wrap):
    model, optimizer = new_layer(), make()
    weight, exact = (
        after(30, model, optimizer, wrap(step)),
        after(30, new_layer(ht.float32), make()),
    )
    master = optimizer.state_dict()["master.weight"].numpy()
    assert (weight.dtype, master.dtype) == (np.float16, np.float32)
    assert (weight < START).all()
    np.testing.assert_allclose(master, exact, rtol=1e-6)
    np.testing.assert_array_equal(weight, master.astype(np.float16))


@WRAPS
@pytest.mark.parametrize("make", [OPTIMISERS["plain"], lambda: optim.Adam(1e-4)])
def test_what_is_written_between_steps_wins(make, wrap):
    model, optimizer, run = new_layer(), make(), wrap(step)
    after(3, model, optimizer, run)
    model.weight[:5] = 0.25
    after(1, model, optimizer, run)
    master = optimizer.state_dict()["master.weight"].numpy()
    np.testing.assert_allclose(master[:5], 0.25 - 1e-4, atol=1e-6)
    np.testing.assert_allclose(master[5:], START[5:].astype(float) - 4e-4, atol=1e-6)
    model.load_state_dict({"weight": np.full(37, -1.0)})
    np.testing.assert_array_equal(after(10, model, optimizer, run), np.float16(-1.001))


@WRAPS
def test_a_replaced_weight_starts_afresh(wrap):
    model, optimizer, run = new_layer(), optim.SGD(1e-4), wrap(step)
    after(3, model, optimizer, run)
    model.weight = ht.asarray(START)
    after(1, model, optimizer, run)
    master = optimizer.state_dict()["master.weight"].numpy()
    np.testing.assert_allclose(master, START.astype(float) - 1e-4, atol=1e-6)


@WRAPS
def test_plain_descent_keeps_a_copy_for_each_tensor_of_one_name(wrap):
    tensors = [ht.ones(size, dtype=ht.float16) for size in (2, 2, 3)]
    optimizer = optim.SGD(1e-4)

    @wrap
    def step_each(tensors):
        for sign, x in zip((1, -1, 1), tensors, strict=True):
            optimizer.step(x, ht.full(x.shape, sign * 1.0))

    for _ in range(20):
        step_each(tensors)
    assert [x[0].item() for x in tensors] == np.float16([0.998, 1.002, 0.998]).tolist()


@WRAPS
def test_plain_descent_serves_two_models_in_turn(wrap):
    models, optimizer, run = [new_layer(), new_layer()], optim.SGD(1e-4), wrap(step)
    for model in models * 12:
        run(model, optimizer)
    alone = after(12, new_layer(), optim.SGD(1e-4))
    assert [model.weight.tolist() for model in models] == [alone.tolist()] * 2


def test_plain_descent_lets_go_of_a_model_that_is_gone(no_collector):
    model, optimizer = new_layer(), optim.SGD(1e-4)
    step(model, optimizer)
    weight, model = weakref.ref(model.weight), new_layer()
    step(model, optimizer)
    assert weight() is None


def test_a_parameter_that_becomes_float32_loses_its_copy():
    model, optimizer = new_layer(), optim.Adam(1e-4)
    after(2, model, optimizer)
    after(1, model.astype(ht.float32), optimizer)
    assert "master.weight" not in optimizer.state_dict()


def through_a_checkpoint(model, optimizer, blank, path):
    ht.save_checkpoint(path, model, optimizer)
    assert ht.load_metadata(path)["hesper.checkpoint"] == "1.1"
    assert ht.load(path)["optimizer.master.weight"].dtype == ht.float32
    ht.load_checkpoint(path, twin := new_layer(), blank)
    return twin, blank


@EACH
@pytest.mark.parametrize(
    "duplicate",
    [
        through_a_checkpoint,
        lambda model, optimizer, *_: [pickle.loads(pickle.dumps(x)) for x in (model, optimizer)],
        lambda model, optimizer, *_: copy.deepcopy((model, optimizer)),
    ],
    ids=["checkpoint", "pickle", "copy"],
)
def test_a_duplicate_goes_on_exactly(tmp_path, make, duplicate):
    run = new_layer(), make()
    after(3, *run)
    twin = duplicate(*run, make(), tmp_path / "run")
    np.testing.assert_array_equal(after(3, *twin), after(3, *run))
    assert len({tuple(x.state_dict()["master.weight"].tolist()) for _, x in (run, twin)}) == 1


@EACH
def test_what_was_stored_without_master_copies_trains_on(tmp_path, make):
    model, optimizer = new_layer(), make()
    after(2, model, optimizer)
    ht.save_checkpoint(path := tmp_path / "run", model, optimizer)
    old = {name: x for name, x in ht.load(path).items() if "master" not in name}
    ht.save(path, old, metadata=ht.load_metadata(path) | {"hesper.checkpoint": "1"})
    unpickled = object.__new__(type(optimizer))
    state = copy.deepcopy(optimizer.__getstate__())
    unpickled.__setstate__({name: x for name, x in state.items() if name != "_masters"})

    assert ht.load_checkpoint(path, model, optimizer) == 2
    assert "master.weight" not in optimizer.state_dict()
    resumed = after(20, copy.deepcopy(model), unpickled)
    assert (resumed < START).all()
    np.testing.assert_array_equal(after(20, model, optimizer), resumed)
