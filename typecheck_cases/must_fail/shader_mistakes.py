"""Mistakes in shaders, which mypy finds by itself, and in the calls of kernels."""

from jaxtyping import Float32, Int32

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed import shader as sh
from hesper_typed.shader import Atomic, Input, Output, f32, i32, u32, vec4


@sh.compute(workgroup=64)
def _mistakes(x: Input[f32], n: i32, out: Output[f32], counts: Atomic[u32]) -> None:
    i = sh.global_id().x
    out[i] = x[i] * i  # error: Unsupported operand types for * ("f32" and "u32") [operator]
    out[i] = i  # error: Incompatible types in assignment [assignment]
    x[i] = 0.0  # error: Unsupported target for indexed assignment [index]
    out[i] = x[x[i]]  # error: Invalid index type "f32" [index]
    print(i < n)  # error: Unsupported operand types for < ("u32" and "i32") [operator]
    print(i * 0.5)  # error: Unsupported operand types for * ("u32" and "float") [operator]
    print(i / 2)  # error: Unsupported operand types for / [operator]
    print(x[i] << 1)  # error: Unsupported operand types for << [operator]
    print(sh.exp(i))  # error: cannot be "u32" [type-var]
    print(sh.maximum(i, n))  # error: Value of type variable "Same" [type-var]
    print(sh.hypot(n, n))  # error: No overload variant of "hypot" [call-overload]
    print(x[i].type)  # error: has no attribute "type" [attr-defined]
    print(vec4[f32](0.0) + i)  # error: Unsupported operand types for + [operator]
    print(sh.global_id().w)  # error: has no attribute "w" [attr-defined]
    print(range(i))  # error: matches argument type "u32" [call-overload]
    counts.add(i, x[i])  # error: incompatible type "f32" [arg-type]
    counts[i] = u32(1)  # error: Unsupported target for indexed assignment [index]


@sh.compute(workgroup=64)
def _add_shader(a: Input[f32], b: Input[f32], out: Output[f32]) -> None:
    i = sh.global_id().x
    out[i] = a[i] + b[i]


@ht.kernel
def _add(a: Float32[Tensor, "n"], b: Float32[Tensor, "n"]) -> Float32[Tensor, "n"]:
    return ht.launch(_add_shader, a, b, threads=a.size)


def lengths_differ(a: Float32[Tensor, "n"], b: Float32[Tensor, "m"]) -> Tensor:
    return _add(a, b)  # error: argument "b" of _add [shape]


def wrong_dtype(a: Float32[Tensor, "n"], b: Int32[Tensor, "n"]) -> Tensor:
    return _add(a, b)  # error: expected float32, got int32 [dtype]


def operands_differ(a: Float32[Tensor, "n"], b: Float32[Tensor, "m"]) -> Tensor:
    return ht.map(lambda p, q: p + q, a, b)  # error: map: [shape]


def function_mixes_dtypes(a: Float32[Tensor, "n"], b: Int32[Tensor, "n"]) -> Tensor:
    return ht.map(lambda p, q: p + q, a, b)  # error: float32 ... int32 [dtype]
