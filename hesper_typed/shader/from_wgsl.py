"""Makes a `Program` of WGSL that a user wrote, by reflection and a few edits of the text."""

import itertools
from collections.abc import Iterator

from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.program import Parameter, ParseFailure, Program, Uniform
from hesper_typed.wgsl import syntax as s
from hesper_typed.wgsl.analysis.edits import Edit, apply_edits
from hesper_typed.wgsl.analysis.reflection import Global, Reflection, reflect
from hesper_typed.wgsl.analysis.uniformity import find_divergence
from hesper_typed.wgsl.analysis.zero_init import zero_init_edits
from hesper_typed.wgsl.lexer import tokenize
from hesper_typed.wgsl.parser import NestingError, WgslSyntaxError
from hesper_typed.wgsl.types import F32, I32, U32


def source_text(source: str) -> str:
    """A user's source, without a byte order mark."""
    if not isinstance(source, str):
        raise TypeError(f"WGSL source is a str, not a {type(source).__name__}")
    return source.removeprefix("\ufeff")


def conformance_edits(module: Reflection, entry: s.Function, name: str) -> list[Edit]:
    """Does what WGSL requires and wgpu leaves out: checks barriers, zeroes workgroup memory."""
    if divergence := find_divergence(module, entry):
        text = module.unit.source.split("\n")[divergence.line - 1].strip()
        raise KernelError(f"{divergence}\n{name}, line {divergence.line}: {text}")
    return zero_init_edits(module, entry)


def program_from_wgsl(source: str, name: str) -> Program:
    try:
        module = reflect(source)
    except WgslSyntaxError as error:
        return _unparsed(source, name, error)
    entries = list(module.entry_points.values())
    if len(entries) != 1:
        raise KernelError(f"{name} needs one `@compute` function, and has {len(entries)}")
    (entry,) = entries
    buffers = [each for each in module.bindings if each.space != "handle"]
    parameters = tuple(_parameters(module, buffers, name))
    edits = conformance_edits(module, entry, name)
    return Program(
        name,
        apply_edits(source, [*edits, Edit(*entry.name_span, "main"), *_renumbering(buffers)]),
        parameters,
        tuple(Uniform(each.name) for each in parameters if each.role == "number"),
        module.workgroup_size(entry),
        module.workgroup_bytes,
        module.features,
    )


def _unparsed(source: str, name: str, error: WgslSyntaxError) -> Program:
    """A program whose launch raises the compiler's own report, for which there is no device yet."""
    if ("@", "compute") not in itertools.pairwise(tokenize(source).texts):
        raise KernelError(f"{name} needs one `@compute` function, and has 0\n{error}") from None
    failure = ParseFailure(error.cause, error.line, isinstance(error, NestingError))
    return Program(name, source, (), (), None, 0, frozenset(), parse_failure=failure)


def _renumbering(buffers: list[Global]) -> Iterator[Edit]:
    """Gives the buffers the binding numbers that those of a `Program` have."""
    storage_numbers = itertools.count(1)
    for buffer in buffers:
        number = 0 if buffer.space == "uniform" else next(storage_numbers)
        attributes = buffer.declaration.attributes
        yield Edit(attributes[0].span[0], attributes[-1].span[1], f"@group(0) @binding({number})")


def _parameters(module: Reflection, buffers: list[Global], shader: str) -> Iterator[Parameter]:
    if (uniforms := sum(buffer.space == "uniform" for buffer in buffers)) > 1:
        raise KernelError(f"{shader} has {uniforms} uniforms; put them in one struct")
    for buffer in buffers:
        if (type := buffer.declaration.type) is None:
            continue  # The compiler will ask for one.
        if buffer.space == "uniform":
            whole = s.TypedName(buffer.name, type, (), span=buffer.declaration.span)
            yield from (_number(module, each, shader) for each in module.members(type) or [whole])
        else:
            is_output = buffer.access == "read_write"
            element = module.element_type(type)
            yield Parameter(buffer.name, "output" if is_output else "input", element)


def _number(module: Reflection, member: s.TypedName, shader: str) -> Parameter:
    scalar = module.numeric_type(member.type)
    if scalar not in (F32, I32, U32) or member.attributes:  # `@align` or `@size` would move it.
        written = " ".join((*map(module.unit.text, member.attributes), member.name))
        raise KernelError(
            f"the uniform `{written}` of {shader} is a {module.unit.text(member.type)}, "
            "and only a plain f32, i32 or u32 can be passed"
        )
    return Parameter(member.name, "number", scalar)
