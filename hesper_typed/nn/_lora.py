"""Low-rank adaptation (LoRA) of a model's linear layers."""

import math
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.module.hooks import remove_hooks, runs_hooks
from hesper_typed.module.submodules import layers_of, pattern_hint, selects
from hesper_typed.module.traversal import walk
from hesper_typed.nn._common import initial_bound, upcast
from hesper_typed.nn._dropout import Dropout
from hesper_typed.nn._linear import Linear
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor

Model = TypeVar("Model", bound=Module)


class LoRA(Module):
    """A low-rank update to a linear layer, from `*batch in_features` to `*batch out_features`.

    It computes `x @ A.T @ B.T * alpha / rank`. `A`, of shape `rank in_features`, starts as a
    `Linear`'s weight does. `B`, of shape `out_features rank`, starts at zero. Both are `float32`
    whatever the input's dtype, which the output has.

    `LoRA.apply` gives a model's layers one each, and `ht.save_adapter` writes them to a file.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        rank: The rank of the update.
        alpha: The update is scaled by `alpha / rank`. By default it is `rank`.
        dropout: The probability of zeroing an element of the update's input, while training.

    Example:
        >>> model = nn.Sequential(nn.Linear(16, 32), nn.relu, nn.Linear(32, 4))
        >>> {name: x.shape for name, x in nn.LoRA.apply(model, "0", rank=2).parameters().items()}
        {'0.lora.A': (2, 16), '0.lora.B': (32, 2)}
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        rank: int = 8,
        *,
        alpha: float | None = None,
        dropout: float = 0.0,
    ) -> None:
        if operator.index(rank) < 1:
            raise ValueError(f"rank must be at least 1, not {rank}")
        self.rank = rank
        self.alpha = float(rank if alpha is None else alpha)
        if not math.isfinite(self.alpha):
            raise ValueError(f"alpha must be finite, not {alpha}")
        self.dropout = Dropout(dropout)
        bound = initial_bound(in_features)
        self.A = ht.random.uniform((rank, in_features), low=-bound, high=bound)
        self.B = ht.zeros((out_features, rank))

    def __call__(
        self, x: Float[Tensor, "*batch in_features"]
    ) -> Float[Tensor, "*batch out_features"]:
        low = self.dropout(x).astype(self.A.dtype) @ self.A.T
        return (low * (self.alpha / self.rank) @ self.B.T).astype(x.dtype)

    @staticmethod
    def apply(
        model: Model, *names: str, rank: int = 8, alpha: float | None = None, dropout: float = 0.0
    ) -> Model:
        """Gives linear layers an adapter each, freezes all but the adapters, and returns `model`.

        A layer keeps its place, its weights' names and their packing. Its adapter becomes its
        attribute `lora`, in the layer's mode, and is added to the output whenever it is called.

        Args:
            model: Any module. It is changed in place, or on an error not at all.
            *names: Each selects the `Linear`s that have it as whole parts of their dotted names,
                as `"q_proj"` or `"layers.0.mlp"`. `*` is any text, and a leading dot ties a name
                to the root. With none, every `Linear` is selected.
            rank: The rank of each update.
            alpha: Each update is scaled by `alpha / rank`. By default it is `rank`.
            dropout: The probability of zeroing an element of an update's input, while training.

        Raises:
            ValueError: A name selects no `Linear`, or a layer already has an adapter.

        Example:
            >>> layer = nn.LoRA.apply(nn.Linear(4, 3), rank=2, alpha=16)
            >>> list(layer.state_dict()), list(layer.parameters())
            (['weight', 'bias', 'lora.A', 'lora.B'], ['lora.A', 'lora.B'])
        """
        layers = _selected(model, names)
        for path, layer in layers.items():
            if hasattr(layer, "lora"):
                raise ValueError(
                    f"{path or 'the layer'} already has an adapter; merge or remove it"
                )
        adapters = {
            path: LoRA(layer.in_features, layer.out_features, rank, alpha=alpha, dropout=dropout)
            for path, layer in layers.items()
        }
        attach(model, adapters)
        return model

    @staticmethod
    def merge(model: Model) -> Model:
        """Adds each adapter's update to its layer's weight, removes it, and returns `model`.

        A merged weight is a new, unpacked tensor of the old one's dtype. So what was tied to it,
        such as an embedding, keeps its values, and no update is lost to quantisation.

        Args:
            model: A module with adapters. What is frozen stays frozen.

        Raises:
            ValueError: It has no adapter.
            TypeError: An adapted layer has a `__call__` of its own, as a ternary one does.

        Example:
            >>> layer = nn.LoRA.apply(nn.Linear(2, 1, bias=False), rank=1)
            >>> values = {"weight": np.ones((1, 2)), "lora.A": [[1.0, 2.0]], "lora.B": [[10.0]]}
            >>> nn.LoRA.merge(layer.load_state_dict(values)).weight.tolist()
            [[11.0, 21.0]]
        """
        if not (adapted := adapters_of(model)):
            raise ValueError(f"{type(model).__name__} has no adapter to merge")
        weights = []
        for path, (layer, adapter) in adapted.items():
            if not _is_affine(layer):
                raise TypeError(
                    f"cannot merge into {path or 'the layer'}: a {type(layer).__name__} has a "
                    "`__call__` of its own, which may not be linear in its weight"
                )
            update = upcast(adapter.B) * (adapter.alpha / adapter.rank) @ upcast(adapter.A)
            weights.append((upcast(layer.weight) + update).astype(layer.weight.dtype))
            ht.eval(weights[-1])
        with interrupts:
            for (layer, _), weight in zip(adapted.values(), weights, strict=True):
                layer.weight = weight
            return LoRA.remove(model)

    @staticmethod
    def remove(model: Model) -> Model:
        """Discards every adapter, and returns `model`.

        Args:
            model: Any module. What is frozen stays frozen.

        Example:
            >>> list(nn.LoRA.remove(nn.LoRA.apply(nn.Linear(4, 3))).state_dict())
            ['weight', 'bias']
        """
        with interrupts:
            for layer, _ in adapters_of(model).values():
                remove_hooks(layer, lambda hook: hook.function is _add_update)
                del vars(layer)["lora"]
        return model


def adapters_of(model: Module) -> dict[str, tuple[Linear, LoRA]]:
    """Each adapted layer and its adapter, by the layer's first name."""
    return {
        path: (layer, adapter)
        for path, layer in model.named_modules(Linear)
        if isinstance(adapter := vars(layer).get("lora"), LoRA)
    }


