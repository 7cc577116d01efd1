import argparse
import copy
import dataclasses
import functools
import gc
import pickle
import queue
import signal
import sys
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest
from beartype import beartype
from jaxtyping import Float, TypeCheckError, jaxtyped
from numpy.testing import assert_allclose, assert_array_equal

import hesper_typed as ht
from hesper_typed import Tensor, nn, runtime
from hesper_typed.runtime import backend
from hesper_typed.runtime.cpu.executor import NumpyExecutor
from hesper_typed.tensor.handle import inlining, node_of
from hesper_typed.transforms.jit import MANY_TRACES, MOST_ENTRIES, RetraceWarning, replay

SCALE = 2.0
TOTAL = None


@pytest.fixture(autouse=True, params=["wgpu", "numpy"])
def executor(request, monkeypatch):
    """A process has one executor, so nothing that was made under one may reach the other."""
    if request.param == "numpy":
        monkeypatch.setattr(backend, "_executor", NumpyExecutor())
    monkeypatch.setattr(doubled, "_entries", {})
    ht.random.seed(0)
    yield
    ht.random.seed(0)


def vector(*values):
    return ht.asarray(values, dtype=ht.float32)


@ht.jit
def doubled(x):
    return x * 2


def test_traces_once_for_each_signature():
    traces = []

    @ht.jit
    def scaled(x, factor=1):
        traces.append(x.shape)
        return x * factor

    for _ in range(3):
        assert scaled(vector(1, 2)).tolist() == [1, 2]
        assert scaled(vector(1, 2, 3), factor=2).tolist() == [2, 4, 6]
        assert scaled(vector(1, 2, 3), factor=3).tolist() == [3, 6, 9]
        assert scaled(ht.asarray([4, 5])).dtype == ht.int32
    assert traces == [(2,), (3,), (3,), (2,)]


def test_equal_numbers_of_different_kinds_are_different_signatures():
    describe = ht.jit(lambda value: repr(value))
    values = [1, True, 1.0, 0.0, -0.0, np.float32(1), {1}, slice(1, 2)]
    assert [describe(value) for value in values] == [repr(value) for value in values]


def test_an_array_argument_counts_by_its_contents():
    add = ht.jit(lambda x, array: x + ht.asarray(array))
    array = np.ones(2, np.float32)
    assert add(vector(1, 2), array).tolist() == [2, 3]
    array[0] = 5
    assert add(vector(1, 2), array).tolist() == [6, 3]


def test_earlier_results_stay_valid():
    results = [doubled(vector(i, -i)) for i in range(8)]
    assert [each.tolist() for each in results] == [[2 * i, -2 * i] for i in range(8)]


def test_returns_any_structure():
    Pair = namedtuple("Pair", "low high")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Box:
        item: object

    @ht.jit
    def f(inputs):
        x = inputs["x"][0]
        y = x + 1
        return {"pair": Pair(x, y), "box": Box([y, None, "text"]), "empty": x[:0], "one": vector(1)}

    for value in (1, 5):
        x = vector(value)
        result = f({"x": [x]})
        assert result["pair"].low is x
        assert result["pair"].high is result["box"].item[0]
        assert result["pair"].high.tolist() == [value + 1]
        assert result["box"].item[1:] == [None, "text"]
        assert result["empty"].numpy().shape == (0,)
        assert result["one"].tolist() == [1]
        result["one"][0] = 7
        ht.eval(result["one"])


def test_one_tensor_passed_twice_is_not_two_tensors():
    @ht.jit
    def f(a, b):
        a += 1
        return a + b

    x = vector(1)
    assert f(vector(1), vector(1)).tolist() == [3]
    assert f(x, x).tolist() == [4]
    assert x.tolist() == [2]


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    "share", [lambda x: x[:], lambda x: x.reshape(2, 2), lambda x: x + 0, copy.copy]
)
def test_a_write_changes_no_other_tensor(share, is_computed):
    @ht.jit
    def put(cache, position):
        cache[position] = 9.0

    cache = vector(0, 0, 0, 0)
    put(cache, ht.asarray([0]))
    other = share(cache)
    if is_computed:
        ht.eval(other)
    put(cache, ht.asarray([2]))
    assert cache.tolist() == [9, 0, 9, 0]
    assert other.numpy().ravel().tolist() == [9, 0, 0, 0]


def test_returns_the_old_value_of_a_tensor_that_it_writes():
    @ht.jit
    def advance(x):
        old = x[:]
        x[0] += 1
        return old

    x = vector(0, 5)
    assert [advance(x).tolist() for _ in range(3)] == [[0, 5], [1, 5], [2, 5]]


