"""Reads the little that has to be known of WGSL text, since wgpu does not say."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.wgsl.types import F16, F32, I32, U32, Type

_SCALARS: Final = {"f32": F32, "f16": F16, "i32": I32, "u32": U32}
_SUFFIXES: Final = {"f": F32, "h": F16, "i": I32, "u": U32}
_ONLY_INTEGERS: Final = re.compile(r"\d+[iu]?")

ATTRIBUTES: Final = r"(?:@\s*\w+\s*(?:\([^@{;]*\)\s*)?)+"
_FUNCTION: Final = re.compile(rf"({ATTRIBUTES})fn\s+(\w+)\s*\(([^{{]*)\)[^{{]*\{{")
_BUILTIN: Final = re.compile(r"@\s*builtin\s*\(\s*(\w+)[\s,]*\)\s*(\w+)")

Edit: TypeAlias = tuple[int, int, str]
"""Where a stretch of text starts and ends, and what replaces it."""


class EntryPoint(NamedTuple):
    """A `@compute` function, and the positions of its parts."""

    attributes: str
    name: str
    parameters: str
    start: int
    name_span: tuple[int, int]
    parameters_start: int
    body_start: int


class Declarations:
    """The module-scope declarations of a source, which need not be valid."""

    def __init__(self, source: str) -> None:
        self.code = without_comments(source)

    @property
    def entry_points(self) -> dict[str, EntryPoint]:
        return {
            x[2]: EntryPoint(x[1], x[2], x[3], x.start(), x.span(2), x.start(3), x.end())
            for x in _FUNCTION.finditer(self.code)
            if re.search(r"@\s*compute\b", x[1])
        }

    def workgroup(self, entry: EntryPoint) -> tuple[int, int, int] | None:
        """Its `@workgroup_size`, unless only a compiler could work that out."""
        written = re.search(r"workgroup_size\s*\(([^()]*?)[,\s]*\)", entry.attributes)
        sizes = [self.integer(size) for size in written[1].split(",")] if written else [0]
        x, y, z, *_ = (*sizes, 1, 1)
        return (x, y, z) if all(sizes) else None

    def builtins(self, entry: EntryPoint) -> dict[str, str]:
        """For each that it asks for, the parameter that has it, or the field, as in `ids.lane`."""
        places = dict(_BUILTIN.findall(entry.parameters))
        for name, type in re.findall(r"(\w+)\s*:\s*(\w+)", entry.parameters):
            for field, _ in self.fields(type):
                places |= {builtin: f"{name}.{each}" for builtin, each in _BUILTIN.findall(field)}
        return places

    @property
    def writable_variables(self) -> list[str]:
        space = r"(?:workgroup|private|storage\s*,\s*read_write)"
        return re.findall(rf"\bvar\s*<\s*{space}[\s,]*>\s*(\w+)", self.code)

    @property
    def workgroup_variables(self) -> list[tuple[str, str]]:
        """The name and type of each."""
        return re.findall(r"\bvar\s*<\s*workgroup\s*>\s*(\w+)\s*:([^;]*);", self.code)

    @property
    def workgroup_bytes(self) -> int:
        """At least this much workgroup memory is declared. wgpu does not check it."""
        return sum(-(-self._bytes_of(type) // 16) * 16 for _, type in self.workgroup_variables)

    def without_alias(self, type: str) -> str:
        """The type that `type` stands for, without spaces."""
        aliases = dict(re.findall(r"\balias\s+(\w+)\s*=([^;]*);", self.code))
        while type.strip() in aliases:
            type = aliases.pop(type.strip())
        return re.sub(r"\s", "", type)

    def fields(self, struct: str) -> list[tuple[str, str]]:
        """The name and type of each field, or nothing if there is no such struct."""
        name = re.escape(self.without_alias(struct))
        body = re.search(rf"\bstruct\s+{name}\s*\{{([^}}]*)\}}", self.code)
        fields = re.findall(r"([^,:]+):\s*(\w+(?:\s*<[^:]*>)?)", body[1]) if body else []
        return [(field.strip(), type) for field, type in fields]

    def integer(self, text: str, seen: frozenset[str] = frozenset()) -> int:
        """The value of a product of literals and constants, or 0 for anything else."""
        value = 1
        for factor in map(str.strip, text.split("*")):
            declaration = rf"\b(?:const|override)\s+{re.escape(factor)}\s*(?::\s*\w+\s*)?=([^;]*);"
            if _ONLY_INTEGERS.fullmatch(factor):
                value *= int(factor.rstrip("iu"))
            elif factor not in seen and (constant := re.search(declaration, self.code)):
                value *= self.integer(constant[1], seen | {factor})
            else:
                return 0
        return value

    def _bytes_of(self, type: str, seen: frozenset[str] = frozenset()) -> int:
        """At least this many: padding, and whatever is not understood, count for nothing."""
        type = self.without_alias(type)
        if type in seen:
            return 0
        if array := re.fullmatch(r"array<(.+),([^,>]+),?>", type):
            return self._bytes_of(array[1], seen | {type}) * self.integer(array[2])
        if known := type_named(re.sub(r"atomic<(\w+)>", r"\1", type)):
            return known.dtype.itemsize * (known.lanes + (known.lanes == 3))
        return sum(self._bytes_of(kind, seen | {type}) for _, kind in self.fields(type))


def type_named(text: str) -> Type | None:
    """The scalar or vector that WGSL spells so, without spaces."""
    vector = re.fullmatch(r"vec([234])(?:([fhiu])|<([fiu]32|f16)>)", text)
    if vector is None:
        return _SCALARS.get(text)
    return (_SUFFIXES[vector[2]] if vector[2] else _SCALARS[vector[3]]).with_lanes(int(vector[1]))


def edited(source: str, edits: Iterable[Edit]) -> str:
    for start, end, replacement in sorted(edits, reverse=True):
        source = source[:start] + replacement + source[end:]
    return source


def without_comments(source: str) -> str:
    """The source with spaces for its comments, which nest. Everything else keeps its place."""
    pieces, depth, is_line = [], 0, False
    for piece in re.split(r"(//|/\*|\*/|\n)", source):
        is_line = piece != "\n" and (is_line or (piece == "//" and not depth))
        depth += piece == "/*" and not is_line
        pieces.append(" " * len(piece) if (is_line or depth) and piece != "\n" else piece)
        depth -= piece == "*/" and depth > 0 and not is_line
    return "".join(pieces)
