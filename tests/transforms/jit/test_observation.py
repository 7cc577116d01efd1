"""The parts of CPython that observation leans on, and its life beside other tools and threads."""

import bdb
import cProfile
import functools
import gc
import itertools
import pstats
import signal
import sys
import threading
import types
import weakref

import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.transforms.jit import calls
from hesper_typed.transforms.jit.attributes import ACCESSORS
from hesper_typed.transforms.jit.bytecode import Use, names_in
from hesper_typed.transforms.jit.kinds import is_mutable_class
from hesper_typed.transforms.jit.opaque import held_by, position_of, table_of
from hesper_typed.transforms.jit.tracer import is_tracing

pytestmark = pytest.mark.usefixtures("numpy_executor")

SCALE = 1.0


class Scaled:
    def __matmul__(self, x):
        return x * SCALE


def scaled(x):
    return Scaled() @ x


@pytest.fixture(params=["preferred", "fallback"])
def mechanism(request, monkeypatch):
    """Without a spare id for `sys.monitoring`, every Python does as 3.11 does."""
    if request.param == "fallback":
        monkeypatch.setattr(calls, "_SPARE_TOOLS", ())
    monkeypatch.setitem(globals(), "SCALE", 1.0)


def assert_observed():
    global SCALE
    f, x = ht.jit(scaled), ht.ones(())
    results = []
    for SCALE in (2.0, 2.0, 3.0):  # noqa: B007
        results.append(f(x).item())
    assert (results, f._trace_count) == ([2, 2, 3], 2)


@pytest.mark.usefixtures("mechanism")
@pytest.mark.parametrize("taken", [["trace"], ["profile"], ["trace", "profile"]], ids="+".join)
def test_other_hooks_hear_all_and_stay_installed(taken):
    heard = set()

    def hook(frame, event, argument):
        if frame.f_code is scaled.__code__:
            heard.add(event)
            return hook
        return None

    earlier = sys.gettrace(), sys.getprofile()
    try:
        for name in taken:
            getattr(sys, f"set{name}")(hook)
        assert_observed()
        assert all(getattr(sys, f"get{name}")() is hook for name in taken)
    finally:
        sys.settrace(earlier[0])
        sys.setprofile(earlier[1])
    assert heard == {"call", "return", *(["line"] if "trace" in taken else [])}


@pytest.mark.usefixtures("mechanism")
def test_cprofile_sees_the_traced_function():
    profile = cProfile.Profile()
    profile.runcall(assert_observed)
    assert pstats.Stats(profile).get_stats_profile().func_profiles["scaled"].ncalls == "2"


@pytest.mark.usefixtures("mechanism")
@pytest.mark.parametrize("is_profiled", [False, True])
def test_coverage_sees_the_traced_function(is_profiled):
    coverage = pytest.importorskip("coverage")
    measurement = coverage.Coverage(data_file=None, include=[__file__], config_file=False)
    measurement.start()
    try:
        cProfile.Profile().runcall(assert_observed) if is_profiled else assert_observed()
    finally:
        measurement.stop()
    assert scaled.__code__.co_firstlineno + 1 in measurement.get_data().lines(__file__)


@pytest.mark.usefixtures("mechanism")
def test_a_breakpoint_in_the_function_keeps_its_debugger_and_gives_no_stale_value():
    global SCALE
    stops, earlier = [], sys.gettrace()

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            stops.append(frame.f_code.co_name)
            self.set_continue()

    def f(x):
        if not stops:
            Debugger().set_trace()
        return scaled(x)

    jitted = ht.jit(functools.partial(f))
    try:
        first = jitted(ht.ones(())).item()
    finally:
        sys.settrace(earlier)
    SCALE = 2.0
    assert (first, jitted(ht.ones(())).item(), stops) == (1, 2, ["f"])


@pytest.mark.usefixtures("mechanism")
def test_a_call_from_a_debuggers_prompt_is_not_reused():
    global SCALE
    f, results, earlier = ht.jit(scaled), [], sys.gettrace()

    def prompt(frame, event, argument):
        sys.settrace(earlier)
        results.append(f(ht.ones(())).item())

    sys.settrace(prompt)
    (lambda: None)()
    SCALE = 2.0
    assert [*results, f(ht.ones(())).item()] == [1, 2]


