"""The CPU backend fails as a device does: late for a bad index, and never half-way."""

import itertools
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hesper_typed as ht
from hesper_typed.runtime.cpu import kernels

MIB = 1 << 20
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _stop_tracing():
    yield
    tracemalloc.stop()


def computed(values, dtype=ht.float32):
    x = ht.asarray(values, dtype=dtype) + 0
    ht.eval(x)
    return x


@eager_and_jit
def test_a_bad_index_taints_only_what_depends_on_it(wrap):
    @wrap
    def step(table, cache, at):
        cache[at] = 1.0
        return table[at] * 2, table[at][:0], table + 1

    table, cache = computed([1, 2, 3]), computed([0, 0, 0])
    *tainted, sound = step(table, cache, computed([3], ht.int32))
    ht.eval(*tainted, sound, cache)
    assert sound.tolist() == [2, 3, 4]
    later = step(table, cache, computed([1], ht.int32))[0]
    assert later.tolist() == [4]
    for result in (*tainted, tainted[0].sum(), cache):
        with pytest.raises(IndexError, match="index 3 is out of range for an axis of size 3"):
            result.numpy()


def test_a_bad_index_among_constants_raises_when_it_is_read():
    bad, good = ht.jit(lambda x: (x[ht.arange(4)], x * 2))(computed([1, 2, 3]))
    assert good.tolist() == [2, 4, 6]
    with pytest.raises(IndexError, match="index 3"):
        bad.numpy()


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def run_out():
    raise MemoryError


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(
    ("fault", "error"), [(press_ctrl_c, KeyboardInterrupt), (run_out, ht.DeviceError)]
)
@eager_and_jit
def test_a_failure_after_a_write_in_place_undoes_it(monkeypatch, wrap, fault, error):
    faults = [lambda: None]

    def matmul(left, right, *, out, sound=kernels._matmul):
        faults[0]()
        sound(left, right, out=out)

    @wrap
    def step(cache, at):
        cache[at] += 1
        cache[1:3] += 10
        return cache @ cache

    monkeypatch.setattr(kernels, "_matmul", matmul)
    cache, at = computed([0, 0, 0, 0]), ht.asarray([1, 3])
    assert step(cache, at).item() == 11**2 + 10**2 + 1
    faults[0], result = fault, None
    with pytest.raises(error):
        result = step(cache, at)
        result.item()
    faults[0] = lambda: None
    # An eager step has happened, and is only waiting to be computed.
    assert cache.tolist() == ([0, 11, 10, 1] if result is None else [0, 22, 20, 2])
    assert (result is None) == (wrap is ht.jit)


@pytest.mark.usefixtures("no_collector")
@eager_and_jit
def test_the_limit_counts_intermediate_results_and_a_refusal_changes_nothing(monkeypatch, wrap):
    @wrap
    def step(x):
        return ht.sin(x[:, None] * x + 1).sum()

    x = computed(np.zeros(1024))
    monkeypatch.setenv("HESPER_MEMORY_LIMIT", str(3 * MIB))
    with pytest.raises(ht.DeviceError, match=r"out of memory: 4\.0 MiB .* limit of 3\.0 MiB"):
        step(x).item()
    with pytest.raises(ht.DeviceError, match="out of memory"):
        ht.eval(ht.asarray(np.ones(MIB, np.float32)))
    assert ht.stats().live_bytes == x.nbytes
    monkeypatch.setenv("HESPER_MEMORY_LIMIT", str(5 * MIB))  # The three results share one array.
    assert step(x).item() == pytest.approx(MIB * np.sin(1))
    assert 4 * MIB < ht.stats().peak_bytes < 5 * MIB


def test_the_planned_peak_is_what_numpy_allocates():
    @ht.jit
    def step(x):
        for _ in range(5):
            x = x + ht.tanh(x @ x.T).T.reshape(-1).reshape(x.shape)
        return x

    x = computed(np.zeros((512, 512)))
    step(x)
    tracemalloc.start()
    step(x)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated - MIB // 4 <= ht.stats().peak_bytes - x.nbytes <= allocated + MIB


