import math

import pytest

from hesper_typed import DTypeError
from hesper_typed.shader.identifiers import Names
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.statements import WgslModule
from hesper_typed.wgsl.types import BOOL, F16, F32, I32, U32

a, b, c = (e.name(text, F32) for text in "abc")
i, j = e.name("i", U32), e.name("j", U32)


def lines_of(value):
    block = WgslModule().function("fn f()")
    block.return_(value)
    return [line.strip() for line in block.lines]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (a - (b - c), "a - (b - c)"),
        (a + b + c, "a + b + c"),
        ((a + b) * -c, "(a + b) * -c"),
        (a / (b * c), "a / (b * c)"),
        (-(-a), "-(-a)"),  # noqa: B002
        ((i + 1) >> 2 & j, "((i + 1u) >> 2u) & j"),
        (i * 1 + 0, "i"),
        (i // 4 % j, "i / 4u % j"),
        (e.where(i < j, a < b, c > a), "select((c > a), (a < b), i < j)"),
        (e.literal(1e-7, F32), "1e-07f"),
        (e.literal(-0.0, F32), "-0.0f"),
        (e.literal(0.1, F16), "0.1h"),
        (e.literal(-math.inf, F32), "from_bits(0xff800000u)"),
        (e.literal(1e39, F32), "from_bits(0x7f800000u)"),
        (e.literal(-(2**31), I32), "i32(-2147483648)"),
        (e.literal(0, U32) - 1, "4294967295u"),
        (e.name("v", F32.with_lanes(4)) * 2, "v * vec4<f32>(2.0f)"),
    ],
)
def test_text(value, text):
    assert lines_of(value) == [f"return {text};"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: a + i, "cannot mix f32 with u32"),
        (lambda: i * 0.5, "0.5 is not a value of u32"),
        (lambda: i + -1, "-1 does not fit in u32"),
        (lambda: i / j, "`/` does not take u32"),
        (lambda: a & b, "`&` does not take f32"),
        (lambda: e.name("p", BOOL) + True, "does not take bool"),
        (lambda: e.load("x", a, F32), "an index is a u32 or an i32"),
        (lambda: e.splat(a, 2) + e.splat(a, 4), "cannot mix vec2<f32> with vec4<f32>"),
    ],
)
def test_types_do_not_mix(mistake, message):
    with pytest.raises(DTypeError, match=message):
        mistake()


def test_a_long_chain_of_shared_parts_stays_linear():
    x = a
    for _ in range(5000):
        x = x * x + b
    lines = lines_of(x)
    assert len(lines) == 5000
    assert max(map(len, lines)) < 100


def test_a_helper_is_included_once_after_what_it_needs():
    shader = WgslModule()
    shader.function("fn f() -> f32").return_(a % b + b % c)
    source = shader.source()
    assert source.count("fn np_remainder(") == 1
    assert source.index("fn np_fmod(") < source.index("fn np_remainder(")


def test_names_are_distinct_identifiers():
    names = Names()
    hints = ["loop", "loop_", "loop", "_", "__x", "größe", "θ", "数", "np_exp", "x", "x_1", "vec4f"]
    assert [names.fresh(hint) for hint in hints] == [
        *("loop_", "loop_1", "loop_2", "v", "x", "grosse", "theta", "u6570", "np_exp_"),
        *("x_1", "x_1_1", "vec4f_"),
    ]
