"""Shaders written in Python, run on the device against what Python or NumPy makes of them."""

import dataclasses
import inspect
import os
import subprocess
import sys
import textwrap
import traceback

import numpy as np
import pytest
from jaxtyping import Shaped

import hesper_typed as ht
from hesper_typed import Tensor, runtime
from hesper_typed import shader as sh
from hesper_typed.shader import Atomic, Input, Output, bool_, f16, f32, i32, maths, u32, vec4

X = np.random.default_rng(0).normal(size=77).astype(np.float32)


def run(shader, *arguments, size=77, threads=None):
    @ht.kernel
    def call(size: int) -> Shaped[Tensor, "size"]:
        given = (ht.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)
        return ht.launch(shader, *given, threads=threads or size)

    return call(size).numpy()


def test_control_flow_means_what_it_does_in_python():
    def collatz(start, limit):
        n, steps, skipped = start, start * 0, start * 0
        while True:
            if n <= 1 or steps == limit:
                break
            steps += 1
            if n % 2 == 0:
                n //= 2
                continue
            elif 10 < n <= 40 and not n % 3 == 0:  # noqa: SIM201
                bonus = n - 100
            else:
                bonus = -n // 4
            skipped, n = skipped + bonus % 7 + n, 3 * n + 1
        for k in range(5):
            if k == 3:
                break
            skipped += k if steps > 5 else -k
        return steps * 1000 + skipped

    collatz.__annotations__ = {"start": i32, "limit": i32, "return": i32}
    on_device = sh.function(collatz)

    @sh.compute(workgroup=32)
    def shader(limit: i32, out: Output[i32]):
        i = sh.global_id().x
        out[i] = on_device(i32(i), limit)

    assert run(shader, 20).tolist() == [collatz(i, 20) for i in range(77)]


def test_values_are_read_when_python_would_read_them():
    @dataclasses.dataclass
    class Box:
        value: u32

    def swap(array, i, j):
        first = array[i]
        array[i] = array[j]
        array[j] = first

    @sh.compute(workgroup=1)
    def shader(out: Output[u32]):
        a, b = u32(0), u32(1)
        before = (a, Box(b))
        stop = u32(10)
        for _ in sh.range(stop):
            a, b = b, a + b
            stop -= 1
        out[0], out[1] = a, before[1].value
        swap(out, 0, 1)
        grid = [[u32(0)] * 2 for _ in range(2)]
        for n in sh.range(1, 8, 3):
            grid[1][0] += n
            grid[0] = [grid[0][1], grid[1][0]]
        for row in grid:
            row[1] += 100
        items = sh.local(u32, 4)
        for position, value in enumerate([*grid[0], *grid[1]]):
            items[position] = value
        for position in sh.range(items.size):
            out[2 + position] = items[position]

    assert run(shader, size=6, threads=1).tolist() == [1, 55, 5, 112, 12, 100]


def test_a_copy_of_a_list_changes_alone():
    @sh.compute(workgroup=32)
    def shader(x: Input[f32], out: Output[f32]):
        i = sh.global_id().x
        first = [x[i], f32(1)]
        second, rows = list(first), [list(first) for _ in range(2)]
        if x[i] > 0:
            second[0] = 10.0
            rows[1][0] = 100.0
        out[i] = first[0] + second[0] + rows[0][0] + rows[1][0]

    assert np.allclose(run(shader, X), np.where(X > 0, 2 * X + 110, 4 * X))


def test_arrays_start_as_zeros_each_time():
    @sh.function
    def bump(array, position: u32) -> u32:
        array[position] += 1
        if position > 100:
            return u32(0)
        else:
            return array[0] + array[1]

    @sh.compute(workgroup=2)
    def shader(out: Output[u32]):
        i, lane = sh.global_id().x, sh.local_index()
        common = sh.shared(u32, 3, 2)
        common[2, lane] += 10
        for k in sh.range(4):
            out[i] += bump(sh.local(u32, 2), k % 2) + common[2, lane]

    assert run(shader).tolist() == [44] * 77


