"""Dynamic loss scaling, which keeps a `float16` backward pass from underflowing."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor import Tensor, asarray, clip, float32, int32, isfinite, stack, where
from hesper_typed.transforms.grad import value_and_grad
from hesper_typed.tree import flatten, rebuild

# Far enough inside `float32` that a scale can always recover, and its reciprocal is finite.
_LEAST_SCALE: Final = 2.0**-24
_MOST_SCALE: Final = 2.0**64


@dataclass(frozen=True)
class LossScaling:
    """The settings of dynamic loss scaling, to pass as an optimiser's `loss_scaling`.

    The optimiser's `value_and_grad` then multiplies the loss by a scale and divides the gradients
    by it. Its `step` changes no parameter or moment if any gradient is not finite, and adjusts the
    scale. The defaults are those of PyTorch's `GradScaler`.

    Args:
        init_scale: The first scale.
        growth_factor: The factor on the scale after `growth_interval` finite steps in a row.
        backoff_factor: The factor on the scale after a step that is skipped.
        growth_interval: The number of finite steps after which the scale grows.

    Example:
        >>> x = ht.ones((), dtype=ht.float16)
        >>> optimizer = optim.SGD(0.25, loss_scaling=optim.LossScaling())
        >>> for _ in range(2):
        ...     loss, gradient = optimizer.value_and_grad(lambda x: x.astype(ht.float32))(x)
        ...     optimizer.step(x, gradient)
        >>> x.item(), optimizer.skipped_steps, optimizer.loss_scale
        (0.75, 1, 32768.0)
    """

    init_scale: float = 2.0**16
    growth_factor: float = 2.0
    backoff_factor: float = 0.5
    growth_interval: int = 2000

    def __post_init__(self) -> None:
        if not _LEAST_SCALE <= self.init_scale <= _MOST_SCALE:
            raise ValueError(f"init_scale must be from 2**-24 to 2**64, not {self.init_scale}")
        if not (0 < self.backoff_factor <= 1 <= self.growth_factor < math.inf):
            raise ValueError(f"{self} must have 0 < backoff_factor <= 1 <= growth_factor")
        if not 1 <= self.growth_interval < 2**31:
            raise ValueError(
                f"growth_interval must be a positive int32, not {self.growth_interval}"
            )


class ScaleState(NamedTuple):
    """Scalars on the device, so that a jitted step adjusts them. Checkpoints have these names."""

    scale: Tensor
    finite_steps: Tensor
    """Since the scale last changed."""
    skipped_steps: Tensor

    @classmethod
    def initial(cls, settings: LossScaling) -> "ScaleState":
        return cls(asarray(float(settings.init_scale)), asarray(0), asarray(0))

    def after_step(self, settings: LossScaling, is_finite: Tensor) -> "ScaleState":
        grows = self.finite_steps + 1 >= settings.growth_interval
        grown = where(grows, self.scale * settings.growth_factor, self.scale)
        scale = where(is_finite, grown, self.scale * settings.backoff_factor)
        return ScaleState(
            clip(scale, _LEAST_SCALE, _MOST_SCALE),
            where(is_finite & ~grows, self.finite_steps + 1, 0),
            self.skipped_steps + (~is_finite).astype(int32),
        )


def are_finite(gradients: Iterable[Tensor]) -> Tensor:
    checks = [isfinite(gradient).all() for gradient in gradients]
    return stack(checks).all() if checks else asarray(True)


def scaled_value_and_grad(
    function: Callable[..., Any],
    has_aux: bool,
    scale: Tensor | None,
    *args: Any,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """`value_and_grad(function)(*args, **kwargs)`, by way of the loss times `scale`."""
    results = []

    def scaled(*args: Any, **kwargs: Any) -> Any:
        results.append(result := function(*args, **kwargs))
        is_pair = has_aux and isinstance(result, tuple) and len(result) == 2
        loss = result[0] if is_pair else result
        if scale is not None and isinstance(loss, Tensor) and loss.dtype in FLOATING:
            loss = loss.astype(float32) * scale  # Any other is for `value_and_grad` to refuse.
        return (loss, None) if is_pair else loss

    def unscaled(gradient: Tensor) -> Tensor:
        if scale is None:
            return gradient.astype(float32)
        # NaN, unlike infinity, still shows after the gradient has been clipped.
        return where(isfinite(gradient), gradient.astype(float32) / scale, math.nan)

    both = value_and_grad(scaled, has_aux=True) if has_aux else value_and_grad(scaled)
    leaves, structure = flatten(both(*args, **kwargs)[1])
    gradients = (unscaled(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
    return results.pop(), rebuild(structure, gradients)
