"""`vmap`: traces a function on one example, and rewrites its graph for a batch of them."""

from collections.abc import Callable
from typing import Any, Final, Never, Protocol, SupportsIndex, TypeVar, overload

import numpy as np

from hesper_typed.graph.batching import Batcher, move_axis, row
from hesper_typed.graph.node import in_order
from hesper_typed.runtime import TracingError
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.rules.mapping import (
    check_entries,
    stacked_shape,
)
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.tensor import Tensor, asarray, random
from hesper_typed.tensor.handle import assign, inlining, node_of, own_node
from hesper_typed.tensor.operation import describe_type
from hesper_typed.transforms.grad import GradientFunction
from hesper_typed.transforms.vmap.example import Example, random_stride, starting_states, trace_rule
from hesper_typed.transforms.vmap.inputs import Inputs
from hesper_typed.transforms.vmap.trees import along, with_leaves
from hesper_typed.transforms.wrappers import Transformed
from hesper_typed.tree import children, flatten

G = TypeVar("G", bound=GradientFunction)
R = TypeVar("R", covariant=True)

_NUMBERS: Final = (int, float, np.ndarray, np.number, np.bool_)


class _MappedFunction(Protocol[R]):
    """The result has the type of one example's, but that a number becomes a tensor."""

    @overload
    def __call__(self: "_MappedFunction[float]", /, *args: object, **kwargs: object) -> Tensor: ...
    @overload
    def __call__(self, /, *args: object, **kwargs: object) -> R: ...


# No call matches the first overload. It is the one that `functools.partial(vmap, ...)` takes.
@overload
def vmap(  # type: ignore[overload-overlap]
    function: Never, in_axes: object = 0, out_axes: object = 0
) -> _MappedFunction[Any]: ...
@overload
def vmap(function: G, in_axes: object = 0, out_axes: object = 0) -> G: ...
@overload
def vmap(
    function: Callable[..., R], in_axes: object = 0, out_axes: object = 0
) -> _MappedFunction[R]: ...
def vmap(function: Any, in_axes: object = 0, out_axes: object = 0) -> Any:
    """Makes a function of one example into one of a batch, as if it looped and stacked.

    `function` runs once, and the batch takes about as many kernels as one example. It cannot read
    the values of what differs between examples. Each example draws the random numbers that it would
    in a loop. A write in place to a mapped tensor reaches the caller's.

    Args:
        function: A function or a module.
        in_axes: The axis to map over, or `None` for what all examples share. One value stands for
            every positional argument, and a tuple has an entry for each. An entry for a container
            may be a container of entries. A mapped module has each of its tensors mapped. Tensors
            that are passed by keyword are mapped along axis 0.
        out_axes: Where the new axis goes in the result, given in the same way. `None` is for a
            result that is the same for every example.

    Raises:
        ShapeError: The mapped axes differ in size, or one is out of range.
        TracingError: `function` reads a mapped value, or writes to a tensor that is not mapped.

    Example:
        >>> def loss(w, x):
        ...     return (w @ x) ** 2
        >>> per_example = ht.vmap(ht.grad(loss), in_axes=(None, 0))
        >>> per_example(ht.ones(2), ht.asarray([[1.0, 0.0], [1.0, 2.0]])).tolist()
        [[2.0, 0.0], [6.0, 12.0]]
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function or a module, not {describe_type(type(function))}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in flatten(axes)[0]:
            if isinstance(axis, bool) or not isinstance(axis, SupportsIndex | None):
                raise TypeError(f"vmap: `{name}` must consist of integers and None, not {axis!r}")
    if children(in_axes) is not None and not isinstance(in_axes, tuple | list):
        raise TypeError("vmap: `in_axes` must be a tuple, with an entry for each argument")
    return _Mapped(function, in_axes, out_axes)


class _Mapped(Transformed):
    def __init__(self, function: Callable[..., object], in_axes: object, out_axes: object) -> None:
        super().__init__(function)
        self._in_axes, self._out_axes = in_axes, out_axes

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        inputs = Inputs()
        axes = self._in_axes if isinstance(self._in_axes, tuple | list) else None
        if axes is not None:
            check_entries(len(axes), len(args))
        with Example().entered() as scope, inlining():
            positional = [
                inputs.argument(value, axis, f"argument {position + 1}")
                for position, (value, axis) in enumerate(
                    zip(args, axes or [self._in_axes] * len(args), strict=True)
                )
            ]
            keywords = {key: inputs.keyword(value, key) for key, value in kwargs.items()}
            size = inputs.size()
            try:
                result = self.__wrapped__(*positional, **keywords)
            except TracingError as error:
                if error.args != TracingError().args:
                    raise
                raise _unreadable().with_traceback(error.__traceback__) from None
        scope.refuse_shared_writes()
        inputs.refuse_rebinding()
        return _finish(result, self._out_axes, inputs, scope, size)

    def recipe(self) -> tuple[object, ...]:
        return vmap, (self.__wrapped__, self._in_axes, self._out_axes)

    def __repr__(self) -> str:
        return f"vmap({self.__wrapped__!r})"


def _unreadable() -> TracingError:
    return TracingError(
        "vmap: the function is traced once for all examples, so what differs between them has a "
        "shape and a dtype but no value; return it and read it after the call, choose with "
        "`ht.where` in place of `if`, and write `x[i + ht.arange(n)]` for `x[i : i + n]`"
    )


def _finish(result: object, out_axes: object, inputs: Inputs, scope: Example, size: int) -> Any:
    """The batch's results. It makes the batch's writes too, once nothing can fail."""
    wholes = {x.leaf: move_axis(node_of(x.whole), x.axis, 0) for x in inputs.mapped.values()}
    wholes |= starting_states(scope, size)
    batcher, roots = Batcher(size, wholes, scope.outside, trace_rule), []

    def stack(branch: object, axis: int | None, path: str) -> object:
        def stacked(leaf: object) -> object:
            if isinstance(leaf, _NUMBERS) and axis is not None:
                leaf = asarray(leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            roots.append(node_of(leaf))
            batched = batcher(roots[-1])
            if axis is None and batched.is_mapped:
                raise ValueError(f"vmap: {path} differs between examples, but its axis is None")
            if axis is None:
                return leaf if batched.node is roots[-1] else Tensor(batched.node)
            stacked_shape(Shape(leaf.shape), Size.of(axis), Size.of(size))
            return Tensor(move_axis(batcher.stacked(batched), 0, axis % (leaf.ndim + 1)))

        return with_leaves(branch, stacked)

    stacked = along(out_axes, result, stack, "the result", "out_axes")
    written = [x for x in inputs.mapped.values() if own_node(x.part) is not x.leaf]
    if len({id(x.whole) for x in written}) < len(written):
        raise TracingError("vmap: the function writes to one tensor along two different axes")
    roots += (own_node(x.part) for x in written)
    writes = [
        (x.whole, move_axis(batcher.stacked(batcher(own_node(x.part))), 0, x.axis)) for x in written
    ]
    if random_stride(scope) is None and size:
        if scope.first_state in in_order([*roots, scope.last_state]):
            raise TracingError(
                "vmap: the function draws random numbers and then sets the random state, so each "
                "example depends on the one before; set the state first, or outside the function"
            )
        writes.append((random.state, row(batcher.stacked(batcher(scope.last_state)), size - 1)))
    with interrupts:
        for tensor, node in writes:
            assign(tensor, node)
    return stacked
