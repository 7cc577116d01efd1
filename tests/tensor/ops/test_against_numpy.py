"""Random calls give NumPy's values, fail where NumPy does, and have the shapes of their rules."""

import os
import warnings
from itertools import product

import numpy as np
import pytest

from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.shapes.rule import RULES
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, Many, Slice, TensorType
from hesper_typed.tensor.operation import _key, _value
from tests.tensor.ops.calls import ARGUMENTS, Draw, SpecialDraw, _as_tensors, draw_call

CALLS = int(os.environ.get("HESPER_TEST_CALLS", "60"))
# Reading a value compiles its kernels, which takes far longer than all the rest.
READS = int(os.environ.get("HESPER_TEST_READS", "4"))
NEEDS_THE_DEVICE = ("nonzero", "unique_values")
FOR_FLOATS = ("mean", "var", "std", "logsumexp")
# The sign of a zero from these depends on the order in which NumPy happens to work.
ANY_ZERO = (
    "sum",
    "mean",
    "max",
    "min",
    "maximum",
    "clip",
    "sort",
    "unique_values",
    "matmul",
    "dot",
    "reduce",
)


def _calls(name):
    """Each call with NumPy's answer, or with None if NumPy refuses it."""
    draw = Draw(name)
    for _ in range(READS if name in NEEDS_THE_DEVICE else CALLS):
        is_floating = name.endswith(FOR_FLOATS) or draw.flag()
        x = draw.array((*draw.shape(3), draw.size()), "float32" if is_floating else "int32")
        call = draw_call(draw, name, x)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield call, _as_list(call.on_arrays())
        except (ValueError, IndexError):
            yield call, None


def _as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _has_nothing_to_check(call):
    """NumPy skips some of its checks on an empty array."""
    return any(np.size(x) == 0 for x in _arrays(call.arguments))


def _arrays(value):
    if isinstance(value, tuple | list):
        return [x for item in value for x in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


@pytest.mark.parametrize("name", ARGUMENTS)
def test_values_and_refusals(name):
    reads = 0
    for call, expected in _calls(name):
        try:
            results = _as_list(call.on_tensors())
        except RULE_ERRORS:
            assert expected is None or _has_nothing_to_check(call), call
            continue
        assert expected is not None, call
        assert [x.shape for x in results] == [x.shape for x in expected], call
        if reads < READS and any(x.size > 1 for x in results):
            reads += 1
            for result, wanted in zip(results, expected, strict=True):
                assert result.dtype.value[0].replace("u", "i") == wanted.dtype.kind, call
                np.testing.assert_allclose(result, wanted, 1e-5, 1e-6, err_msg=repr(call))
    assert reads


# `einsum` sums an operand before it multiplies, so it may give an infinity for NumPy's NaN.
@pytest.mark.parametrize(
    ("name", "dtype"),
    [pair for pair in product(ARGUMENTS, ["float32", "int32"]) if pair != ("einsum", "float32")],
)
def test_special_values(name, dtype):
    draw, reads = SpecialDraw(name + dtype), 0
    while reads < max(READS // 4, 1):
        x = draw.values((*draw.shape(2), 6), "float32" if name.endswith(FOR_FLOATS) else dtype)
        call = draw_call(draw, name, x)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = _as_list(call.on_arrays())
        except (ValueError, IndexError):
            continue
        reads += any(wanted.size for wanted in expected)
        for result, wanted in zip(_as_list(call.on_tensors()), expected, strict=True):
            # NumPy sums integers in 64 bits, of which these are the lower half.
            actual, wanted = result.numpy(), wanted.astype(result.dtype.value)
            if actual.dtype.kind != "f":
                np.testing.assert_array_equal(actual, wanted, err_msg=repr(call))
                continue
            np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6, err_msg=repr(call))
            if not name.endswith(ANY_ZERO):
                assert (np.signbit(actual) == np.signbit(wanted))[wanted == 0].all(), call


def _forget(draw, value):
    """What the checker might know of an argument, in place of everything."""
    if draw.random() < 0.05:
        return OPAQUE
    if draw.random() < 0.6:
        return tuple(_forget(draw, item) for item in value) if isinstance(value, tuple) else value
    match value:
        case TensorType(shape, dtypes):
            axes = [UNKNOWN if draw.random() < 0.3 else size for size in shape]
            if draw.flag():
                start = draw.randint(0, len(axes))
                axes[start : draw.randint(start, len(axes))] = [Batch()]
            return TensorType(Shape(axes), draw.choice([dtypes, dtypes, TensorType().dtypes]))
        case Size():
            return draw.choice([UNKNOWN, Size.fresh()])
        case Slice():
            return Slice(UNKNOWN, UNKNOWN, UNKNOWN)
        case tuple():
            return draw.choice([Many(OPAQUE), (*value[:-1], Batch())])
    return value


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name not in NEEDS_THE_DEVICE])
def test_rules_are_right_however_little_they_know(name):
    draw = Draw(name)
    for call, expected in _calls(name):
        if expected is None or _has_nothing_to_check(call):
            continue
        known = _value(_key(_as_tensors(call.arguments)))
        keywords = {word: _value(_key(value)) for word, value in call.keywords.items()}
        views = [(known, keywords)] + [
            (
                [_forget(draw, value) for value in known],
                {word: _forget(draw, value) for word, value in keywords.items()},
            )
            for _ in range(5)
        ]
        for view in views:
            result = RULES[name].apply(*view)
            if result is None:
                continue
            predicted = [result.item] * len(expected) if isinstance(result, Many) else result
            for guess, wanted in zip(_as_list(predicted), expected, strict=True):
                assert not guess.shape.differs_from(Shape(wanted.shape)), (view, guess)
                assert any(dtype.value[0] == wanted.dtype.kind for dtype in guess.dtypes), view
                has_mask = any(x.dtype == bool for x in _arrays(call.arguments))
                assert view is not views[0] or has_mask or guess.shape.is_known, view
