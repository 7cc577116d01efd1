"""A shader's storage buffers, and its arrays in workgroup and private memory."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, TypeVar, cast

from hesper_typed.shader.builder import current
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.operators import Value, expression_of, unwrap, wrap
from hesper_typed.shader.program import Uniform
from hesper_typed.shader.values import i32, type_of, u32
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError, OutOfRangeError, ShapeError
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.library import Helper
from hesper_typed.wgsl.types import I32, U32, Type

T = TypeVar("T", bound=Value)
Word = TypeVar("Word", u32, i32)
Position: TypeAlias = u32 | i32 | int
Index: TypeAlias = Position | tuple[Position, ...]


class Shape:
    """The sizes of a buffer's axes: `x.shape[-1]`, or `rows, columns = x.shape`."""

    def __init__(self, parameter: str) -> None:
        """Private: a buffer's `shape` is one."""
        self._parameter = parameter

    def __getitem__(self, axis: int) -> u32:
        axis = operator.index(axis)
        hint = f"{self._parameter}_{'shape' if axis >= 0 else 'from_end'}_{abs(axis)}"
        return cast(u32, wrap(current().uniform(Uniform(self._parameter, axis), hint)))

    def __iter__(self) -> Iterator[u32]:
        raise KernelError("a shader does not know its buffers' ranks; index or unpack the shape")

    def _unpacked(self, rank: int) -> list[u32]:
        self._require_rank(rank)
        return [self[axis] for axis in range(rank)]

    def _require_rank(self, rank: int) -> None:
        known = current().ranks.setdefault(self._parameter, rank)
        if known != rank:
            raise ShapeError(f"`{self._parameter}` is used with {known} axes and with {rank}")


class Elements(Generic[T]):
    """Elements in row-major order. One index counts through them all, or there is one an axis."""

    def __init__(self, name: str, element: Type, sizes: tuple[int, ...] | None = None) -> None:
        """Private: a shader is passed its buffers, and `shared` and `local` make arrays."""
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
        return cast(u32, wrap(current().uniform(Uniform(self._name), f"{self._name}_size")))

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

    def _offsets(self, index: Index) -> list[Expr]:
        """The index along each axis, or the one that counts through all the elements."""
        indices = index if isinstance(index, tuple) else (index,)
        offsets = []
        for each, size in zip(indices, self._axes(len(indices)), strict=True):
            if isinstance(each, int) and (each < 0 or (size is not None and each >= size)):
                hint = "a shader does not count from the end" if each < 0 else None
                raise OutOfRangeError(f"index {each} is out of range for `{self._name}`", hint)
            offsets.append(e.cast(e.as_index(unwrap(each)), DType.uint32))
        return offsets

    def _axes(self, rank: int) -> Sequence[int | None]:
        if self._sizes is None:
            if rank != 1:
                Shape(self._name)._require_rank(rank)
            return [None] * rank
        if rank not in (1, len(self._sizes)):
            raise ShapeError(f"`{self._name}` has {len(self._sizes)} axes, not {rank}")
        return self._sizes if rank > 1 else [math.prod(self._sizes)]

    def _size_along(self, axis: int) -> Expr:
        size = Shape(self._name)[axis] if self._sizes is None else u32(self._sizes[axis])
        return expression_of(size)

    def _position(self, offsets: Sequence[Expr]) -> Expr:
        position = offsets[0]
        for axis in range(1, len(offsets)):
            position = position * self._size_along(axis) + offsets[axis]
        return position

    def _bounds_test(self, offsets: Sequence[Expr]) -> Expr | None:
        """Whether each offset is within its axis, or None if an open `if` has said so."""
        if len(offsets) == 1:
            sizes = [expression_of(self.size)]
        else:
            sizes = [self._size_along(axis) for axis in range(len(offsets))]
        pairs = zip(offsets, sizes, strict=True)
        tests = [at < size for at, size in pairs if not current().is_known_below(at, size)]
        return functools.reduce(operator.and_, tests) if tests else None

    def _place(self, offsets: Sequence[Expr]) -> Expr:
        return e.load(self._identifier, self._position(offsets), self._word_type())

    def _load(self, index: Index) -> Expr:
        return e.cast(self._place(self._offsets(index)), self._element.dtype)

    def _value(self, value: object) -> Expr:
        element = e.of_type(unwrap(value), self._element, f"an element of `{self._name}`")
        return e.cast(element, self._word_type().dtype)


class StorageBuffer(Elements[T]):
    @property
    def shape(self) -> Shape:
        """The sizes of the axes. In a buffer of vectors, the last counts vectors."""
        if self._sizes is not None:
            raise KernelError(f"`{self._name}` has the fixed shape {self._sizes}")
        return Shape(self._name)