@pytest.mark.usefixtures("mechanism")
def test_threads_that_trace_at_once_see_only_their_own_calls():
    class Box:
        pass

    meeting = threading.Lock(), threading.Lock()
    boxes, results = [Box(), Box()], {}

    def run(i):
        box, mine, other = boxes[i], meeting[i], meeting[1 - i]

        @ht.jit
        def f(x):
            mine.release()
            other.acquire(timeout=60)  # Both are tracing now.
            return x * box.scale

        box.scale = i + 2.0
        results[i] = f, f(ht.ones(())).item()

    for lock in meeting:
        lock.acquire()
    threads = [threading.Thread(target=run, args=(i,)) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    boxes[1].scale = 9.0
    f, first = results[0]
    assert (first, results[1][1], f(ht.ones(())).item(), f._trace_count) == (2, 3, 2, 1)
    assert vars(Box).keys().isdisjoint(ACCESSORS)


@pytest.mark.usefixtures("mechanism")
@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_a_trace_leaves_no_hook_behind(error):
    class Config:
        def __setattr__(self, name, value):
            super().__setattr__(name, value)

    config, module = Config(), types.ModuleType("settings")
    config.scale = module.scale = 1.0
    before = dict(vars(Config)), sys.gettrace(), sys.getprofile()

    def f(x):
        config.scale = module.scale = config.scale + module.scale
        if error:
            raise error
        return x

    if error:
        with pytest.raises(error):
            ht.jit(f)(ht.ones(()))
    else:
        ht.jit(f)(ht.ones(()))
    assert config.scale == module.scale == (1 if error else 2)
    assert (dict(vars(Config)), sys.gettrace(), sys.getprofile()) == before
    assert type(module) is types.ModuleType
    assert vars(nn.Module).keys().isdisjoint(ACCESSORS)
    if sys.version_info >= (3, 12):
        assert "hesper_typed.jit" not in map(sys.monitoring.get_tool, range(6))


@pytest.mark.usefixtures("mechanism")
def test_code_that_an_operation_calls_is_observed():
    global SCALE

    class Index:
        def __index__(self):
            return int(SCALE)

    f = ht.jit(lambda x: x[Index() :])
    first = f(ht.arange(3)).tolist()
    SCALE = 2.0
    assert (first, f(ht.arange(3)).tolist()) == ([1, 2], [2])


@pytest.mark.usefixtures("no_collector")
def test_a_trace_frees_its_arguments_without_the_collector():
    layer, x = nn.Linear(2, 2), ht.ones((2,))
    apply = ht.jit(lambda module, x: module(x))
    references = [weakref.ref(each) for each in (layer, layer.weight, x, apply(layer, x))]
    del layer, x
    assert [reference() for reference in references] == [None] * 4


def test_ordinary_code_needs_no_search_of_the_heap(monkeypatch):
    class Model(nn.Module):
        def __init__(self, width: int):
            self.layer = nn.Linear(width, width)

        def __call__(self, x: ht.Tensor) -> ht.Tensor:
            return scaled(self.layer(x)).sum()

    searches = []
    monkeypatch.setattr(gc, "get_referrers", lambda code: searches.append(code) or [])
    model, optimizer = Model(2), ht.optim.Adam(0.1)
    ht.jit(lambda x: optimizer.step(model, ht.grad(lambda m: m(x))(model)))(ht.ones((2,)))
    assert searches == []


def test_a_closure_from_out_of_sight_is_found_on_the_heap(monkeypatch):
    scale = 1.0
    monkeypatch.setattr(sys, "displayhook", lambda x: x * scale)
    f = ht.jit(functools.partial(eval, "__import__('sys').displayhook(1.0)", {}))
    first, scale = f(), 2.0
    assert (first, f()) == (1, 2)


@pytest.mark.parametrize(
    ("statement", "use"),
    [
        ("v += 1", Use.COUNT),
        ("v = v - 1.5", Use.COUNT),
        ("v.append(a if b else c)", Use.APPEND),
        ("v.update(a)", Use.UPDATE),
        ("v[a] += 1", Use.COUNT_ITEM),
        ("v[f(a.b, c[0]), f'{b}'] += 1", Use.COUNT_ITEM),
        ("v = 1", Use.READ),
        ("del v", Use.READ),
        ("v *= 2", Use.READ),
        ("v += a", Use.READ),
        ("a = v + 1", Use.READ),
        ("v = a = v + 1", Use.READ),
        ("return (v := v + 1)", Use.READ),
        ("v = (a if b else v) + 1", None),
        ("return v <= a < b", Use.READ),
        ("v[a] = 1", Use.READ),
        ("a[v] += 1", Use.READ),
        ("v[a][b] += 1", Use.READ),
        ("v.a[b] += 1", Use.READ),
        ("v(a)[b] += 1", Use.READ),
        ("f(v, a)[b] += 1", Use.READ),
        ("(a := v)[b] += 1", Use.READ),
        ("v[len(v)] += 1", Use.READ),
        ("v.pop()", Use.READ),
        ("v += 1; return lambda: v", Use.READ),
    ],
)
@pytest.mark.parametrize("padding", [0, 300], ids=["short", "long"])
def test_only_what_lets_no_value_out_is_bookkeeping(statement, use, padding):
    filler = "; ".join(f"g{i}.a{i}({i}.5)" for i in range(padding)) or "pass"
    source = f"def outer(v):\n def f(a, b, c):\n  nonlocal v\n  {filler}\n  {statement}\n return f"
    exec(source, namespace := {})
    found = names_in(namespace["outer"](0).__code__).cells["v"]
    assert found == use if use not in (None, Use.READ) else Use.READ in found


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter([1, 1, 1]),
        lambda: iter((1, 1, 1)),
        lambda: iter("aaa"),
        lambda: iter({1: 1, 2: 1, 3: 1}.values()),
        lambda: reversed(range(3)),
        lambda: enumerate(itertools.repeat(1)),
        lambda: itertools.count(),
        lambda: itertools.repeat(1, 3),
        lambda: itertools.islice(itertools.repeat(1), 3),
    ],
)
def test_an_iterators_position_changes_when_it_advances_and_only_then(make):
    iterator = make()
    for _ in range(3):
        before = position_of(iterator)
        holders = [iterator] * 3
        gc.collect(0)
        assert position_of(holders[0]) == before
        next(iterator)
        assert position_of(iterator) != before