def test_attributes_are_rebound_made_and_deleted():
    class State(nn.Module):
        def __init__(self):
            self.a, self.b, self.fresh = vector(1), vector(2), True

        @ht.jit
        def __call__(self):
            self.a, self.b = self.b, self.a + self.b
            if hasattr(self, "fresh"):
                del self.fresh
                self.sums = {"a": ht.zeros((1,))}
            self.sums["a"] = self.sums["a"] + self.a
            return self.a

    for _ in range(2):
        state = State()
        results = [state() for _ in range(4)]
        assert [each.item() for each in results] == [2, 3, 5, 8]
        assert results[-1] is state.a
        assert state.sums["a"].item() == 18
        assert not hasattr(state, "fresh")


def test_a_plain_object_is_followed_like_a_module():
    class Cache:
        def __init__(self):
            self.keys, self.length = ht.zeros((4,)), 0

    @ht.jit
    def append(cache, key):
        cache.keys[cache.length] = key
        cache.length += 1

    for _ in range(2):
        cache = Cache()
        for key in (3.0, 4.0, 5.0):
            append(cache, ht.asarray(key))
        assert (cache.keys.tolist(), cache.length) == ([3, 4, 5, 0], 3)


def test_captured_variables_are_read_afresh_and_written(monkeypatch):
    weight = vector(1)

    def helper(x):
        return x * SCALE

    @ht.jit
    def step():
        global TOTAL
        nonlocal weight
        weight = helper(weight)
        TOTAL = weight + 1

    monkeypatch.setitem(globals(), "TOTAL", None)
    for _ in range(3):
        step()
    assert (weight.item(), TOTAL.item()) == (8, 9)
    weight = vector(5)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    step()
    assert (weight.item(), TOTAL.item()) == (15, 16)


def test_python_state_that_feeds_the_result_advances_but_a_counter_does_not():
    class Decay:
        rate = 1.0

    position, traces, decay = 0, 0, Decay()

    @ht.jit
    def count(x):
        nonlocal traces
        traces += 1
        return x

    @ht.jit
    def shift(x):
        nonlocal position
        position += 1
        return x + position

    @ht.jit
    def scale(x):
        decay.rate /= 2
        return x * decay.rate

    assert [shift(count(vector(0))).item() for _ in range(3)] == [1, 2, 3]
    assert [scale(vector(8)).item() for _ in range(3)] == [4, 2, 1]
    assert (position, traces) == (3, 1)


@pytest.mark.parametrize("route", ["argument", "closure", "class", "method", "partial", "itself"])
def test_a_module_is_read_afresh(route):
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5))
    holder = type("Holder", (), {"model": model})
    call = {
        "argument": functools.partial(ht.jit(lambda module, x: module(x)), model),
        "closure": ht.jit(lambda x: model(x)),
        "class": ht.jit(lambda x: holder.model(x)),
        "method": ht.jit(model.__call__),
        "partial": ht.jit(functools.partial(nn.Sequential.__call__, model)),
        "itself": ht.jit(model),
    }[route]

    def agree(dtype=ht.float32):
        x = ht.asarray(np.arange(12).reshape(4, 3), dtype=dtype)
        ht.random.seed(1)
        expected = [model(x).numpy() for _ in range(2)]
        ht.random.seed(1)
        assert_allclose([call(x).numpy() for _ in range(2)], expected, rtol=2e-3)

    agree()
    model.eval()
    agree()
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})
    agree()
    model[0].weight = ht.ones((2, 3))
    agree()
    model[0].bias = None
    agree()
    model.astype(ht.float16)
    agree(ht.float16)


def test_batch_norm_statistics_advance():
    plain, jitted = nn.BatchNorm2d(2), ht.jit(nn.BatchNorm2d(2))
    for _ in range(3):
        x = ht.random.normal((3, 2, 2, 2))
        assert_allclose(jitted(x).numpy(), plain(x).numpy(), atol=1e-5)
    for name, value in plain.state_dict().items():
        assert_allclose(jitted.state_dict()[name].numpy(), value.numpy(), atol=1e-6)


def test_random_draws_interleave_with_those_outside():
    def draws(draw):
        ht.random.seed(3)
        return [f((5,)).numpy() for f in (draw, ht.random.uniform, draw, draw, ht.random.uniform)]

    assert_array_equal(draws(ht.jit(ht.random.uniform)), draws(ht.random.uniform))