class Input(StorageBuffer[T]):
    """A tensor that a shader reads: `x: Input[f32]`.

    It takes one index, which counts through all the elements in row-major order, or one for each
    axis. `Input[vec4[f32]]` reads a `float32` tensor four elements at a time. A read past the end
    of an axis gives an arbitrary value.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=(8, 8))
        ... def transpose(x: Input[f32], out: Output[f32]) -> None:
        ...     row, column = shader.global_id().x, shader.global_id().y
        ...     out[column, row] = x[row, column]
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "m n"]) -> Float[Tensor, "n m"]:
        ...     return ht.launch(transpose, x, threads=x.shape)
        >>> run(ht.asarray([[1.0, 2.0, 3.0]])).tolist()
        [[1.0], [2.0], [3.0]]
    """

    def __getitem__(self, index: Index) -> T:
        return cast(T, wrap(self._load(index)))

    if not TYPE_CHECKING:

        def __setitem__(self, index: Index, value: object) -> NoReturn:
            raise KernelError(f"cannot write to `{self._name}`, which is an `Input`")


class Array(Elements[T]):
    """An array of a fixed shape, from `shared` or `local`. It starts as zeros."""

    def __getitem__(self, index: Index) -> T:
        # Read here, since the element may have changed by the time that the value is used.
        return cast(T, wrap(current().block.let(self._load(index), f"{self._name}_item")))

    def __setitem__(self, index: Index, value: T | float) -> None:
        self._store(self._offsets(index), self._value(value))

    def _store(self, offsets: Sequence[Expr], value: Expr) -> None:
        current().block.assign(self._place(offsets), value)


class Output(Array[T], StorageBuffer[T]):
    """A tensor that a shader writes, and may read: `out: Output[f32]`. It starts as zeros.

    It is indexed as an `Input` is. A write past the end of any axis is dropped.

    Example:
        >>> @shader.compute(workgroup=8)
        ... def odd_places(out: shader.Output[shader.f32]) -> None:
        ...     out[2 * shader.global_id().x + 1] = 1.0
        >>> @ht.kernel
        ... def run() -> Float[Tensor, "5"]:
        ...     return ht.launch(odd_places, workgroups=1)
        >>> run().tolist()
        [0.0, 1.0, 0.0, 1.0, 0.0]
    """

    def _store(self, offsets: Sequence[Expr], value: Expr) -> None:
        """Guards the store, since a device may clamp an index onto the last element."""
        block = current().block
        offsets = [block.let(at, "at") if at.operands else at for at in offsets]
        is_inside = self._bounds_test(offsets)
        with nullcontext() if is_inside is None else block.if_(is_inside):
            super()._store(offsets, value)


