"""Every function of scalars on edge values, and the accuracy that docs/numerics.md promises."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from hesper_typed import runtime
from hesper_typed.graph import build
from hesper_typed.graph.primitives import PREDICATES, Function
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.primitives import compute
from hesper_typed.shapes.dtypes import FLOATING, DType

F: Final = Function

_ALL: Final = list(Function)
_UNARY: Final = _ALL[: _ALL.index(F.ADD)]
_BITWISE: Final = [F.INVERT, F.BITWISE_AND, F.BITWISE_OR, F.BITWISE_XOR]
_SHIFTS: Final = [F.LEFT_SHIFT, F.RIGHT_SHIFT]
_ORDER: Final = [F.MAXIMUM, F.MINIMUM, F.EQUAL, F.NOT_EQUAL, F.LESS, F.LESS_EQUAL]
_ARITHMETIC: Final = [F.NEGATIVE, F.ABS, F.SIGN, F.ADD, F.SUBTRACT, F.MULTIPLY, F.REMAINDER]
_ROUNDING: Final = [F.FLOOR, F.CEIL, F.RINT, F.TRUNC]
_ON_FLOATS: Final = [f for f in _ALL if f not in (*_BITWISE, *_SHIFTS, F.WHERE)]
_ON_INTEGERS: Final = [*_ARITHMETIC, *_ORDER, *_BITWISE, *_SHIFTS, F.FLOOR_DIVIDE, F.POW, F.ISNAN]

FUNCTIONS: Final = {
    DType.float32: _ON_FLOATS,
    DType.float16: _ON_FLOATS,
    DType.int32: _ON_INTEGERS,
    DType.uint32: _ON_INTEGERS,
    DType.bool: [*_ORDER, *_BITWISE, F.ADD, F.MULTIPLY],
}

_EXACT: Final = {*_ARITHMETIC, *_ROUNDING, *_ORDER, *PREDICATES, F.COPYSIGN, F.NEXTAFTER}
# The built-in `exp` loses a bit for each doubling of its argument.
_BUILT_ON_EXP: Final = {F.EXP, F.EXPM1, F.SINH, F.COSH, F.SIGMOID, F.POW, F.LOGADDEXP}

_FLOATS: Final = [
    *(0, 1e-30, 1e-8, 1e-5, 0.1, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 5.5, 8, 13.24, 88.5),
    *(np.pi / 2, np.pi, 1000, 65504, 65519, 65520, 2**24, 2**31, 1e10, 1e30, 3.4e38, np.inf),
]
_INTEGERS: Final = [0, 1, 2, 3, 7, 31, 32, 33, 768, 2**24 + 1, 2**31 - 1, 2**31]


def operands_of(dtype: DType) -> Array:
    """Two rows: all pairs of special values, and random values of every magnitude."""
    random = np.random.default_rng(0)
    if dtype in FLOATING:
        values = [*_FLOATS, *(-float(value) for value in _FLOATS), np.nan]
        scales = 10.0 ** random.uniform([[-2], [-2]], [[1.5], [1.5]], (2, 4000))
        wide = 10.0 ** random.uniform(-30, 37, (2, 2000))
        drawn: Array = random.normal(size=(2, 6000)) * np.hstack([scales, wide])
    else:
        values = [*_INTEGERS, *(-value for value in _INTEGERS)]
        drawn = random.integers(-(2**31), 2**31, (2, 2000)) >> random.integers(0, 32, (2, 2000))
    pairs = np.hstack([np.transpose(list(itertools.product(values, values))), drawn])
    with np.errstate(over="ignore"):
        return pairs[:, : pairs.shape[1] // 256 * 256].astype(dtype.value)


def arity(function: Function) -> int:
    return 1 if function in _UNARY else 2


def failures(dtype: DType) -> Iterator[str]:
    """Runs every function of that dtype on the device, and describes each that is wrong."""
    operands = operands_of(dtype)
    nodes = [build.from_array(row) for row in operands]
    results = {f: build.elementwise(f, *nodes[: arity(f)]) for f in FUNCTIONS[dtype]}
    runtime.evaluate(results.values())
    for function, result in results.items():
        if error := error_in(function, runtime.read(result), operands):
            yield error


def error_in(function: Function, actual: Array, operands: Array) -> str | None:
    """How many of the results are wrong, with the first of them. None if all are right."""
    given = list(operands[: arity(function)])
    expected = compute(build.elementwise(function, *map(build.from_array, given)), given)
    wrong = np.flatnonzero(_mismatches(function, actual, expected))
    if not wrong.size:
        return None
    call = f"{function}({_listed([x[wrong[0]] for x in given])})"
    outcome = f"{actual[wrong[0]]!s}, not {expected[wrong[0]]!s}"
    return f"{call} gives {outcome} ({wrong.size} of {actual.size} are wrong)"


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values))


def _mismatches(function: Function, actual: Array, expected: Array) -> Array:
    if expected.dtype.kind != "f":
        return np.asarray(actual != expected)
    is_half = expected.dtype == np.float16
    rtol = 0 if function in _EXACT else 1e-3 if is_half else 6e-7
    rtol = max(rtol, 1e-5 if function in _BUILT_ON_EXP else 0)
    # A device may flush what is below the least normal float32.
    atol = 2e-7 if function is F.LOGADDEXP else 6e-8 if is_half and rtol else 1.2e-38
    wide = actual.astype(np.float64)
    wrong: Array = ~np.isclose(wide, expected.astype(np.float64), rtol, atol, equal_nan=True)
    if function not in (F.MAXIMUM, F.MINIMUM, F.LOGADDEXP):
        wrong |= (expected == 0) & (np.signbit(actual) != np.signbit(expected))
    if is_half:
        with np.errstate(over="ignore"):
            wrong |= np.isfinite(actual) & (actual != actual.astype(np.float16))
    return wrong
