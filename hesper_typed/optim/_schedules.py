"""Learning-rate schedules. They are computed on the device, so a jitted step is not retraced."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from hesper_typed.tensor import Tensor, clip, cos, float32, full, where


class Schedule(ABC):
    """A learning rate for each step, to pass as an optimiser's `lr`.

    A subclass defines `rate` with tensor operations. Calling a schedule with a step gives a float.

    Example:
        >>> class Inverse(optim.Schedule):
        ...     def rate(self, step):
        ...         return 1 / (step + 1)
        >>> Inverse()(3), optim.SGD(Inverse()).lr
        (0.25, 1.0)
    """

    @abstractmethod
    def rate(self, step: Tensor) -> Tensor:
        """The rate after `step` earlier steps. Both are `float32` scalars."""

    def __call__(self, step: int) -> float:
        return float(self.rate(full((), float(step), dtype=float32)))


@dataclass(frozen=True)
class Warmup(Schedule):
    """Linear warm-up to a constant rate.

    Args:
        peak: The rate of the last warm-up step, and of all after it.
        steps: The number of warm-up steps. The first has the rate `peak / steps`.

    Example:
        >>> [optim.Warmup(1.0, steps=4)(step) for step in range(5)]
        [0.25, 0.5, 0.75, 1.0, 1.0]
    """

    peak: float
    steps: int

    def __post_init__(self) -> None:
        if not (self.peak >= 0 and self.steps >= 0):
            raise ValueError(f"{self} must have no negative argument")

    def rate(self, step: Tensor) -> Tensor:
        return self.peak * clip((step + 1) / max(self.steps, 1), max=1.0)


@dataclass(frozen=True)
class Cosine(Schedule):
    """Cosine decay, after an optional linear warm-up.

    Args:
        peak: The rate at the end of the warm-up.
        steps: The step at which the rate reaches `final`, counting the warm-up.
        warmup: The number of warm-up steps, as in `Warmup`. Fewer than `steps`.
        final: The rate from step `steps` on.

    Example:
        >>> [round(optim.Cosine(1.0, steps=4, warmup=2)(step), 4) for step in range(6)]
        [0.5, 1.0, 1.0, 0.5, 0.0, 0.0]
    """

    peak: float
    steps: int
    warmup: int = 0
    final: float = 0.0

    def __post_init__(self) -> None:
        if not (self.peak >= 0 and self.final >= 0 and 0 <= self.warmup < self.steps):
            raise ValueError(f"{self} must have no negative argument, and warmup < steps")

    def rate(self, step: Tensor) -> Tensor:
        progress = clip((step - self.warmup) / (self.steps - self.warmup), max=1.0)
        falling = self.final + (self.peak - self.final) * (1 + cos(math.pi * progress)) / 2
        return where(step < self.warmup, Warmup(self.peak, self.warmup).rate(step), falling)
