"""Programs whose Python state changes. Each takes `jit` and must give what it gives without."""

import argparse
import array
import contextlib
import contextvars
import copy
import csv
import ctypes
import dataclasses
import enum
import functools
import gzip
import importlib
import io
import itertools
import operator
import os
import queue
import random
import sys
import threading
import types
import weakref
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import Tensor, nn

pytestmark = pytest.mark.usefixtures("numpy_executor")

SCALE = 1.0
FLAG = False


def one():
    return ht.ones(())


def collected(cases):
    def add(case):
        cases.append(pytest.param(case, id=case.__name__))
        return case

    return add


def with_scale(value):
    global SCALE
    SCALE = value


def set_in(holder, name="scale"):
    return functools.partial(setattr, holder, name)


def python_module(name, source):
    module = types.ModuleType(name)
    exec(source, vars(module))
    return module


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


# Each of these gives a function of one tensor, and a way to set the number that it multiplies by.
SETTINGS = []
setting = collected(SETTINGS)


@setting
def class_on_self():
    class Config:
        scale = 1.0

    class Model(nn.Module):
        def __init__(self):
            self.config = Config

        def __call__(self, x):
            return x * self.config.scale

    return Model(), set_in(Config)


@setting
def python_module_on_self():
    holder = Box(settings=python_module("settings", "scale = 1.0"))
    return lambda x: x * holder.settings.scale, set_in(holder.settings)


@setting
def python_module_by_computed_name():
    settings = python_module("settings", "scale = 1.0")
    return lambda x: x * getattr(settings, "SCALE".lower()), set_in(settings)


@setting
def function_of_a_python_module():
    settings = python_module("settings", "scale = 1.0\ndef get(): return scale")
    return lambda x: x * settings.get(), set_in(settings)


@setting
def import_in_the_function():
    def f(x):
        from jit_test_settings import scale

        return x * scale

    return f, set_in(sys.modules["jit_test_settings"])


@setting
def import_by_name():
    name = "jit_test_settings"
    return lambda x: x * importlib.import_module(name).scale, set_in(sys.modules[name])


@setting
def python_module_in_the_table_of_all():
    name = "jit_test_settings"
    return lambda x: x * sys.modules[name].scale, set_in(sys.modules[name])


@setting
def nested_class():
    class Config:
        class Optimizer:
            scale = 1.0

    return lambda x: x * Config.Optimizer.scale, set_in(Config.Optimizer)


@setting
def class_by_computed_name():
    config = type("Config", (), {"scale": 1.0})
    return lambda x: x * getattr(config, "SCALE".lower()), set_in(config)


@setting
def class_by_attrgetter():
    config, get = type("Config", (), {"scale": 1.0}), operator.attrgetter("scale")
    return lambda x: x * get(config), set_in(config)


@setting
def class_variable_that_appears():
    config = type("Config", (), {})

    def f(x):
        with contextlib.suppress(AttributeError):
            return x * config.scale
        return x

    return f, set_in(config)


@setting
def class_variable_through_super():
    class Base:
        scale = 1.0

    class Child(Base):
        scale = 0.0

        def __call__(self, x):
            return x * super().scale

    return Child(), set_in(Base)


@setting
def variable_of_a_metaclass():
    meta = type("Meta", (type,), {"scale": 1.0})
    config = meta("Config", (), {})
    return lambda x: x * config.scale, set_in(meta)


@setting
def module_made_in_the_call():
    class Loss(nn.Module):
        def __call__(self, x):
            return x * SCALE

    return lambda x: Loss()(x), with_scale


@setting
def operator_method():
    class Operator:
        def __matmul__(self, x):
            return x * SCALE

    op = Operator()
    return lambda x: op @ x, with_scale


@setting
def named_tuple_method():
    class Batch(NamedTuple):
        x: Tensor

        def scaled(self):
            return self.x * SCALE

    return lambda x: Batch(x).scaled(), with_scale


@setting
def post_init():
    @dataclasses.dataclass
    class Scaled:
        x: Tensor

        def __post_init__(self):
            self.x = self.x * SCALE

    return lambda x: Scaled(x).x, with_scale


@setting
def enum_method():
    class Mode(enum.Enum):
        FAST = 1

        def scale(self):
            return SCALE

    mode = Mode.FAST
    return lambda x: x * mode.scale(), with_scale


