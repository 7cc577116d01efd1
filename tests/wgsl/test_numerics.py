"""Every function of scalars, run on the device with no lowering between, against NumPy."""

import itertools
import tomllib
from pathlib import Path

import numpy as np
import pytest
from wgpu.utils.compute import compute_with_buffers

from hesper_typed.graph import build
from hesper_typed.graph.primitives import PREDICATES
from hesper_typed.graph.primitives import Function as F
from hesper_typed.lowering.codegen import scalar_ops
from hesper_typed.runtime.reference.primitives import compute
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl import library, numerics
from hesper_typed.wgsl.parser import parse
from hesper_typed.wgsl.statements import WgslModule
from hesper_typed.wgsl.syntax import walk
from hesper_typed.wgsl.types import U32, Type

ALL = list(F)
UNARY = ALL[: ALL.index(F.ADD)]
BITWISE = [F.INVERT, F.BITWISE_AND, F.BITWISE_OR, F.BITWISE_XOR]
SHIFTS = [F.LEFT_SHIFT, F.RIGHT_SHIFT]
ORDER = [F.MAXIMUM, F.MINIMUM, F.EQUAL, F.NOT_EQUAL, F.LESS, F.LESS_EQUAL]
ARITHMETIC = [F.NEGATIVE, F.ABS, F.SIGN, F.ADD, F.SUBTRACT, F.MULTIPLY, F.REMAINDER]
ROUNDING = [F.FLOOR, F.CEIL, F.RINT, F.TRUNC]
FLOAT_FUNCTIONS = [f for f in ALL if f not in (*BITWISE, *SHIFTS, F.WHERE)]
INTEGER_FUNCTIONS = [*ARITHMETIC, *ORDER, *BITWISE, *SHIFTS, F.FLOOR_DIVIDE, F.POW, F.ISNAN]
FUNCTIONS = {
    DType.float32: FLOAT_FUNCTIONS,
    DType.float16: FLOAT_FUNCTIONS,
    DType.int32: INTEGER_FUNCTIONS,
    DType.uint32: INTEGER_FUNCTIONS,
    DType.bool: [*ORDER, *BITWISE, F.ADD, F.MULTIPLY],
}
EXACT = {*ARITHMETIC, *ROUNDING, *ORDER, *PREDICATES, F.COPYSIGN, F.NEXTAFTER}
# The built-in `exp` loses a bit for each doubling of its argument.
TOLERANCE = dict.fromkeys([F.EXP, F.EXPM1, F.SINH, F.COSH, F.SIGMOID, F.POW, F.LOGADDEXP], 1e-5)

SPECIAL = [0, 1e-30, 1e-8, 1e-5, 0.1, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 5.5, 8, 13.24, 88.5]
SPECIAL += [np.pi / 2, np.pi, 1000, 65504, 65519, 65520, 2**24, 2**31, 1e10, 1e30, 3.4e38, np.inf]
INTEGERS = [0, 1, 2, 3, 7, 31, 32, 33, 768, 2**24 + 1, 2**31 - 1, 2**31]


