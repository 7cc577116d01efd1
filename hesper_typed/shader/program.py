"""A compiled shader, as the rest of the library sees it: its WGSL and its parameters."""

import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, Literal, NamedTuple

from hesper_typed.wgsl.types import Type


class Origin(NamedTuple):
    """A line of Python."""

    filename: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}, line {self.line}: {text}"


class Parameter(NamedTuple):
    """A buffer, with the type of its elements where that is known, or a number."""

    name: str
    role: Literal["input", "output", "number"]
    type: Type | None


class Uniform(NamedTuple):
    """A word of the uniform buffer: a number, or a buffer's size, or its size along `axis`."""

    parameter: str
    axis: int | None = None


ZERO: Final = Uniform("")
"""A word that is 0, which a compiler cannot know."""


class ParseFailure(NamedTuple):
    """Why a shader's WGSL does not parse. Text that `is_too_deep` could crash the compiler."""

    cause: str
    line: int
    is_too_deep: bool


@dataclass(frozen=True)
class Program:
    """WGSL whose entry point is `main`.

    Binding 0 holds the `uniforms`, and the buffers among the `parameters` follow in their order.
    """

    name: str
    wgsl: str
    parameters: tuple[Parameter, ...]
    uniforms: tuple[Uniform, ...]
    workgroup: tuple[int, int, int] | None
    """None if only a WGSL compiler could work it out."""
    workgroup_bytes: int
    features: frozenset[str]
    ranks: Mapping[str, int] = field(default_factory=dict)
    """The number of axes that the program takes a buffer to have."""
    origins: Mapping[int, Origin] = field(default_factory=dict)
    """The Python that made each line of the WGSL."""
    parse_failure: ParseFailure | None = None
    """If it is set, only `name` and `wgsl` are known, and a launch raises `CompileError`."""

    @property
    def buffers(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.role != "number"]


class Compute:
    """A shader for `ht.launch`, from `shader.compute` or `shader.wgsl`. It can be pickled.

    Example:
        >>> @shader.compute(workgroup=8)
        ... def fill(out: shader.Output[shader.f32]) -> None:
        ...     out[shader.global_id().x] = 1.0
        >>> "@compute @workgroup_size(8, 1, 1)" in fill.wgsl
        True
    """

    def __init__(self, build: Callable[[], Program]) -> None:
        """Private: `shader.compute` and `shader.wgsl` make one."""
        self._build = build

    @property
    def wgsl(self) -> str:
        """The WGSL text, which needs no device."""
        return self._program.wgsl

    def __reduce__(self) -> tuple[object, ...]:
        """It is pickled compiled, since another process may lack the source and its globals."""
        return compiled, (self._program,)

    @cached_property
    def _program(self) -> Program:
        return self._build()


def compiled(program: Program) -> Compute:
    return Compute(lambda: program)


def program_of(shader: Compute) -> Program:
    if not isinstance(shader, Compute):
        raise TypeError(
            f"cannot launch a {type(shader).__name__}; "
            "make a shader with `@shader.compute(workgroup=...)` or `shader.wgsl(source)`"
        )
    return shader._program


def as_extent(sizes: object, subject: str, least: int) -> tuple[int, int, int]:
    """One to three sizes, as x, y and z."""
    given = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(given) <= 3 or not all(hasattr(size, "__index__") for size in given):
        raise TypeError(f"`{subject}` is an int or a tuple of up to three, not {sizes!r}")
    if min(map(int, given)) < least:
        raise ValueError(f"`{subject}` has to be at least {least}, not {sizes!r}")
    x, y, z, *_ = (*map(int, given), 1, 1)
    return x, y, z