@setting
def attribute_of_an_enum_member():
    mode = enum.Enum("Mode", "FAST", module=__name__)
    mode.FAST.scale = 1.0
    return lambda x: x * mode(1).scale, set_in(mode.FAST)


@setting
def attribute_through_jit():
    class Scaler:
        def __call__(self, x):
            return x

    scaler = Scaler()
    scaler.scale, jitted = 1.0, ht.jit(scaler)
    return lambda x: x * jitted.scale, set_in(scaler)


@setting
def object_that_resists_inspection():
    class Secretive:
        @property
        def __dict__(self):
            raise RuntimeError("no")

    config = Secretive()
    config.scale = 1.0
    return lambda x: x * config.scale, set_in(config)


@setting
def context_manager():
    @contextlib.contextmanager
    def scaling():
        yield SCALE

    def f(x):
        with scaling() as scale:
            return x * scale

    return f, with_scale


@setting
def callback_from_c():
    return lambda x: x * functools.reduce(lambda a, b: a * SCALE, [1, 1]), with_scale


@setting
def callback_from_numpy():
    scaled = np.vectorize(lambda n: n * SCALE)
    return lambda x: x * float(scaled(1.0)), with_scale


@setting
def factory_of_a_defaultdict():
    box = Box(scale=1.0)
    table = defaultdict(lambda: box.scale)
    return lambda x: x * table.default_factory(), set_in(box)


@setting
def replaced_factory_of_a_defaultdict():
    table = defaultdict(lambda: 1.0)
    put = set_in(table, "default_factory")
    return lambda x: x * table.default_factory(), lambda value: put(lambda: value)


@setting
def single_dispatch():
    @functools.singledispatch
    def scale(value):
        return 1.0

    return lambda x: x * scale(0), lambda value: scale.register(int, lambda _: value)


@setting
def gradient_rule():
    same = ht.custom_gradient(lambda gradient, result, x: gradient * SCALE)(lambda x: x + 0)
    return ht.grad(same), with_scale


@setting
def evaluated_text():
    return lambda x: x * eval("SCALE"), with_scale


@setting
def global_by_computed_name():
    module = python_module("program", "scale = 1.0\ndef f(x): return x * globals()['sc' + 'ale']")
    return module.f, set_in(module)


@setting
def global_that_shadows_a_builtin():
    module = python_module("program", "def f(x): return x * abs(1.0)")
    return module.f, lambda value: setattr(module, "abs", lambda _: value)


@setting
def function_attribute():
    def helper(x):
        return x * helper.scale

    helper.scale = 1.0
    return lambda x: helper(x), set_in(helper)


@setting
def attribute_of_a_jitted_function():
    helper = ht.jit(lambda x: x * helper.scale)
    helper.scale = 1.0
    return lambda x: helper(x), set_in(helper)


@setting
def default_argument():
    def f(x, scale=1.0):
        return x * scale

    return f, lambda value: setattr(f, "__defaults__", (value,))


@setting
def keyword_default():
    def f(x, *, scale=1.0):
        return x * scale

    return f, lambda value: f.__kwdefaults__.update(scale=value)


@setting
def reloaded_code():
    f = eval("lambda x: x * 1.0")
    return f, lambda value: setattr(f, "__code__", eval(f"lambda x: x * {value}").__code__)


@setting
def replaced_method():
    class Scaler:
        def scale(self):
            return 1.0

    scaler = Scaler()
    return lambda x: x * scaler.scale(), lambda value: setattr(Scaler, "scale", lambda _: value)


@setting
def replaced_call():
    class Scaler(nn.Identity):
        pass

    scaler = Scaler()
    return lambda x: scaler(x), lambda value: setattr(Scaler, "__call__", lambda _, x: x * value)


@setting
def method_shadowed_on_the_instance():
    class Scaler:
        def scale(self):
            return 1.0

    scaler = Scaler()
    return lambda x: x * scaler.scale(), lambda value: setattr(scaler, "scale", lambda: value)


@setting
def slot():
    class Config:
        __slots__ = ("scale",)

    config = Config()
    config.scale = 1.0
    return lambda x: x * config.scale, set_in(config)


@setting
def property_over_a_closure():
    scales = [1.0]

    class Config:
        scale = property(lambda self: scales[-1])

    config = Config()
    return lambda x: x * config.scale, scales.append


@setting
def descriptor():
    class Setting:
        value = 1.0

        def __get__(self, instance, owner):
            return self.value

    found = Setting()
    config = type("Config", (), {"scale": found})()
    return lambda x: x * config.scale, set_in(found, "value")


