"""Losses. None broadcasts, and each is computed in `float32` and returned in its input's dtype."""

from typing import Literal, TypeAlias

from hesper_typed import tensor as ht
from hesper_typed.nn._activations import log_softmax, softplus
from hesper_typed.nn._common import upcast
from hesper_typed.nn._linear import one_hot
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@operation
def mse_loss(prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The mean squared error.

    Args:
        prediction: A floating tensor of any shape.
        target: A tensor of the same shape and dtype. Unlike in PyTorch, it does not broadcast.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for the loss of each element.

    Example:
        >>> nn.mse_loss(ht.asarray([1.0, 2.0]), ht.asarray([1.0, 5.0])).item()
        4.5
    """
    error = upcast(prediction) - upcast(target)
    return _reduce(error * error, reduction).astype(prediction.dtype)


@operation
def l1_loss(prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The mean absolute error.

    Args:
        prediction: A floating tensor of any shape.
        target: A tensor of the same shape and dtype. Unlike in PyTorch, it does not broadcast.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for the loss of each element.

    Example:
        >>> nn.l1_loss(ht.asarray([1.0, 2.0]), ht.asarray([1.0, 5.0]), reduction="none").tolist()
        [0.0, 3.0]
    """
    error = upcast(prediction) - upcast(target)
    return _reduce(ht.abs(error), reduction).astype(prediction.dtype)


@operation
def binary_cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(logits)`: PyTorch's `binary_cross_entropy_with_logits`.

    Args:
        logits: Floating scores of any shape, not probabilities.
        target: The probability of the positive class, in the same shape and dtype.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for the loss of each element.
        pos_weight: A factor for the loss of the positive class. It broadcasts to `logits`.

    Example:
        >>> round(nn.binary_cross_entropy(ht.zeros(2), ht.asarray([0.0, 1.0])).item(), 3)
        0.693
    """
    wide, probability = upcast(logits), upcast(target)
    positive = probability if pos_weight is None else probability * upcast(pos_weight)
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
    """The negative log-likelihood of integer labels under `softmax(logits)`.

    Args:
        logits: Scores, `*batch classes`. The classes are on the last axis, where PyTorch has them
            on axis 1.
        labels: Integers in `range(classes)`, of shape `*batch`.
        ignore_index: A label that adds no loss, and is not counted in the mean. By default there is
            none, where PyTorch ignores -100. If every label is ignored, the mean is NaN.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for losses of shape `*batch`.
        label_smoothing: The share of the target, from 0 to 1, that is spread evenly over all
            classes.
        weight: A factor for each class, of shape `classes`. The mean then divides by the sum of the
            labels' factors.

    Example:
        >>> logits, labels = ht.zeros((2, 4)), ht.asarray([3, -100])
        >>> round(nn.cross_entropy(logits, labels, ignore_index=-100).item(), 3)  # log(4)
        1.386
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    is_counted = None if ignore_index is None else labels.astype(DType.int32) != ignore_index
    present = labels if is_counted is None else ht.where(is_counted, labels, 0)
    scores = log_softmax(upcast(logits))
    scores = scores if weight is None else scores * upcast(weight)
    # A masked sum, not a gather: it fuses with the softmax, and its gradient needs no scatter.
    is_label = one_hot(present, logits.shape[-1], dtype=DType.bool)
    losses = -ht.where(is_label, scores, 0.0).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * scores.mean(-1)
    shares = None if weight is None else ht.where(is_label, upcast(weight), 0.0).sum(-1)
    if is_counted is not None:
        losses = ht.where(is_counted, losses, 0.0)
        shares = upcast(is_counted) if shares is None else shares * is_counted
    if reduction == "mean" and shares is not None:
        return (losses.sum() / shares.sum()).astype(logits.dtype)
    return _reduce(losses, reduction).astype(logits.dtype)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
