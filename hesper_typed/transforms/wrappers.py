"""The base of transformed functions, which bind as methods and can be pickled."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any


class Transformed:
    """Stands for a callable. A module that holds it finds any weights through `__wrapped__`."""

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        raise NotImplementedError

    def recipe(self) -> tuple[object, ...]:
        """The transform and its arguments, which make this again."""
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> object:
        is_method = instance is not None and inspect.isfunction(inspect.unwrap(self))
        return MethodType(self, instance) if is_method else self

    def __reduce__(self) -> str | tuple[object, ...]:
        """As a decorator it has taken the function's name, and goes by that."""
        with suppress(AttributeError, ImportError, ValueError):
            name = vars(self).get("__qualname__")
            if name and pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return str(name)
        return self.recipe()