def test_a_module_built_inside_is_new_on_each_call():
    traces = []

    @ht.jit
    def build():
        traces.append(1)
        return nn.Linear(2, 2)

    first, second = build(), build()
    assert len(traces) == 1
    assert first.weight.tolist() != second.weight.tolist()
    assert first(vector(0, 0)).tolist() == first.bias.tolist()


def test_nests_with_itself_and_with_grad():
    cube = ht.jit(lambda x: (doubled(x) * x * x).sum())
    for f in (ht.grad(cube), ht.jit(ht.grad(cube))):
        assert f(vector(1, 2)).tolist() == [6, 24]
        assert f(vector(3, 4)).tolist() == [54, 96]


def test_training_follows_the_same_path_as_without():
    def losses(transform):
        ht.random.seed(0)
        model, optimizer = nn.Linear(3, 1), ht.optim.Adam(0.1)
        x = ht.random.normal((5, 3))

        @transform
        def step():
            loss, grads = ht.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
            optimizer.step(model, grads)
            return loss

        results = []
        for i in range(5):
            optimizer.lr = 0.1 / (i + 1)
            results.append(step())
        return [loss.item() for loss in results]

    assert_allclose(losses(ht.jit), losses(lambda f: f), rtol=1e-4)


def test_a_quantised_tensor_stays_packed():
    weight = ht.quantize(ht.random.normal((4, 64)), "q8_0")
    nbytes, x = weight.nbytes, ht.random.normal((64,))
    product, same = ht.jit(lambda w: (w @ x, w[:]))(weight)
    assert_allclose(product.numpy(), weight.numpy() @ x.numpy(), atol=0.3)
    assert weight.nbytes == same.nbytes == nbytes


@pytest.mark.parametrize("read", [float, bool, Tensor.item, Tensor.numpy, Tensor.tolist])
def test_reading_while_tracing_is_an_error_that_changes_nothing(read):
    layer, x = nn.Linear(1, 1), ht.asarray(1.0)
    bias = layer.bias

    @ht.jit
    def f(x):
        x += 1
        layer.bias = x
        return read(x)

    with pytest.raises(runtime.TracingError, match="being traced"):
        f(x)
    assert x.item() == 1
    assert layer.bias is bias


def test_printing_evaluating_and_reading_constants_work_while_tracing():
    @ht.jit
    def f(x):
        ht.eval(x)
        return repr(x), x * ht.arange(4).sum().item()

    text, y = f(vector(1, 2))
    assert "(2,)" in text
    assert y.tolist() == [6, 12]


def test_a_tensor_that_escapes_has_no_value():
    out_of_sight = queue.SimpleQueue()
    ht.jit(lambda x: out_of_sight.put(x + 1))(vector(1))
    escaped = out_of_sight.get()
    for use in (Tensor.numpy, doubled):
        with pytest.raises(runtime.TracingError, match="put aside"):
            use(escaped)


def test_a_bad_index_raises_when_what_depends_on_it_is_read():
    f = ht.jit(lambda table, index: (table[index], table * 2))
    table = vector(1, 2, 3)
    bad, unaffected = f(table, ht.asarray([3]))
    good, _ = f(table, ht.asarray([-1]))
    assert (good.tolist(), unaffected.tolist()) == ([3], [2, 4, 6])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        doubled(bad).numpy()


def test_many_retraces_warn_once_and_the_cache_is_bounded():
    shifted = ht.jit(lambda x, position: x + position)
    with pytest.warns(RetraceWarning) as caught:
        results = [shifted(vector(0), i).item() for i in range(MOST_ENTRIES + 5)]
    assert results == list(range(MOST_ENTRIES + 5))
    assert len(shifted._entries) == MOST_ENTRIES
    (warning,) = caught
    assert f"`position` changed from {MANY_TRACES - 2} to {MANY_TRACES - 1}" in str(warning.message)
    assert warning.filename == __file__


