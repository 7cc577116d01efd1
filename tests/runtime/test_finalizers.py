"""No Ctrl-C is lost in the clean-up after a tensor."""

import random
import signal
import sys

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed.runtime.cpu.executor import NumpyExecutor
from hesper_typed.runtime.finalizers import WeakKeyMap, on_release
from hesper_typed.tensor.handle import node_of


def python_run_by(action):
    """The names of the Python functions that `action` enters, its own left out."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return names


def test_no_python_runs_as_tensors_die(no_collector):
    on_device, in_numpy = ht.arange(5) * 2, ht.arange(5) * 3
    ht.eval(on_device)
    NumpyExecutor().evaluate([node_of(in_numpy)])
    tensors = [on_device + 1, in_numpy, ht.asarray(np.ones(3, np.float32))]
    tensors.append(ht.jit(lambda x: x + 1)(on_device))
    del on_device, in_numpy
    assert python_run_by(tensors.clear) == []


@pytest.mark.usefixtures("ctrl_c")
def test_a_ctrl_c_during_a_finalizer_is_raised_after_it():
    finalizers = [on_release(lambda: signal.raise_signal(signal.SIGINT)) for _ in range(3)]
    with pytest.raises(KeyboardInterrupt):
        finalizers.clear()
        for _ in range(2):  # Python looks for signals as a loop goes round.
            pass


def test_a_large_buffer_is_freed_as_its_tensor_dies(no_collector):
    x = ht.arange(1 << 20)
    ht.eval(x)
    allocation = node_of(x).value.allocation
    del x
    assert allocation.users == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no interval timer")
@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("size", [4, 1 << 20])
def test_every_ctrl_c_at_a_random_moment_arrives(size):
    fired = []

    def alarm(*_):
        fired.append(True)
        signal.raise_signal(signal.SIGINT)

    def work():
        x = ht.arange(size)
        for _ in range(5):
            x = x * 2 + 1
        ht.eval(x)

    work()
    rng, previous = random.Random(0), signal.signal(signal.SIGALRM, alarm)
    try:
        for _ in range(100):
            fired.clear()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0002, 0.004))
                while not fired:
                    work()
                work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert (ht.arange(3) + 1).tolist() == [1, 2, 3]


def test_no_python_runs_as_a_weak_key_dies(no_collector):
    table, keys = WeakKeyMap(), [lambda: 0, lambda: 1]
    table[keys[0]], table[keys[1]], table[keys[0]] = "old", "second", "first"
    assert list(map(table.get, keys)) == ["first", "second"]
    assert python_run_by(keys.pop) == []
    assert (table.live_keys(), len(table._table)) == (keys, 1)


def test_no_python_runs_as_a_jitted_function_dies(no_collector):
    functions = [ht.jit(lambda x: x + 1)]
    functions[0](ht.ones(2))
    assert python_run_by(functions.clear) == []
