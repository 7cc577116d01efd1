"""Checkpoints: a model, its optimiser and the random state, in one safetensors file."""

import os
from typing import Final

from hesper_typed.io.files import load, load_metadata, save
from hesper_typed.optim import Optimizer
from hesper_typed.tensor import Tensor, random
from hesper_typed.tensor.pointer import assign, node_of
from hesper_typed.transforms.module import Module

VERSION_KEY: Final = "hesper.checkpoint"
VERSION: Final = "1"


def save_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Optimizer) -> None:
    """Writes all that a run needs to go on. An earlier file is replaced only by a whole new one."""
    tensors = {"random": random.state}
    for part, module in (("model", model), ("optimizer", optimizer)):
        tensors |= {f"{part}.{name}": tensor for name, tensor in module.state_dict().items()}
    save(path, tensors, metadata={VERSION_KEY: VERSION, "optimizer": type(optimizer).__name__})


def load_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Optimizer) -> int:
    """Restores all three, or on an error none of them. Gives the number of steps taken."""
    metadata, tensors = load_metadata(path), load(path)
    state = tensors.get("random")
    if VERSION_KEY not in metadata or state is None:
        raise ValueError(f"{path} is not a checkpoint; `ht.load` reads plain weights")
    if metadata[VERSION_KEY] != VERSION:
        raise ValueError(
            f"{path} has checkpoint format {metadata[VERSION_KEY]}: upgrade to read it"
        )
    if (written := metadata.get("optimizer")) != type(optimizer).__name__:
        raise ValueError(f"{path} was trained with {written}, not {type(optimizer).__name__}")
    if (state.shape, state.dtype) != (random.state.shape, random.state.dtype):
        raise ValueError(f"{path} has a damaged random state")

    before = model.state_dict()
    model.load_state_dict(_part(tensors, "model."))
    try:
        optimizer.load_state_dict(_part(tensors, "optimizer."))
    except BaseException:
        model.load_state_dict(before)
        raise
    assign(random.state, node_of(state))
    return optimizer.steps


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