def test_keeps_no_argument_alive():
    layer, x = nn.Linear(2, 2), vector(1, 2)
    apply = ht.jit(lambda module, x: module(x))
    references = [weakref.ref(each) for each in (layer, layer.weight, x, apply(layer, x))]
    del layer, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_jitted_method_is_checked():
    class Layer(nn.Module):
        def __init__(self, d: int):
            self.d = d

        @ht.jit
        def __call__(self, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
            return x + 1

    assert Layer(2)(vector(1, 2)).tolist() == [2, 3]
    with pytest.raises(TypeCheckError):
        Layer(3)(vector(1, 2))


def test_works_under_jaxtypings_own_decorator():
    @jaxtyped(typechecker=beartype)
    @ht.jit
    def add(x: Float[Tensor, "n"], y: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return x + y

    assert add(vector(1, 2), vector(3, 4)).tolist() == [4, 6]
    with pytest.raises(TypeCheckError):
        add(vector(1, 2), vector(3))


def test_copies_and_pickles():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    layer = ht.jit(nn.Linear(2, 2))
    expected = layer(vector(1, 2)).tolist()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin.weight is not layer.weight
        assert twin(vector(1, 2)).tolist() == expected


def test_refuses_what_cannot_be_replayed():
    with pytest.raises(TypeError, match="generator"):
        ht.jit(lambda x: (row for row in x))(vector(1))
    with pytest.raises(TypeError, match="function or a module"):
        ht.jit(vector(1))


def test_inlining_runs_the_function_itself():
    calls = []
    logged = ht.jit(lambda x: calls.append(None) or x + 1)
    with inlining():
        assert [logged(ht.asarray(1.0)).item() for _ in range(2)] == [2, 2]
    assert len(calls) == 2
    assert [logged(ht.asarray(1.0)).item() for _ in range(2)] == [2, 2]
    assert len(calls) == 3


@pytest.mark.parametrize("transform", [ht.jit, lambda f: f])
def test_writing_to_a_returned_constant_leaves_the_next_call_alone(transform):
    make = ht.jit(lambda: vector(1, 2, 3))
    write = transform(lambda x, i: x.__setitem__(i, 9.0))
    for i in range(3):
        x = make()
        write(x, i)
        assert x.tolist() == [9 if j == i else j + 1 for j in range(3)]


def test_state_in_a_container_advances_if_it_feeds_the_result():
    state, log, array, counts, seen = {"t": 0}, [], np.zeros(1, np.float32), {"n": 0}, 0

    def by_item(x):
        state["t"] += 1
        return x * state["t"]

    def by_length(x):
        log.append("call")
        return x * len(log)

    def by_array(x):
        array[0] += 1
        return x * ht.asarray(array)

    def by_local(x):
        nonlocal seen
        seen = now = seen + 1
        return x * now

    def only_counts(x):
        counts["n"] += 1
        return x

    for f in map(ht.jit, (by_item, by_length, by_array, by_local)):
        assert [f(vector(1)).item() for _ in range(3)] == [1, 2, 3]
    counted = ht.jit(only_counts)
    assert [counted(vector(1)).item() for _ in range(3)] == [1, 1, 1]
    assert counts == {"n": 1}


def test_a_captured_iterator_advances():
    batches = iter([vector(1), vector(2), vector(3)])
    step = ht.jit(lambda: next(batches) * 2)
    assert [step().item() for _ in range(3)] == [2, 4, 6]


def test_a_class_may_hold_settings_state_or_a_counter():
    class Defaults:
        scale, position, traces = 1.0, 0, 0

    class Config(Defaults):
        pass

    @ht.jit
    def scaled(x):
        Defaults.traces += 1
        return x * Config.scale

    @ht.jit
    def shifted(x):
        Defaults.position += 1
        return x + Defaults.position

    results = [scaled(vector(1)).item(), scaled(vector(1)).item()]
    for owner, scale in ((Defaults, 2.0), (Config, 3.0)):
        owner.scale = scale
        results.append(scaled(vector(1)).item())
    assert (results, Defaults.traces) == ([1, 1, 2, 3], 3)
    assert [shifted(vector(0)).item() for _ in range(3)] == [1, 2, 3]


def test_each_call_returns_an_array_of_its_own():
    make = ht.jit(lambda: np.zeros(1))
    make()[0] = 1
    assert make()[0] == 0


def test_a_bad_index_on_the_host_spoils_no_weight():
    model, optimizer = nn.Embedding(3, 2), ht.optim.SGD(0.1)
    step = ht.jit(lambda tokens: optimizer.step(model, ht.grad(lambda m: m(tokens).sum())(model)))
    step(ht.asarray([[0, 2]]))
    before = model.weight.tolist()
    with pytest.raises(IndexError, match="index 7"):
        step(ht.asarray([[0, 7]]))
    assert model.weight.tolist() == before


def test_command_line_arguments_count_by_their_contents():
    scaled, arguments = ht.jit(lambda x, args: x * args.scale), argparse.Namespace(scale=2.0)
    assert scaled(vector(1), arguments).item() == 2
    arguments.scale = 3.0
    assert scaled(vector(1), arguments).item() == 3


def by_global(x):
    return x * SCALE


class Helper:
    def scaled(self, x):
        return x * SCALE

    @staticmethod
    def static(x):
        return x * SCALE


class Scaling(nn.Module):
    def __call__(self, x):
        return x * SCALE


class Inheriting(Scaling):
    def __call__(self, x):
        return super().__call__(x)


class AlreadyJitted(nn.Module):
    @ht.jit
    def __call__(self, x):
        return x * SCALE


def calling(function):
    return lambda x: function(x)


def through_an_instance(helper):
    return lambda x: helper.scaled(x)


def through_a_python_module(module):
    return lambda x: x * module.SCALE


@pytest.mark.parametrize(
    "route",
    [
        lambda: ht.grad(lambda x: by_global(x).sum()),
        lambda: calling(ht.grad(lambda x: by_global(x).sum())),
        lambda: through_an_instance(Helper()),
        lambda: lambda x: Helper.static(x),
        lambda: lambda x, f=by_global: f(x),
        lambda: through_a_python_module(sys.modules[__name__]),
        Inheriting,
        lambda: calling(AlreadyJitted()),
        lambda: calling(ht.jit(Scaling())),
    ],
)
def test_a_changed_global_is_noticed_however_it_is_reached(route, monkeypatch):
    f = ht.jit(route())
    assert f(vector(1)).tolist() == [2]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(vector(1)).tolist() == [3]


def test_an_installed_package_that_uses_tensors_is_followed_like_the_program(monkeypatch):
    package = types.ModuleType("installed")
    package.__file__, package.ht = "/lib/site-packages/installed.py", ht
    monkeypatch.setitem(sys.modules, "installed", package)
    cache = type("Cache", (), {"__module__": "installed"})()
    cache.length = 0

    @ht.jit
    def advance(cache, x):
        cache.length += 1
        return x * cache.length

    assert [advance(cache, vector(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_jitted_module_is_still_a_module():
    plain = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Dropout(0.5))
    model, x = ht.jit(plain).eval(), vector(1, 2)
    assert isinstance(model, nn.Sequential) and ht.jit(model) is model
    assert not plain.training and len(model) == 2
    model[0].weight = ht.ones((1, 2))
    grads = ht.grad(lambda m: m(x).sum())(model)
    ht.optim.SGD(0.5).step(model, grads)
    assert plain[0].weight.tolist() == [[0.5, 0]]
    assert node_of(model(x)).value is not None, "a replay is not lazy"
    layer = ht.jit(plain[0])
    layer.weight = ht.full((1, 2), 2.0)
    assert layer(x).item() == model(x).item() == 6
    assert model.summary(x) == plain.summary(x)


@pytest.mark.parametrize("moment", ["program", "assign"])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_waits_until_every_write_has_happened(moment, monkeypatch):
    first, second = vector(0, 0), vector(0, 0)

    @ht.jit
    def step():
        first[0] += 1
        second[1] += 1

    def interrupted(function):
        def call(*args):
            result = function(*args)
            signal.raise_signal(signal.SIGINT)
            return result

        return call

    step()
    with monkeypatch.context() as patch:
        if moment == "assign":
            patch.setattr(replay, "assign", interrupted(replay.assign))
        else:
            ((entry,),) = step._entries.values()
            patch.setattr(entry, "program", interrupted(entry.program))
        with pytest.raises(KeyboardInterrupt):
            step()
    step()
    assert (first.tolist(), second.tolist()) == ([3, 0], [0, 3])


def test_modules_that_differ_only_in_their_attributes_names_are_told_apart():
    class Pair(nn.Module):
        def __init__(self, **tensors):
            vars(self).update(tensors)

    difference = ht.jit(lambda pair: pair.left - pair.right)
    one, three = ht.asarray(1.0), ht.asarray(3.0)
    assert difference(Pair(left=one, right=three)).item() == -2
    assert difference(Pair(right=one, left=three)).item() == 2


@pytest.mark.parametrize("base", [nn.Module, object])
def test_a_class_attribute_is_followed_through_an_instance(base):
    class Scaler(base):
        scale = 1.0

        def __call__(self, x):
            return x * self.scale

    scaler = Scaler()
    scaled = ht.jit(lambda x: scaler(x))
    assert scaled(ht.ones(())).item() == 1
    Scaler.scale = 3.0
    assert scaled(ht.ones(())).item() == 3
    scaler.scale = 5.0
    assert scaled(ht.ones(())).item() == 5
