"""SGD, Adam and AdamW, with PyTorch's arguments, defaults, update rules and state names."""

import math
from collections.abc import Iterable

from hesper_typed.optim._groups import Group, require_at_least_zero
from hesper_typed.optim._loss_scaling import LossScaling
from hesper_typed.optim._optimizer import Optimizer, Update
from hesper_typed.optim._schedules import Schedule
from hesper_typed.tensor import Tensor, expm1, ones_like, rsqrt, sqrt


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    Args:
        lr: The learning rate, or a `Schedule`.
        momentum: The share of the velocity that each step keeps. At 0 there is no velocity.
        weight_decay: The L2 penalty: this times the parameter is added to its gradient.
        nesterov: Use Nesterov's momentum. It needs a `momentum` above 0.
        groups: `Group`s of parameters that have their own rate or decay.
        loss_scaling: A `LossScaling`, to scale the loss and skip steps that overflow.

    Example:
        >>> x = ht.asarray([1.0, 2.0])
        >>> optim.SGD(0.25).step(x, ht.grad(lambda x: (x * x).sum())(x))
        >>> x.tolist()
        [0.5, 1.0]
    """

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        groups: Iterable[Group] = (),
        loss_scaling: LossScaling | None = None,
    ) -> None:
        require_at_least_zero(momentum=momentum, weight_decay=weight_decay)
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")
        self._kinds = ("momentum_buffer",) if momentum else ()
        super().__init__(lr, groups, loss_scaling)
        self._momentum, self._weight_decay, self._nesterov = momentum, weight_decay, nesterov

    def _update(self, rate: Tensor, count: Tensor, decay: float) -> Update:
        def update(x: Tensor, g: Tensor, moments: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            if decay:
                g = g + decay * x
            if not moments:
                return x - rate * g, []
            velocity = self._momentum * moments[0] + g
            direction = g + self._momentum * velocity if self._nesterov else velocity
            return x - rate * direction, [velocity]

        return update


class Adam(Optimizer):
    """Adam, with bias correction.

    Args:
        lr: The learning rate, or a `Schedule`.
        betas: The decay rates of the running means of the gradient and of its square.
        eps: Added to the root of the second of those, which divides the step.
        weight_decay: The L2 penalty: this times the parameter is added to its gradient.
        groups: `Group`s of parameters that have their own rate or decay.
        loss_scaling: A `LossScaling`, to scale the loss and skip steps that overflow.

    Example:
        >>> x = ht.asarray([1.0, 2.0])
        >>> optim.Adam(0.1).step(x, ht.asarray([5.0, -5.0]))
        >>> [round(value, 4) for value in x.tolist()]
        [0.9, 2.1]
    """

    _kinds = ("exp_avg", "exp_avg_sq")
    _decays_weights_directly = False

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        groups: Iterable[Group] = (),
        loss_scaling: LossScaling | None = None,
    ) -> None:
        require_at_least_zero(eps=eps, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 up to 1, not {betas}")
        super().__init__(lr, groups, loss_scaling)
        self._betas, self._eps, self._weight_decay = betas, eps, weight_decay

    def _update(self, rate: Tensor, count: Tensor, decay: float) -> Update:
        first, second = self._betas
        stride = rate / _bias_correction(first, count)
        unbias = rsqrt(_bias_correction(second, count))
        shrink = 1 - rate * decay

        def update(x: Tensor, g: Tensor, moments: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            if decay and self._decays_weights_directly:
                x = x * shrink
            elif decay:
                g = g + decay * x
            mean = first * moments[0] + (1 - first) * g
            square = second * moments[1] + (1 - second) * g * g
            return x - stride * mean / (sqrt(square) * unbias + self._eps), [mean, square]

        return update


class AdamW(Adam):
    """Adam with decoupled weight decay.

    Args:
        lr: The learning rate, or a `Schedule`.
        betas: The decay rates of the running means of the gradient and of its square.
        eps: Added to the root of the second of those, which divides the step.
        weight_decay: Each step first multiplies the parameter by `1 - lr * weight_decay`.
        groups: `Group`s of parameters that have their own rate or decay.
        loss_scaling: A `LossScaling`, to scale the loss and skip steps that overflow.

    Example:
        >>> x = ht.asarray([1.0, 2.0])
        >>> optim.AdamW(0.1, weight_decay=0.5).step(x, ht.asarray([5.0, -5.0]))
        >>> [round(value, 4) for value in x.tolist()]
        [0.85, 2.0]
    """

    _decays_weights_directly = True

    def __init__(
        self,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        groups: Iterable[Group] = (),
        loss_scaling: LossScaling | None = None,
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, groups=groups, loss_scaling=loss_scaling)


def _bias_correction(beta: float, count: Tensor) -> Tensor:
    """`1 - beta**count`, which written that way loses half its digits in `float32`."""
    return -expm1(count * math.log(beta)) if beta else ones_like(count)
