"""`grad` and `value_and_grad`: reverse-mode differentiation of a Python function."""

import threading
import time
from collections.abc import Callable, Collection
from typing import (
    Any,
    ClassVar,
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
from hesper_typed.module.base import Module
from hesper_typed.module.traversal import tensors_in
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.call_site import CallSite
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.lost_gradients import Audit
from hesper_typed.tensor.rollback import provisional_writes
from hesper_typed.tree import flatten, rebuild

P = ParamSpec("P")
Aux = TypeVar("Aux")
Other = TypeVar("Other", covariant=True)
_Named: TypeAlias = dict[str, Tensor]

_TURN_SECONDS: Final = 1e-3
"""How often a thread looks whether another has finished with a tensor."""

# The gradient's type follows from the argument of the call, since a lambda declares none. For a
# container it is `Any`, as each module in it turns into a dict.


class GradientFunction(Protocol):
    """The type of a differentiated function, which `vmap` singles out to keep its overloads."""

    @property
    def _is_gradient(self) -> Literal[True]:
        """Only for type checkers."""


class _Gradient(GradientFunction, Protocol[P]):
    @overload
    def __call__(self, x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor: ...
    @overload
    def __call__(self, x: Module, /, *args: P.args, **kwargs: P.kwargs) -> _Named: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class _GradientFirst(GradientFunction, Protocol[P, Other]):
    @overload
    def __call__(self, x: Tensor, /, *args: P.args, **kw: P.kwargs) -> tuple[Tensor, Other]: ...
    @overload
    def __call__(self, x: Module, /, *args: P.args, **kw: P.kwargs) -> tuple[_Named, Other]: ...
    @overload
    def __call__(self, x: object, /, *args: P.args, **kw: P.kwargs) -> tuple[Any, Other]: ...


class _GradientLast(GradientFunction, Protocol[P, Other]):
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

    The gradient of a tensor is a tensor, that of a module is a dict keyed like `parameters()`, and
    that of a container of these has the same structure.

    A tensor counts only as `function` receives it, and is a constant if reached another way. So to
    train a module, pass the module and not its `parameters()`. Where a gradient is lost in that
    way, through NumPy or behind a `custom_gradient`, a `RuntimeWarning` gives the line.

    Args:
        function: It returns a floating scalar. Outside `jit`, it may read values and branch.
        has_aux: Whether it returns a pair instead, of that scalar and anything else.

    Returns:
        A function of the same arguments, which gives `(result, gradient)`.

    Example:
        >>> def loss(layer, x):
        ...     return layer(x).sum()
        >>> value, gradients = ht.value_and_grad(loss)(nn.Linear(2, 1), ht.ones((3, 2)))
        >>> value.shape, gradients["weight"].tolist(), gradients["bias"].tolist()
        ((), [[3.0, 3.0]], [3.0])
    """

    @_named_after(function)
    def differentiated(argument: object, /, *args: object, **kwargs: object) -> object:
        given, structure = flatten(argument, (Module,))
        leaves = [_own_copy(leaf) for leaf in given]
        groups = [leaf.parameters() if isinstance(leaf, Module) else leaf for leaf in leaves]
        tensors, layout = flatten(groups)
        retention, marks, audit = retaining(), _Marks(tensors), Audit()
        try:
            with provisional_writes(tensors_in(leaves)), retention, marks as sources:
                audit.sources = frozenset(sources.values())
                with audit:
                    result = function(rebuild(structure, leaves), *args, **kwargs)
                loss = node_of(_loss_in(result, has_aux))
                audit.report(loss)
                if not isinstance(argument, Tensor):
                    _warn_if_bypassed(loss, sources.values(), given)
                nodes = backpropagate(loss, list(sources.values()))
        finally:
            # Ctrl-C can cut an `__enter__` or an `__exit__` short, but then not this as well.
            for manager in (audit, marks, retention):
                manager.__exit__()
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
    """Makes a function that gives the gradient of `function` with respect to its first argument.

    It is `value_and_grad` without the value, and can be applied again for higher derivatives.

    Args:
        function: It returns a floating scalar.
        has_aux: Whether it returns a pair `(scalar, aux)` instead. The new function then gives
            `(gradient, aux)`.

    Example:
        >>> ht.grad(lambda x: (x**2).sum())(ht.asarray([1.0, 2.0])).tolist()
        [2.0, 4.0]
        >>> ht.grad(ht.grad(lambda x: x**3))(ht.asarray(2.0)).item()
        12.0
    """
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
    """A new handle, so that the same tensor is a constant where it is also passed or captured."""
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


class _Marks:
    """Points each tensor at a node of its own meanwhile, and gives those by the tensor's `id`.

    Threads that differentiate one module take turns, or each would undo the other's marks. They
    claim its tensors in one order with the atomic `setdefault`, so there is no lock to leave held.
    """

    _claims: ClassVar[dict[int, "_Marks"]] = {}

    def __init__(self, leaves: list[object]) -> None:
        self._tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
        self._thread = threading.get_ident()
        self._marks: dict[int, Node] = {}
        self._originals: dict[int, Node] = {}

    def __enter__(self) -> dict[int, Node]:
        for key in sorted(self._tensors):
            while self._claims.setdefault(key, self)._thread != self._thread:
                time.sleep(_TURN_SECONDS)
        for key, tensor in self._tensors.items():
            self._originals[key] = node_of(tensor)
            self._marks[key] = identity(self._originals[key])
            assign(tensor, self._marks[key])
        return self._marks

    def __exit__(self, *_: object) -> None:
        """Harmless to repeat, and after an `__enter__` that did not finish."""
        for key, mark in self._marks.items():
            if node_of(self._tensors[key]) is mark:
                assign(self._tensors[key], self._originals[key])
        for key in self._tensors:
            if self._claims.get(key) is self:
                del self._claims[key]
        self._tensors, self._marks, self._originals = {}, {}, {}


def _warn_if_bypassed(loss: Node, sources: Collection[Node], given: list[object]) -> None:
    """For a function that ignores its argument and captures the same tensors: nothing trains."""
    if any(source.consumers or source is loss for source in sources):
        return
    originals = {node_of(leaf) for leaf in given if isinstance(leaf, Tensor)}
    if not originals.isdisjoint(in_order([loss], is_leaf=originals.__contains__)):
        CallSite.current().warn(
            "grad: every gradient is zero, since the function ignores its first argument and "
            "reaches those tensors another way; pass the module, not its `parameters()`, and "
            "call the one that the function receives"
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
