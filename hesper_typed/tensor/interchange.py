"""Conversions of a tensor: its `repr`, its pickled state, and NumPy's function protocol."""

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.quantized import Block, Dequantize, stored
from hesper_typed.runtime import is_traced, read
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.core import Tensor

State: TypeAlias = tuple[NDArray[Any], str | None, tuple[int, ...]]
"""The data, the name of the block that it is packed in if it is quantised, and the shape."""

DLPACK_HOST: Final = (1, 0)
"""DLPack's name for host memory, where the copy that a tensor exports lives."""

_WRITERS: Final = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
"""NumPy's functions that change their first argument."""


def show(node: Node) -> str:
    details = f"shape={node.shape}, dtype={node.dtype})"
    if is_traced(node):
        return f"Tensor(<traced>, {details}"
    text = "Tensor(" + np.array2string(read(node), separator=", ", prefix="Tensor(", suffix=",")
    fits = len(f"{text}, {details}".splitlines()[-1]) <= np.get_printoptions()["linewidth"]
    return f"{text}, {details}" if fits else f"{text},\n       {details}"


def call_numpy(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Gives a NumPy function arrays. `np.sum` would call `x.sum`, with options that it lacks."""
    if function in _WRITERS:
        _refuse_write(function, [*arguments, *keywords.values()][0])
    _refuse_write(function, keywords.get("out"))
    undispatched = getattr(function, "_implementation", function)
    return undispatched(*_as_arrays(arguments), **{k: _as_arrays(v) for k, v in keywords.items()})


def _refuse_write(function: Any, target: object) -> None:
    """NumPy would write to the copy that it is given, and leave the tensor as it was."""
    if isinstance(target, Tensor):
        raise TypeError(f"np.{function.__name__} cannot write to a tensor; use `x[index] = value`")


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return value.numpy() if isinstance(value, Tensor) else value


def pickled(node: Node) -> State:
    """A tensor's state as plain data. A quantised tensor stays packed."""
    block = node.op.block.value if isinstance(node.op, Dequantize) else None
    return read(stored(node)), block, node.shape


def unpickled(data: NDArray[Any], block: str | None, shape: tuple[int, ...]) -> Node:
    node = build.from_array(data)
    return node if block is None else Node(Dequantize(Block(block)), (node,), shape, DType.float32)


def unpickle(data: NDArray[Any], block: Block | None, shape: tuple[int, ...]) -> Tensor:
    """The pickles of release 0.1.0 call this."""
    return Tensor(unpickled(data, block, shape))
