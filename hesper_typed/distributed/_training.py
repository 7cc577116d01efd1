"""The loop that drives the workers, and goes back to a checkpoint when one dies."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from hesper_typed.distributed._cluster import connected, import_ray
from hesper_typed.distributed._worker import Array, Clip, Worker
from hesper_typed.io.checkpoints import load_checkpoint, save_checkpoint
from hesper_typed.module.base import Module
from hesper_typed.optim import Optimizer
from hesper_typed.optim._optimizer import claim
from hesper_typed.runtime.log import logger
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor, asarray, random

Batch: TypeAlias = Sequence[Tensor | Array]


class WorkerError(RuntimeError):
    """Workers died more often than `max_failures` allows."""


def train(
    model: Module,
    optimizer: Optimizer,
    loss: Callable[..., Tensor],
    batch: Callable[[int], Batch],
    *,
    steps: int,
    workers: int = 2,
    address: str | None = None,
    gpus_per_worker: float = 0,
    clip: Clip | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 100,
    max_failures: int = 3,
    on_step: Callable[[int, float], object] | None = None,
) -> list[float]:
    """Trains `model` in place until `optimizer` has taken `steps` steps, and gives their losses.

    `batch(step)` gives a tuple of arrays, which are divided among the workers along their first
    axis, and `loss(model, *arrays)` is a mean over that axis. `clip` changes the averaged
    gradients. When a worker dies, the steps since the last checkpoint are taken again, calling
    `batch` and `on_step(step, loss)` again. If the file `checkpoint` exists, the run starts there.
    """
    if min(workers, checkpoint_every) < 1 or min(steps, max_failures, gpus_per_worker) < 0:
        raise ValueError("workers and checkpoint_every must be positive, and no count negative")
    if checkpoint is not None:
        if os.path.exists(checkpoint):
            load_checkpoint(checkpoint, model, optimizer)
        else:
            save_checkpoint(checkpoint, model, optimizer)  # A bad path fails before any work.
    claim(optimizer, model.parameters())  # The workers' copies would serve any model.
    first, failures = optimizer.steps, 0
    losses: list[float] = []
    random_state = random.state.numpy()
    with connected(address, workers), closing(_Team(workers, gpus_per_worker)) as team:
        while (done := optimizer.steps) < steps:
            try:
                if not team.actors:
                    team.start(model, optimizer, loss, clip)
                for step in range(done, min(done + checkpoint_every, steps)):
                    losses.append(team.step(step, batch(step), random_state))
                    if on_step is not None:
                        on_step(step, losses[-1])
                team.copy_state_to(model, optimizer)
            except team.deaths as error:
                failures += 1
                if failures > max_failures:
                    raise WorkerError(
                        f"workers died {failures} times; the model is as it was after step {done}"
                    ) from error
                logger.warning("a worker died; going on from step %d", done)
                del losses[done - first :]
                random.state[:] = asarray(random_state)
                team.close()
            else:
                random_state = random.state.numpy()
                if checkpoint is not None:
                    save_checkpoint(checkpoint, model, optimizer)
    return losses


class _Team:
    """Handles of `Worker` actors, whose arrays Ray's object store carries.

    After a death they are all replaced. A call to an actor that Ray is restarting fails just as
    one to a dead actor does, so a slow restart would count as many deaths.
    """

    def __init__(self, count: int, gpus_each: float) -> None:
        self.ray = ray = import_ray()
        for resource, needed in (("CPU", count), ("GPU", count * gpus_each)):
            if (total := ray.cluster_resources().get(resource, 0)) < needed:
                raise ValueError(
                    f"the workers need {needed} {resource}s; the cluster has {total:g}"
                )
        self.count = count
        self.actor_class = ray.remote(num_cpus=1, num_gpus=gpus_each)(Worker)
        self.actors: list[Any] = []
        self.deaths: tuple[type[Exception], ...] = (
            ray.exceptions.RayActorError,
            ray.exceptions.ObjectLostError,
            ray.exceptions.OutOfMemoryError,
        )

    def close(self) -> None:
        while self.actors:
            self.ray.kill(self.actors.pop())

    def start(self, *arguments: object) -> None:
        shared = [self.ray.put(argument) for argument in arguments]
        self.actors = [self.actor_class.remote() for _ in range(self.count)]
        self.ray.get([actor.start.remote(*shared) for actor in self.actors])

    def step(self, step: int, batch: Batch, random_state: Array) -> float:
        count = self.count
        shards = _shards(batch, count)
        rows = sum(len(shard[0]) for shard in shards)
        pieces = []
        for rank, (actor, shard) in enumerate(zip(self.actors, shards, strict=False)):
            # A stream of random numbers for each worker and step, the same after a restart.
            stream = random_state + np.array([rank + 1, 0, 0, step + 1], np.uint32)
            call = actor.differentiate.options(num_returns=count)
            result = call.remote(shard, len(shard[0]) / rows, stream, count)
            pieces.append(result if count > 1 else [result])
        sums = [
            actor.combine.remote(*parts)
            for actor, parts in zip(self.actors, zip(*pieces, strict=True), strict=True)
        ]
        return float(self.ray.get([actor.update.remote(*sums) for actor in self.actors])[0])

    def copy_state_to(self, model: Module, optimizer: Optimizer) -> None:
        of_model, of_optimizer = self.ray.get(self.actors[0].state.remote())
        model.load_state_dict(of_model)
        claim(optimizer.load_state_dict(of_optimizer), model.parameters())


def _shards(batch: Batch, count: int) -> list[list[Array]]:
    """At most `count` near-equal parts of the batch, none of them empty."""
    if not isinstance(batch, tuple | list):
        raise TypeError(f"batch must give a tuple of arrays, not a {type(batch).__name__}")
    arrays = [np.asarray(array) for array in batch]
    lengths = {len(array) if array.ndim else 0 for array in arrays}
    if len(lengths) != 1 or 0 in lengths:
        shapes = [array.shape for array in arrays]
        raise ShapeError(f"a batch's arrays must share a first axis that is not empty: {shapes}")
    parts = [np.array_split(array, min(count, len(array))) for array in arrays]
    return [list(shard) for shard in zip(*parts, strict=True)]
