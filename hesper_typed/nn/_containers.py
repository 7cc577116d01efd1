"""Container modules: `Sequential` and `Identity`."""

from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias, overload

from jaxtyping import Shaped

from hesper_typed.module.base import Module
from hesper_typed.tensor import Tensor

Step: TypeAlias = Callable[[Tensor], Tensor]


class Identity(Module):
    """Returns its input, as a placeholder for an optional layer.

    Example:
        >>> nn.Identity()(ht.arange(3)).tolist()
        [0, 1, 2]
    """

    def __call__(self, x: Shaped[Tensor, "*shape"]) -> Shaped[Tensor, "*shape"]:
        return x


class Sequential(Module):
    """Applies layers one after another.

    Weights are named by the layer's position, as in `0.weight`. It can be indexed, sliced and
    iterated over.

    Args:
        *layers: Modules, or plain functions from one tensor to another, such as `nn.relu`.

    Example:
        >>> model = nn.Sequential(nn.Linear(4, 8), nn.relu, nn.Linear(8, 2, bias=False))
        >>> model(ht.ones((5, 4))).shape
        (5, 2)
        >>> list(model.state_dict())
        ['0.weight', '0.bias', '2.weight']
    """

    def __init__(self, *layers: Step) -> None:
        self._length = 0
        for layer in layers:
            self.append(layer)

    def append(self, layer: Step) -> Self:
        """Adds a layer at the end, and returns this module."""
        if isinstance(layer, type):
            raise TypeError(f"Sequential takes layers, not classes; write {layer.__name__}(...)")
        setattr(self, str(self._length), layer)
        self._length += 1
        return self

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Step]:
        return (getattr(self, str(position)) for position in range(self._length))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Any:
        layers = list(self)
        return Sequential(*layers[index]) if isinstance(index, slice) else layers[index]

    def __setitem__(self, index: int, layer: Step) -> None:
        setattr(self, str(range(self._length)[index]), layer)
