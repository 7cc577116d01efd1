"""Gradients in closed form, for operations whose many steps are not worth differentiating."""

from collections.abc import Callable, Sequence

from hesper_typed.graph import build
from hesper_typed.graph.custom import differentiated
from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of


def with_gradient(
    function: Callable[..., Tensor], rule: Callable[..., Sequence[Tensor | None]], *operands: Tensor
) -> Tensor:
    """`function(*operands)`, whose operands have the gradients `rule(gradient, result, *operands)`.

    A rule takes every tensor that it needs as an argument, so that transforms can replace them.
    """
    if not is_retaining():
        return function(*operands)

    def backward(
        gradients: Sequence[Node], results: Sequence[Node], sources: Sequence[Node]
    ) -> list[Node | None]:
        parts = rule(*map(Tensor, (*gradients, *results, *sources)))
        return [None if part is None else node_of(part) for part in parts]

    nodes = [node_of(operand) for operand in operands]
    result = function(*(Tensor(build.identity(node, stops_gradient=True)) for node in nodes))
    return Tensor(differentiated(backward, [node_of(result)], nodes)[0])
