"""The data-parallel driver: shards batches, and restarts from a checkpoint when a worker dies."""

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
    """Trains `model` in place, data-parallel, until `optimizer` has taken `steps` steps.

    Each worker holds a replica on its own device, and all apply the averaged gradient. When one
    dies, the steps since the last checkpoint are taken again, calling `batch` and `on_step` again.

    Args:
        model: The module to train. It is updated at each checkpoint, and at the end.
        optimizer: Its optimiser, which may already have taken steps.
        loss: `loss(model, *arrays)`, a scalar that is a mean over the first axis. It runs under
            `jit`, in the workers.
        batch: `batch(step)` gives a tuple of arrays, which are split among the workers along their
            first axis. It runs in this process, and should depend on the step alone.
        steps: The optimiser's step count to stop at.
        workers: The number of replicas. Each reserves one of the cluster's CPUs.
        address: The Ray cluster to connect to. By default the program's own Ray is used, or one
            is started on loopback.
        gpus_per_worker: The GPUs that each worker reserves.
        clip: A function from the averaged gradients, by name, to those to apply.
        checkpoint: A file to save to, and to resume from if it exists. Without one, checkpoints
            are kept in memory.
        checkpoint_every: The steps between checkpoints.
        max_failures: How many times to restart after a worker dies.
        on_step: Called as `on_step(step, loss)` after each step.

    Returns:
        The loss of each step that this call took.

    Raises:
        WorkerError: Workers died more than `max_failures` times. The model is at its last
            checkpoint.

    Example:
        ```python
        def batch(step):
            x = np.random.default_rng(step).normal(size=(64, 3))
            return x, x.sum(axis=1, keepdims=True)


        def loss(model, x, y):
            return nn.mse_loss(model(x), y)


        model, optimizer = nn.Linear(3, 1), optim.Adam(0.1)
        losses = ht.distributed.train(model, optimizer, loss, batch, steps=100, workers=2)
        ```
    """
    if min(workers, checkpoint_every) < 1 or min(steps, max_failures, gpus_per_worker) < 0:
        raise ValueError("workers and checkpoint_every must be positive, and no count negative")
    if checkpoint is not None:
        if os.path.exists(checkpoint):
            load_checkpoint(checkpoint, model, optimizer)
        else:
            save_checkpoint(checkpoint, model, optimizer)  # A bad path fails before any work.
    claim(optimizer, model.parameters())  # Checked here: an unpickled optimiser takes any model.
    first, failures = optimizer.steps, 0
    losses: list[float] = []
    random_state = random.state.numpy()
    with connected(address, workers), closing(_WorkerGroup(workers, gpus_per_worker)) as group:
        while (done := optimizer.steps) < steps:
            try:
                if not group.actors:
                    group.start(model, optimizer, loss, clip)
                for step in range(done, min(done + checkpoint_every, steps)):
                    losses.append(group.step(step, batch(step), random_state))
                    if on_step is not None:
                        on_step(step, losses[-1])
                group.copy_state_to(model, optimizer)
            except group.failure_types as error:
                failures += 1
                if failures > max_failures:
                    raise WorkerError(
                        f"workers died {failures} times; the model is as it was after step {done}"
                    ) from error
                logger.warning("a worker died; going on from step %d", done)
                del losses[done - first :]
                random.state[:] = asarray(random_state)
                group.close()
            else:
                random_state = random.state.numpy()
                if checkpoint is not None:
                    save_checkpoint(checkpoint, model, optimizer)
    return losses


class _WorkerGroup:
    """The `Worker` actors of one run. They exchange arrays through Ray's object store.

    When one dies, all are replaced, rather than restarted by Ray: a call to a restarting actor
    fails like a call to a dead one, so a slow restart would count as many failures.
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
        self.failure_types: tuple[type[Exception], ...] = (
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
        chunks = []
        for rank, (actor, shard) in enumerate(zip(self.actors, shards, strict=False)):
            # A stream of random numbers for each worker and step, the same after a restart.
            stream = random_state + np.array([rank + 1, 0, 0, step + 1], np.uint32)
            call = actor.gradient_chunks.options(num_returns=count)
            result = call.remote(shard, len(shard[0]) / rows, stream, count)
            chunks.append(result if count > 1 else [result])
        sums = [
            actor.reduce_chunk.remote(*parts)
            for actor, parts in zip(self.actors, zip(*chunks, strict=True), strict=True)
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
