"""`checked`, which enforces annotations at run time, and its use on a module's methods."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jaxtyping import TypeCheckError

from hesper_typed.contracts.contract import Contract
from hesper_typed.contracts.observations import INIT_SIZES
from hesper_typed.runtime import options
from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.tensor.expect import names_bound

F = TypeVar("F", bound=Callable[..., object])

_CONTRACT_ERRORS = (*RULE_ERRORS, TypeCheckError)
_INTERNAL = tuple(
    f"hesper_typed.{part}."
    for part in ("contracts", "custom_kernels", "module", "nn", "shapes", "tensor", "transforms")
)


def checked(function: F) -> F:
    """Enforces a function's annotations on every call, or a dataclass's when it is built.

    A module's methods are checked without this decorator, and `HESPER_CHECK=0` turns both off.

    Args:
        function: A function, a dataclass or a `NamedTuple`. A name in its shape strings stands for
            one size throughout a call, and an `int` parameter of that name gives the size.

    Returns:
        The function, which raises jaxtyping's `TypeCheckError` with the message that mypy gives.
        If a shape or a dtype is at fault, the error is also a `ShapeError` or a `DTypeError`.

    Example:
        >>> @ht.checked
        ... def dot(x: Float[Tensor, "n"], y: Float[Tensor, "n"]) -> Float[Tensor, ""]:
        ...     return (x * y).sum()
        >>> try:
        ...     dot(ht.ones(3), ht.ones(1))
        ... except ht.ShapeError as error:
        ...     print(error)
        argument "y" of dot: ...n is 3, not 1...
    """
    if not _is_enabled() or getattr(function, "_checked", None) is function:
        return function
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(checked(function.__func__)))
    if isinstance(function, type):
        constructor = "__new__" if issubclass(function, tuple) else "__init__"
        setattr(function, constructor, checked(getattr(function, constructor)))
        return function
    contract = Contract(function)
    if not contract.is_annotated:
        return function
    code = getattr(contract.function, "__code__", None)
    expecting = code if code and "expect" in code.co_names else None

    @functools.wraps(function)
    def check(*args: Any, **kwargs: Any) -> object:
        try:
            call = contract.check_arguments(args, kwargs)
            if expecting:
                with names_bound(expecting, contract.bindings_in_body(call)):
                    result = function(*args, **kwargs)
            else:
                result = function(*args, **kwargs)
            contract.check_result(call, result)
        except _CONTRACT_ERRORS as mistake:
            _end_at_caller(mistake)
            raise
        return result

    vars(check)["_checked"] = check
    return cast(F, check)


def check_methods(kind: type) -> None:
    """Applies `checked` to the annotated methods and properties that a class defines."""
    for name, member in list(vars(kind).items()):
        if name.startswith("__") and name not in ("__call__", "__getitem__"):
            continue
        if isinstance(member, property) and member.fget and _wants_checking(member.fget):
            setattr(kind, name, member.getter(checked(member.fget)))
        elif _wants_checking(getattr(member, "__func__", member)):
            setattr(kind, name, checked(member))


def record_sizes(kind: type) -> None:
    """Wraps the class's own `__init__`, to check it and record its sizes for the other methods."""
    initialize = vars(kind).get("__init__")
    if not _is_enabled() or initialize is None or hasattr(initialize, "_records_sizes"):
        return
    contract = Contract(initialize)

    @functools.wraps(initialize)
    def record(*args: Any, **kwargs: Any) -> None:
        try:
            call = contract.check_arguments(args, kwargs)
            vars(args[0]).setdefault(INIT_SIZES, {})[kind] = contract.sizes_of(call.arguments)
            initialize(*args, **kwargs)
        except _CONTRACT_ERRORS as mistake:
            _end_at_caller(mistake)
            raise

    vars(record)["_records_sizes"] = True
    setattr(kind, "__init__", record)  # noqa: B010


def _end_at_caller(mistake: Exception) -> None:
    """Drops the traceback if it shows nothing but the checks and the built-in layers."""
    frames = traceback.walk_tb(mistake.__traceback__)
    if all(frame.f_globals.get("__name__", "").startswith(_INTERNAL) for frame, _ in frames):
        mistake.__traceback__ = None


def _is_enabled() -> bool:
    return options.checks() != "none"


def _wants_checking(member: object) -> bool:
    # A decorator such as `contextmanager` keeps annotations that are no longer true.
    return inspect.isfunction(member) and not hasattr(member, "__wrapped__")
