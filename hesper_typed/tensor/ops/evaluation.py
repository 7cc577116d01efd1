"""Computing tensors without reading them."""

from hesper_typed.runtime import evaluate, is_traced
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation


@operation
def eval(*tensors: Tensor) -> None:
    """Computes the tensors and waits, with no copy to the host. Inside `jit` it does nothing."""
    nodes = [node_of(x) for x in tensors]
    if nodes and not is_traced(*nodes):
        evaluate(nodes)