@setting
def own_getattribute():
    class Config:
        def __getattribute__(self, name):
            return object.__getattribute__(self, "_scale" if name == "scale" else name)

    config = Config()
    config._scale = 1.0
    return lambda x: x * config.scale, set_in(config, "_scale")


@setting
def dict_with_attribute_access():
    class Config(dict):
        __getattr__, __setattr__ = dict.get, dict.__setitem__

    config = Config(scale=1.0)
    return lambda x: x * config.scale, set_in(config)


@setting
def attribute_of_a_list():
    layers = type("Layers", (list,), {})()
    layers.scale = 1.0
    return lambda x: x * layers.scale, set_in(layers)


@setting
def attribute_of_a_string():
    name = type("Name", (str,), {})("a")
    name.scale = 1.0
    return lambda x: x * name.scale, set_in(name)


@setting
def object_with_its_own_new():
    class Singleton:
        def __new__(cls):
            return vars(cls).get("it") or super().__new__(cls)

    Singleton.it = Singleton()
    Singleton.it.scale = 1.0
    return lambda x: x * Singleton().scale, set_in(Singleton.it)


@setting
def format_string():
    box = Box(scale=1.0)
    return lambda x: x * float("{0.scale}".format(box)), set_in(box)  # noqa: UP030, UP032


@setting
def format_string_on_a_class():
    config = type("Config", (), {"scale": 1.0})
    return lambda x: x * float("{0.scale}".format(config)), set_in(config)  # noqa: UP030, UP032


@setting
def array_of_objects():
    boxes = np.array([Box(scale=1.0)])
    return lambda x: x * boxes[0].scale, set_in(boxes[0])


@setting
def copy_of_an_object():
    box = Box(inner=Box(scale=1.0))
    return lambda x: x * copy.deepcopy(box).inner.scale, set_in(box.inner)


@setting
def dataclass_as_a_dict():
    config = dataclasses.make_dataclass("Config", ["scale"])(1.0)
    return lambda x: x * sum(dataclasses.asdict(config).values()), set_in(config)


@setting
def command_line():
    arguments = argparse.Namespace(scale=1.0)
    return lambda x: x * vars(arguments)["scale"], set_in(arguments)


@setting
def thread_local():
    local = threading.local()
    local.scale = 1.0
    return lambda x: x * local.scale, set_in(local)


@setting
def context_variable():
    scale = contextvars.ContextVar("scale", default=1.0)
    return lambda x: x * scale.get(), scale.set


@setting
def environment():
    put = lambda value: os.environ.update(JIT_TEST_SCALE=str(value))  # noqa: E731
    return lambda x: x * float(os.getenv("JIT_TEST_SCALE", "1")), put


@setting
def weak_proxy():
    box = Box(scale=1.0)
    proxy = weakref.proxy(box)
    return lambda x: x * proxy.scale, set_in(box)


@setting
def keywords_of_a_partial():
    f = functools.partial(lambda x, scale: x * scale, scale=1.0)
    return f, lambda value: f.keywords.update(scale=value)


@setting
def bound_method_of_a_dict():
    table = {"scale": 1.0}
    get = table.get
    return lambda x: x * get("scale"), lambda value: table.update(scale=value)


@setting
def array_of_the_standard_library():
    numbers = array.array("d", [1.0])
    return lambda x: x * numbers[0], functools.partial(numbers.__setitem__, 0)


@setting
def cached_settings():
    settings = functools.cache(lambda: Box(scale=1.0))
    return lambda x: x * settings().scale, lambda value: setattr(settings(), "scale", value)


@setting
def cleared_cache():
    scale = functools.lru_cache(8)(lambda: SCALE)
    scale()
    return lambda x: x * scale(), lambda value: (with_scale(value), scale.cache_clear())


@setting
def cached_tensor():
    scale = functools.cache(lambda: ht.asarray(1.0))
    return lambda x: x * scale(), lambda value: scale().__setitem__(..., value)


@setting
def another_thread():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return x * pool.submit(lambda: SCALE).result()

    return f, with_scale


def mapping_setting(wrap):
    def case():
        table = {"scale": 1.0}
        mapping = wrap(table)
        target = table if isinstance(mapping, types.MappingProxyType | ChainMap) else mapping
        return lambda x: x * mapping["scale"], lambda value: target.update(scale=value)

    return pytest.param(case, id=wrap.__name__)


