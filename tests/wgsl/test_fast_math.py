"""The numerics library under an optimiser that assumes finite values and reassociates.

wgpu leaves Metal's fast math on. In its place, the scalar functions are compiled as C++ with
`-ffast-math`, by `CXX` or else by `c++`. Metal's compiler is Clang, so that is the nearer one.
"""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from hesper_typed.cli._edge_values import FUNCTIONS, arity, error_in, operands_of
from hesper_typed.graph.primitives import PREDICATES
from hesper_typed.lowering.codegen import scalar_ops
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.statements import WgslModule
from hesper_typed.wgsl.types import U32

COMPILER = shutil.which(os.environ.get("CXX", "c++"))

BUILT_INS = """
#define INLINE static inline __attribute__((always_inline))
using f32 = float; using i32 = int; using u32 = unsigned;
extern "C" long read(int, void *, unsigned long), write(int, const void *, unsigned long);
#define bitcast(T, ...) __builtin_bit_cast(T, __VA_ARGS__)
template <class T> INLINE T select(T no, T yes, bool condition) { return condition ? yes : no; }
// The compiler may take it that a constant NaN or infinity is never chosen. This always does.
INLINE bool is_ruled_out(f32 x) {
    return __builtin_constant_p(x) && (bitcast(u32, x) & 0x7f800000u) == 0x7f800000u;
}
INLINE f32 select(f32 no, f32 yes, bool condition) {
    return is_ruled_out(no) || (condition && !is_ruled_out(yes)) ? yes : no;
}
template <class T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T max(T a, T b) { return a < b ? b : a; }
INLINE f32 min(f32 a, f32 b) { return __builtin_fminf(a, b); }
INLINE f32 max(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
INLINE f32 clamp(f32 x, f32 low, f32 high) { return min(max(x, low), high); }
INLINE bool all(bool x) { return x; }
#define abs __builtin_fabsf
#define sqrt __builtin_sqrtf
// The C library's, since x86 compilers put approximations in their place that no GPU has.
f32 ceil(f32) asm("ceilf"), floor(f32) asm("floorf"), trunc(f32) asm("truncf");
f32 exp(f32) asm("expf"), exp2(f32) asm("exp2f"), round(f32) asm("rintf");
extern "C" f32 sqrtf(f32);
f32 (*volatile root)(f32) = sqrtf;
INLINE f32 inverseSqrt(f32 x) { return 1.0f / root(x); }
"""
MAIN = """
int main() {
    for (u32 x[2]; read(0, x, 8) == 8;) {
        static u32 (*volatile functions[])(u32, u32) = {%s};
        u32 results[sizeof functions / sizeof *functions], *result = results;
        for (auto function : functions) *result++ = function(x[0], x[1]);
        write(1, results, sizeof results);
    }
}
"""
TO_CPP = {
    r"//.*": "",
    r"fn (\w+)\((.*?)\) -> (\w+)": r"INLINE \3 \1(\2)",
    r"(\w+): (\w+)": r"\2 \1",
    r"\b(let|var)\b": "auto",
    r"\bif (.*) {": r"if (\1) {",
    r"bitcast<(\w+)>\(": r"bitcast(\1, ",
    r"\b(\d+\.\d+(e-?\d+)?|0x[\da-f.]+p-?\d+)f?\b": r"\1f",
}


def as_cpp(functions, dtype):
    shader = WgslModule()
    for function in functions:
        body = shader.function(f"fn of_{function}(a: u32, b: u32) -> u32")
        operands = [e.bitcast(e.name(x, U32), DType.float32) for x in "ab"[: arity(function)]]
        result = scalar_ops.apply(function, dtype, *operands)
        body.return_((e.bitcast if result.type.is_float else e.cast)(result, DType.uint32))
    source = shader.source()
    for pattern, replacement in TO_CPP.items():
        source = re.sub(pattern, replacement, source)
    return BUILT_INS + source + MAIN % ", ".join(f"of_{function}" for function in functions)


@pytest.mark.skipif(not COMPILER or sys.platform != "linux", reason="needs Linux and C++")
@pytest.mark.parametrize("dtype", [DType.float32, DType.float16])
def test_functions_give_numpys_answers(tmp_path, dtype):
    functions, operands = FUNCTIONS[dtype], operands_of(dtype)
    source, program, inputs = tmp_path / "main.cpp", tmp_path / "main", tmp_path / "inputs"
    source.write_text(as_cpp(functions, dtype))
    flags = ["-O2", "-ffast-math", "-fwrapv", "-w"]
    subprocess.run([COMPILER, *flags, source, "-o", program], check=True)
    inputs.write_bytes(operands.T.astype(np.float32).tobytes())
    with inputs.open("rb") as stdin:
        output = subprocess.run([program], stdin=stdin, capture_output=True, check=True).stdout
    rows = np.frombuffer(output, np.uint32).reshape(-1, len(functions)).T
    errors = [
        error_in(f, row != 0 if f in PREDICATES else row.view(np.float32), operands)
        for f, row in zip(functions, rows, strict=True)
    ]
    assert not any(errors), "\n".join(filter(None, errors))
