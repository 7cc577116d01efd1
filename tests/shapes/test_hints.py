"""A hint is right or absent: following it makes the operation pass."""

import operator
import re
from itertools import product

import pytest

import hesper_typed as ht
from hesper_typed.shapes.errors import RULE_ERRORS

SHAPES = [shape for rank in range(4) for shape in product([1, 2, 3], repeat=rank)]


def mistake(operation, *operands):
    try:
        operation(*operands)
    except RULE_ERRORS as error:
        return str(error)
    return ""


def followed(message, operands):
    """The operands as the hint in a message leaves them, or None if it has none."""
    if found := re.search(r"`\.mT` on the (\w+)", message):
        return (
            [operands[0].mT, operands[1]] if found[1] == "left" else [operands[0], operands[1].mT]
        )
    if found := re.search(r'line "(.*)" up in front, index it with `(.*?)`', message):
        shape, index = tuple(map(int, found[1].split())), (..., *[None] * found[2].count("None"))
        return [x[index] if x.shape == shape else x for x in operands]
    if found := re.search(r"expand_dims\(indices, (.*)\)", message):
        return [operands[0], ht.expand_dims(operands[1], int(found[1]))]
    if found := re.search(r"convert (?:the (\w+) one)?.* with `\.astype\(ht\.(\w+)\)", message):
        chosen = [isinstance(x, ht.Tensor) and found[1] in (None, str(x.dtype)) for x in operands]
        return [
            x.astype(ht.DType(found[2])) if c else x for x, c in zip(operands, chosen, strict=True)
        ]
    return None


def hints_followed(operation, calls):
    count = 0
    for operands in calls:
        message = mistake(operation, *operands)
        if (mended := followed(message, operands)) is not None:
            assert mistake(operation, *mended) == "", message
            count += 1
    return count


@pytest.mark.parametrize(
    "operation",
    [
        operator.matmul,
        operator.add,
        ht.take_along_axis,
        lambda x, y: operator.iadd(x.copy(), y),
    ],
)
def test_hints_about_shapes(operation):
    tensors = [ht.ones(shape, dtype=ht.int32) for shape in SHAPES]
    assert hints_followed(operation, product(tensors, repeat=2)) > 0


def test_a_hint_reckons_with_a_third_operand():
    tensors = [ht.ones(shape) for shape in SHAPES if len(shape) < 3]
    assert hints_followed(ht.clip, product(tensors, repeat=3)) > 0


@pytest.mark.parametrize(
    ("operation", "count"), [(ht.add, 2), (ht.divide, 2), (ht.bitwise_and, 2), (ht.clip, 3)]
)
def test_hints_about_dtypes(operation, count):
    tensors = [ht.ones((2,), dtype=dtype) for dtype in ht.DType]
    calls = product(tensors, *[[*tensors, 0.5, -1]] * (count - 1))
    assert hints_followed(operation, calls) > 0


@pytest.mark.parametrize(
    ("operation", "right", "wrong", "hint"),
    [
        (operator.index, (1,), (2,), "int(x)"),
        (lambda x: x.transpose(1, 2), (2, 2, 2), (2,), "swapaxes"),
    ],
)
def test_a_hint_that_would_fail_is_absent(operation, right, wrong, hint):
    assert hint in mistake(operation, ht.ones(right, dtype=ht.int32))
    assert hint not in (mistake(operation, ht.ones(wrong, dtype=ht.int32)) or hint)
