"""Losses. None broadcasts, and each is computed in `float32` and returned in its input's dtype."""

from typing import Literal, TypeAlias

from hesper_typed import tensor as ht
from hesper_typed.nn._activations import log_softmax, softplus
from hesper_typed.nn._common import widened
from hesper_typed.nn._linear import one_hot
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@operation
def mse_loss(prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The squared difference of two tensors of one shape."""
    error = widened(prediction) - widened(target)
    return _reduce(error * error, reduction).astype(prediction.dtype)


@operation
def l1_loss(prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute difference of two tensors of one shape."""
    error = widened(prediction) - widened(target)
    return _reduce(ht.abs(error), reduction).astype(prediction.dtype)


@operation
def binary_cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(logits)` with probabilities of the same shape.

    `pos_weight` broadcasts to that shape, and scales the loss of the positive outcome.
    """
    wide, probability = widened(logits), widened(target)
    positive = probability if pos_weight is None else probability * widened(pos_weight)
    losses = positive * softplus(-wide) + (1 - probability) * softplus(wide)
    return _reduce(losses, reduction).astype(logits.dtype)


@operation
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int | None = None,
    *,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
) -> Tensor:
    """The negative log-likelihood of integer labels `*batch` under logits `*batch classes`.

    A label equal to `ignore_index` adds nothing, and is not counted in the mean. `weight` has a
    factor for each class; the mean then divides by the sum of the labels' factors.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    is_counted = None if ignore_index is None else labels.astype(DType.int32) != ignore_index
    present = labels if is_counted is None else ht.where(is_counted, labels, 0)
    scores = log_softmax(widened(logits))
    scores = scores if weight is None else scores * widened(weight)
    # A masked sum, not a gather: it fuses with the softmax, and its gradient needs no scatter.
    is_label = one_hot(present, logits.shape[-1], dtype=DType.bool)
    losses = -ht.where(is_label, scores, 0.0).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * scores.mean(-1)
    shares = None if weight is None else ht.where(is_label, widened(weight), 0.0).sum(-1)
    if is_counted is not None:
        losses = ht.where(is_counted, losses, 0.0)
        shares = widened(is_counted) if shares is None else shares * is_counted
    if reduction == "mean" and shares is not None:
        return (losses.sum() / shares.sum()).astype(logits.dtype)
    return _reduce(losses, reduction).astype(logits.dtype)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
