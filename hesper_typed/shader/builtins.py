"""Built-in values, barriers, device loops and subgroup operations."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast, overload

from hesper_typed.shader.builder import current
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.operators import Value, unwrap, wrap
from hesper_typed.shader.values import bool_, i32, u32, vec3, vec4
from hesper_typed.shapes.dtypes import INTEGER, NUMERIC
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.types import BOOL, U32, Type

T = TypeVar("T", bound=Value)


def global_id() -> vec3[u32]:
    """The invocation's position in the launch, which is rounded up to whole workgroups."""
    return _vector_builtin("global_invocation_id", "global_id")


def local_id() -> vec3[u32]:
    """The invocation's position in its workgroup."""
    return _vector_builtin("local_invocation_id", "local_id")


def local_index() -> u32:
    """`local_id()` as one number, in which x changes fastest."""
    return _scalar_builtin("local_invocation_index", "local_index")


def workgroup_id() -> vec3[u32]:
    """The workgroup's position in the launch."""
    return _vector_builtin("workgroup_id", "workgroup_id")


def workgroup_count() -> vec3[u32]:
    """The number of workgroups along each axis of the launch."""
    return _vector_builtin("num_workgroups", "workgroup_count")


def _vector_builtin(builtin: str, name: str) -> vec3[u32]:
    return cast(vec3[u32], wrap(current().builtin(builtin, name, U32.with_lanes(3))))


def _scalar_builtin(builtin: str, name: str) -> u32:
    return cast(u32, wrap(current().builtin(builtin, name, U32)))


def barrier() -> None:
    """Waits for the whole workgroup, whose writes to `shared` arrays can then be read.

    Every invocation of the workgroup has to reach it, or the shader raises `KernelError`.
    """
    current().block.line("workgroupBarrier();")


def storage_barrier() -> None:
    """Waits for the whole workgroup, whose writes to outputs can then be read."""
    current().block.line("storageBarrier();")


@dataclass(frozen=True)
class Range:
    """The bounds of a loop on the device."""

    start: Expr
    stop: Expr
    step: Expr

    def __iter__(self) -> Any:
        raise KernelError(
            "`shader.range` belongs directly in a `for` statement, in a function that is "
            "decorated with `shader.compute` or `shader.function`"
        )


@overload
def range(stop: u32 | int, /) -> Iterable[u32]: ...
@overload
def range(stop: i32, /) -> Iterable[i32]: ...
@overload
def range(  # type: ignore[overload-overlap]  # With only `int`s, it counts in `u32`.
    start: u32 | int, stop: u32 | int, step: u32 | int = 1, /
) -> Iterable[u32]: ...
@overload
def range(start: i32 | int, stop: i32 | int, step: i32 | int = 1, /) -> Iterable[i32]: ...
def range(first: Any, second: Any = None, step: Any = 1, /) -> Any:
    """A loop on the device, for a `for` statement. A loop over Python's `range` is unrolled.

    The counter is a `u32` unless a bound is an `i32`. It wraps, so `stop + step` has to fit in it.

    Args:
        first: The stop if it is the only argument, and otherwise the start, as in Python.
        second: The stop.
        step: What each pass adds to the counter.

    Raises:
        ValueError: If the step is a Python 0, or a Python bound is negative and none is an `i32`.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=64)
        ... def prefix_sums(x: Input[f32], out: Output[f32]) -> None:
        ...     i, total = shader.global_id().x, f32(0)
        ...     for j in shader.range(i + 1):
        ...         total += x[j]
        ...     out[i] = total
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(prefix_sums, x, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [1.0, 3.0, 6.0]
    """
    if isinstance(step, int) and step == 0:
        raise ValueError("the step of `shader.range` cannot be 0")
    bounds = [0, first, step] if second is None else [first, second, step]
    is_signed = any(isinstance(bound, i32) for bound in bounds)
    if not is_signed and any(isinstance(bound, int) and bound < 0 for bound in bounds):
        raise ValueError("a u32 cannot count down, or from below 0; make a bound an `i32`")
    if not any(isinstance(bound, Value) for bound in bounds):
        bounds[0] = u32(bounds[0])
    return Range(*e.unify("range", INTEGER, *map(unwrap, bounds)))


def subgroup_size() -> u32:
    """The number of invocations that run in step. Like all `subgroup_*`, it needs that feature."""
    current().features.add("subgroup")
    return _scalar_builtin("subgroup_size", "subgroup_size")


def subgroup_lane() -> u32:
    """The invocation's position in its subgroup."""
    current().features.add("subgroup")
    return _scalar_builtin("subgroup_invocation_id", "subgroup_lane")


def subgroup_sum(x: T, /) -> T:
    """The sum over the subgroup's active invocations."""
    return _numeric_subgroup_call("Add", x)


def subgroup_cumsum(x: T, /) -> T:
    """The sum over the active invocations up to and including this one."""
    return _numeric_subgroup_call("InclusiveAdd", x)


def subgroup_max(x: T, /) -> T:
    """The largest over the subgroup's active invocations."""
    return _numeric_subgroup_call("Max", x)


def subgroup_min(x: T, /) -> T:
    """The smallest over the subgroup's active invocations."""
    return _numeric_subgroup_call("Min", x)


def subgroup_first(x: T, /) -> T:
    """The value in the first active invocation."""
    return _numeric_subgroup_call("BroadcastFirst", x)


def subgroup_shuffle(x: T, lane: u32 | int, /) -> T:
    """The value in the invocation at `lane`."""
    return _numeric_subgroup_call("Shuffle", x, e.of_type(unwrap(lane), U32, "a lane"))


def subgroup_any(condition: bool_, /) -> bool_:
    """Whether the condition holds in some active invocation."""
    return cast(bool_, _vote("Any", BOOL, condition))


def subgroup_all(condition: bool_, /) -> bool_:
    """Whether the condition holds in every active invocation."""
    return cast(bool_, _vote("All", BOOL, condition))


def subgroup_ballot(condition: bool_, /) -> vec4[u32]:
    """A bit for each lane, set if it is active and the condition holds there."""
    return cast(vec4[u32], _vote("Ballot", U32.with_lanes(4), condition))


def _vote(operation: str, type: Type, condition: bool_) -> Value:
    return _subgroup_call(operation, type, e.of_type(unwrap(condition), BOOL, "a condition"))


def _numeric_subgroup_call(operation: str, x: T, *others: Expr) -> T:
    (value,) = e.unify("a subgroup operation", NUMERIC, unwrap(x))
    return cast(T, _subgroup_call(operation, value.type, value, *others))


def _subgroup_call(operation: str, type: Type, *arguments: Expr) -> Value:
    """Binds the result at once, since it depends on which invocations are active."""
    builder = current()
    builder.features.add("subgroup")
    return wrap(builder.block.let(e.call(f"subgroup{operation}", type, *arguments), "across"))
