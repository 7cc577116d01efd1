"""The kernel builder, which assembles a launch from its WGSL, parameters and buffers."""

import functools
import math
import struct
from collections import Counter
from typing import Final, TypeAlias

from hesper_typed.lowering.codegen.buffer_access import BufferAccess
from hesper_typed.lowering.ir.layout import GRANULE, element_bytes
from hesper_typed.lowering.ir.plan import Binding, Cost, Launch, LimitError, VirtualBuffer
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import Expr, name
from hesper_typed.wgsl.statements import WgslModule
from hesper_typed.wgsl.types import Type

Grid: TypeAlias = tuple[int, int, int]

_OVERFLOW: Final = float.fromhex("0x1.ffffffp127")
"""The least number that rounds to infinity."""


def workgroup_grid(count: int, target: Target) -> Grid:
    """A grid of at least `count` workgroups within the limits. The kernel must skip the surplus."""
    grid = []
    for _ in range(3):
        rest = -(-count // target.max_workgroups)
        grid.append(-(-count // rest))
        count = rest
    if count > 1:
        raise LimitError("a kernel needs more workgroups than the device can launch")
    return grid[0], grid[1], grid[2]


@functools.lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    """Interns a source, since cached launches mostly differ only in their parameters."""
    return text


class KernelBuilder:
    """Collects what a kernel uses. In WGSL, its parameters are the fields of the uniform `p`."""

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self.shader = WgslModule()
        self.flops = 0
        self._fields: dict[str, tuple[Type, bytes]] = {}
        self._accesses: dict[tuple[VirtualBuffer, DType, int], BufferAccess] = {}
        self._numbers: Counter[str] = Counter()

    def fresh_name(self, hint: str) -> str:
        self._numbers[hint] += 1
        return f"{hint}_{self._numbers[hint] - 1}"

    def define(self, field: str, value: float, dtype: DType = DType.uint32) -> Expr:
        """The parameter `p.field`. A negative `uint32` wraps, as sums of positions do."""
        if dtype is DType.float32:
            if abs(value) >= _OVERFLOW:
                value = math.copysign(math.inf, value)
            data = struct.pack("<f", value)
        elif not -(1 << 31) <= value < 1 << 32:
            raise LimitError(
                f"{self.name} has to count to {value:,}, and a kernel counts in 32 bits"
            )
        else:
            data = (int(value) & 0xFFFFFFFF).to_bytes(4, "little")
        self._fields[field] = Type(dtype), data
        return name(f"p.{field}", Type(dtype))

    def parameter(self, hint: str, value: float, dtype: DType = DType.uint32) -> Expr:
        """A new parameter. Equal values never share one: the source would then depend on them."""
        return self.define(self.fresh_name(hint), value, dtype)

    def access(
        self, buffer: VirtualBuffer, dtype: DType, reach: tuple[int, int] | None = None
    ) -> BufferAccess:
        """The access to a buffer. In a huge one, reads that `reach` far apart each get a window."""
        region = 0
        if (
            reach
            and buffer.nbytes > self.target.max_binding_bytes * self.target.max_storage_buffers
        ):
            region = reach[0] * element_bytes(dtype) // self.target.max_binding_bytes
        key = buffer, dtype, region
        if key not in self._accesses:
            self._accesses[key] = BufferAccess(
                f"b{len(self._accesses)}", buffer, dtype, self.target
            )
        return self._accesses[key]

    @property
    def paged_bytes(self) -> int:
        """The size of the windows that one binding cannot cover."""
        return sum(len(access.window) for access in self._accesses.values() if access.is_paged)

    @property
    def has_too_many_bindings(self) -> bool:
        count = sum(len(access.bindings()) for access in self._accesses.values())
        return count > self.target.max_storage_buffers

    def launch(self, workgroups: Grid, elements: int, accumulator: DType | None = None) -> Launch:
        bindings: list[Binding] = []
        declarations: list[str] = []
        for access in self._accesses.values():
            pages = access.bindings()
            if access.is_windowed:
                self.define(f"{access.name}_window", pages[0].offset // element_bytes(access.dtype))
            declarations += access.declarations(len(bindings) + 1, len(pages))
            bindings += pages
        if len(bindings) > self.target.max_storage_buffers:
            raise LimitError(
                f"{self.name} needs {len(bindings)} bindings of up to "
                f"{self.target.max_binding_bytes:,} bytes, "
                f"and the device allows {self.target.max_storage_buffers}"
            )
        if not self._fields:
            self.define("unused", 0)
        fields = "".join(f"    {field}: {type},\n" for field, (type, _) in self._fields.items())
        header = (
            f"struct Parameters {{\n{fields}}}\n@group(0) @binding(0) var<uniform> p: Parameters;"
        )
        # Several accesses may declare the same helper.
        wgsl = _shared("\n".join((header, *dict.fromkeys(declarations), "", self.shader.source())))
        data = b"".join(data for _, data in self._fields.values())
        data += bytes(-len(data) % GRANULE)
        traffic = sum(access.traffic for access in self._accesses.values())
        cost = Cost(elements, self.flops, traffic, accumulator)
        return Launch(self.name, wgsl, data, tuple(bindings), workgroups, cost, is_trusted=True)
