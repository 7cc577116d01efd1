"""Conversions of a tensor: its `repr`, its copies and pickles, and NumPy's protocols."""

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
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.lost_gradients import excuse_exports, is_source, note_export

State: TypeAlias = tuple[NDArray[Any], str | None, tuple[int, ...]]
"""The data, the name of the block that it is packed in if it is quantised, and the shape."""

DLPACK_HOST: Final = (1, 0)
"""DLPack's name for host memory, where the copy that a tensor exports lives."""

_WRITERS: Final = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
"""NumPy's functions that change their first argument."""
_SHAPE_COPIERS: Final = (np.empty_like, np.full_like, np.ones_like, np.zeros_like)
"""Those that read only the shape and dtype of their first argument."""
_PIECEWISE_CONSTANT: Final = (np.around, np.ceil, np.floor, np.rint, np.round, np.sign, np.trunc)


def show(node: Node) -> str:
    details = f"shape={node.shape}, dtype={node.dtype})"
    if is_traced(node):
        return f"Tensor(<traced>, {details}"
    text = "Tensor(" + np.array2string(read(node), separator=", ", prefix="Tensor(", suffix=",")
    fits = len(f"{text}, {details}".splitlines()[-1]) <= np.get_printoptions()["linewidth"]
    return f"{text}, {details}" if fits else f"{text},\n       {details}"


def export(x: Tensor, reader: str) -> NDArray[Any]:
    """The values of `x` for another library, which may thereby lose a gradient."""
    note_export(node_of(x), reader)
    return x.numpy()


def call_numpy(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Gives a NumPy function arrays. `np.sum` would call `x.sum`, with options that it lacks."""
    if function in _WRITERS:
        _refuse_write(function, [*arguments, *keywords.values()][0])
    _refuse_write(function, keywords.get("out"))
    undispatched = getattr(function, "_implementation", function)
    taken: list[Node] = []
    arrays = _as_arrays(arguments, taken)
    result = undispatched(*arrays, **{k: _as_arrays(v, taken) for k, v in keywords.items()})
    if function in _WRITERS or _has_gradient(function, result):
        for node in taken[function in _SHAPE_COPIERS :]:
            note_export(node, f"np.{function.__name__}")
    return result


def finish_ufunc(result: NDArray[Any], context: Any, return_scalar: bool) -> Any:
    """`__array_wrap__`: NumPy shows a ufunc's result to its operands, after converting them."""
    ufunc, operands, _ = context or (None, (), 0)
    if not _has_gradient(ufunc, result):
        excuse_exports([node_of(x) for x in operands if isinstance(x, Tensor)])
    # A tensor's priority is the highest, but the result takes the class of an array subclass.
    arrays = (x for x in operands if isinstance(x, np.ndarray) and type(x) is not np.ndarray)
    if (owner := max(arrays, key=lambda x: x.__array_priority__, default=None)) is not None:
        return owner.__array_wrap__(result, context, return_scalar)
    return result[()] if return_scalar else result


def _has_gradient(function: object, result: object) -> bool:
    """Whether a NumPy function's result has floats that can vary smoothly with its operands."""
    if isinstance(result, tuple | list):
        return any(_has_gradient(function, part) for part in result)
    is_inexact = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fc"
    return (is_inexact or isinstance(result, float)) and function not in _PIECEWISE_CONSTANT


def _refuse_write(function: Any, target: object) -> None:
    """NumPy would write to the copy that it is given, and leave the tensor as it was."""
    if isinstance(target, Tensor):
        raise TypeError(f"np.{function.__name__} cannot write to a tensor; use `x[index] = value`")


def _as_arrays(value: Any, taken: list[Node]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_as_arrays(item, taken) for item in value)
    if not isinstance(value, Tensor):
        return value
    taken.append(node_of(value))
    return value.numpy()


def deep_copy(x: Tensor) -> Tensor:
    """As in PyTorch, a deep copy of a differentiated tensor is a new leaf: a constant.

    PyTorch refuses to copy an intermediate result. Here it keeps its gradient.
    """
    node = node_of(x)
    return Tensor(build.identity(node, stops_gradient=True) if is_source(node) else node)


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
