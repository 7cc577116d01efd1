"""The Ray actor that holds one replica of the model, on its own device."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.module.base import Module
from hesper_typed.optim import Optimizer
from hesper_typed.tensor import Tensor, asarray, concat, float32, random
from hesper_typed.transforms.jit import jit

Array: TypeAlias = NDArray[Any]
Clip: TypeAlias = Callable[[dict[str, Tensor]], dict[str, Tensor]]


class Worker:
    """A step is an all-reduce: `gradient_chunks`, `reduce_chunk`, then `update`.

    The first two are a reduce-scatter, in which each worker sums one chunk of every gradient, and
    `update` begins with an all-gather. So a worker's traffic does not grow with their number.
    """

    def start(
        self, model: Module, optimizer: Optimizer, loss: Callable[..., Tensor], clip: Clip | None
    ) -> None:
        """Not `__init__`, in which Ray would report any error as the worker's death."""
        self.model, self.optimizer = model, optimizer

        def loss_and_gradient(model: Module, *batch: Tensor) -> Tensor:
            value, grads = optimizer.value_and_grad(loss)(model, *batch)
            return concat([x.astype(float32).reshape(-1) for x in (value, *grads.values())])

        def apply(model: Module, optimizer: Optimizer, flat: Tensor) -> None:
            grads, start = {}, 0
            for name, parameter in model.parameters().items():
                grads[name] = flat[start : start + parameter.size].reshape(parameter.shape)
                start += parameter.size
            optimizer.step(model, grads if clip is None else clip(grads))

        self.loss_and_gradient, self.apply = jit(loss_and_gradient), jit(apply)

    def gradient_chunks(
        self, shard: list[Array], share: float, random_state: Array, chunks: int
    ) -> list[Array] | Array:
        """This shard's share of the mean loss and gradient, as a flat vector in `chunks` parts."""
        random.state[:] = asarray(random_state)
        flat = self.loss_and_gradient(self.model, *map(asarray, shard)).numpy() * np.float32(share)
        return np.array_split(flat, chunks) if chunks > 1 else flat

    def reduce_chunk(self, *parts: Array) -> Array:
        return np.asarray(np.sum(parts, axis=0))

    def update(self, *chunks: Array) -> float:
        """Steps the optimiser, and gives the loss."""
        flat = np.concatenate(chunks)
        self.apply(self.model, self.optimizer, asarray(flat[1:]))
        return float(flat[0])

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return self.model.state_dict(), self.optimizer.state_dict()
