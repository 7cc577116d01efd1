"""WGSL that a user wrote, read just far enough to launch it."""

import re
from collections.abc import Iterator
from typing import Final

from hesper_typed.shader.builder import KernelError
from hesper_typed.shader.names import identifier
from hesper_typed.shader.program import Compute, Parameter, Program, Uniform
from hesper_typed.shader.types import F16, F32, I32, U32, Type

_ATTRIBUTES: Final = r"(?:@\s*\w+\s*(?:\([^@{;]*\)\s*)?)+"
_BINDING: Final = re.compile(rf"({_ATTRIBUTES})var\s*<([^>]*)>\s*(\w+)\s*:\s*([^;]*);")
_FUNCTION: Final = re.compile(rf"({_ATTRIBUTES})fn\s+(\w+)")
_SCALARS: Final = {"f32": F32, "f16": F16, "i32": I32, "u32": U32}
_SUFFIXES: Final = {"f": F32, "h": F16, "i": I32, "u": U32}
_ONLY_INTEGERS: Final = re.compile(r"\d+[iu]?")


def wgsl(source: str, *, name: str = "wgsl") -> Compute:
    """Makes a shader of a WGSL module with one `@compute` function.

    `ht.launch` passes a tensor for each `var<storage>` and a number for each field of the
    `var<uniform>`, in the order of their declarations. Each `var<storage, read_write>` is an
    output. `name` is what traces and errors call it.
    """
    if not isinstance(source, str):
        raise TypeError(f"WGSL source is a str, not a {type(source).__name__}")
    shader = Compute()
    shader._program = _Module(source.removeprefix("\ufeff"), identifier(name)).program()
    return shader


class _Module:
    def __init__(self, source: str, name: str) -> None:
        self._source = source
        self._name = name
        self._code = _without_comments(source)
        self._edits: list[tuple[int, int, str]] = []

    def program(self) -> Program:
        parameters = tuple(self._parameters())
        workgroup = self._entry_point()
        text = self._source
        for start, end, replacement in sorted(self._edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        uniforms = tuple(Uniform(each.name) for each in parameters if each.role == "number")
        features = {"shader-f16": r"\benable\b[^;]*\bf16\b", "subgroup": r"\bsubgroup[A-Z]\w*\s*\("}
        used = frozenset(name for name, sign in features.items() if re.search(sign, self._code))
        shared = re.findall(r"\bvar\s*<\s*workgroup\s*>\s*\w+\s*:([^;]*);", self._code)
        nbytes = sum(-(-self._bytes_of(type) // 16) * 16 for type in shared)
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
                known = _type_named(element[1] or element[2]) if element else None
                yield Parameter(name, "output" if "read_write" in space else "input", known)
            number = 0 if "uniform" in space else buffers
            breaks = "\n" * match[1].count("\n")
            self._edits.append((*match.span(1), f"@group(0) @binding({number}) {breaks}"))
        if uniforms > 1:
            raise KernelError(f"{self._name} has {uniforms} uniforms; put them in one struct")

    def _numbers(self, name: str, type: str) -> Iterator[Parameter]:
        for field, kind in self._fields(type) or [(name, type)]:
            if _SCALARS.get(kind) not in (F32, I32, U32) or not field.isidentifier():
                raise KernelError(
                    f"the uniform `{field}` of {self._name} is a {kind}, "
                    "and only a plain f32, i32 or u32 can be passed"
                )
            yield Parameter(field, "number", _SCALARS[kind])

    def _fields(self, struct: str) -> list[tuple[str, str]]:
        body = re.search(rf"\bstruct\s+{re.escape(struct)}\s*\{{([^}}]*)\}}", self._code)
        fields = re.findall(r"([^,:]+):\s*(\w+(?:\s*<[^:]*>)?)", body[1]) if body else []
        return [(field.strip(), type) for field, type in fields]

    def _entry_point(self) -> tuple[int, int, int] | None:
        """Names it `main`, and gives the size of its workgroup."""
        found = [x for x in _FUNCTION.finditer(self._code) if re.search(r"@\s*compute\b", x[1])]
        if len(found) != 1:
            raise KernelError(f"{self._name} needs one `@compute` function, and has {len(found)}")
        self._edits.append((*found[0].span(2), "main"))
        written = re.search(r"workgroup_size\s*\(([^()]*?)[,\s]*\)", found[0][1])
        sizes = [self._integer(size) for size in written[1].split(",")] if written else [0]
        x, y, z, *_ = (*sizes, 1, 1)
        return (x, y, z) if all(sizes) else None

    def _integer(self, text: str, seen: frozenset[str] = frozenset()) -> int:
        """The value of a product of literals and constants, or 0 for anything else."""
        value = 1
        for factor in map(str.strip, text.split("*")):
            declaration = rf"\b(?:const|override)\s+{re.escape(factor)}\s*(?::\s*\w+\s*)?=([^;]*);"
            if _ONLY_INTEGERS.fullmatch(factor):
                value *= int(factor.rstrip("iu"))
            elif factor not in seen and (constant := re.search(declaration, self._code)):
                value *= self._integer(constant[1], seen | {factor})
            else:
                return 0
        return value

    def _bytes_of(self, type: str, seen: frozenset[str] = frozenset()) -> int:
        """At least this many: padding, and whatever is not understood, count for nothing."""
        type = re.sub(r"\s", "", type)
        if array := re.fullmatch(r"array<(.+),([^,>]+),?>", type):
            return self._bytes_of(array[1], seen) * self._integer(array[2])
        if known := _type_named(re.sub(r"atomic<(\w+)>", r"\1", type)):
            return known.dtype.itemsize * (known.lanes + (known.lanes == 3))
        fields = [] if type in seen else self._fields(type)
        return sum(self._bytes_of(kind, seen | {type}) for _, kind in fields)


def _type_named(text: str) -> Type | None:
    vector = re.fullmatch(r"vec([234])(?:([fhiu])|<([fiu]32|f16)>)", text)
    if vector is None:
        return _SCALARS.get(text)
    return (_SUFFIXES[vector[2]] if vector[2] else _SCALARS[vector[3]]).with_lanes(int(vector[1]))


def _without_comments(source: str) -> str:
    """The source with spaces for its comments, which nest."""
    pieces, depth, is_line = [], 0, False
    for piece in re.split(r"(//|/\*|\*/|\n)", source):
        is_line = piece != "\n" and (is_line or (piece == "//" and not depth))
        depth += piece == "/*" and not is_line
        pieces.append(" " * len(piece) if (is_line or depth) and piece != "\n" else piece)
        depth -= piece == "*/" and depth > 0 and not is_line
    return "".join(pieces)