def test_a_result_does_not_keep_the_array_that_it_is_a_slice_of():
    tracemalloc.start()
    row = (computed(np.zeros(1024))[:, None] + ht.arange(1024.0))[3]
    ht.eval(row)
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated < MIB
    assert ht.stats().live_bytes == row.nbytes


def packed(values):
    return ht.quantize(ht.asarray(values), "q8_0")


def halved(values):
    return ht.asarray(values, dtype=ht.float16)


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("store", [packed, halved])
@eager_and_jit
def test_a_decoded_weight_is_kept_counted_and_given_back(monkeypatch, wrap, store):
    def decoded_bytes():
        """In whole MiB, since the small `float16` input is kept decoded too."""
        return (ht.stats().reserved_bytes - ht.stats().live_bytes) // MIB * MIB

    values = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    weight, linear = store(values), wrap(lambda x, weight: x @ weight.T)
    x = ht.ones((1, 512), dtype=weight.dtype)
    want = weight.numpy().astype(np.float64).sum(1)[None]
    assert_allclose(linear(x, weight).numpy(), want, rtol=1e-3, atol=1e-4)
    assert decoded_bytes() == MIB
    tracemalloc.start()
    first = linear(x, weight).numpy()
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < MIB // 4

    monkeypatch.setenv("HESPER_MEMORY_LIMIT", str(2 * MIB))
    ht.eval(ht.ones((MIB // 4,)))
    assert decoded_bytes() == 0
    assert_array_equal(linear(x, weight).numpy(), first)
    assert decoded_bytes() == 0

    monkeypatch.delenv("HESPER_MEMORY_LIMIT")
    linear(x, weight).numpy()
    assert decoded_bytes() == MIB
    del weight
    assert decoded_bytes() == 0


def test_a_write_to_a_weight_is_seen_by_the_next_product():
    weight, x = computed(np.ones((4, 4)), ht.float16), ht.ones((4,), dtype=ht.float16)

    @ht.jit
    def step(weight):
        before = x @ weight.T
        weight[0] += 1
        return before, x @ weight.T

    results = [y[0].item() for y in itertools.chain(step(weight), step(weight), step(weight))]
    assert results == [4, 8, 8, 12, 12, 16]


def test_threads_share_a_jitted_function_and_a_weight():
    weight = packed(np.eye(32, dtype=np.float32) * 127)

    @ht.jit
    def step(cache, at):
        cache[at] += 1
        return (cache @ weight.T).sum()

    def decode(number):
        cache = computed(np.full(32, number))
        return [step(cache, ht.asarray([i])).item() / 127 - 32 * number for i in range(32)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decode, range(8))) == [list(range(1, 33))] * 8


@pytest.mark.usefixtures("no_collector")
def test_weights_are_decoded_on_each_call_once_the_system_has_refused_memory(monkeypatch):
    faults = [run_out]

    def matmul(left, right, *, out, sound=kernels._matmul):
        if faults:
            faults.pop()()
        sound(left, right, out=out)

    monkeypatch.setattr(kernels, "_matmul", matmul)
    weight = packed(np.eye(32, dtype=np.float32) * 127)
    assert (ht.ones((32,)) @ weight.T).tolist() == [127] * 32
    assert ht.stats().reserved_bytes == ht.stats().live_bytes


def test_remat_lowers_the_peak_and_keeps_the_gradient():
    def block(x):
        return ht.sin(ht.sin(x[:, None] * ht.arange(256.0) / 256)).mean(1)

    def gradient(step):
        result = ht.jit(ht.grad(lambda x: step(step(step(step(step(step(x)))))).sum()))(x)
        return result.numpy(), ht.stats().peak_bytes

    x = computed(np.linspace(0, 1, 256))
    (got, low), (want, high) = gradient(ht.remat(block)), gradient(block)
    assert_allclose(got, want, rtol=1e-6)
    assert low < high / 2
