"""`HESPER_CHECK=finite`: each operation is computed as it is called, and its numbers checked."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final, TypeVar, cast

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Constant, Function, Reduction
from hesper_typed.graph.quantized import stored
from hesper_typed.runtime import backend, options
from hesper_typed.runtime.executor import is_placeholder
from hesper_typed.shapes.dtypes import FLOATING, DType

F = TypeVar("F", bound=Callable[..., object])

is_enabled: Final = options.checks() == "finite"

_postponed: ContextVar[list[Node] | None] = ContextVar("postponed", default=None)


def as_one_operation(function: F) -> F:
    """Checks only the tensors that outlive a call: within one, pooling may pad with an infinity."""
    if not is_enabled:
        return function

    @functools.wraps(function)
    def whole(*args: object, **kwargs: object) -> object:
        nodes: list[Node] = []
        token = _postponed.set(nodes)
        try:
            result = function(*args, **kwargs)
        finally:
            _postponed.reset(token)
        for node in nodes:
            if node.holders:
                check(node)
        return result

    return cast(F, whole)


@contextmanager
def suspended() -> Iterator[None]:
    """Nothing is checked meanwhile, and so nothing is computed."""
    token = _postponed.set([])
    try:
        yield
    finally:
        _postponed.reset(token)


def check(result: Node) -> None:
    """Raises `FloatingPointError` if the operation that gave `result` met a NaN or an infinity."""
    if (postponed := _postponed.get()) is not None:
        postponed.append(result)
        return
    graph = in_order([result])
    # Making a tensor from given numbers is not an operation: the first one to take it is.
    if len(graph) == 1 or any(map(is_placeholder, graph)):
        return
    for node in graph:
        if node.value is not None and (found := _non_finite(node)):
            raise _error("takes", found, node)
    is_given = any(_is_non_finite_constant(node) for node in graph)
    # The result is thereby a leaf in the graph of the next operation.
    backend.executor().evaluate([stored(result)])
    if found := _non_finite(result):
        raise _error("takes" if is_given else "makes", found, result)


def _non_finite(node: Node) -> str | None:
    if node.dtype not in FLOATING or not node.size:
        return None
    flat = build.reshape(node, (node.size,))
    tests = (build.elementwise(function, flat) for function in (Function.ISNAN, Function.ISINF))
    flags = [build.cast(build.reduce(test, Reduction.MAX, [0]), DType.int32) for test in tests]
    has_nan, has_infinity = backend.executor().read(build.concat(flags, 0))
    return "a NaN" if has_nan else "an infinity" if has_infinity else None


def _is_non_finite_constant(node: Node) -> bool:
    return isinstance(node.op, Constant) and not np.isfinite(node.op.value)


def _error(verb: str, found: str, node: Node) -> FloatingPointError:
    return FloatingPointError(
        f"the operation at {_users_line()} {verb} {found}, in a {node.dtype} tensor of shape "
        f"{node.shape} (HESPER_CHECK=finite)"
    )


def _users_line() -> str:
    frame = inspect.currentframe()
    while (
        frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("hesper_typed.")
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
