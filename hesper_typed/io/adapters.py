"""Adapter files: a model's LoRA updates, and whatever else in it is trained, as safetensors.

docs/fine-tuning.md specifies the format. Every format that was ever written must keep loading.
"""

import json
import os
from typing import Final, TypeVar

from hesper_typed.io.files import load, load_metadata, save
from hesper_typed.module.base import Module
from hesper_typed.module.state_dict import load_state
from hesper_typed.module.traversal import public_tensors, trained_names, walk
from hesper_typed.nn import Linear, LoRA
from hesper_typed.nn._lora import adapters_of, attach
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor, random
from hesper_typed.tensor.handle import assign, node_of

Model = TypeVar("Model", bound=Module)

_VERSION_KEY: Final = "hesper.adapter"
_VERSION: Final = "1"
_LAYERS_KEY: Final = "hesper.lora"


def save_adapter(path: str | os.PathLike[str], model: Module) -> None:
    """Saves a model's `nn.LoRA` adapters with their settings, and not its frozen weights.

    Other tensors that are not frozen, and running statistics, are saved too. The file is replaced
    atomically, as by `save`.

    Args:
        path: The safetensors file to write.
        model: A module that `nn.LoRA.apply` or `load_adapter` has given adapters.

    Example:
        >>> ht.save_adapter("adapter.safetensors", nn.LoRA.apply(nn.Linear(4, 3), rank=2))
        >>> sorted(ht.load("adapter.safetensors"))
        ['lora.A', 'lora.B']
    """
    _require_module("save_adapter", model)
    adapters = {name: adapter for name, (_, adapter) in adapters_of(model).items()}
    if not adapters:
        raise ValueError(f"{type(model).__name__} has no adapter; `nn.LoRA.apply` adds them")
    state, settings = model.state_dict(), {}
    tensors = {name: state[name] for name in trained_names(model)}
    for name, adapter in adapters.items():
        tensors |= _matrices(name, adapter)
        settings[name] = {"alpha": adapter.alpha, "dropout": adapter.dropout.p}
    save(path, tensors, metadata={_VERSION_KEY: _VERSION, _LAYERS_KEY: json.dumps(settings)})


def load_adapter(path: str | os.PathLike[str], model: Model) -> Model:
    """Gives a model the adapters in a file, in place of any that it has, and returns it.

    The file's other tensors are loaded and left trainable, and the rest of the model is frozen.
    On an error, the model is left as it was.

    Args:
        path: A file that `save_adapter` wrote.
        model: A module with the saved one's names and shapes. Its weights may be packed otherwise.

    Raises:
        ValueError: The file is not an adapter, or is for a model with other names.
        ShapeError: It is for a model with other sizes.

    Example:
        >>> ht.save_adapter("adapter.safetensors", nn.LoRA.apply(nn.Linear(4, 3), rank=2))
        >>> ht.load_adapter("adapter.safetensors", nn.Linear(4, 3)).parameters()["lora.B"].shape
        (3, 2)
    """
    _require_module("load_adapter", model)
    metadata = load_metadata(path)
    if _VERSION_KEY not in metadata:
        raise ValueError(f"{path} is not an adapter file; `ht.load` reads plain weights")
    if (version := metadata[_VERSION_KEY]) != _VERSION:
        raise ValueError(f"{path} has adapter format {version}: upgrade to read it")
    state = load(path)
    adapters = _blank_adapters(path, model, str(metadata.get(_LAYERS_KEY)), state)
    own = [entry for entry in walk(model) if not isinstance(entry.owner, LoRA)]
    others = {name: x for name, x in public_tensors(model, own).items() if name in state}
    tensors = dict(others)
    for name, adapter in adapters.items():
        tensors |= _matrices(name, adapter)
    with interrupts:
        load_state(type(model).__name__, tensors, state, strict=True)
        attach(LoRA.remove(model), adapters)
        return model.unfreeze(*others) if others else model


def _blank_adapters(
    path: str | os.PathLike[str], model: Module, text: str, state: dict[str, Tensor]
) -> dict[str, LoRA]:
    """Adapters of the file's settings and the model's sizes. They draw no random numbers."""
    try:
        settings = [
            (name, len(state[_key(name, "A")]), float(each["alpha"]), float(each["dropout"]))
            for name, each in json.loads(text).items()
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged adapter file: {error!r}") from None
    layers = dict(model.named_modules(Linear))
    if absent := [name for name, *_ in settings if name not in layers]:
        raise ValueError(
            f"{path} adapts {absent[0]!r}, which is no Linear of {type(model).__name__}"
        )
    before = node_of(random.state)
    try:
        return {
            name: LoRA(
                layers[name].in_features, layers[name].out_features, rank, alpha=alpha, dropout=p
            )
            for name, rank, alpha, p in settings
        }
    finally:
        assign(random.state, before)


def _matrices(layer: str, adapter: LoRA) -> dict[str, Tensor]:
    return {_key(layer, "A"): adapter.A, _key(layer, "B"): adapter.B}


def _key(layer: str, matrix: str) -> str:
    return f"{layer}.lora.{matrix}" if layer else f"lora.{matrix}"


def _require_module(function: str, model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{function} takes a path and then a module, not a {type(model).__name__}")