def operands_of(dtype):
    """All pairs of special values, and random ones of every size."""
    random = np.random.default_rng(0)
    if dtype in (DType.float32, DType.float16):
        values = [*SPECIAL, *(-float(value) for value in SPECIAL), np.nan]
        scales = 10.0 ** random.uniform([[-2], [-2]], [[1.5], [1.5]], (2, 4000))
        wide = 10.0 ** random.uniform(-30, 37, (2, 2000))
        drawn = random.normal(size=(2, 6000)) * np.hstack([scales, wide])
    else:
        values = [*INTEGERS, *(-value for value in INTEGERS)]
        drawn = random.integers(-(2**31), 2**31, (2, 2000)) >> random.integers(0, 32, (2, 2000))
    pairs = np.hstack([np.transpose(list(itertools.product(values, values))), drawn])
    with np.errstate(over="ignore"):
        return pairs[:, : pairs.shape[1] // 256 * 256].astype(dtype.value)


def held_as(dtype):
    return DType.float32 if dtype is DType.float16 else dtype


def run(build_results, operands, lanes):
    """The arrays of the expressions that `build_results` makes of the rows of `operands`."""
    dtype = held_as(DType(operands.dtype.name))
    count = operands.shape[1] // lanes
    word = U32.with_lanes(lanes)
    shader = WgslModule()
    shader.declare(f"@group(0) @binding(0) var<storage> inputs: array<{word}>;")
    shader.declare(f"@group(0) @binding(1) var<storage, read_write> outputs: array<{word}>;")
    body = shader.function(
        "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)"
    )
    i = e.name("id.x", U32)
    from_word = e.cast if dtype is DType.bool else e.bitcast
    values = [body.let(from_word(e.load("inputs", i + k * count, word), dtype)) for k in range(2)]
    results = build_results(*values)
    for row, result in enumerate(results):
        to_word = e.cast if result.type.dtype is DType.bool else e.bitcast
        body.assign(e.load("outputs", i + row * count, word), to_word(result, DType.uint32))

    words = np.ascontiguousarray(operands, "uint32" if dtype is DType.bool else dtype.value)
    size = {1: (len(results) * words.shape[1], "I")}
    output = compute_with_buffers({0: words}, size, shader.source(), n=count // 64)[1]
    rows = np.asarray(output).reshape(len(results), -1)
    return [
        row != 0 if result.type.dtype is DType.bool else row.view(result.type.dtype.value)
        for row, result in zip(rows, results, strict=True)
    ]


def reference(function, operands):
    nodes = [build.from_array(operand) for operand in operands]
    return compute(build.elementwise(function, *nodes), operands)


def mismatches(function, dtype, actual, operands):
    expected = reference(function, operands)
    if expected.dtype.kind != "f":
        return actual != expected
    rtol = 0 if function in EXACT else 1e-3 if dtype is DType.float16 else 6e-7
    rtol = max(rtol, TOLERANCE.get(function, 0))
    # A device may flush what is below the least normal float32.
    atol = 6e-8 if dtype is DType.float16 and rtol else 1.2e-38
    atol = 2e-7 if function is F.LOGADDEXP else atol
    wrong = ~np.isclose(actual, expected.astype("float64"), rtol, atol, equal_nan=True)
    if function not in (F.MAXIMUM, F.MINIMUM, F.LOGADDEXP):
        wrong |= (expected == 0) & (np.signbit(actual) != np.signbit(expected))
    if dtype is DType.float16:
        wrong |= np.isfinite(actual) & (actual != actual.astype("float16"))
    return wrong


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [(dtype, lanes) for dtype in DType for lanes in (1, 4) if (dtype, lanes) != (DType.float16, 4)],
)
def test_functions_give_numpys_answers(dtype, lanes):
    def arguments(function, a, b):
        return (a,) if function in UNARY else (a, b)

    operands = operands_of(dtype)
    chosen = FUNCTIONS[dtype]
    results = run(
        lambda a, b: [scalar_ops.apply(f, dtype, *arguments(f, a, b)) for f in chosen],
        operands,
        lanes,
    )
    failures = []
    for function, actual in zip(chosen, results, strict=True):
        given = arguments(function, *operands)
        for i in np.flatnonzero(mismatches(function, dtype, actual, given))[:3]:
            expected = reference(function, given)[i]
            failures.append(f"{function}{[x[i].item() for x in given]}: {actual[i]} != {expected}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("source", DType)
def test_conversions_give_numpys_answers(source):
    operands = operands_of(source)
    results = run(lambda a, _: [scalar_ops.convert(a, dtype) for dtype in DType], operands, 4)
    x = operands[0]
    for dtype, actual in zip(DType, results, strict=True):
        defined = np.ones(x.shape, bool)
        if x.dtype.kind == "f" and Type(dtype).is_integer:
            limits = np.iinfo(dtype.value)
            defined = (x.astype(float) > limits.min - 1) & (x.astype(float) < limits.max + 1)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(actual[defined], x[defined].astype(dtype.value))


def test_rounding_to_float16_breaks_every_tie_to_even():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    (actual,) = run(lambda a, _: [scalar_ops.convert(a, DType.float16)], np.stack([x, x]), 1)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(actual, x.astype(np.float16))


def test_powers_and_logarithms_are_exact_where_they_can_be():
    cases = [(-2, 2), (-8, 3), (0, 0), (10, 5), (3, 15), (2, -20), (2, 100), (4, 0.5)]
    operands = np.tile(np.transpose(cases).astype(np.float32), 8)
    power, log2 = run(
        lambda a, b: [a**b, scalar_ops.apply(F.LOG2, DType.float32, 2**b)], operands, 1
    )
    np.testing.assert_array_equal(power, operands[0] ** operands[1])
    np.testing.assert_array_equal(log2[:7], operands[1, :7])


@pytest.mark.parametrize("lanes", [1, 4])
def test_half_powers_of_squares_are_exact(lanes):
    roots = np.concatenate([np.arange(1, 4097), np.arange(1, 233), np.arange(1, 25)]) / 4
    exponents = np.repeat([0.5, 1.5, 2.5], [4096, 232, 24])
    (power,) = run(lambda a, b: [a**b], np.float32([roots**2, exponents]), lanes)
    np.testing.assert_array_equal(power, roots ** (2 * exponents))


@pytest.mark.parametrize("lanes", [1, 4])
def test_threefry_matches_the_reference(lanes):
    state = np.array([0x13198A2E, 0x03707344, 0x85A308D3, 7], np.uint32)
    counters = np.tile(np.arange(256, dtype=np.uint32), (2, 1))

    def bits(counter, _):
        words = [e.call(OPAQUE, U32, e.literal(word, U32)) for word in state]
        return [scalar_ops.threefry(words, counter)]

    expected = compute(build.random_bits(build.from_array(state), (256,)), [state])
    np.testing.assert_array_equal(run(bits, counters, lanes)[0], expected)


OPAQUE = library.Helper("opaque", "fn opaque(x: u32) -> u32 { return x; }")


def test_the_library_is_packaged_and_splits_into_the_functions_that_the_parser_finds():
    (path,) = Path(numerics.__file__).parent.glob("*.wgsl")
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert any(
        map(path.match, settings["tool"]["setuptools"]["package-data"][numerics.__package__])
    )
    declarations = parse(path.read_text(encoding="utf-8")).declarations
    assert [f"np_{name}" for name in library.definitions()] == [x.name for x in declarations]
    for function in declarations:
        helper = library.instantiate(function.name.removeprefix("np_"), 4)
        (instance,) = parse(helper.source).declarations
        called = [f"{name}_x4" for name in function.callees if name.startswith("np_")]
        assert sorted(need.name for need in helper.needs) == sorted(called)
        assert (instance.name, instance.span[1]) == (f"{function.name}_x4", len(helper.source))
        assert set("FUIB").isdisjoint(getattr(node, "name", "") for node in walk(instance))