def attach(model: Module, adapters: Mapping[str, LoRA]) -> None:
    """Gives the `Linear`s of these names their adapters, and freezes all but adapters."""
    layers: dict[str, Any] = layers_of(model)
    with interrupts:
        for entry in walk(model):
            if isinstance(entry.value, Tensor) and not isinstance(entry.owner, LoRA):
                vars(entry.owner)["_frozen_names"] = entry.owner._frozen_names | {entry.name}
        for path, adapter in adapters.items():
            layer = layers[path]
            layer.lora = adapter.train(layer.training)
            # First, so that every other hook sees the adapted output.
            layer.register_forward_hook(_add_update, prepend=True, with_kwargs=True)


def _add_update(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], y: Tensor) -> Tensor:
    """Pickles name this function."""
    update: Tensor = layer.lora(args[0] if args else kwargs["x"])
    return y + update


def _selected(model: Module, names: tuple[str, ...]) -> dict[str, Linear]:
    """A layer that is shared counts once, and any of its names selects it."""
    if not isinstance(model, Module):
        raise TypeError(f"expected a module to adapt, got a {type(model).__name__}")
    linear = {path: x for path, x in layers_of(model).items() if isinstance(x, Linear)}
    chosen: set[int] = set()
    for name in names or ("*",):
        if not (found := {id(layer) for path, layer in linear.items() if selects(name, path)}):
            hint = pattern_hint(name, linear)
            raise ValueError(f"{name!r} selects no Linear in {type(model).__name__}{hint}")
        chosen |= found
    return {path: layer for path, layer in model.named_modules(Linear) if id(layer) in chosen}


def _is_affine(layer: Linear) -> bool:
    """Whether calling it runs `Linear.__call__`, behind nothing but hooks and transforms."""
    kinds = (kind for kind in type(layer).__mro__ if "__call__" in vars(kind))
    own = (kind for kind in kinds if not kind.__module__.startswith("hesper_typed.transforms."))
    return next(kind for kind in own if not runs_hooks(kind)) is Linear