def test_and_or_and_choices_skip_their_effects():
    @sh.compute(workgroup=64)
    def shader(counts: Atomic[i32]):
        i = sh.global_id().x
        _ = i < 5 and counts.add(0, 1) > 0
        _ = i < 5 or counts.add(1, 1) > 0
        _ = counts.add(2, 1) if i < 7 else counts.subtract(3, 1)

    assert run(shader, size=4, threads=64).tolist() == [5, 59, 7, -57]


def test_atomics():
    @sh.compute(workgroup=64)
    def shader(out: Atomic[u32]):
        i = sh.global_id().x
        here = sh.shared_atomic(u32, 1)
        here.add(0, i)
        sh.barrier()
        out.maximum(0, here[0])
        out.bitwise_or(1, 1 << i % 8)
        out.bitwise_xor(2, i + 1)
        out.add(4, u32(out.compare_exchange(3, 0, 9) == 0))
        out.add(6, u32(out.exchange(5, 3) == 0))
        out.add(i + 7, 1)  # Past the end.

    assert run(shader, size=7, threads=64).tolist() == [2016, 255, 64, 9, 1, 3, 1]


def test_a_write_past_the_end_is_dropped_and_the_rest_is_zero():
    @sh.compute(workgroup=64)
    def shader(out: Output[u32]):
        i = sh.global_id().x
        if i < out.size:
            i += 2
            out[i] = i

    ht.eval(ht.full((5,), 9) + 1)  # Leaves old data in the pool.
    assert run(shader, size=5).tolist() == [0, 0, 2, 3, 4]


def test_vectors():
    @sh.compute(workgroup=8)
    def shader(x: Input[vec4[f32]], out: Output[vec4[f32]]):
        i = sh.global_id().x
        v = x[i]
        mixed = sh.where(v > 0.0, v, 2 * sh.tanh(v)) + sh.dot(v, vec4[f32](1.0)) * v.w
        out[i] = mixed * vec4(f32(1), 2, 3, v.x) + vec4[f32](vec4[i32](v)) + f32(sh.all(v < 0.5))

    v = X[:76].reshape(-1, 4)
    mixed = np.where(v > 0, v, 2 * np.tanh(v)) + (v.sum(1) * v[:, 3])[:, None]
    scale = np.column_stack([np.ones((19, 3)) * [1, 2, 3], v[:, 0]])
    expected = mixed * scale + np.trunc(v) + (v < 0.5).all(1, keepdims=True)
    np.testing.assert_allclose(run(shader, X[:76], size=76), expected.ravel(), 1e-5, 1e-6)
    with pytest.raises(ht.ShapeError, match="not a whole number of vec4<f32>"):
        run(shader, X)


def test_masks_and_halves():
    @sh.compute(workgroup=64)
    def shader(x: Input[f16], mask: Input[bool_], flip: bool_, out: Output[f16]):
        i = sh.global_id().x
        out[i] = sh.maximum(x[i], -0.5) * 2 if mask[i] != flip else f16(i)

    x = X.astype(np.float16)
    if not runtime.target().has_f16:
        with pytest.raises(ht.DeviceError, match="shader-f16"):
            run(shader, x, X > 0.3, True)
        return
    expected = np.where(X > 0.3, np.arange(77), np.maximum(x, -0.5) * 2)
    np.testing.assert_array_equal(run(shader, x, X > 0.3, True), expected)


def test_packed_words():
    @sh.compute(workgroup=64)
    def shader(a: Input[u32], b: Input[u32], out: Output[i32]):
        i = sh.global_id().x
        bits = sh.bit_count(sh.bitcast(a[i], i32)) + sh.unpack_i8(b[i]).y
        out[i] = sh.dot4_i8(a[i], b[i]) + i32(sh.dot4_u8(a[i], b[i])) + bits

    a, b = np.random.default_rng(0).integers(0, 256, (2, 77, 4), np.uint8)
    signed = (a.view(np.int8).astype(int) * b.view(np.int8)).sum(1)
    bits = np.unpackbits(a, 1).sum(1).astype(int) + b.view(np.int8)[:, 1]
    actual = run(shader, a.view(np.uint32).ravel(), b.view(np.uint32).ravel())
    np.testing.assert_array_equal(actual, signed + (a.astype(int) * b).sum(1) + bits)


