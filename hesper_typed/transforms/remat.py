"""`remat`: activation checkpointing, which recomputes a call during the backward pass."""

import copyreg
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, TypeVar, cast

from hesper_typed.contracts.checked import checked
from hesper_typed.graph.checkpoints import checkpointed
from hesper_typed.graph.node import is_retaining
from hesper_typed.module.base import Module
from hesper_typed.module.hooks import intercept_calls
from hesper_typed.module.traversal import tensors_in
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.operation import describe_type
from hesper_typed.transforms.jit import jit, unjitted
from hesper_typed.transforms.scopes import Scope
from hesper_typed.transforms.wrappers import Transformed

F = TypeVar("F", bound=Callable[..., object])


def remat(function: F) -> F:
    """Makes `grad` recompute the intermediate results of `function`, in place of storing them.

    That saves their memory for the price of a second forward pass. Only the kernels run again and
    not the Python, so dropout keeps its masks and running statistics are updated once. Whatever the
    function uses gets its gradient, whether it is passed or captured.

    Args:
        function: A function or a method. A module gives a module that has the very same
            attributes, so its weights keep their names.

    Example:
        >>> model = nn.Sequential(ht.remat(nn.Linear(2, 3)), nn.Linear(3, 1))
        >>> list(ht.grad(lambda m: m(ht.ones(2)).sum())(model))
        ['0.weight', '0.bias', '1.weight', '1.bias']
    """
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(remat(function.__func__)))
    if isinstance(function, Module):
        return cast(F, _checkpointed_module(function))
    if not callable(function):
        raise TypeError(f"remat takes a function or a module, not {describe_type(type(function))}")
    return cast(F, _Checkpointed(function))


def _call(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    if not is_retaining():
        return function(*args, **kwargs)
    with Scope().entered() as scope:
        result = function(*args, **kwargs)
    made = {id(x): x for x in tensors_in(result) if scope.has_made(x) and x.dtype in FLOATING}
    nodes = checkpointed([node_of(x) for x in made.values()], scope.outside.__contains__)
    for tensor, node in zip(made.values(), nodes, strict=True):
        assign(tensor, node)
    return result


class _Checkpointed(Transformed):
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return _call(self.__wrapped__, args, kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        if issubclass(owner, Module) and inspect.isfunction(self.__wrapped__):
            self.__wrapped__ = checked(self.__wrapped__)

    def recipe(self) -> tuple[object, ...]:
        return remat, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"remat({self.__wrapped__!r})"


class _CheckpointedModule:
    """Comes before a module's own class, so that all but calling works as it did."""

    __slots__ = ()

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return _call(cast(Any, super()).__call__, args, kwargs)


def _checkpointed_module(module: Module) -> Module:
    if isinstance(module, _CheckpointedModule):
        return module
    if (plain := unjitted(module)) is not module:
        return jit(_checkpointed_module(plain))
    alias = object.__new__(_checkpointed_class(type(module)))
    object.__setattr__(alias, "__dict__", vars(module))
    return alias


def _make_class(kind: type[Module]) -> type[Module]:
    """Its metaclass is its own, which lets `pickle` save the class as a call of `_class_for`."""
    meta: Any = type(f"Checkpointed{type(kind).__name__}", (type(kind),), {})
    copyreg.pickle(meta, lambda _: (_class_for, (kind,)))
    namespace = {"__slots__": (), "__module__": kind.__module__}
    made: type[Module] = meta(kind.__name__, (_CheckpointedModule, kind), namespace)
    intercept_calls(made)  # The module whose attributes it shares may be given hooks later.
    return made


_checkpointed_class: Final[Callable[[type], type[Module]]] = functools.cache(_make_class)


def _class_for(kind: type[Module]) -> type[Module]:
    """Pickles call this."""
    return _checkpointed_class(kind)
