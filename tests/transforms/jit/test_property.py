"""Random small programs with Python state, which must do under `jit` what they do without."""

import random

import pytest

import hesper_typed as ht

pytestmark = pytest.mark.usefixtures("numpy_executor")

PRELUDE = """
import collections, functools, itertools, types
import hesper_typed as ht

class Plain:
    pass

class Slotted:
    __slots__ = ("number", "tensor")

class Layer(ht.nn.Module):
    pass

class Config:
    pass

class Derived(Config):
    pass

def helper():
    pass

plain, slotted, layer, settings = Plain(), Slotted(), Layer(), types.ModuleType("settings")
plain.inner, layer.config, table, items = types.SimpleNamespace(), Config, {}, [0, 0]
keys = [ht.zeros(()), ht.zeros(())]
by_key = {key: {} for key in keys}
seen, log, recent, counter = set(), [], collections.deque(maxlen=2), itertools.count()
"""
# Some are two ways to one place.
HOLDERS = [
    "global_{}",
    "cell_{}",
    "plain.{}",
    "plain.inner.{}",
    "slotted.{}",
    "layer.{}",
    "vars(layer)['{}']",
    "Config.{}",
    "layer.config.{}",
    "Derived.{}",
    "helper.{}",
    "settings.{}",
    "table['{}']",
    "by_key[key]['{}']",
]
NUMBERS = [*(each.format("number") for each in HOLDERS), "items[0]"]
TENSORS = [*(each.format("tensor") for each in HOLDERS), "items[1]"]
SCOPES = "global global_number, global_tensor; nonlocal cell_number, cell_tensor"
# Ways for a body of statements to come to run.
ROUTES = [
    "def {name}(x, key):\n{body}",
    "class C{name}:\n def __matmul__(self, pair):\n  x, key = pair\n{deeper}\n"
    "{name} = lambda x, key, c=C{name}(): c @ (x, key)",
    "class C{name}(ht.nn.Module):\n def __call__(self, x, key):\n{deeper}\n"
    "{name} = lambda x, key: C{name}()(x, key)",
    "def f{name}(x, key):\n{body}\n{name} = functools.partial(ht.jit(f{name}))",
    "def f{name}(x, key):\n{body}\n{name} = lambda *a: next(itertools.starmap(f{name}, [a]))",
]


def inside(rng, numbers, tensors):
    """A statement of the jitted function."""
    n, m, t, u = rng.choice(numbers), rng.choice(numbers), rng.choice(tensors), rng.choice(tensors)
    k = rng.randrange(3)
    return rng.choice(
        [
            f"x = x + {n}",
            f"x = x + {n}",
            f"x = x - {t}",
            f"x = x + ({t} is {u}) + ({t} is key)",
            f"x = x * 2 if 0 < {n} <= {m} else x",
            f"{n} = {k}",
            f"{n} = ({m} + 1) % 3",
            f"{n} += 1; x = x + {n}",
            f"{t} = x + 1",
            f"{t} = {u}",
            f"{t} += 1",
            f"{t}, {u} = {u}, {t}",
            "key += x",
            f"x = x + ({k} in seen); seen.add({n})",
            f"log.append({n}); x = x + len(log) % 2",
            "recent.append(x + 0); x = x + recent[0]",
            f"x = x + (next(counter) if {n} == 2 else 0)",
        ]
    )


def outside(rng, numbers, tensors):
    """A statement between two calls."""
    n, t, u = rng.choice(numbers), rng.choice(tensors), rng.choice(tensors)
    k = rng.randrange(3)
    return rng.choice(
        [
            *["pass"] * 3,
            *[f"{n} = {k}"] * 3,
            f"{t} = ht.asarray({k}.0)",
            f"{t} = {u}",
            f"{t} = key",
            f"{t} += 1",
            "seen.clear(); log.clear(); recent.clear()",
        ]
    )


def indented(lines, depth):
    return "\n".join(" " * depth + line for text in lines for line in text.split("\n"))


def program(seed):
    rng = random.Random(seed)
    numbers, tensors = rng.sample(NUMBERS, 2), rng.sample(TENSORS, 2)
    lines = ["global global_number, global_tensor", "for key in keys:"]
    lines += [f" {n} = 1" for n in NUMBERS if "Derived" not in n]
    lines += [f" {t} = ht.ones(())" for t in TENSORS if "Derived" not in t]
    for name in ("first", "second"):
        body = [SCOPES, *(inside(rng, numbers, tensors) for _ in range(2)), "return x"]
        route = rng.choice(ROUTES)
        lines.append(route.format(name=name, body=indented(body, 1), deeper=indented(body, 2)))
    lines.append("step = jit(lambda x, key: second(first(x, key), key))")
    state = f"[{', '.join(numbers)}], [{', '.join(f'{t}.item()' for t in (*tensors, 'key'))}]"
    for _ in range(8):
        lines += [f"key = keys[{int(rng.random() < 0.3)}]", outside(rng, numbers, tensors)]
        lines.append(f"yield step(ht.asarray({rng.randrange(3)}.0), key).item(), {state}")
        lines.append("yield sorted(seen), list(log), [each.item() for each in recent]")
    return f"{PRELUDE}\ndef main(jit):\n{indented(lines, 1)}"


def run(source, jit):
    namespace = {"__name__": "program"}
    exec(source if jit else source.replace("ht.jit(", "("), namespace)
    return list(namespace["main"](jit or (lambda f: f)))


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_jit_equals_eager(first):
    for seed in range(first, first + 20):
        source = program(seed)
        assert run(source, ht.jit) == run(source, None), f"seed {seed}:\n{source}"