SETTINGS += map(mapping_setting, (ChainMap, UserDict, OrderedDict, types.MappingProxyType))


def attribute_of(holder):
    holder.scale = 1.0
    return lambda x: x * holder.scale, set_in(holder)


@setting
def attribute_of_a_partial():
    return attribute_of(functools.partial(abs, 1))


@setting
def attribute_that_a_partial_gains():
    holder = functools.partial(abs, 1)
    return lambda x: x * getattr(holder, "scale", 1.0), set_in(holder)


@setting
def attribute_of_an_array():
    return attribute_of(np.ones(2).view(type("Tagged", (np.ndarray,), {})))


@setting
def attribute_of_an_ordered_dict():
    return attribute_of(OrderedDict(a=1))


@setting
def attribute_of_an_exception():
    return attribute_of(ValueError())


@setting
def mask_of_an_array():
    values = np.ma.array(np.ones(7), mask=np.arange(7) >= 1, fill_value=1)
    return lambda x: x * float(values.sum()), lambda n: np.copyto(values.mask, np.arange(7) >= n)


@setting
def operator_that_a_class_gains():
    kind = type("Config", (), {})
    config = kind()

    def put(value):
        kind.__getattr__ = lambda self, name: value

    return lambda x: x * getattr(config, "scale", 1.0), put


def dunder_of(holder):
    holder.__scale__ = 1.0
    return lambda x: x * holder.__scale__, set_in(holder, "__scale__")


@setting
def dunder_of_a_class():
    return dunder_of(type("Config", (), {}))


@setting
def dunder_of_a_function():
    return dunder_of(lambda: None)


@setting
def dunder_of_a_python_module():
    return dunder_of(python_module("settings", ""))


@setting
def globals_of_a_function():
    settings = python_module("settings", "scale = 1.0\ndef get(): pass")
    get = settings.get
    return lambda x: x * get.__globals__["scale"], set_in(settings)


@setting
def globals_of_a_frame():
    return lambda x: x * sys._getframe().f_globals.get("SCALE"), with_scale


@setting
def equal_decimals():
    box = Box(unit=Decimal(1))

    def put(digits):
        box.unit = Decimal("1." + "0" * (int(digits) - 1))

    return lambda x: x * len(box.unit.as_tuple().digits), put


@setting
def equal_ranges():
    box = Box(span=range(1, 0))
    return lambda x: x * box.span.start, lambda start: set_in(box, "span")(range(int(start), 0))


