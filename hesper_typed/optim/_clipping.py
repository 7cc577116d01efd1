"""Gradient clipping, for a tensor or any container of tensors."""

from collections.abc import Callable
from typing import TypeVar

from hesper_typed.optim._groups import require_at_least_zero
from hesper_typed.tensor import Tensor, clip, float32, sqrt, stack, zeros
from hesper_typed.tree import flatten, rebuild

Tree = TypeVar("Tree")


def global_norm(grads: object) -> Tensor:
    """The Euclidean norm of all the gradients as one vector, as a `float32` scalar.

    Args:
        grads: A tensor, or any container of tensors. `None` entries are skipped.

    Example:
        >>> optim.global_norm({"a": ht.asarray([3.0]), "b": ht.asarray([4.0])}).item()
        5.0
    """
    squares = [(x.astype(float32) ** 2).sum() for x in _leaves(grads) if x is not None]
    return sqrt(stack(squares).sum()) if squares else zeros(())


def clip_grad_norm(grads: Tree, max_norm: float) -> Tree:
    """New gradients, all scaled by one factor so that `global_norm` is at most `max_norm`.

    Args:
        grads: A tensor, or any container of tensors. The result has its structure and dtypes.
        max_norm: The largest norm. Gradients within it are not scaled up.

    Example:
        >>> [round(x, 4) for x in optim.clip_grad_norm(ht.asarray([3.0, 4.0]), 1.0).tolist()]
        [0.6, 0.8]
    """
    require_at_least_zero(max_norm=max_norm)
    factor = clip(max_norm / (global_norm(grads) + 1e-6), max=1.0)
    return _mapped(lambda x: (x.astype(float32) * factor).astype(x.dtype), grads)


def clip_grad_value(grads: Tree, limit: float) -> Tree:
    """New gradients, with each element clamped between `-limit` and `limit`.

    Args:
        grads: A tensor, or any container of tensors. The result has its structure and dtypes.
        limit: The largest magnitude.

    Example:
        >>> optim.clip_grad_value({"w": ht.asarray([-3.0, 0.5])}, 1.0)["w"].tolist()
        [-1.0, 0.5]
    """
    require_at_least_zero(limit=limit)
    return _mapped(lambda x: clip(x, -limit, limit), grads)


def _leaves(grads: object) -> list[Tensor | None]:
    leaves: list[Tensor | None] = []
    for leaf in flatten(grads)[0]:
        if not isinstance(leaf, Tensor | None):
            raise TypeError(f"expected gradients, which are tensors, got a {type(leaf).__name__}")
        leaves.append(leaf)
    return leaves


def _mapped(function: Callable[[Tensor], Tensor], grads: Tree) -> Tree:
    leaves = [None if x is None else function(x) for x in _leaves(grads)]
    result: Tree = rebuild(flatten(grads)[1], leaves)
    return result
