"""A step happens wholly or not at all, and the model stays usable."""

import signal
import sys
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim
from hesper_typed.runtime import backend
from hesper_typed.runtime.cpu.executor import NumpyExecutor

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])


def everything(model, optimizer):
    return {name: x.tolist() for name, x in (model.state_dict() | optimizer.state_dict()).items()}


def interrupt(work, function, later):
    """Runs `work`, with a Ctrl-C that many Python calls after the first call of `function`."""
    names = []

    def profile(frame, event, _):
        name = frame.f_code.co_name
        if event == "call" and name != "__del__" and (names or name == function):
            names.append(name)
            if len(names) == later + 1:
                signal.raise_signal(signal.SIGINT)

    with suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            work()
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("make", [optim.Adam, optim.SGD])
def test_ctrl_c_leaves_the_state_before_or_after(ctrl_c, make, earlier):
    def new_run():
        model, optimizer = nn.LayerNorm(3), make(0.125)
        model.bias = model.bias.astype(ht.float16)
        grads = {"weight": ht.ones(3), "bias": ht.ones(3)}
        for _ in range(earlier):
            optimizer.step(model, grads)
        return lambda: optimizer.step(model, grads), lambda: everything(model, optimizer)

    step, state = new_run()
    states = [state(), (step(), state())[1], (step(), state())[1]]
    seen = set()
    anywhere = [("step", later) for later in range(0, 4000, 400)]
    for point in (*anywhere, *(("assign", later) for later in range(0, 24, 3))):
        step, state = new_run()
        interrupt(step, *point)
        seen.add(done := states.index(state()))
        step()
        assert state() == states[done + 1]
    assert seen == {0, 1}


@contextmanager
def little_memory():
    pool = backend.accelerator("a test").memory.pool
    limit, pool.limit = pool.limit, ht.stats().reserved_bytes + (4 << 20)
    try:
        yield
    finally:
        pool.limit = limit


class Tracker(nn.Module):
    """A user's own state, which replaces its old value."""

    def __init__(self):
        self._latest = ht.zeros(512)

    def __call__(self, x):
        self._latest[...] = ht.stop_gradient(x).mean(axis=0)
        return x


def new_model(dtype=ht.float32):
    ht.random.seed(0)
    layers = nn.Linear(2, 512), nn.BatchNorm1d(512), Tracker(), nn.Linear(512, 1)
    return nn.Sequential(*layers).astype(dtype)


def gradients(model, rows):
    x = ht.sin(ht.arange(2.0 * rows)).reshape(rows, 2).astype(model[0].weight.dtype)
    return ht.grad(lambda m: (m(x) ** 2).mean())(model)


def step(model, optimizer, rows):
    optimizer.step(model, gradients(model, rows))


@WRAPS
@pytest.mark.parametrize(("earlier", "dtype"), [(0, ht.float16), (2, ht.float32)])
def test_a_step_that_runs_out_of_memory_leaves_no_trace(tmp_path, wrap, earlier, dtype):
    run, twin = ((new_model(dtype), optim.Adam(0.01)) for _ in range(2))
    train = wrap(step)
    for _ in range(earlier):
        train(*run, 5)
        train(*twin, 5)
    with little_memory(), pytest.raises(ht.DeviceError, match="out of device memory"):
        train(*run, 100_000)
    with little_memory():
        ht.save_checkpoint(tmp_path / "run", *run)
        assert everything(*run) == everything(*twin)
        train(*run, 5)
    train(*twin, 5)
    assert everything(*run) == everything(*twin)


def test_accumulated_passes_are_dropped_together_and_other_writes_are_kept():
    model, optimizer = new_model(), optim.SGD(0.01)
    model[1].running_mean += 3
    large, small = gradients(model, 100_000), gradients(model, 5)
    model[1].running_var[...] = ht.ones(512) * 7
    with little_memory():
        with pytest.raises(ht.DeviceError):
            optimizer.step(model, {name: large[name] + small[name] for name in large})
        assert set(model[1].running_mean.tolist()) == {3}
        assert set(model[1].running_var.tolist()) == {7}
        assert model[1].num_batches_tracked.item() == 0


@pytest.mark.parametrize("read", ["in the loss", "the loss", "the norm"])
def test_a_read_that_runs_out_of_memory_before_the_step_spoils_nothing(read):
    def loss(model, x):
        value = (model(x) ** 2).mean()
        return value * value.item() if read == "in the loss" else value

    model, bystander = new_model(), new_model()
    gradients(bystander, 5)
    with little_memory():
        with pytest.raises(ht.DeviceError):
            value, grads = ht.value_and_grad(loss)(model, ht.random.normal((100_000, 2)))
            (value if read == "the loss" else optim.global_norm(grads)).item()
        assert everything(model, optim.SGD()) == everything(new_model(), optim.SGD())
        step(model, optim.SGD(), 5)
    assert bystander[1].num_batches_tracked.item() == 1


def test_a_failed_first_step_does_not_bind_the_optimiser_to_its_model():
    optimizer = optim.Adam(0.01)
    with little_memory(), pytest.raises(ht.DeviceError):
        step(new_model(), optimizer, 100_000)
    step(new_model(), optimizer, 5)
    assert optimizer.steps == 1


def test_an_error_in_the_middle_of_a_step_changes_nothing():
    class Failing(optim.Adam):
        def _update(self, *settings):
            update = super()._update(*settings)
            return lambda x, *rest: update(x, *rest) if x.ndim == 2 else 1 / 0

    model, optimizer = nn.Linear(2, 3), Failing(0.1)
    before = everything(model, optimizer)
    with pytest.raises(ZeroDivisionError):
        optimizer.step(model, model.parameters())
    assert everything(model, optimizer) == before


def test_a_step_keeps_no_old_value_alive(no_collector):
    start = ht.stats().live_bytes
    x, optimizer = ht.asarray(np.ones(1 << 16, np.float32)), optim.Adam()
    for _ in range(2):
        optimizer.step(x, x * 2)
    assert ht.stats().live_bytes - start < 3.1 * x.nbytes


def test_a_jitted_step_on_eager_gradients_that_do_not_fit_leaves_no_trace():
    model, optimizer = new_model(), optim.Adam(0.01)
    before = everything(model, optimizer)
    with little_memory():
        with pytest.raises(ht.DeviceError):
            ht.jit(optimizer.step)(model, gradients(model, 100_000))
        assert everything(model, optimizer) == before


@pytest.mark.parametrize("on_numpy", [False, True])
def test_an_eager_step_with_a_bad_index_changes_nothing(monkeypatch, request, on_numpy):
    if on_numpy:
        monkeypatch.setattr(backend, "_executor", NumpyExecutor())
        request.addfinalizer(lambda: ht.random.seed(0))
    ht.random.seed(0)
    model, optimizer = nn.Sequential(nn.Embedding(4, 3), nn.BatchNorm1d(3)), optim.Adam(0.1)

    def train(offset):
        tokens = ht.argsort(ht.sin(ht.arange(3.0))) + offset
        optimizer.step(model, ht.grad(lambda m: (m(tokens) ** 3).sum())(model))

    train(0)
    before = everything(model, optimizer)
    with pytest.raises(IndexError, match="index 4 is out of range"):
        train(2)
    assert everything(model, optimizer) == before
    train(1)
    assert everything(model, optimizer) != before
