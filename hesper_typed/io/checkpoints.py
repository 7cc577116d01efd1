"""Training checkpoints: a model, its optimiser and the random state, in one safetensors file.

docs/training.md specifies the format. Every format that was ever written must keep loading.
"""

import os
from typing import Final

from hesper_typed.io.files import load, load_metadata, save
from hesper_typed.module.base import Module
from hesper_typed.module.traversal import trained_names
from hesper_typed.optim import SGD, Adam, AdamW, Optimizer
from hesper_typed.optim._optimizer import LOSS_SCALING, MASTER
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor, random
from hesper_typed.tensor.handle import assign, node_of

_VERSION_KEY: Final = "hesper.checkpoint"
_VERSIONS: Final = ("1", "1.1", "1.2")
"""A file has the first that can hold it, so that an older release reads all that it could."""
_PARTIAL_KEY: Final = "hesper.trained_only"
_METHOD_KEY: Final = "hesper.optimizer"
_METHODS: Final = {SGD: "SGD", Adam: "Adam", AdamW: "AdamW"}


def save_checkpoint(
    path: str | os.PathLike[str], model: Module, optimizer: Optimizer, *, trained_only: bool = False
) -> None:
    """Saves a model, its optimiser and the random state, so that training can resume exactly.

    The file is replaced atomically, as by `save`. It does not hold the optimiser's settings or
    schedule, what is frozen, or the position in the data.

    Args:
        path: The safetensors file to write.
        model: The module whose `state_dict()` is saved.
        optimizer: An `SGD`, `Adam` or `AdamW`, or a subclass of one.
        trained_only: Leave out the frozen floating tensors, but for running statistics and those
            that the optimiser has moments of. The model that loads the file supplies their values.

    Example:
        >>> model, optimizer = nn.Linear(3, 1), optim.Adam(0.1)
        >>> ht.save_checkpoint("run.safetensors", model, optimizer)
        >>> ht.load_metadata("run.safetensors")["hesper.optimizer"]
        'Adam'
    """
    method = _method(optimizer)
    weights, state = model.state_dict(), optimizer.state_dict()
    metadata = {_VERSION_KEY: _version(state, trained_only), _METHOD_KEY: method}
    if trained_only:
        trained = set(trained_names(model))
        weights = {k: x for k, x in weights.items() if k in trained or f"steps.{k}" in state}
        metadata[_PARTIAL_KEY] = "true"
    tensors = {"random.state": random.state}
    for part, values in (("model", weights), ("optimizer", state)):
        tensors |= {f"{part}.{name}": tensor for name, tensor in values.items()}
    save(path, tensors, metadata=metadata)


def load_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Optimizer) -> int:
    """Restores the model, the optimiser and the random state, or on an error none of them.

    Args:
        path: A file that `save_checkpoint` wrote.
        model: A module with the saved one's names and shapes. It is changed in place. What a file
            saved with `trained_only` lacks must be frozen in it, and keeps its values.
        optimizer: An optimiser of the saved kind. It is changed in place, and takes the saved
            learning rate unless a schedule gave that.

    Returns:
        The number of steps taken.

    Raises:
        ValueError: The file is not a checkpoint, or is for another model or kind of optimiser.

    Example:
        >>> model, optimizer = nn.Linear(3, 1), optim.Adam(0.1)
        >>> optimizer.step(model, ht.grad(lambda m: m(ht.ones((2, 3))).sum())(model))
        >>> ht.save_checkpoint("run.safetensors", model, optimizer)
        >>> ht.load_checkpoint("run.safetensors", nn.Linear(3, 1), optim.Adam())
        1
    """
    metadata = load_metadata(path)
    if _VERSION_KEY not in metadata:
        raise ValueError(f"{path} is not a checkpoint; `ht.load` reads plain weights")
    if (version := metadata[_VERSION_KEY]) not in _VERSIONS:
        raise ValueError(f"{path} has checkpoint format {version}: upgrade to read it")
    if (method := metadata.get(_METHOD_KEY)) != _method(optimizer):
        raise ValueError(f"{path} was trained with {method}, not {_method(optimizer)}")
    tensors = load(path)
    state = tensors.get("random.state")
    if state is None or (state.shape, state.dtype) != (random.state.shape, random.state.dtype):
        raise ValueError(f"{path} has a damaged random state")

    weights, before = _part(tensors, "model."), model.state_dict()
    if _PARTIAL_KEY in metadata:
        _require_trained(path, model, weights)
        before = {name: before[name] for name in weights}
    is_strict = _PARTIAL_KEY not in metadata
    with interrupts:
        model.load_state_dict(weights, strict=is_strict)
        try:
            optimizer.load_state_dict(_part(tensors, "optimizer."))
        except BaseException:
            model.load_state_dict(before, strict=is_strict)
            raise
        assign(random.state, node_of(state))
    return optimizer.steps


def _version(optimizer_state: dict[str, Tensor], trained_only: bool) -> str:
    kinds = {name.partition(".")[0] for name in optimizer_state}
    return _VERSIONS[2 if trained_only or LOSS_SCALING in kinds else 1 if MASTER in kinds else 0]


def _require_trained(path: str | os.PathLike[str], model: Module, state: dict[str, Tensor]) -> None:
    missing, unexpected = model.unmatched_keys(state)
    trained, owner = set(trained_names(model)), type(model).__name__
    if unexpected:
        raise ValueError(f"{path} has {unexpected[0]!r}, which {owner} lacks")
    if absent := [name for name in missing if name in trained]:
        raise ValueError(
            f"{path} holds only what was trained, and lacks {absent[0]!r}; freeze in {owner} what "
            "was frozen when it was saved"
        )


def _method(optimizer: Optimizer) -> str:
    """The name of the built-in base class. A user's subclass may be renamed between runs."""
    for base in type(optimizer).__mro__:
        if base in _METHODS:
            return _METHODS[base]
    raise TypeError(f"expected SGD, Adam or AdamW after the model, not {type(optimizer).__name__}")


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