@pytest.mark.parametrize("case", SETTINGS)
def test_a_changed_setting_is_noticed(case, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    monkeypatch.setenv("JIT_TEST_SCALE", "1")
    monkeypatch.setitem(sys.modules, "jit_test_settings", python_module("settings", "scale = 1.0"))
    function, put = case()
    jitted = ht.jit(function)
    results = [jitted(one()).item(), jitted(one()).item()]
    for value in (5.0, 7.0):
        put(value)
        results.append(jitted(one()).item())
    assert results == [1, 1, 5, 7]


def test_an_installed_package_is_observed_like_the_program(tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "jit_test_package"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "settings.py").write_text("SCALE = 1.0\n")
    (package / "model.py").write_text(
        "def f(x):\n    from . import settings\n    return x * settings.SCALE\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    try:
        f = ht.jit(importlib.import_module("jit_test_package.model").f)
        assert f(one()).item() == 1
        sys.modules["jit_test_package.settings"].SCALE = 5.0
        assert f(one()).item() == 5
    finally:
        for name in ("", ".model", ".settings"):
            sys.modules.pop(f"jit_test_package{name}", None)


# Each of these takes `jit`, runs, and returns what it saw.
PROGRAMS = []
program = collected(PROGRAMS)


def calls(f, count=4):
    return [f(one()).item() for _ in range(count)]


@program
def assignments_that_the_caller_resets(jit):
    dirty, box, table, config = True, Box(dirty=True), {"dirty": True}, type("Config", (), {})

    @jit
    def step(x):
        global FLAG
        nonlocal dirty
        dirty = FLAG = box.dirty = table["dirty"] = config.dirty = step.dirty = True
        return x

    seen = []
    for _ in range(3):
        step(one())
        seen.append((dirty, FLAG, box.dirty, table["dirty"], config.dirty, step.dirty))
        dirty = globals()["FLAG"] = box.dirty = table["dirty"] = config.dirty = step.dirty = False
    return seen


@program
def assignment_round_the_hooks(jit):
    state = dataclasses.make_dataclass("State", ["last"], frozen=True)(None)
    step = jit(lambda x: object.__setattr__(state, "last", x + 1))
    return [step(ht.asarray(float(i))) or state.last.item() for i in range(4)]


@program
def counter_in_a_chained_comparison(jit):
    t, warm, total = 0, 2, 10

    @jit
    def f(x):
        nonlocal t
        t += 1
        return x * 0 if t <= warm < total else x

    return calls(f)


@program
def counter_read_by_another_function(jit):
    t = 0

    def tick():
        nonlocal t
        t += 1

    return calls(jit(lambda x: tick() or x * (lambda: t)()))


@program
def counter_read_in_a_branch_not_yet_taken(jit):
    t = 0

    def so_far():
        return (lambda: t)()

    def report(x):
        return x * so_far()

    @jit
    def f(x, is_last):
        nonlocal t
        t += 1
        return report(x) if is_last else x

    return [f(one(), i == 3).item() for i in range(4)]


def counting_and_reading(jit):
    t = 0

    @jit
    def count(x):
        nonlocal t
        t += 1
        return x

    return count, jit(lambda x: x * t)


@program
def counter_read_by_another_jitted_function(jit):
    seen = []
    for order in (1, -1):
        first, second = counting_and_reading(jit)[::order]
        seen += [f(one()).item() for f in (first, second) * 3]
    return seen


@program
def counter_on_a_class_or_a_python_module_read_by_another_function(jit):
    def run(state):
        def count(x):
            state.step += 1
            return x

        state.step = 0
        functions = jit(count), jit(lambda x: x * state.step)
        return [f(one()).item() for f in functions * 3]

    return run(type("State", (), {})), run(types.ModuleType("state"))


@program
def attributes_of_a_class_by_literal_and_computed_names(jit):
    class Config:
        a = ab = 1.0

    suffix, get = "b", operator.methodcaller("scale")
    functions = [
        jit(lambda x: x * getattr(Config, "a", 0)),
        jit(lambda x: x * getattr(Config, "late", 0)),
        jit(lambda x: x * getattr(Config, "a" + suffix)),
        jit(lambda x: x * getattr(Config, "a", 0) * getattr(Config, f"a{suffix}")),
        jit(lambda x: x * getattr(Config, "__dict__", 0)["ab"]),
        jit(lambda x: x * get(Config)),
    ]
    seen, Config.scale = [], lambda: 1
    for name, value in [("a", 2), ("ab", 3), ("late", 4), ("scale", lambda: 5), ("a", 6)]:
        seen += [f(one()).item() for f in functions]
        setattr(Config, name, value)
    return seen


@program
def python_random_numbers(jit):
    own = random.Random(1)
    random.seed(2)
    draws = own.random, lambda: own.gauss(0, 1), lambda: random.choice(range(99))
    functions = [jit(lambda x, draw=draw: x * draw()) for draw in draws]
    return [f(one()).item() for f in functions * 3]


@program
def rows_and_compressed_bytes(jit):
    rows = csv.reader(map(str, range(9)))
    with gzip.open(io.BytesIO(gzip.compress(bytes(range(9))))) as packed:
        functions = jit(lambda x: x * int(next(rows)[0])), jit(lambda x: x * packed.read(1)[0])
        return [f(one()).item() for f in functions * 3]


@program
def numbers_in_c_memory(jit):
    shared, table = ctypes.c_double(1), np.ones(2, [("rate", "f")])
    record = table[0]
    f = jit(lambda x: x * shared.value + float(record["rate"]))
    seen = [f(one()).item()]
    shared.value = 5
    seen.append(f(one()).item())
    table["rate"] = 3
    return [*seen, f(one()).item()]


@program
def work_in_a_thread_pool(jit):
    with ThreadPool(1) as pool:
        f = jit(lambda x: x * pool.map(lambda _: scale, [0])[0])
        seen = []
        for scale in (1, 2, 3):  # noqa: B007
            seen.append(f(one()).item())
        return seen


@program
def windows_of_different_lengths(jit):
    @jit
    def smooth(window, x):
        window.append(x)
        return sum(window)

    windows = deque(maxlen=2), deque(maxlen=3)
    return [smooth(window, one()).item() for window in windows * 4]


@program
def one_batch_over_and_over(jit):
    def run(repeated):
        batch = {"x": one()}
        batches = repeated(batch)
        f, seen = jit(lambda: next(batches)["x"] * 2), []
        for _ in range(5):
            seen.append(f().item())
            batch["x"] = batch["x"] + 1
        return seen

    return run(itertools.repeat), run(lambda batch: itertools.cycle([batch]))


def logging_and_reading(jit):
    log = []
    box = Box(history=log)

    @jit
    def write(x):
        log.append("step")
        return x

    by_argument = jit(lambda x, history: x * len(history))
    return write, [jit(lambda x: x * len(box.history)), lambda x: by_argument(x, log)]


@program
def log_read_through_an_alias_or_an_argument(jit):
    seen = []
    for route, order in itertools.product((0, 1), (1, -1)):
        write, readers = logging_and_reading(jit)
        seen += [f(one()).item() for f in (write, readers[route])[::order] * 3]
        seen += calls(write) + calls(readers[route])
    return seen


@pytest.mark.parametrize("route", [0, 1], ids=["alias", "argument"])
def test_reading_a_log_that_replays_have_skipped_is_an_error(route):
    write, readers = logging_and_reading(ht.jit)
    calls(write)
    with pytest.raises(ht.TracingError, match="reads `log`, which is out of date"):
        readers[route](one())


@program
def attributes_written_on_objects_in_c(jit):
    tagged = type("Tagged", (np.ndarray,), {})
    holders = functools.partial(abs, 1), np.ones(2).view(tagged), OrderedDict(), ValueError()

    @jit
    def mark(x, holder):
        holder.last = x * 2

    @jit
    def make():
        made = np.ones(2).view(tagged), OrderedDict(a=1)
        made[0].tag = made[1].tag = 3
        return made

    seen = []
    for holder, i in itertools.product(holders, range(4)):
        mark(one() * i, holder)
        seen.append(holder.last.item())
    return seen, [each.tag for _ in range(3) for each in make()]


@program
def bound_methods_that_are_stored_and_returned(jit):
    class Holder(Box):
        def get(self):
            return self.value

    @jit
    def bind(holder):
        holder.getter = holder.get
        made = Holder(value=holder.value * 2)
        made.getters = (made.get,)
        return made.get

    holders = [Holder(value=one() * i) for i in range(4)]
    getters = list(map(bind, holders))
    return (
        [(each.getter.__self__ is each, each.getter().item()) for each in holders],
        [(get().item(), get.__self__.getters[0]().item()) for get in getters],
    )


@program
def tuple_in_a_cycle_with_a_bound_method(jit):
    class Holder(Box):
        def get(self):
            return self.value

    @jit
    def make(x):
        made = Holder(value=x * 2)
        get = made.get
        made.getters = (get,)
        return get

    getters = [make(one() * i) for i in range(3)]
    return [(get().item(), get.__self__.getters[0] is get) for get in getters]


def test_reading_a_counter_that_replays_have_skipped_is_an_error():
    count, read = counting_and_reading(ht.jit)
    calls(count)
    with pytest.raises(ht.TracingError, match="reads `t`, which is out of date"):
        read(one())


@program
def class_that_is_reassigned(jit):
    class Warm:
        scale = 2.0

    class Cold:
        scale = 1.0

    state = Cold()

    @jit
    def f(x):
        scale, state.__class__ = state.scale, Warm
        return x * scale

    first = calls(f)
    state.__class__ = Cold
    return first, calls(f)


@program
def counter_on_the_class(jit):
    class Model(nn.Module):
        count = 0

        def __call__(self, x):
            type(self).count += 1
            return x * self.count

    return calls(jit(Model()))


@program
def counter_on_an_instance(jit):
    box = Box(count=0)

    @jit
    def f(x):
        box.count += 1
        return x

    return calls(f), box.count


@program
def total_of_sizes(jit):
    total = 0

    @jit
    def f(x):
        nonlocal total
        total += x.size
        return x

    return calls(f), total


@program
def log_read_under_another_name(jit):
    log = []
    box = Box(log=log)
    return calls(jit(lambda x: log.append("call") or x * len(box.log)))


@program
def log_of_tensors(jit):
    log = []
    f = jit(lambda x: log.append(x * 2))
    for i in range(3):
        f(ht.asarray(float(i)))
    return [each.item() for each in log]


@program
def counts_of_tensors(jit):
    counts = {"a": ht.zeros(())}

    @jit
    def f(x):
        counts["a"] += 1
        return x

    return calls(f), counts["a"].item()


@program
def first_call_by_a_set(jit):
    seen = set()

    @jit
    def f(x):
        if "init" not in seen:
            seen.add("init")
            return x * 0
        return x

    first = calls(f)
    seen.clear()
    return first, calls(f)


@program
def mutable_default(jit):
    def f(x, history=[]):  # noqa: B006
        history.append(0)
        return x * len(history)

    return calls(jit(f))


@program
def rotated_deque(jit):
    scales = deque([1.0, 2.0, 3.0])
    return calls(jit(lambda x: scales.rotate() or x * scales[0]), 7)


@program
def queues_of_batches(jit):
    seen = []
    for batches in (queue.Queue(), queue.SimpleQueue()):
        for i in range(4):
            batches.put(ht.asarray(float(i)))
        seen += calls(jit(lambda x, batches=batches: x * batches.get()))
    return seen


@program
def log_of_functions_that_hold_tensors(jit):
    log = []
    f = jit(lambda x: log.append(lambda doubled=x * 2: doubled))
    for i in range(3):
        f(ht.asarray(float(i)))
    return [each().item() for each in log]


@program
def returned_view_of_an_array(jit):
    numbers = np.zeros(2)
    first = jit(lambda: numbers[:1])
    for _ in range(3):
        first()[0] += 1
    return numbers.tolist()


@program
def counts_that_are_read(jit):
    counts = Counter()
    return calls(jit(lambda x: counts.update("a") or x * counts["a"]))


def momentum_in(table, key):
    def case(jit):
        a, b = ht.zeros(()), ht.zeros(())
        momentum = table()

        @jit
        def update(p, g):
            momentum[key(p)] = 0.9 * momentum.get(key(p), 0.0) + g
            p -= momentum[key(p)]

        for _ in range(4):
            update(a, one())
            update(b, -2 * one())
        return round(a.item(), 3), round(b.item(), 3)

    return case


PROGRAMS += [
    pytest.param(momentum_in(dict, lambda p: p), id="keyed_by_tensor"),
    pytest.param(momentum_in(dict, lambda p: (p, "m")), id="keyed_by_tuple"),
    pytest.param(momentum_in(dict, id), id="keyed_by_id"),
    pytest.param(momentum_in(dict, hash), id="keyed_by_hash"),
    pytest.param(momentum_in(dict, lambda p: f"m{id(p)}"), id="keyed_by_text_of_id"),
]


def lookup_by(make):
    def case(jit):
        a, b, c = nn.Identity(), nn.Identity(), nn.Identity()
        weight = make(a, b)
        f = jit(lambda m, x: x * weight(m))
        return [f(m, one()).item() for m in (c, a, b, a, c, b)]

    return case


def by_dict(a, b, kind=dict):
    table = kind({a: 2.0, b: 3.0})
    return lambda m: table.get(m, 1.0)


def by_cache(a, b):
    scales = iter([2.0, 3.0, 4.0])
    cached = functools.cache(lambda m: next(scales))
    cached(a), cached(b)
    return cached


PROGRAMS += [
    pytest.param(lookup_by(make), id=f"lookup_by_{name}")
    for name, make in {
        "dict": by_dict,
        "weak_dict": functools.partial(by_dict, kind=weakref.WeakKeyDictionary),
        "set": lambda a, b: lambda m, chosen={a}: 1.0 + (m in chosen),
        "frozenset": lambda a, b: lambda m, chosen=frozenset({a}): 1.0 + (m in chosen),
        "identity": lambda a, b: lambda m: 1.0 + (m is b),
        "id": lambda a, b: lambda m, chosen={id(a)}: 1.0 + (id(m) in chosen),  # noqa: B008
        "cache": by_cache,
    }.items()
]


class Steps:
    def __init__(self):
        self.n = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.n += 1
        return self.n


def advancing(make, take):
    def case(jit):
        iterator = make()
        return calls(jit(lambda x: x * float(take(iterator))))

    return case


ITERATORS = {
    "list": lambda: iter(list(range(20))),
    "range": lambda: iter(range(20)),
    "count": itertools.count,
    "cycle": lambda: itertools.cycle([1, 2, 3]),
    "generator": lambda: (n for n in range(20)),
    "map": lambda: map(abs, itertools.count()),
    "zip": lambda: map(sum, zip(itertools.count(), (n for n in range(20)), strict=False)),
    "chain": lambda: itertools.chain(Steps()),
    "class": Steps,
    "sentinel": lambda: iter(list(range(20)).pop, None),
    "array": lambda: iter(np.arange(20)),
    "indices": lambda: map(sum, np.ndindex(4, 5)),
    "product": lambda: map(sum, itertools.product([0, 0, 1, 2], [0, 0, 1])),
    "tee": lambda: itertools.tee(range(20))[0],
    "deque": lambda: iter(deque(range(20))),
    "text": lambda: io.StringIO("".join(f"{n}\n" for n in range(20))),
    "file": lambda: io.BufferedReader(io.BytesIO(b"".join(b"%d\n" % n for n in range(20)))),
}
PROGRAMS += [
    pytest.param(advancing(make, take), id=f"{way}_{name}")
    for name, make in ITERATORS.items()
    for way, take in {
        "next": next,
        "loop": lambda iterator: sum(float(n) for n in itertools.islice(iterator, 2)),
    }.items()
]


@program
def iterator_that_is_restarted(jit):
    box = Box(data=[ht.asarray(1.0), ht.asarray(2.0)], batches=iter(()))

    @jit
    def step(x):
        if (batch := next(box.batches, None)) is None:
            box.batches = iter(box.data)
            batch = next(box.batches)
        return x * batch

    return calls(step, 5)


@program
def generator_that_keeps_a_tensor(jit):
    def totals(step):
        total = step * 0
        while True:
            total = total + step
            yield total

    running = totals(ht.asarray(2.0))
    return calls(jit(lambda x: x * next(running)))


@program
def tensor_in_an_lru_cache(jit):
    weight = ht.asarray(2.0)
    doubled = functools.lru_cache(4)(lambda: weight * 2)
    f = jit(lambda x: x * doubled())
    first = calls(f, 1)
    weight += 1
    return first, calls(f), doubled().item()


@program
def tensor_in_a_cached_property(jit):
    class Layer(nn.Module):
        def __init__(self):
            self.weight = ht.asarray(2.0)

        @functools.cached_property
        def doubled(self):
            return self.weight * 2

    layer = Layer()
    f = jit(lambda x: x * layer.doubled)
    first = calls(f, 1)
    layer.weight += 1
    second = calls(f)
    del layer.doubled
    return first, second, calls(f), layer.doubled.item()


@program
def tensor_in_a_cache_on_a_function(jit):
    def first(x):
        if not hasattr(first, "seen"):
            first.seen = x + 1
        return first.seen

    f = jit(lambda x: first(x) * x)
    return [f(ht.asarray(float(i))).item() for i in range(1, 4)], first.seen.item()


@program
def returned_closure(jit):
    @jit
    def adder(x):
        doubled = x * 2
        return lambda y: doubled + y

    adders = [adder(ht.asarray(float(i))) for i in range(3)]
    return [add(one()).item() for add in adders]


@program
def returned_partial_and_method(jit):
    f = jit(lambda x: (functools.partial(ht.add, x * 2), (x * 3).sum))
    pairs = [f(ht.asarray(float(i))) for i in range(3)]
    return [(add(one()).item(), total().item()) for add, total in pairs]


@program
def returned_counter(jit):
    make = jit(lambda: itertools.count().__next__)
    return [make()() for _ in range(3)]


@program
def returned_containers(jit):
    class Output(OrderedDict):
        pass

    @jit
    def f(x):
        key, output = x + 1, Output(loss=x * 2)
        output.extra = x * 3
        return {key: 1}, {key}, output, UserDict(a=x * 4), deque([x * 5], 2), defaultdict(list)

    seen = []
    for i in range(3):
        table, chosen, output, mapping, recent, lists = f(ht.asarray(float(i)))
        tensors = [*table, *chosen, output["loss"], output.extra, mapping["a"], *recent]
        seen.append(([each.item() for each in tensors], recent.maxlen, lists[i], len(lists)))
    return seen


@program
def mode_set_and_put_back(jit):
    model = nn.Sequential(nn.Dropout(0.5))

    @jit
    def evaluate(x):
        model.eval()
        y = model(x)
        model.train()
        return y

    results = []
    for mode in (True, False, True, False):
        model.train(mode)
        results.append((evaluate(one()).item(), model[0].training))
    return results


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_program_does_what_it_does_without_jit(case):
    assert case(ht.jit) == case(lambda f: f)
