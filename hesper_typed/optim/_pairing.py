"""Pairs each parameter with its gradient, by dotted name."""

import reprlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hesper_typed.module.base import Module
from hesper_typed.module.traversal import public_tensors, walk
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor
from hesper_typed.tree import children


class Pair(NamedTuple):
    name: str
    parameter: Tensor
    gradient: Tensor


def paired(model: object, grads: object) -> list[Pair]:
    """Each trainable tensor once, with its gradient. Raises unless the two correspond exactly."""
    parameters, gradients = _by_name(model), _by_name(grads)
    missing = [name for name in parameters if name not in gradients]
    extra = [name for name in gradients if name not in parameters]
    groups = {"there is no gradient for": missing, "there is no trainable parameter": extra}
    if problems := [f"{words} {reprlib.repr(names)}" for words, names in groups.items() if names]:
        raise ValueError(f"the gradients do not match the model: {'; '.join(problems)}")

    pairs: dict[int, Pair] = {}
    for name, parameter in parameters.items():
        gradient = gradients[name]
        if gradient.shape != parameter.shape:
            given, wanted = Shape(gradient.shape), Shape(parameter.shape)
            raise ShapeError(f"the gradient of {name!r} is {given}, but the parameter is {wanted}")
        if not {parameter.dtype, gradient.dtype} <= FLOATING:
            dtypes = f"{parameter.dtype} and {gradient.dtype}"
            raise DTypeError(f"{name!r} and its gradient must be floating, not {dtypes}")
        pairs.setdefault(id(parameter), Pair(name, parameter, gradient))
    return list(pairs.values())


def all_tensors(model: object) -> dict[str, Tensor]:
    """The tensors under each of their names, frozen ones too."""
    return dict(_named(model, lambda module: public_tensors(module, walk(module))))


def _by_name(tree: object) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, tensor in _named(tree, lambda module: module.parameters()):
        if tensors.setdefault(name, tensor) is not tensor:
            raise ValueError(f"two parameters are both named {name!r}")
    return tensors


def _named(
    tree: object, tensors_of: Callable[[Module], dict[str, Tensor]], path: str = ""
) -> Iterator[tuple[str, Tensor]]:
    if isinstance(tree, Tensor):
        yield path, tree
    elif tree is not None:
        items = list(tensors_of(tree).items()) if isinstance(tree, Module) else children(tree)
        if items is None:
            raise TypeError(f"expected tensors or modules, got a {type(tree).__name__}")
        for key, child in items:
            yield from _named(child, tensors_of, f"{path}.{key}" if path else str(key))