def test_subgroups():
    @sh.compute(workgroup=64)
    def shader(out: Atomic[u32]):
        i, last = sh.global_id().x, sh.subgroup_size() - 1
        total = sh.subgroup_sum(i)
        agrees = (
            sh.subgroup_shuffle(sh.subgroup_cumsum(i), last) == total
            and sh.subgroup_max(i) - sh.subgroup_min(i) == last
            and sh.subgroup_first(i) == i - sh.subgroup_lane()
            and sh.subgroup_ballot(sh.subgroup_lane() == 1).x == 2
            and sh.subgroup_any(i % 2 == 0)
            and not sh.subgroup_all(i % 2 == 0)
        )
        out.add(0, total if sh.subgroup_lane() == 0 else 0)
        out.add(1, u32(agrees))

    if runtime.target().has_subgroups:
        assert run(shader, size=2, threads=64).tolist() == [2016, 64]
    with (
        runtime.overridden(has_subgroups=False),
        pytest.raises(ht.DeviceError, match="feature subgroup"),
    ):
        run(shader, size=2)


def test_reserved_and_foreign_names():
    @sh.function
    def select(main: f32, np_exp: f32) -> f32:
        return sh.where(main > 0, sh.exp(main), np_exp)

    @sh.compute(workgroup=64)
    def función(filter: Input[f32], größe: f32, parameters: Output[f32]):
        loop, __x, 数 = sh.global_id().x, größe, größe * 2
        vec4f = var = filter[loop]
        parameters[loop] = select(vec4f, var * 数) + __x

    np.testing.assert_allclose(run(función, X, 3), np.where(X > 0, np.exp(X), X * 6) + 3, 1e-5)
    assert función.wgsl.isascii()


def test_barriers_may_follow_what_a_workgroup_agrees_on():
    @sh.function
    def workgroup_sum(partial, lane: u32, value: f32) -> f32:
        partial[lane] = value
        for stride in (8, 4, 2, 1):
            sh.barrier()
            if lane < stride:
                partial[lane] += partial[lane + stride]
        sh.barrier()
        return partial[0]

    @sh.compute(workgroup=16)
    def shader(x: Input[f32], out: Output[f32]):
        lane, row = sh.local_index(), sh.workgroup_id().x
        partial = sh.shared(f32, 16)
        if x[row * 16] < 0:
            return
        total = workgroup_sum(partial, lane, x[row * 16 + lane])
        if lane != 0:
            return
        out[row] = total

    rows = X[:64].reshape(4, 16)
    expected = rows.sum(1) * (rows[:, 0] >= 0)
    np.testing.assert_allclose(run(shader, X, size=4, threads=64), expected, 1e-5)


def test_a_barrier_may_follow_a_uniform_load_or_a_variable_that_was_reset():
    @sh.compute(workgroup=4)
    def shader(out: Output[u32]):
        lane = sh.local_index()
        n = lane * 2
        flag = sh.shared(u32, 1)
        if n == 4:
            flag[0] = 3
        n = sh.uniform_load(flag, 0)
        while n > 0:
            out[lane] += n
            n -= 1
            sh.barrier()

    assert run(shader, size=4).tolist() == [6] * 4


def test_objects_and_iterators_keep_the_values_they_were_given():
    class Pair:
        def __init__(self, first, second):
            self.first, self.second = first, second

    @sh.compute(workgroup=1)
    def shader(out: Output[u32]):
        a, b = u32(1), u32(2)
        pair, late = Pair(a, b + 1), lambda: a
        for position, value in enumerate((a, b, a)):
            a += 10
            out[position] = value
        out[3], out[4], out[5] = pair.first, pair.second, late()

    assert run(shader, size=6, threads=1).tolist() == [1, 2, 1, 1, 3, 31]