@pytest.mark.parametrize("size", [None, 2])
def test_an_lru_cache_shows_its_keys_and_results(size):
    cached, key = functools.lru_cache(size)(lambda key: {}), object()
    result = cached(key)
    assert list(table_of(cached)) == [(key,)]
    assert any(each is result for each in held_by(cached))
    cached.cache_clear()
    assert table_of(cached) == {}


def test_only_classes_written_in_python_are_mutable():
    assert is_mutable_class(Scaled)
    assert not any(map(is_mutable_class, (int, types.SimpleNamespace, functools.partial)))


@pytest.mark.usefixtures("ctrl_c")
def test_a_ctrl_c_in_a_finaliser_during_a_trace_is_raised():
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def f(x):
        Interrupted()
        return x + 1

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        ht.jit(f)(ht.ones(()))
    assert sys.unraisablehook is hook


@pytest.mark.usefixtures("ctrl_c")
def test_a_handler_of_ctrl_c_finds_the_trace_gone():
    """While the traceback lives, no abandoned context manager is finalised."""
    x = ht.ones(())

    def profile(frame, event, _):
        is_edge = frame.f_code.co_name in ("__enter__", "__exit__", "close")
        if is_edge and event in ("call", "return") and is_tracing() and next(edges) == chosen:
            signal.raise_signal(signal.SIGINT)

    tracer = sys.gettrace()
    for chosen in itertools.count():  # noqa: B007
        edges = itertools.count()
        try:
            sys.setprofile(profile)
            ht.jit(scaled)(x)
            break
        except KeyboardInterrupt:
            assert (sys.gettrace(), is_tracing(), (x * 2).item()) == (tracer, False, 2)
            assert "__getattribute__" not in vars(nn.Module)
        finally:
            sys.setprofile(None)
    assert chosen > 10
