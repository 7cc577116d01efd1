"""`map`, which applies a function of scalars at every position."""

from collections.abc import Callable
from typing import Final, overload

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.checkpoints import Checkpoint
from hesper_typed.graph.custom import Differentiated
from hesper_typed.graph.node import Node, in_order
from hesper_typed.runtime import TracingError
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray
from hesper_typed.tensor.handle import inlining, node_of
from hesper_typed.tensor.operands import shared_shape
from hesper_typed.tensor.operation import check

_AT_EACH_POSITION: Final = (p.Elementwise, p.Cast, p.Bitcast, p.Identity, p.CheckIndex)


class BranchError(TracingError, TypeError):
    """The function that `map` traces wanted the value of one of its scalars."""

    def __init__(self) -> None:
        TypeError.__init__(
            self,
            "map: the function is traced once for all positions, so its scalars have no value for "
            "Python's `if`, `and`, `max` or `math`; choose with `ht.where(condition, a, b)`, and "
            "use `&`, `ht.maximum` or `ht.exp`",
        )


@overload
def map(function: Callable[[Tensor], Tensor], x: Tensor, /) -> Tensor: ...
@overload
def map(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, /) -> Tensor: ...
@overload
def map(
    function: Callable[[Tensor, Tensor, Tensor], Tensor], x: Tensor, y: Tensor, z: Tensor, /
) -> Tensor: ...
@overload
def map(
    function: Callable[..., Tensor], x: Tensor, y: Tensor, z: Tensor, w: Tensor, /, *more: Tensor
) -> Tensor: ...
def map(function: Callable[..., Tensor], /, *operands: Tensor) -> Tensor:
    """`function` at each position of the operands, which broadcast: one kernel, with a gradient.

    Args:
        function: Called once, with a 0-d tensor for each operand. It may use the elementwise
            operations, other 0-d tensors, and a vector as a lookup table.
        *operands: One tensor or more.

    Raises:
        TracingError: The function reads a value, as Python's `if` does. Use `ht.where`.
        ShapeError: It makes something other than a scalar.

    Example:
        >>> ht.map(lambda v: ht.where(v > 0, v, 0.5 * v), ht.asarray([-2.0, 3.0])).tolist()
        [-1.0, 3.0]
    """
    for operand in operands:
        if not isinstance(operand, Tensor):
            kind = type(operand).__name__
            raise TypeError(f"map: an operand cannot be a {kind}; make a tensor with `ht.asarray`")
    check("map", function, *operands)
    shape = shared_shape(*operands)
    scalars = [build.placeholder((), operand.dtype) for operand in operands]
    try:
        with inlining():
            result = function(*[Tensor(scalar) for scalar in scalars])
    except TracingError as error:
        raise BranchError().with_traceback(error.__traceback__) from None
    if not isinstance(result, Tensor | int | float):
        raise TypeError(f"map: the function returned a {type(result).__name__}, not a scalar")
    root = node_of(asarray(result))
    if root.shape:
        raise ShapeError(f"map: the function returned {Shape(root.shape)}, not a scalar")
    whole = (build.broadcast(node_of(operand), shape) for operand in operands)
    return Tensor(_widened(root, dict(zip(scalars, whole, strict=True)), shape))


def _widened(root: Node, wide: dict[Node, Node], shape: tuple[int, ...]) -> Node:
    """Vectorises the scalar graph of `root` to `shape`. `wide` maps its inputs to whole arrays."""

    def of(node: Node) -> Node:
        if isinstance(node.op, p.Constant):
            return build.constant(node.op.value, shape, node.dtype)
        return wide.get(node) or build.broadcast(node, shape)

    for node in in_order([root]):
        if not any(operand in wide for operand in node.inputs):
            continue
        if isinstance(node.op, Checkpoint):
            wide[node] = of(node.inputs[node.op.which])
        elif isinstance(node.op, p.Gather) and node.inputs[0] not in wide and not node.shape:
            wide[node] = build.gather(node.inputs[0], wide[node.inputs[1]], 0)
        elif isinstance(node.op, (*_AT_EACH_POSITION, Differentiated)) and not node.shape:
            wide[node] = Node(node.op, tuple(of(x) for x in node.inputs), shape, node.dtype)
        else:
            raise ShapeError(
                f"map: the function made {Shape(node.shape)} of a scalar",
                "it can use only elementwise operations; pass other tensors as operands",
            )
    return of(root)