def test_a_choice_between_numbers_takes_the_type_of_what_it_meets():
    @sh.compute(workgroup=4)
    def shader(out: Output[f32]):
        i = sh.global_id().x
        n = i + (1 if i > 1 else 0)
        out[i] = f32(n) * (1 if i == 0 else 2 if i == 1 else -1) + (1 if i > 2 else 0) * 0.5

    assert run(shader, size=4).tolist() == [0, 2, -3, -3.5]


def test_a_function_returns_on_every_path():
    @sh.function
    def root(n: u32) -> u32:
        k = u32(0)
        while True:
            if k * k >= n:
                return k
            k += 1

    @sh.function
    def partial(n: u32) -> u32:
        if n > 0:
            return n

    def shader_calling(function):
        @sh.compute(workgroup=64)
        def shader(out: Output[u32]):
            out[sh.global_id().x] = function(sh.global_id().x)

        return shader

    np.testing.assert_array_equal(run(shader_calling(root)), np.ceil(np.sqrt(np.arange(77))))
    with pytest.raises(sh.KernelError, match="`partial` can end without returning"):
        run(shader_calling(partial))


def test_a_choice_of_tuples_that_reads_memory():
    @sh.compute(workgroup=2)
    def shader(out: Output[u32]):
        lane = sh.local_index()
        items = sh.local(u32, 2)
        items[1] = 7
        out[2 * lane], out[2 * lane + 1] = (items[1], 1) if lane == 0 else (2, items[1] + 1)

    assert run(shader, size=4, threads=2).tolist() == [7, 1, 2, 8]


def test_a_write_past_the_end_of_a_row_is_dropped():
    @sh.compute(workgroup=(4, 4))
    def shader(out: Output[u32], counts: Atomic[u32]):
        column, row, _ = sh.global_id()
        if column >= 2:
            out[row, column] = 1
        counts.add((row, i32(column) - 1), 1)

    @ht.kernel
    def call() -> tuple[Shaped[Tensor, "2 3"], Shaped[Tensor, "2 2"]]:
        return ht.launch_many(shader, workgroups=1)

    assert [x.tolist() for x in call()] == [[[0, 0, 1]] * 2, [[1, 1]] * 2]


@pytest.mark.parametrize(
    "number",
    [f32, lambda m: f32(u32(m)), lambda m: sh.where(m, 1, 0), lambda m: vec4[f32](vec4(m)).y],
)
def test_a_mask_that_multiplies_keeps_nan(number):
    @sh.compute(workgroup=4)
    def shader(x: Input[f32], out: Output[f32]):
        i = sh.global_id().x
        out[i] = x[i] * number(i > 2)

    actual = run(shader, np.float32([np.nan, np.inf, -1, 2]), size=4)
    np.testing.assert_array_equal(actual, [np.nan, np.nan, 0, 2])
    assert np.signbit(actual[2])


@pytest.mark.parametrize("name", sorted(set(sh.__all__) & set(vars(maths)) & set(dir(np))))
def test_functions_agree_with_numpy(name):
    arity = len(inspect.signature(getattr(sh, name)).parameters)

    def applied(module, x):
        operands = (x > 0, x, 0.5) if name == "where" else (x, -0.5, 0.75)[:arity]
        return getattr(module, name)(*operands)

    @sh.compute(workgroup=64)
    def shader(x: Input[f32], out: Output[f32]):
        i = sh.global_id().x
        out[i] = f32(applied(sh, x[i]))

    x = np.float32([*X, np.nan, np.inf, 2.5])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(shader, x, size=80), applied(np, x), 1e-5)


def test_values_show_nothing_of_their_expression():
    assert [name for name in dir(f32(1)) if name[0] != "_"] == []
    assert [name for name in dir(vec4[f32](1)) if name[0] != "_"] == ["w", "x", "xyz", "y", "z"]


