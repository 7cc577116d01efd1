"""A kernel's access to one buffer: its bindings, and its load and store functions.

A buffer larger than a binding is bound only over the window that the kernel can touch. If even that
is too large it is bound as several pages, and each access switches on the page. So is a window
that spans the segments of an array too large for one buffer, with pages that end where they do.
"""

from collections.abc import Hashable, Iterator
from typing import Final, NamedTuple

from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.layout import element_bytes, page_bytes, spans_segments
from hesper_typed.lowering.ir.plan import Binding, LimitError, VirtualBuffer
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import window_bytes
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.library import Helper
from hesper_typed.wgsl.types import Type


def computed_type(dtype: DType, lanes: int = 1) -> Type:
    """The type in which kernels hold values of `dtype`: `float16` is widened."""
    return Type(DType.float32 if dtype is DType.float16 else dtype, lanes)


class _Layout(NamedTuple):
    """How elements are declared, and the statements that access element or vector `i` of `$`."""

    array: str
    load: str
    store: str
    load4: str = ""
    store4: str = ""


_HALF_STORE: Final = (
    "let shift = i % 2u * 16u; atomicAnd(&$[i / 2u], ~(0xffffu << shift)); "
    "atomicOr(&$[i / 2u], (pack_halves(vec2(value)) & 0xffffu) << shift);"
)


def _scalar_layout(dtype: DType, is_writable: bool) -> _Layout:
    if dtype is DType.float16:
        # Another invocation may be writing the other half of the word.
        word = "atomicLoad(&$[i / 2u])" if is_writable else "$[i / 2u]"
        load = f"return unpack2x16float({word} >> (i % 2u * 16u)).x;"
        return _Layout("atomic<u32>" if is_writable else "u32", load, _HALF_STORE)
    if dtype is DType.bool:
        return _Layout("u32", "return $[i] != 0u;", "$[i] = u32(value);")
    return _Layout(str(Type(dtype)), "return $[i];", "$[i] = value;")


def _vector_layout(dtype: DType, target: Target) -> _Layout:
    if dtype is DType.float16:
        return _Layout(
            "vec2<u32>",
            load="return unpack2x16float($[i / 4u][i / 2u % 2u] >> (i % 2u * 16u)).x;",
            store="",
            load4="let v = $[i]; return vec4(unpack2x16float(v.x), unpack2x16float(v.y));",
            store4="$[i] = vec2(pack_halves(value.xy), pack_halves(value.zw));",
        )
    if dtype is DType.bool:
        return _Layout(
            "vec4<u32>",
            load="return $[i / 4u][i % 4u] != 0u;",
            store="",
            load4="return $[i] != vec4(0u);",
            store4="$[i] = vec4<u32>(value);",
        )
    scalar, vector = Type(dtype), Type(dtype, 4)
    if target.has_slow_loads and target.has_int64:
        return _Layout(
            "vec2<u64>",
            load=f"return bitcast<{scalar}>(u32($[i / 4u][i / 2u % 2u] >> (i % 2u * 32u)));",
            store="",
            load4="let v = $[i]; let low = vec2<u32>(v); let high = vec2<u32>(v >> vec2(32u)); "
            f"return bitcast<{vector}>(vec4(low.x, high.x, low.y, high.y));",
            store4="let v = bitcast<vec4<u32>>(value); "
            "$[i] = vec2<u64>(v.xz) | (vec2<u64>(v.yw) << vec2(32u));",
        )
    return _Layout(str(vector), "return $[i / 4u][i % 4u];", "", "return $[i];", "$[i] = value;")


