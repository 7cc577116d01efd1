"""The Ray actor that holds one copy of the model, on its own device."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.module.base import Module
from hesper_typed.optim import Optimizer
from hesper_typed.tensor import Tensor, asarray, concat, float32, random
from hesper_typed.transforms.grad import value_and_grad
from hesper_typed.transforms.jit import jit

Array: TypeAlias = NDArray[Any]
Clip: TypeAlias = Callable[[dict[str, Tensor]], dict[str, Tensor]]


class Worker:
    """A step is `differentiate`, `combine` and `update`.

    Each worker cuts its gradient into one piece per worker and sums one piece of everyone's, so
    that the traffic to a worker does not grow with their number.
    """

    def start(
        self, model: Module, optimizer: Optimizer, loss: Callable[..., Tensor], clip: Clip | None
    ) -> None:
        """Not `__init__`, in which Ray would report any error as the worker's death."""
        self.model, self.optimizer = model, optimizer

        def loss_and_gradient(model: Module, *batch: Tensor) -> Tensor:
            value, grads = value_and_grad(loss)(model, *batch)
            return concat([x.astype(float32).reshape(-1) for x in (value, *grads.values())])

        def apply(model: Module, optimizer: Optimizer, flat: Tensor) -> None:
            grads, start = {}, 0
            for name, parameter in model.parameters().items():
                grads[name] = flat[start : start + parameter.size].reshape(parameter.shape)
                start += parameter.size
            optimizer.step(model, grads if clip is None else clip(grads))

        self.loss_and_gradient, self.apply = jit(loss_and_gradient), jit(apply)

    def differentiate(
        self, shard: list[Array], share: float, random_state: Array, pieces: int
    ) -> list[Array] | Array:
        """This shard's part of the mean loss and gradient, as one vector cut into pieces."""
        random.state[:] = asarray(random_state)
        flat = self.loss_and_gradient(self.model, *map(asarray, shard)).numpy() * np.float32(share)
        return np.array_split(flat, pieces) if pieces > 1 else flat

    def combine(self, *parts: Array) -> Array:
        return np.asarray(np.sum(parts, axis=0))

    def update(self, *pieces: Array) -> float:
        """Steps the optimiser, and gives the loss."""
        flat = np.concatenate(pieces)
        self.apply(self.model, self.optimizer, asarray(flat[1:]))
        return float(flat[0])

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return self.model.state_dict(), self.optimizer.state_dict()