@pytest.mark.parametrize("bounds", [(5, -2, -2), (-2, 5, 3), (5, 0, 1), (0, 5, -1)])
def test_a_signed_range_counts_either_way(bounds):
    @sh.compute(workgroup=1)
    def shader(start: i32, stop: i32, step: i32, out: Output[i32]):
        for i in sh.range(start, stop, step):
            out[0] = out[0] * 10 + i
        for i in sh.range(start, stop, -1):
            out[1] += i

    digits = sum(i * 10**place for place, i in enumerate(reversed(range(*bounds))))
    assert run(shader, *bounds, size=2, threads=1).tolist() == [digits, sum(range(*bounds[:2], -1))]


HEADER = """
from hesper_typed import shader as sh
from hesper_typed.shader import *
from builtins import range

@sh.function
def wait(n: u32) -> None:
    if n > 0:
        sh.barrier()

@sh.function
def forever(n: u32) -> u32:
    return forever(n)

def plain(v):
    return v if v > 0 else -v

@sh.compute(workgroup=64)
def shader(x: Input[f32], n: u32, out: Output[f32]):
    i = sh.global_id().x
"""


@pytest.fixture
def shader_of(tmp_path):
    def load(body):
        path = tmp_path / "user.py"
        path.write_text(HEADER + textwrap.indent(body, "    "), encoding="utf-8")
        names = {}
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), names)
        return names["shader"]

    return load


@pytest.mark.parametrize(
    "body",
    [
        "if i < n:\n    sh.barrier()",
        "if i >= n:\n    return\nsh.barrier()",
        "for _ in sh.range(i):\n    sh.storage_barrier()",
        "for k in sh.range(n):\n    sh.barrier()\n    if k == i:\n        break",
        "for k in sh.range(n):\n    sh.barrier()\n    if k == i:\n        return",
        "k = u32(0)\nwhile k < n:\n    sh.barrier()\n    k += i",
        "k = u32(0)\nif i < 3:\n    k = 1\nif k == 1:\n    sh.barrier()",
        "if x[i] > 0:\n    pass\nelse:\n    sh.barrier()",
        "sh.uniform_load(sh.shared(u32, 64), i)",
        "if sh.subgroup_sum(n) > 0:\n    sh.barrier()",
        "if out[0] > 0:\n    sh.barrier()",
        "wait(n)\nwait(i)",
        "if i < n:\n    wait(n)",
    ],
)
def test_a_barrier_that_only_some_reach_is_refused(shader_of, body):
    with pytest.raises(
        sh.KernelError, match=r"(?s)non-uniform.*line \d+: sh.(\w*barrier|uniform_load)\("
    ):
        _ = shader_of(body).wgsl


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("out[i] = x[i] * i", ht.DTypeError, "cannot mix f32 with u32"),
        ("out[i] = i", ht.DTypeError, "has to be f32, not u32"),
        ("x[i] = 1.0", sh.KernelError, "which is an `Input`"),
        ("x[i] += 1.0", sh.KernelError, "which is an `Input`"),
        ("if i: pass", ht.DTypeError, "a condition is a bool"),
        ("k = 0\nif i < n: k = 1", sh.KernelError, "not a variable there"),
        ("k = 0.0\nfor j in sh.range(n): k += x[j]", sh.KernelError, "not a variable there"),
        ("k = u32(0)\nif i < n: k = x[i]", ht.DTypeError, "has to be u32"),
        ("if i < n: k = x[i]\nout[i] = k", sh.KernelError, "`k` has no value here"),
        ("k = [0.0]\nk[0] = x[i]", sh.KernelError, "cannot assign to an item"),
        ("k = [x[i]]\nk[0] = 1.0\nj = k", sh.KernelError, "second name"),
        ("k = [x[i]]\nk[0] = 1.0\nj = [k]; j = [k]", sh.KernelError, "second name"),
        ("k = [x[i]]\nj = k; j[0] = 1.0", sh.KernelError, "second name"),
        ("k = j = [x[i]]; j[0] = 1.0", sh.KernelError, "second name"),
        ("rows = [[x[i]], [x[0]]]\nrow = rows[0]; row[0] = 1.0", sh.KernelError, "second name"),
        ("rows = [[x[i]], [x[0]]]\na, b = rows; a[0] = 1.0", sh.KernelError, "second name"),
        ("row = [x[i]]\nrows = [row, row]; rows[0][0] = 1.0", sh.KernelError, "second name"),
        ("out[i] = max(x[i], 0.0)", TypeError, "For `max`.*`maximum`"),
        ("k = []\nk.append(x[i])", sh.KernelError, "fixed lengths"),
        ("for k in range(n): pass", TypeError, "shader.range"),
        ("for k in range(10**9): pass", sh.KernelError, "unrolled"),
        ("for k in range(3):\n  if i == k: break", sh.KernelError, "cannot `break`"),
        ("for v in x: pass", sh.KernelError, "shader.range"),
        ("out[i] = plain(x[i])", TypeError, "shader.where"),
        ("forever(n)", sh.KernelError, "calls itself"),
        ("out[i] = x[-1]", IndexError, "does not count from the end"),
        ("sh.shared(f32, 4)[4] = 0.0", IndexError, "out of range"),
        ("sh.shared(f32, n)", ht.ShapeError, "positive Python ints"),
        ("return x[i]", sh.KernelError, "returns nothing"),
        ("assert i < n", sh.KernelError, "cannot raise"),
        ("out[i] = float(x[i])", TypeError, "has no value in Python"),
        ("for k in sh.range(-1, 2): pass", ValueError, "make a bound an `i32`"),
        ("out[i] = x[i + -1]", ht.DTypeError, "where a value can be negative"),
        ("sh.uniform_load(out, 0)", sh.KernelError, "from `shader.shared`"),
        ("out[i] = {0: 1.0}.get(i, 2.0)", TypeError, "unhashable"),
        ("sh.global_id()[3]", IndexError, "has no lane 3"),
        ("import math", sh.KernelError, "cannot use 'import'"),
    ],
)
def test_mistakes_name_their_line(shader_of, body, error, message):
    with pytest.raises(error, match=message) as caught:
        _ = shader_of(body).wgsl
    (note,) = caught.value.__notes__
    assert note.endswith(body.splitlines()[-1].strip().replace("forever(n)", "return forever(n)"))


