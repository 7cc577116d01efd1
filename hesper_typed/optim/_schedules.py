"""Learning rates as functions of the step, computed on the device."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from hesper_typed.tensor import Tensor, clip, cos, float32, full, where


class Schedule(ABC):
    """A learning rate for each step. A subclass defines `rate`."""

    @abstractmethod
    def rate(self, step: Tensor) -> Tensor:
        """The rate after `step` earlier steps. Both are `float32` scalars."""

    def __call__(self, step: int) -> float:
        return float(self.rate(full((), float(step), dtype=float32)))


@dataclass(frozen=True)
class Warmup(Schedule):
    """Rises in equal parts to `peak` on the last of `steps` steps, and stays there."""

    peak: float
    steps: int

    def __post_init__(self) -> None:
        if not (self.peak >= 0 and self.steps >= 0):
            raise ValueError(f"{self} must have no negative argument")

    def rate(self, step: Tensor) -> Tensor:
        return self.peak * clip((step + 1) / max(self.steps, 1), max=1.0)


@dataclass(frozen=True)
class Cosine(Schedule):
    """Warms up to `peak`, falls along half a cosine to `final` after `steps` in all, and stays."""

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