class Atomic(StorageBuffer[Word]):
    """An output that invocations update together: `counts: Atomic[u32]`. It starts as zeros.

    Its elements are `u32` or `i32`. Each update returns the element's earlier value. One past the
    end of any axis changes nothing, and returns 0.

    Example:
        >>> from hesper_typed.shader import Atomic, Input, i32
        >>> @shader.compute(workgroup=64)
        ... def histogram(labels: Input[i32], counts: Atomic[i32]) -> None:
        ...     i = shader.global_id().x
        ...     if i < labels.size:
        ...         counts.add(labels[i], 1)
        >>> @ht.kernel
        ... def run(x: Int[Tensor, "n"]) -> Int[Tensor, "3"]:
        ...     return ht.launch(histogram, x, threads=x.size)
        >>> run(ht.asarray([2, 0, 2, 2])).tolist()
        [1, 0, 3]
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
        helper = cast(Helper, builder.functions[key])
        offsets = self._offsets(index)
        position = self._position(offsets)
        if len(offsets) > 1 and (is_inside := self._bounds_test(offsets)) is not None:
            position = e.where(is_inside, position, expression_of(self.size))
        call = e.call(helper, self._element, position, *map(self._value, values))
        return cast(Word, wrap(builder.block.let(call, "earlier")))

    def _helper(self, operation: str, arity: int) -> Helper:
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
        guard = f"if {i} >= {expression_of(self.size).template} {{ return {element}(0); }}"
        source = f"fn {name}({parameters}) -> {element} {{\n    {guard}\n    {action}\n}}"
        return Helper(name, source)


def shared(kind: type[T], *shape: int) -> Array[T]:
    """An array in workgroup memory, which a workgroup's invocations share. It starts as zeros.

    Call `barrier` between one invocation's write and another's read.

    Args:
        kind: The type of an element, such as `f32` or `vec4[f32]`.
        *shape: The size of each axis, as positive Python ints.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=3)
        ... def reverse(x: Input[f32], out: Output[f32]) -> None:
        ...     i = shader.local_index()
        ...     tile = shader.shared(f32, 3)
        ...     tile[i] = x[i]
        ...     shader.barrier()
        ...     out[i] = tile[2 - i]
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(reverse, x, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [3.0, 2.0, 1.0]
    """
    return _in_workgroup(Array[T](_name("tile"), _element(kind), _fixed(shape)))


def shared_atomic(kind: type[Word], *shape: int) -> Atomic[Word]:
    """An array of atomics in workgroup memory. It starts as zeros.

    Args:
        kind: `u32` or `i32`.
        *shape: The size of each axis, as positive Python ints.

    Example:
        >>> @shader.compute(workgroup=8)
        ... def count(out: shader.Output[shader.i32]) -> None:
        ...     arrived = shader.shared_atomic(shader.i32, 1)
        ...     arrived.add(0, 1)
        ...     shader.barrier()
        ...     out[shader.workgroup_id().x] = arrived[0]
        >>> @ht.kernel
        ... def run() -> Int[Tensor, "2"]:
        ...     return ht.launch(count, workgroups=2)
        >>> run().tolist()
        [8, 8]
    """
    return _in_workgroup(Atomic[Word](_name("counters"), _element(kind), _fixed(shape)))


def local(kind: type[T], *shape: int) -> Array[T]:
    """An invocation's private array. It starts as zeros, and unlike a list takes a `u32` index.

    Args:
        kind: The type of an element, such as `f32` or `vec4[f32]`.
        *shape: The size of each axis, as positive Python ints.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=1)
        ... def alternate_sums(x: Input[f32], out: Output[f32]) -> None:
        ...     sums = shader.local(f32, 2)
        ...     for i in shader.range(x.size):
        ...         sums[i % 2] += x[i]
        ...     out[0], out[1] = sums[0], sums[1]
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "2"]:
        ...     return ht.launch(alternate_sums, x, threads=1)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [4.0, 2.0]
    """
    array = Array[T](_name("items"), _element(kind), _fixed(shape))
    # At module scope, so that it can be passed to a `shader.function`.
    current().declare(f"var<private> {array._identifier}: {array._array_type()};")
    current().block.line(f"{array._identifier} = {array._array_type()}();")
    return array


def uniform_load(array: Array[T], index: Index, /) -> T:
    """Reads workgroup memory between two barriers, so that a barrier may depend on the result.

    Args:
        array: An array from `shared`.
        index: The element, which must be the same in every invocation of the workgroup.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=3)
        ... def copy_if_positive(x: Input[f32], out: Output[f32]) -> None:
        ...     i, tile = shader.local_index(), shader.shared(f32, 3)
        ...     tile[i] = x[i]
        ...     if shader.uniform_load(tile, 0) > 0.0:
        ...         shader.barrier()
        ...         out[i] = tile[i]
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(copy_if_positive, x, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [1.0, 2.0, 3.0]
    """
    builder = current()
    if not isinstance(array, Array) or array._identifier not in builder.shared:
        raise KernelError("`uniform_load` reads an array from `shader.shared`")
    template = f"workgroupUniformLoad(&{array._identifier}[{{}}])"
    position = array._position(array._offsets(index))
    word = builder.block.let(e.raw(template, array._word_type(), position), "agreed")
    return cast(T, wrap(e.cast(word, array._element.dtype)))


A = TypeVar("A", bound=Elements[Any])


def _in_workgroup(array: A) -> A:
    builder, (dtype, lanes) = current(), array._word_type()
    length = math.prod(array._sizes or ())
    builder.declare(f"var<workgroup> {array._identifier}: {array._array_type()};")
    clear = "atomicStore(&{}[{{}}], {}());" if isinstance(array, Atomic) else "{}[{{}}] = {}();"
    builder.shared[array._identifier] = clear.format(array._identifier, array._word_type()), length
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


def bind(
    kind: type[StorageBuffer[Any]], name: str, element: object, binding: int
) -> StorageBuffer[Any]:
    """Declares the buffer of a parameter."""
    builder, buffer = current(), kind(name, _element(element))
    if buffer._element.lanes == 3:
        raise DTypeError(f"`{name}` cannot hold {buffer._element}, which WGSL pads to four lanes")
    access = "read" if kind is Input else "read_write"
    attributes = f"@group(0) @binding({binding}) var<storage, {access}>"
    builder.declare(f"{attributes} {buffer._identifier}: {buffer._array_type()};")
    return buffer
