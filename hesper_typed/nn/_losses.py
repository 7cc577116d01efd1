"""Losses. None broadcasts, and each is computed in `float32` and returned in its input's dtype."""

from typing import Literal, TypeAlias

from hesper_typed import tensor as ht
from hesper_typed.nn._activations import log_softmax, softplus
from hesper_typed.nn._common import upcast
from hesper_typed.nn._linear import one_hot
from hesper_typed.nn._norms import normalize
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
def huber_loss(
    prediction: Tensor, target: Tensor, *, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error where that is small, and linear in the error beyond `delta`.

    Divided by `delta`, it is PyTorch's `smooth_l1_loss` with `beta=delta`.

    Args:
        prediction: A floating tensor of any shape.
        target: A tensor of the same shape and dtype. Unlike in PyTorch, it does not broadcast.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for the loss of each element.
        delta: The positive error at which the loss becomes linear, and its slope from there on.

    Example:
        >>> nn.huber_loss(ht.asarray([0.5, 3.0]), ht.zeros(2), reduction="none").tolist()
        [0.125, 2.5]
    """
    if not delta > 0:
        raise ValueError(f"huber_loss needs a positive delta, got {delta}")
    error = upcast(prediction) - upcast(target)
    slope = ht.clip(error, -delta, delta)
    return _reduce(slope * (error - 0.5 * slope), reduction).astype(prediction.dtype)


@operation
def kl_div(
    log_probabilities: Tensor,
    target: Tensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence, with the terms `target * (log(target) - log_probabilities)`.

    A term whose target has no probability is zero, so both sides may mask classes with `-inf`.

    Args:
        log_probabilities: The model's distribution, as `log_softmax` gives it.
        target: The true probabilities, in the same shape and dtype.
        reduction: `"batchmean"` divides the sum by the size of axis 0, which gives the mean
            divergence of a batch. `"mean"`, the default as in PyTorch, divides it by the number of
            terms. The others are `"sum"`, and `"none"` for the terms.
        log_target: Whether `target` holds logarithms too.

    Example:
        >>> model, truth = ht.log(ht.asarray([[0.5, 0.5]])), ht.asarray([[1.0, 0.0]])
        >>> round(nn.kl_div(model, truth, reduction="batchmean").item(), 3)  # log(2)
        0.693
    """
    if reduction not in ("batchmean", "mean", "sum", "none"):
        raise ValueError(
            f'reduction must be "batchmean", "mean", "sum" or "none", got {reduction!r}'
        )
    wide = upcast(target)
    shares = ht.exp(wide) if log_target else wide
    logarithms = wide if log_target else ht.log(ht.where(shares == 0, 1.0, shares))
    terms = shares * ht.where(shares == 0, 0.0, logarithms - upcast(log_probabilities))
    if reduction == "batchmean":
        return (terms.sum() / (len(terms) if terms.ndim else 1)).astype(target.dtype)
    return _reduce(terms, reduction).astype(target.dtype)


@operation
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = -1, *, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along an axis, which the result lacks.

    Args:
        x1: A floating tensor.
        x2: A tensor of the same dtype that broadcasts with `x1`.
        axis: The axis of the vectors. The default is the last, where PyTorch's is 1.
        eps: A vector that is shorter than this is taken to have this length.

    Example:
        >>> x = ht.asarray([[3.0, 4.0], [0.0, -2.0]])
        >>> nn.cosine_similarity(x, ht.asarray([0.0, 1.0])).numpy().round(3)
        array([ 0.8, -1. ], dtype=float32)
    """
    left, right = ht.broadcast_arrays(upcast(x1), upcast(x2))
    products = normalize(left, axis, eps=eps) * normalize(right, axis, eps=eps)
    return products.sum(axis).astype(x1.dtype)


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
    scores = log_softmax(upcast(logits))
    loss = _label_loss(scores, labels, ignore_index, reduction, weight, label_smoothing)
    return loss.astype(logits.dtype)


@operation
def nll_loss(
    log_probabilities: Tensor,
    labels: Tensor,
    ignore_index: int | None = None,
    *,
    reduction: Reduction = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The negative log-likelihood of integer labels: `cross_entropy` after its `log_softmax`.

    Args:
        log_probabilities: `*batch classes`. The classes are on the last axis, where PyTorch has
            them on axis 1.
        labels: Integers in `range(classes)`, of shape `*batch`.
        ignore_index: A label that adds no loss, and is not counted in the mean. By default there is
            none, where PyTorch ignores -100.
        reduction: `"mean"` or `"sum"` for a scalar, or `"none"` for losses of shape `*batch`.
        weight: A factor for each class, of shape `classes`. The mean then divides by the sum of the
            labels' factors.

    Example:
        >>> nn.nll_loss(ht.asarray([[-1.0, -2.0], [-3.0, -4.0]]), ht.asarray([1, 0])).item()
        2.5
    """
    loss = _label_loss(upcast(log_probabilities), labels, ignore_index, reduction, weight)
    return loss.astype(log_probabilities.dtype)


def _label_loss(
    scores: Tensor,
    labels: Tensor,
    ignore_index: int | None,
    reduction: Reduction,
    weight: Tensor | None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of labels under `scores`, which are `float32` log-probabilities."""
    is_counted = None if ignore_index is None else labels.astype(DType.int32) != ignore_index
    present = labels if is_counted is None else ht.where(is_counted, labels, 0)
    scores = scores if weight is None else scores * upcast(weight)
    # A masked sum, not a gather: it fuses with the softmax, and its gradient needs no scatter.
    is_label = one_hot(present, scores.shape[-1], dtype=DType.bool)
    losses = -ht.where(is_label, scores, 0.0).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * scores.mean(-1)
    shares = None if weight is None else ht.where(is_label, upcast(weight), 0.0).sum(-1)
    if is_counted is not None:
        losses = ht.where(is_counted, losses, 0.0)
        shares = upcast(is_counted) if shares is None else shares * is_counted
    if reduction == "mean" and shares is not None:
        return losses.sum() / shares.sum()
    return _reduce(losses, reduction)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