def test_a_compile_error_shows_both_lines(shader_of):
    with pytest.raises(ht.CompileError, match=r"(?s)u32\(1u\) / 0u|1u / 0u.*user.py, line 21: out"):
        run(shader_of("out[i] = f32(u32(1) // 0)"), X, 1)
    np.testing.assert_array_equal(run(shader_of("out[i] = x[i]"), X, 1), X)


def test_a_function_without_source_says_so():
    with pytest.raises(sh.KernelError, match="define it in a file"):
        exec("@sh.compute(workgroup=1)\ndef f(): pass")


def test_wgsl_needs_no_device_and_is_the_same_in_every_process(shader_of, tmp_path):
    expected = shader_of("wait(n)\nout[i] = sh.erf(x[i]) % 3\n").wgsl
    program = "import sys, user; print(user.shader.wgsl, end=''); assert 'wgpu' not in sys.modules"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": path}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed == expected


def test_a_traceback_has_the_users_frames_and_none_of_the_compilers():
    def mix(x):
        return sh.exp(x) + sh.local_index()

    @sh.compute(workgroup=1)
    def mistaken(out: Output[f32]):
        if out[0] > 0.0:
            out[0] = mix(out[0])

    with pytest.raises(ht.DTypeError) as caught:
        _ = mistaken.wgsl
    frames = traceback.extract_tb(caught.value.__traceback__)
    *_, statement, helper = frames
    assert (statement.line, helper.name) == ("out[0] = mix(out[0])", "mix")
    # Only the frames that the error passed after it was trimmed are the library's.
    others = {frame.name for frame in frames if frame.filename != __file__}
    assert others <= {"wgsl", "__get__", "_program", "_build"}
