"""Gradient accumulation: the mean loss and gradient of several batches, in the memory of one."""

from collections.abc import Callable, Iterable
from typing import Concatenate, TypeVar, overload

from hesper_typed.module.base import Module
from hesper_typed.module.traversal import tensors_in
from hesper_typed.optim._groups import require_at_least_zero
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray, eval, float32, where
from hesper_typed.transforms.jit.tracer import is_tracing
from hesper_typed.tree import flatten, rebuild

Result = TypeVar("Result")


# The result of `grad` is itself overloaded on its first argument, and these pick the one that fits.
@overload
def accumulate(
    function: Callable[Concatenate[Tensor, ...], Result],
    model: Tensor,
    batches: Iterable[object],
    *,
    weights: Iterable[float | Tensor] | None = None,
) -> Result: ...
@overload
def accumulate(
    function: Callable[Concatenate[Module, ...], Result],
    model: Module,
    batches: Iterable[object],
    *,
    weights: Iterable[float | Tensor] | None = None,
) -> Result: ...
@overload
def accumulate(
    function: Callable[Concatenate[object, ...], Result],
    model: object,
    batches: Iterable[object],
    *,
    weights: Iterable[float | Tensor] | None = None,
) -> Result: ...
@overload
def accumulate(
    function: Callable[..., Result],
    model: object,
    batches: Iterable[object],
    *,
    weights: Iterable[float | Tensor] | None = None,
) -> Result: ...
def accumulate(
    function: Callable[..., Result],
    model: object,
    batches: Iterable[object],
    *,
    weights: Iterable[float | Tensor] | None = None,
) -> Result:
    """The mean of `function(model, *batch)` over the batches, in `float32`.

    Each batch is computed before the next is read, so only one's activations are in memory. Under
    `jit`, the recording has every batch's kernels: for many batches, jit `function` instead.

    Args:
        function: Such as `ht.value_and_grad(loss)`. It returns tensors, in any containers, which
            have the same shapes for every batch.
        model: Its first argument.
        batches: For each call, a tuple of the other arguments, or else the one other argument.
        weights: How much each batch counts, such as its number of labels: numbers or scalar
            tensors. By default all count alike.

    Example:
        >>> def loss(w, x):
        ...     return (w * x).mean()
        >>> batches = [ht.asarray([1.0, 2.0, 3.0]), ht.asarray([6.0])]
        >>> w = ht.asarray(2.0)
        >>> value, gradient = optim.accumulate(ht.value_and_grad(loss), w, batches, weights=[3, 1])
        >>> value.item(), gradient.item()
        (6.0, 3.0)
    """
    shares = None if weights is None else list(map(_checked_weight, weights))
    sums: list[Tensor | None] = []
    layout, count = None, 0
    for count, batch in enumerate(batches, start=1):
        if shares is not None and count > len(shares):
            raise ValueError(f"there are more batches than the {len(shares)} weights")
        arguments = batch if type(batch) is tuple else (batch,)
        leaves, structure = flatten(function(model, *arguments))
        if layout not in (None, structure):
            raise ValueError(f"the result of batch {count} has another structure than the first's")
        share, layout = None if shares is None else shares[count - 1], structure
        totals = sums or [None] * len(leaves)
        sums = [_added(total, leaf, share) for total, leaf in zip(totals, leaves, strict=True)]
        del leaves, totals  # So that these are not kept, and the sums are updated in place.
        if not is_tracing():
            eval(*tensors_in((sums, model)))
    if layout is None:
        raise ValueError("there are no batches to accumulate")
    if shares is not None and count < len(shares):
        raise ValueError(f"there are {count} batches, but {len(shares)} weights")
    whole = count if shares is None else sum(shares)
    if not isinstance(whole, Tensor) and whole == 0:
        raise ValueError("the weights are all 0")
    mean: Result = rebuild(layout, (None if x is None else x / whole for x in sums))
    return mean


def _checked_weight(weight: float | Tensor) -> float | Tensor:
    if isinstance(weight, Tensor):
        return weight.expect("").astype(float32)
    require_at_least_zero(weight=weight)
    return float(weight)


def _added(total: Tensor | None, leaf: object, share: float | Tensor | None) -> Tensor | None:
    if leaf is None:
        return total
    if not isinstance(leaf, Tensor):
        raise TypeError(f"accumulate averages tensors, but a result has a {type(leaf).__name__}")
    if total is not None and total.shape != leaf.shape:
        shapes = f"{Shape(total.shape)} and {Shape(leaf.shape)}"
        raise ShapeError(f"accumulate cannot average the results {shapes} of two batches")
    term = leaf.astype(float32)
    if share is not None:
        # The mean loss of a batch with no labels is NaN, and must not count.
        term = where(asarray(share) == 0, 0.0, term * share)
    return term if total is None else total + term
