"""Python's collector knows nothing of device memory, so it is run when that is short."""

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from hesper_typed.runtime.errors import NoRoomError

P = ParamSpec("P")
T = TypeVar("T")


def retried_without_garbage(work: Callable[P, T]) -> Callable[P, T]:
    """If there is no room for `work`, frees the tensors in garbage cycles and runs it once more.

    It goes around a whole batch, since the pool takes buffers back only between batches.
    """

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(*args, **kwargs)
        except NoRoomError:
            gc.collect()
        return work(*args, **kwargs)

    return run
