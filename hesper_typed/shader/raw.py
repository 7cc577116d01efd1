"""WGSL that a user wrote, read just far enough to launch it."""

import math
import re
from collections.abc import Iterator
from typing import Final

from hesper_typed.shader.builder import KernelError, divergent_barrier
from hesper_typed.shader.declarations import Declarations, type_named
from hesper_typed.shader.names import identifier
from hesper_typed.shader.program import Compute, Parameter, Program, Uniform
from hesper_typed.shader.raw_barriers import find_divergent_barrier
from hesper_typed.shader.raw_memory import CLEAR, clearing_function
from hesper_typed.shader.types import F32, I32, U32

_ATTRIBUTES: Final = r"(?:@\s*\w+\s*(?:\([^@{;]*\)\s*)?)+"
_BINDING: Final = re.compile(rf"({_ATTRIBUTES})var\s*<([^>]*)>\s*(\w+)\s*:\s*([^;]*);")
_FUNCTION: Final = re.compile(rf"({_ATTRIBUTES})fn\s+(\w+)")
_SIGNATURE: Final = re.compile(r"\s*\(([^{]*)\{")
_BUILTIN: Final = re.compile(r"@\s*builtin\s*\(\s*(\w+)[\s,]*\)\s*(\w+)")


def wgsl(source: str, *, name: str = "raw_shader") -> Compute:
    """Makes a shader of a WGSL module with one `@compute` function.

    `ht.launch` passes a tensor for each `var<storage>` and a number for each field of the
    `var<uniform>`, in the order of their declarations. Each `var<storage, read_write>` is an
    output. `name` is what traces and errors call it.
    """
    if not isinstance(source, str):
        raise TypeError(f"WGSL source is a str, not a {type(source).__name__}")
    program = _Module(source.removeprefix("\ufeff"), identifier(name)).program()
    return Compute(lambda: program)


class _Module:
    def __init__(self, source: str, name: str) -> None:
        self._source = source
        self._name = name
        self._declarations = Declarations(source)
        self._code = self._declarations.code
        self._edits: list[tuple[int, int, str]] = []

    def program(self) -> Program:
        parameters = tuple(self._parameters())
        entry = self._entry_point()
        workgroup = self._workgroup(entry[1])
        if signature := _SIGNATURE.match(self._code, entry.end()):
            self._check_barriers(signature)
            self._clear_workgroup_memory(signature, math.prod(workgroup or ()))
        text = self._source
        for start, end, replacement in sorted(self._edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        uniforms = tuple(Uniform(each.name) for each in parameters if each.role == "number")
        features = {"shader-f16": r"\benable\b[^;]*\bf16\b", "subgroup": r"\bsubgroup[A-Z]\w*\s*\("}
        used = frozenset(name for name, sign in features.items() if re.search(sign, self._code))
        nbytes = self._declarations.workgroup_bytes
        return Program(self._name, text, parameters, uniforms, workgroup, nbytes, used)

    def _parameters(self) -> Iterator[Parameter]:
        """Also renumbers the bindings as `Program` has them. Every line keeps its number."""
        buffers = uniforms = 0
        for match in _BINDING.finditer(self._code):
            _, space, name, type = match.groups()
            if "uniform" in space:
                uniforms += 1
                yield from self._numbers(name, type.strip())
            else:
                buffers += 1
                element = re.fullmatch(r"array<(?:atomic<(\w+)>|(.*))>", re.sub(r"\s", "", type))
                known = type_named(element[1] or element[2]) if element else None
                yield Parameter(name, "output" if "read_write" in space else "input", known)
            number = 0 if "uniform" in space else buffers
            breaks = "\n" * match[1].count("\n")
            self._edits.append((*match.span(1), f"@group(0) @binding({number}) {breaks}"))
        if uniforms > 1:
            raise KernelError(f"{self._name} has {uniforms} uniforms; put them in one struct")

    def _numbers(self, name: str, type: str) -> Iterator[Parameter]:
        for field, kind in self._declarations.fields(type) or [(name, type)]:
            if (scalar := type_named(kind)) not in (F32, I32, U32) or not field.isidentifier():
                raise KernelError(
                    f"the uniform `{field}` of {self._name} is a {kind}, "
                    "and only a plain f32, i32 or u32 can be passed"
                )
            yield Parameter(field, "number", scalar)

    def _entry_point(self) -> re.Match[str]:
        """Also names it `main`."""
        found = [x for x in _FUNCTION.finditer(self._code) if re.search(r"@\s*compute\b", x[1])]
        if len(found) != 1:
            raise KernelError(f"{self._name} needs one `@compute` function, and has {len(found)}")
        self._edits.append((*found[0].span(2), "main"))
        return found[0]

    def _workgroup(self, attributes: str) -> tuple[int, int, int] | None:
        written = re.search(r"workgroup_size\s*\(([^()]*?)[,\s]*\)", attributes)
        sizes = (
            [self._declarations.integer(size) for size in written[1].split(",")] if written else [0]
        )
        x, y, z, *_ = (*sizes, 1, 1)
        return (x, y, z) if all(sizes) else None

    def _check_barriers(self, signature: re.Match[str]) -> None:
        ids = (name for builtin, name in _BUILTIN.findall(signature[1]) if "invocation" in builtin)
        if found := find_divergent_barrier(self._code, signature.end(), ids):
            position, name = found
            line = self._code.count("\n", 0, position)
            text = self._source.split("\n")[line].strip()
            raise divergent_barrier(f"`{name}`", f"{self._name}, line {line + 1}: {text}")

    def _clear_workgroup_memory(self, signature: re.Match[str], invocations: int) -> None:
        if not self._declarations.workgroup_variables:
            return
        if (index := self._local_index(signature[1])) is None:
            index, first = "hesper_index", signature.start(1)
            self._edits.append((first, first, f"@builtin(local_invocation_index) {index}: u32, "))
        self._edits.append((signature.end(), signature.end(), f" {CLEAR}({index});"))
        function = clearing_function(self._declarations, invocations)
        self._edits.append((len(self._source), len(self._source), f"\n{function}\n"))

    def _local_index(self, parameters: str) -> str | None:
        """The parameter, or the field of one, that has it. A builtin can be asked for only once."""
        places = dict(_BUILTIN.findall(parameters))
        for name, type in re.findall(r"(\w+)\s*:\s*(\w+)", parameters):
            for field, _ in self._declarations.fields(self._declarations.without_alias(type)):
                places |= {builtin: f"{name}.{each}" for builtin, each in _BUILTIN.findall(field)}
        return places.get("local_invocation_index")
