"""`grad` and `value_and_grad`."""

import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import (
    Any,
    Concatenate,
    Final,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from hesper_typed.graph.build import identity
from hesper_typed.graph.gradients import backpropagate
from hesper_typed.graph.node import Node, in_order, retaining
from hesper_typed.module.base import Module, tensors_in
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.rollback import provisional_writes
from hesper_typed.tree import flatten, rebuild

P = ParamSpec("P")
Aux = TypeVar("Aux")
Other = TypeVar("Other", covariant=True)
_Named: TypeAlias = dict[str, Tensor]

_turns: Final = threading.Condition()
_marking_threads: Final[dict[int, int]] = {}
"""By the `id` of each tensor that is being differentiated, the thread that is doing it."""

# The gradient's type follows from the argument of the call, since a lambda declares none. For a
# container it is `Any`, as each module in it turns into a dict.


class _Gradient(Protocol[P]):
    @overload
    def __call__(self, x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor: ...
    @overload
    def __call__(self, x: Module, /, *args: P.args, **kwargs: P.kwargs) -> _Named: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class _GradientFirst(Protocol[P, Other]):
    @overload
    def __call__(self, x: Tensor, /, *args: P.args, **kw: P.kwargs) -> tuple[Tensor, Other]: ...
    @overload
    def __call__(self, x: Module, /, *args: P.args, **kw: P.kwargs) -> tuple[_Named, Other]: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kw: P.kwargs) -> tuple[Any, Other]: ...


class _GradientLast(Protocol[P, Other]):
    @overload
    def __call__(self, x: Tensor, /, *args: P.args, **kw: P.kwargs) -> tuple[Other, Tensor]: ...
    @overload
    def __call__(self, x: Module, /, *args: P.args, **kw: P.kwargs) -> tuple[Other, _Named]: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kw: P.kwargs) -> tuple[Other, Any]: ...


@overload
def value_and_grad(
    function: Callable[Concatenate[Any, P], Tensor], *, has_aux: Literal[False] = False
) -> _GradientLast[P, Tensor]: ...
@overload
def value_and_grad(
    function: Callable[Concatenate[Any, P], tuple[Tensor, Aux]], *, has_aux: Literal[True]
) -> _GradientLast[P, tuple[Tensor, Aux]]: ...
def value_and_grad(function: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., Any]:
    """Makes `function` also give the gradient of its result with respect to its first argument.

    The result is a floating scalar or, with `has_aux`, a pair of that and anything else. The
    gradient of a tensor is a tensor, that of a module is a dict keyed like `parameters()`, and
    that of a tuple, list, dict or dataclass of these has the same structure.

    A tensor counts only as `function` receives it, and is a constant if reached another way. So to
    train a module, pass the module: its `parameters()` beside a captured module give zeros, and
    a warning.
    """

    @_named_after(function)
    def differentiated(argument: object, /, *args: object, **kwargs: object) -> object:
        given, structure = flatten(argument, (Module,))
        leaves = [_own_copy(leaf) for leaf in given]
        groups = [leaf.parameters() if isinstance(leaf, Module) else leaf for leaf in leaves]
        tensors, layout = flatten(groups)
        with provisional_writes(tensors_in(leaves)), retaining(), _marked(tensors) as sources:
            result = function(rebuild(structure, leaves), *args, **kwargs)
            loss = node_of(_loss_in(result, has_aux))
            if not isinstance(argument, Tensor):
                _warn_if_bypassed(loss, sources.values(), given)
            nodes = backpropagate(loss, list(sources.values()))
        by_tensor = dict(zip(sources, nodes, strict=True))
        gradients = [None if x is None else Tensor(by_tensor[id(x)]) for x in tensors]
        return result, rebuild(structure, rebuild(layout, gradients))

    return differentiated


