"""A kernel's buffers, and its arrays in workgroup and private memory."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, TypeVar, cast

from hesper_typed.shader import expression as e
from hesper_typed.shader.builder import KernelError, current
from hesper_typed.shader.expression import Expr
from hesper_typed.shader.program import Uniform
from hesper_typed.shader.types import I32, U32, Type
from hesper_typed.shader.values import i32, type_of, u32
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError, OutOfRangeError, ShapeError

T = TypeVar("T", bound=Expr)
Word = TypeVar("Word", u32, i32)
Position: TypeAlias = u32 | i32 | int
Index: TypeAlias = Position | tuple[Position, ...]


class Shape:
    """The sizes of a buffer's axes: `x.shape[-1]`, or `rows, columns = x.shape`."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter

    def __getitem__(self, axis: int) -> u32:
        axis = operator.index(axis)
        hint = f"{self._parameter}_{'shape' if axis >= 0 else 'from_end'}_{abs(axis)}"
        return cast(u32, current().uniform(Uniform(self._parameter, axis), hint))

    def __iter__(self) -> Iterator[u32]:
        raise KernelError("a shader does not know its buffers' ranks; index or unpack the shape")

    def _unpacked(self, rank: int) -> list[u32]:
        self._require_rank(rank)
        return [self[axis] for axis in range(rank)]

    def _require_rank(self, rank: int) -> None:
        known = current().ranks.setdefault(self._parameter, rank)
        if known != rank:
            raise ShapeError(f"`{self._parameter}` is used with {known} axes and with {rank}")


class _Array(Generic[T]):
    """Elements in row-major order. One index counts through them all, or there is one an axis."""

    def __init__(self, name: str, element: Type, sizes: tuple[int, ...] | None = None) -> None:
        self._name = name
        self._identifier = current().names.fresh(name)
        self._element: Type = element
        self._sizes = sizes
        """None for a buffer, whose sizes are not known until it is launched."""
        if element.dtype is DType.float16:
            current().shader.uses_f16 = True

    @property
    def size(self) -> u32:
        """The number of elements."""
        if self._sizes is not None:
            return u32(math.prod(self._sizes))
        return cast(u32, current().uniform(Uniform(self._name), f"{self._name}_size"))

    if not TYPE_CHECKING:

        def __iter__(self) -> NoReturn:  # Python would otherwise index it for ever.
            raise KernelError(f"loop over `shader.range({self._name}.size)`, and index")

    def _array_type(self) -> str:
        length = "" if self._sizes is None else f", {math.prod(self._sizes)}"
        return f"array<{self._stored_as()}{length}>"

    def _stored_as(self) -> str:
        return str(self._word_type())

    def _word_type(self) -> Type:
        is_bool = self._element.dtype is DType.bool
        return self._element.with_dtype(DType.uint32) if is_bool else self._element

    def _position(self, index: Index) -> Expr:
        indices = index if isinstance(index, tuple) else (index,)
        sizes = self._axes(len(indices))
        position: Expr = e.literal(0, U32)
        for axis, (each, size) in enumerate(zip(indices, sizes, strict=True)):
            if isinstance(each, int) and (each < 0 or (isinstance(size, int) and each >= size)):
                hint = "a shader does not count from the end" if each < 0 else None
                raise OutOfRangeError(f"index {each} is out of range for `{self._name}`", hint)
            offset = e.cast(e.as_index(each), DType.uint32)
            position = position * size + offset if axis else offset
        return position

    def _axes(self, rank: int) -> Sequence[u32 | int | None]:
        if self._sizes is None:
            shape = Shape(self._name)
            if rank != 1:
                shape._require_rank(rank)
            return [shape[axis] if axis else None for axis in range(rank)]
        if rank not in (1, len(self._sizes)):
            raise ShapeError(f"`{self._name}` has {len(self._sizes)} axes, not {rank}")
        return self._sizes if rank > 1 else [math.prod(self._sizes)]

    def _load(self, index: Index) -> Expr:
        word = e.load(self._identifier, self._position(index), self._word_type())
        return e.cast(word, self._element.dtype)

    def _value(self, value: object) -> Expr:
        element = e.of_type(value, self._element, f"an element of `{self._name}`")
        return e.cast(element, self._word_type().dtype)


