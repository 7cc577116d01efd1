"""Forced evaluation of lazy tensors."""

from hesper_typed.runtime import evaluate, is_traced
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.rollback import OUT_OF_MEMORY, roll_back_after


@operation
def eval(*tensors: Tensor) -> None:
    """Computes tensors and waits for them, without copying them to the host.

    Inside `jit` it does nothing.

    Args:
        *tensors: The tensors, which are computed together and share common work.

    Example:
        >>> y = ht.arange(3) * 2  # Nothing has run yet.
        >>> ht.eval(y)
    """
    nodes = [node_of(x) for x in tensors]
    if nodes and not is_traced(*nodes):
        try:
            evaluate(nodes)
        except OUT_OF_MEMORY:
            roll_back_after(nodes)
            raise