@overload
def grad(
    function: Callable[Concatenate[Any, P], Tensor], *, has_aux: Literal[False] = False
) -> _Gradient[P]: ...
@overload
def grad(
    function: Callable[Concatenate[Any, P], tuple[Tensor, Aux]], *, has_aux: Literal[True]
) -> _GradientFirst[P, Aux]: ...
def grad(function: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., Any]:
    """`value_and_grad` without the value. With `has_aux`, it gives the gradient and the rest."""
    both = value_and_grad(function, has_aux=True) if has_aux else value_and_grad(function)

    @_named_after(function)
    def differentiated(argument: Any, /, *args: object, **kwargs: object) -> object:
        result, gradient = both(argument, *args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return differentiated


def _named_after(function: object) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Not `functools.wraps`, which would pass on a return annotation that no longer holds."""

    def rename(wrapper: Callable[..., object]) -> Callable[..., object]:
        wrapper.__name__ = wrapper.__qualname__ = f"grad({getattr(function, '__name__', 'f')})"
        return wrapper

    return rename


def _own_copy(leaf: object) -> object:
    """So that a tensor which is also passed or captured elsewhere counts as a constant there."""
    if leaf is None or isinstance(leaf, Module):
        return leaf
    if not isinstance(leaf, Tensor):
        raise TypeError(
            f"grad: the first argument must consist of tensors and modules, but it has a "
            f"{type(leaf).__name__}; use `ht.asarray`, or pass it as a later argument"
        )
    if leaf.dtype not in FLOATING:
        raise DTypeError(f"grad: the first argument must be floating, not {leaf.dtype}")
    return Tensor(node_of(leaf))


@contextmanager
def _marked(leaves: list[object]) -> Iterator[dict[int, Node]]:
    """Points each tensor at a node of its own meanwhile, and gives those by the tensor's `id`."""
    tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
    with _in_turn(tensors):
        originals = {key: node_of(tensor) for key, tensor in tensors.items()}
        marks = {key: identity(node) for key, node in originals.items()}
        try:
            for key, tensor in tensors.items():
                assign(tensor, marks[key])
            yield marks
        finally:
            for key, tensor in tensors.items():
                if node_of(tensor) is marks[key]:
                    assign(tensor, originals[key])


@contextmanager
def _in_turn(keys: Collection[int]) -> Iterator[None]:
    """Threads that differentiate one module take turns, or each would undo the other's marks."""
    thread = threading.get_ident()
    claimed: list[int] = []
    try:
        with _turns:
            while any(_marking_threads.get(key, thread) != thread for key in keys):
                _turns.wait()
            claimed = [key for key in keys if key not in _marking_threads]
            _marking_threads.update(dict.fromkeys(claimed, thread))
        yield
    finally:
        with _turns:
            for key in claimed:
                _marking_threads.pop(key, None)
            _turns.notify_all()


def _warn_if_bypassed(loss: Node, sources: Collection[Node], given: list[object]) -> None:
    """Zeros are then the right answer, but a model would silently not train."""
    if any(source.consumers or source is loss for source in sources):
        return
    originals = {node_of(leaf) for leaf in given if isinstance(leaf, Tensor)}
    if not originals.isdisjoint(in_order([loss], is_leaf=originals.__contains__)):
        warnings.warn(
            "grad: every gradient is zero, since the function ignores its first argument and "
            "reaches those tensors another way; pass the module, not its `parameters()`, and "
            "call the one that the function receives",
            RuntimeWarning,
            stacklevel=3,
        )


def _loss_in(result: object, has_aux: bool) -> Tensor:
    if has_aux:
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError("grad: with `has_aux`, the function must return a pair (loss, aux)")
        result = result[0]
    if not isinstance(result, Tensor):
        hint = "; pass `has_aux=True` to return more" if isinstance(result, tuple) else ""
        raise TypeError(f"grad: the loss must be a tensor, not a {type(result).__name__}{hint}")
    if result.shape != ():
        shape = Shape(result.shape)
        raise ShapeError(
            f"grad: the loss must be a scalar, not {shape}", "use `.sum()` or `.mean()`"
        )
    if result.dtype not in FLOATING:
        raise DTypeError(f"grad: the loss must be floating, not {result.dtype}")
    return result
