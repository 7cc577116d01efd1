"""Training checkpoints: a model, its optimiser and the random state, in one safetensors file.

docs/training.md specifies the format. Every format that was ever written must keep loading.
"""

import os
from typing import Final

from hesper_typed.io.files import load, load_metadata, save
from hesper_typed.module.base import Module
from hesper_typed.optim import SGD, Adam, AdamW, Optimizer
from hesper_typed.optim._optimizer import MASTER
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor, random
from hesper_typed.tensor.handle import assign, node_of

_VERSION_KEY: Final = "hesper.checkpoint"
_VERSION: Final = "1"
_VERSION_WITH_MASTERS: Final = "1.1"
"""Written only when it is needed, so that an older release still reads the other files."""
_METHOD_KEY: Final = "hesper.optimizer"
_METHODS: Final = {SGD: "SGD", Adam: "Adam", AdamW: "AdamW"}


def save_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Optimizer) -> None:
    """Saves a model, its optimiser and the random state, so that training can resume exactly.

    The file is replaced atomically, as by `save`. It does not hold the optimiser's settings or
    schedule, what is frozen, or the position in the data.

    Args:
        path: The safetensors file to write.
        model: The module whose `state_dict()` is saved.
        optimizer: An `SGD`, `Adam` or `AdamW`, or a subclass of one.

    Example:
        >>> model, optimizer = nn.Linear(3, 1), optim.Adam(0.1)
        >>> ht.save_checkpoint("run.safetensors", model, optimizer)
        >>> ht.load_metadata("run.safetensors")["hesper.optimizer"]
        'Adam'
    """
    method = _method(optimizer)
    tensors = {"random.state": random.state}
    for part, module in (("model", model), ("optimizer", optimizer)):
        tensors |= {f"{part}.{name}": tensor for name, tensor in module.state_dict().items()}
    has_masters = any(name.startswith(f"optimizer.{MASTER}.") for name in tensors)
    version = _VERSION_WITH_MASTERS if has_masters else _VERSION
    save(path, tensors, metadata={_VERSION_KEY: version, _METHOD_KEY: method})


def load_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Optimizer) -> int:
    """Restores the model, the optimiser and the random state, or on an error none of them.

    Args:
        path: A file that `save_checkpoint` wrote.
        model: A module with the saved one's names and shapes. It is changed in place.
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
    if (version := metadata[_VERSION_KEY]) not in (_VERSION, _VERSION_WITH_MASTERS):
        raise ValueError(f"{path} has checkpoint format {version}: upgrade to read it")
    if (method := metadata.get(_METHOD_KEY)) != _method(optimizer):
        raise ValueError(f"{path} was trained with {method}, not {_method(optimizer)}")
    tensors = load(path)
    state = tensors.get("random.state")
    if state is None or (state.shape, state.dtype) != (random.state.shape, random.state.dtype):
        raise ValueError(f"{path} has a damaged random state")

    before = model.state_dict()
    with interrupts:
        model.load_state_dict(_part(tensors, "model."))
        try:
            optimizer.load_state_dict(_part(tensors, "optimizer."))
        except BaseException:
            model.load_state_dict(before)
            raise
        assign(random.state, node_of(state))
    return optimizer.steps


def _method(optimizer: Optimizer) -> str:
    """The name of the built-in base class. A user's subclass may be renamed between runs."""
    for base in type(optimizer).__mro__:
        if base in _METHODS:
            return _METHODS[base]
    raise TypeError(f"expected SGD, Adam or AdamW after the model, not {type(optimizer).__name__}")


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