class _Buffer(_Array[T]):
    @property
    def shape(self) -> Shape:
        """The sizes of the axes. In a buffer of vectors, the last counts vectors."""
        if self._sizes is not None:
            raise KernelError(f"`{self._name}` has the fixed shape {self._sizes}")
        return Shape(self._name)


class Input(_Buffer[T]):
    """A tensor that a shader reads: `x: Input[f32]`."""

    def __getitem__(self, index: Index) -> T:
        return cast(T, self._load(index))

    if not TYPE_CHECKING:

        def __setitem__(self, index: Index, value: object) -> NoReturn:
            raise KernelError(f"cannot write to `{self._name}`, which is an `Input`")


class Array(_Array[T]):
    """What `shared` and `local` give. It starts as zeros."""

    def __getitem__(self, index: Index) -> T:
        # Read here, since the element may have changed by the time that the value is used.
        varying = f"`{self._name}`, which invocations write"
        return cast(T, current().let(self._load(index), f"{self._name}_item", varying))

    def __setitem__(self, index: Index, value: T | float) -> None:
        self._store(self._position(index), self._value(value))

    def _store(self, position: Expr, value: Expr) -> None:
        current().block.assign(e.load(self._identifier, position, value.type), value)


class Output(Array[T], _Buffer[T]):
    """A tensor that a shader writes, and may read: `out: Output[f32]`. It starts as zeros."""

    def _store(self, position: Expr, value: Expr) -> None:
        """Drops a write past the end, which a device might move onto the last element."""
        builder = current()
        if builder.is_known_below(position, self.size):
            super()._store(position, value)
            return
        if position.operands:
            position = builder.let(position, "at")
        with builder.block.if_(position < self.size):
            super()._store(position, value)


class Atomic(_Buffer[Word]):
    """An output that invocations update together: `counts: Atomic[u32]`. It starts as zeros.

    Each update gives the element's earlier value. One past the end changes nothing, and gives 0.
    """

    def __getitem__(self, index: Index) -> Word:
        return self._apply("Load", index)

    def add(self, index: Index, value: Word | int) -> Word:
        """Adds to an element."""
        return self._apply("Add", index, value)

    def subtract(self, index: Index, value: Word | int) -> Word:
        """Subtracts from an element."""
        return self._apply("Sub", index, value)

    def maximum(self, index: Index, value: Word | int) -> Word:
        """Raises an element to at least `value`."""
        return self._apply("Max", index, value)

    def minimum(self, index: Index, value: Word | int) -> Word:
        """Lowers an element to at most `value`."""
        return self._apply("Min", index, value)

    def bitwise_and(self, index: Index, value: Word | int) -> Word:
        """Clears the bits of an element that are clear in `value`."""
        return self._apply("And", index, value)

    def bitwise_or(self, index: Index, value: Word | int) -> Word:
        """Sets the bits of an element that are set in `value`."""
        return self._apply("Or", index, value)

    def bitwise_xor(self, index: Index, value: Word | int) -> Word:
        """Flips the bits of an element that are set in `value`."""
        return self._apply("Xor", index, value)

    def exchange(self, index: Index, value: Word | int) -> Word:
        """Replaces an element."""
        return self._apply("Exchange", index, value)

    def compare_exchange(self, index: Index, expected: Word | int, value: Word | int) -> Word:
        """Replaces an element if it is `expected`, which the result then equals."""
        return self._apply("CompareExchange", index, expected, value)

    def _stored_as(self) -> str:
        if self._element not in (U32, I32):
            raise DTypeError(f"an atomic is a u32 or an i32, not {self._element}")
        return f"atomic<{self._element}>"

    def _apply(self, operation: str, index: Index, *values: object) -> Word:
        builder = current()
        key = (self, operation)
        if key not in builder.functions:
            builder.functions[key] = self._helper(operation, len(values))
        helper = cast(e.Helper, builder.functions[key])
        call = e.call(helper, self._element, self._position(index), *map(self._value, values))
        return cast(Word, builder.let(call, "earlier", f"`{self._name}`, which invocations write"))

    def _helper(self, operation: str, arity: int) -> e.Helper:
        names = current().names
        element: Type = self._element
        name = names.fresh(f"{self._name}_{operation.lower()}")
        i, *values = (names.fresh(hint) for hint in ("index", *["value"] * arity))
        arguments = ", ".join((f"&{self._identifier}[{i}]", *values))
        action = f"return atomic{operation}({arguments});"
        if operation == "CompareExchange":  # WGSL's may fail although the values are equal.
            action = (
                f"loop {{\n        let outcome = atomicCompareExchangeWeak({arguments});\n"
                f"        if outcome.exchanged || outcome.old_value != {values[0]} "
                "{ return outcome.old_value; }\n    }\n"
                f"    return {element}(0);"
            )
        parameters = ", ".join((f"{i}: u32", *(f"{value}: {element}" for value in values)))
        guard = f"if {i} >= {self.size.template} {{ return {element}(0); }}"
        source = f"fn {name}({parameters}) -> {element} {{\n    {guard}\n    {action}\n}}"
        return e.Helper(name, source)


