"""WGSL that a user wrote, read just far enough to launch it."""

import re
from collections.abc import Iterator
from typing import Final

from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.identifiers import identifier
from hesper_typed.shader.program import Compute, Parameter, Program, Uniform, compiled
from hesper_typed.wgsl.analysis.reflection import ATTRIBUTES, Declarations, edited, type_named
from hesper_typed.wgsl.analysis.uniformity import find_divergence
from hesper_typed.wgsl.analysis.zero_init import with_zeroed_memory
from hesper_typed.wgsl.types import F32, I32, U32, Type

_BINDING: Final = re.compile(rf"({ATTRIBUTES})var\s*<([^>]*)>\s*(\w+)\s*:\s*([^;]*);")
_FEATURES: Final = {"shader-f16": r"\benable\b[^;]*\bf16\b", "subgroup": r"\bsubgroup[A-Z]\w*\s*\("}


def wgsl(source: str, *, name: str = "raw_shader") -> Compute:
    """Makes a shader of a WGSL module with one `@compute` function.

    `ht.launch` passes a tensor for each `var<storage>` and a number for each field of the
    `var<uniform>`, in the order of their declarations. Each `var<storage, read_write>` is an
    output. `name` is what traces and errors call it.
    """
    return compiled(_program(text_of(source), identifier(name)))


def text_of(source: str) -> str:
    if not isinstance(source, str):
        raise TypeError(f"WGSL source is a str, not a {type(source).__name__}")
    return source.removeprefix("\ufeff")


def as_promised(source: str, entry_point: str, name: str) -> str:
    """Does what WGSL promises and wgpu leaves out: checks barriers, zeroes workgroup memory."""
    declarations = Declarations(source)
    entry = declarations.entry_points[entry_point]
    if divergence := find_divergence(declarations, entry):
        text = source.split("\n")[divergence.line - 1].strip()
        raise KernelError(f"{divergence}\n{name}, line {divergence.line}: {text}")
    return with_zeroed_memory(source, declarations, entry)


def _program(source: str, name: str) -> Program:
    declarations = Declarations(source)
    entries = list(declarations.entry_points.values())
    if len(entries) != 1:
        raise KernelError(f"{name} needs one `@compute` function, and has {len(entries)}")
    parameters = tuple(_parameters(declarations, name))
    return Program(
        name,
        _renumbered(as_promised(source, entries[0].name, name)),
        parameters,
        tuple(Uniform(each.name) for each in parameters if each.role == "number"),
        declarations.workgroup(entries[0]),
        declarations.workgroup_bytes,
        frozenset(x for x, sign in _FEATURES.items() if re.search(sign, declarations.code)),
    )


def _renumbered(source: str) -> str:
    """With the entry point and bindings that a `Program` has. Every line keeps its number."""
    declarations = Declarations(source)
    (entry,) = declarations.entry_points.values()
    edits = [(*entry.name_span, "main")]
    buffers = 0
    for match in _BINDING.finditer(declarations.code):
        is_buffer = "uniform" not in match[2]
        buffers += is_buffer
        breaks = "\n" * match[1].count("\n")
        edits.append((*match.span(1), f"@group(0) @binding({buffers * is_buffer}) {breaks}"))
    return edited(source, edits)


def _parameters(declarations: Declarations, shader: str) -> Iterator[Parameter]:
    bindings = _BINDING.findall(declarations.code)
    if (uniforms := sum("uniform" in space for _, space, _, _ in bindings)) > 1:
        raise KernelError(f"{shader} has {uniforms} uniforms; put them in one struct")
    for _, space, name, type in bindings:
        if "uniform" in space:
            yield from _numbers(declarations, name, type, shader)
        else:
            element = _element(declarations, type)
            yield Parameter(name, "output" if "read_write" in space else "input", element)


def _numbers(declarations: Declarations, name: str, type: str, shader: str) -> Iterator[Parameter]:
    for field, kind in declarations.fields(type) or [(name, type)]:
        scalar = type_named(declarations.without_alias(kind))
        if scalar not in (F32, I32, U32) or not field.isidentifier():
            raise KernelError(
                f"the uniform `{field}` of {shader} is a {kind.strip()}, "
                "and only a plain f32, i32 or u32 can be passed"
            )
        yield Parameter(field, "number", scalar)


def _element(declarations: Declarations, type: str) -> Type | None:
    """The scalar or vector that a buffer is made of, unless it mixes several."""
    for _ in range(8):  # A type that contains itself is for the compiler to refuse.
        type = declarations.without_alias(type)
        fields = declarations.fields(type)
        if inner := re.fullmatch(r"(?:array|atomic)<(.+?)(?:,[^,<>]*)?,?>", type):
            type = inner[1]
        elif len(fields) == 1:
            type = fields[0][1]
    return type_named(type)