class BufferAccess:
    """One buffer as one kernel uses it. Its stores are either all scalars or all vectors."""

    def __init__(self, name: str, buffer: VirtualBuffer, dtype: DType, target: Target) -> None:
        self.name = name
        self.buffer = buffer
        self.dtype = dtype
        self.is_writable = False
        self._target = target
        self._accessors: set[str] = set()
        self._lowest = buffer.nbytes
        self._highest = 0
        self._touched: dict[Hashable, int] = {}

    def accessor(self, kind: str) -> str:
        """The name of its `load`, `store`, `load4` or `store4`. The last two count in vectors."""
        self._accessors.add(kind)
        self.is_writable |= kind.startswith("store")
        return f"{kind}_{self.name}"

    def run_loader(self) -> Helper:
        """The function for an unaligned load of four consecutive elements."""
        type = str(computed_type(self.dtype, 4))
        source = render("load_run", NAME=self.name, LOAD=self.accessor("load4"), TYPE=type)
        return Helper(f"load_run_{self.name}", source.strip())

    def reach(self, bounds: tuple[int, int], key: Hashable, elements: int) -> None:
        """Records that the load or store `key` touches so many elements, all within `bounds`."""
        if bounds[1] >= 1 << 32:
            raise LimitError(f"a kernel counts in 32 bits, and cannot reach element {bounds[1]:,}")
        self._lowest = min(self._lowest, bounds[0])
        self._highest = max(self._highest, bounds[1])
        self._touched[key] = elements

    @property
    def is_windowed(self) -> bool:
        return self.buffer.nbytes > self._target.max_binding_bytes

    @property
    def traffic(self) -> int:
        """The least memory traffic in bytes, with each element loaded or stored once."""
        elements = min(sum(self._touched.values()), self._highest - self._lowest + 1)
        return elements * element_bytes(self.dtype)

    @property
    def window(self) -> range:
        target = self._target
        window = window_bytes(self.buffer, self.dtype, self._lowest, self._highest, target)
        if spans_segments(self.buffer.nbytes, window, target):
            return range(window.start - window.start % page_bytes(target), window.stop)
        return window

    @property
    def is_paged(self) -> bool:
        if not self.is_windowed:
            return False
        window = self.window
        is_long = len(window) > self._target.max_binding_bytes
        return is_long or spans_segments(self.buffer.nbytes, window, self._target)

    def bindings(self) -> list[Binding]:
        """One for the window, or one for each of its pages."""
        window = self.window
        size = page_bytes(self._target) if self.is_paged else len(window)
        return [
            Binding(self.buffer, start, min(size, window.stop - start), self.is_writable)
            for start in window[::size]
        ]

    def declarations(self, first_binding: int, pages: int) -> Iterator[str]:
        """The WGSL of the bindings and accessors. A window starts at element `p.NAME_window`."""
        if "load4" in self._accessors or "store4" in self._accessors:
            layout = _vector_layout(self.dtype, self._target)
        else:
            layout = _scalar_layout(self.dtype, self.is_writable)
        space = "storage, read_write" if self.is_writable else "storage"
        arrays = [f"{self.name}_data{page if pages > 1 else ''}" for page in range(pages)]
        for binding, array in enumerate(arrays, first_binding):
            yield f"@group(0) @binding({binding}) var<{space}> {array}: array<{layout.array}>;"
        if self.dtype is DType.float16 and self.is_writable:
            yield render("pack_halves", PACKS_NON_FINITE=self._target.packs_non_finite).strip()
        for kind in sorted(self._accessors):
            yield self._function(kind, getattr(layout, kind), arrays)

    def _function(self, kind: str, statements: str, arrays: list[str]) -> str:
        lanes = 4 if kind.endswith("4") else 1
        type = computed_type(self.dtype, lanes)
        rest = f") -> {type}" if kind.startswith("load") else f", value: {type})"
        *earlier, last = (statements.replace("$", array) for array in arrays)
        if not self.is_windowed:
            return f"fn {kind}_{self.name}(i: u32{rest} {{ {last} }}"
        lines = [f"let within = position - p.{self.name}_window / {lanes}u;"]
        if earlier:
            per_page = page_bytes(self._target) // element_bytes(self.dtype) // lanes
            lines += [f"let i = within % {per_page}u;", f"switch within / {per_page}u {{"]
            lines += [f"    case {page}u: {{ {text} }}" for page, text in enumerate(earlier)]
            lines += [f"    default: {{ {last} }}", "}"]
        else:
            lines += ["let i = within;", last]
        body = "".join(f"    {line}\n" for line in lines)
        return f"fn {kind}_{self.name}(position: u32{rest} {{\n{body}}}"