def shared(kind: type[T], *shape: int) -> Array[T]:
    """An array that a workgroup's invocations share: `tile = shared(f32, 16, 16)`."""
    return _in_workgroup(Array[T](_name("tile"), _element(kind), _fixed(shape)))


def shared_atomic(kind: type[Word], *shape: int) -> Atomic[Word]:
    """An array of atomics that a workgroup's invocations share."""
    return _in_workgroup(Atomic[Word](_name("counters"), _element(kind), _fixed(shape)))


def local(kind: type[T], *shape: int) -> Array[T]:
    """An invocation's own array, which unlike a list can be indexed by a `u32`."""
    array = Array[T](_name("items"), _element(kind), _fixed(shape))
    # At module scope, so that it can be passed to a `shader.function`.
    current().declare(f"var<private> {array._identifier}: {array._array_type()};")
    current().block.line(f"{array._identifier} = {array._array_type()}();")
    return array


A = TypeVar("A", bound=_Array[Any])


def _in_workgroup(array: A) -> A:
    builder, (dtype, lanes) = current(), array._word_type()
    length = math.prod(array._sizes or ())
    builder.declare(f"var<workgroup> {array._identifier}: {array._array_type()};")
    clear = "atomicStore(&{}[{{}}], {}());" if isinstance(array, Atomic) else "{}[{{}}] = {}();"
    builder.to_clear.append((clear.format(array._identifier, array._word_type()), length))
    nbytes = length * dtype.itemsize * (lanes + (lanes == 3))
    builder.workgroup_bytes += -(-nbytes // 16) * 16  # As WebGPU counts it.
    return array


def _name(default: str) -> str:
    return current().assigning or default


def _element(kind: object) -> Type:
    if (type := type_of(kind)) is None:
        raise DTypeError(f"an element is a type such as `f32` or `vec4[f32]`, not {kind!r}")
    return type


def _fixed(shape: tuple[int, ...]) -> tuple[int, ...]:
    if not shape or not all(isinstance(size, int) and size > 0 for size in shape):
        raise ShapeError(f"an array's sizes are positive Python ints, not {shape}")
    return shape


def bind(kind: type[_Buffer[Any]], name: str, element: object, binding: int) -> _Buffer[Any]:
    """Declares the buffer of a parameter."""
    builder, buffer = current(), kind(name, _element(element))
    if buffer._element.lanes == 3:
        raise DTypeError(f"`{name}` cannot hold {buffer._element}, which WGSL pads to four lanes")
    access = "read" if kind is Input else "read_write"
    attributes = f"@group(0) @binding({binding}) var<storage, {access}>"
    builder.declare(f"{attributes} {buffer._identifier}: {buffer._array_type()};")
    return buffer
