"""Sorting, and what is built on it."""

from hesper_typed.graph import build
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.gathering import pick_along
from hesper_typed.tensor.operands import as_axis
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.pointer import node_of
from hesper_typed.tensor.reshaping import moveaxis


@operation
def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `axis`. Equal elements keep their order, and NaN is the largest."""
    keys = moveaxis(x.astype(DType.int32) if x.dtype is DType.bool else x, axis, -1)
    return moveaxis(Tensor(build.argsort(node_of(keys), descending=bool(descending))), -1, axis)


@operation
def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. NaN is the largest."""
    return pick_along(x, argsort(x, axis, descending=descending), as_axis(axis, x.ndim))


@operation
def topk(x: Tensor, /, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, in order, and their positions."""
    axis = as_axis(axis, x.ndim)
    order = Tensor(build.narrow(node_of(argsort(x, axis, descending=largest)), axis, 0, int(k)))
    return pick_along(x, order, axis), order
