"""The mapped arguments of a call, and the placeholders that stand for one example of each."""

from typing import NamedTuple

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.module.base import Module
from hesper_typed.module.traversal import walk
from hesper_typed.runtime import TracingError
from hesper_typed.shapes.rules.mapping import (
    MappedAxis,
    count_examples,
    no_axis,
)
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import describe_type
from hesper_typed.transforms.vmap.trees import along, with_leaves
from hesper_typed.tree import flatten


class _Input(NamedTuple):
    whole: Tensor
    axis: int
    part: Tensor
    """What the function gets in place of `whole`."""
    leaf: Node
    """The value that `part` starts with."""
    source: MappedAxis


class Inputs:
    """Replaces the mapped tensors among the arguments with placeholders for one example."""

    def __init__(self) -> None:
        self.mapped: dict[tuple[int, int], _Input] = {}
        self._members: list[tuple[Module, dict[str, object]]] = []
        """The copy of each mapped module, with the tensors that it starts with."""

    def argument(self, tree: object, axes: object, name: str) -> object:
        def part(branch: object, axis: int | None, path: str) -> object:
            if axis is None or all(leaf is None for leaf in flatten(branch, (Module,))[0]):
                return branch
            if (mapped := self._parts(branch, axis, path)) is branch:
                raise no_axis(path, describe_type(type(branch)))
            return mapped

        return along(axes, tree, part, name, "in_axes")

    def keyword(self, tree: object, key: str) -> object:
        return self._parts(tree, 0, f"argument `{key}`")

    def size(self) -> int:
        size = count_examples([x.source for x in self.mapped.values()]).value
        if size is None:
            raise ValueError("vmap: no tensor is mapped, so the number of examples is unknown")
        return size

    def refuse_rebinding(self) -> None:
        """The function has a copy of a mapped module, so a new attribute value would be lost."""
        for module, before in self._members:
            now = _tensors_by_path(module)
            for path in (path for path, tensor in before.items() if now.get(path) is not tensor):
                raise TracingError(
                    f"vmap: the function replaces `{path}` of a mapped {type(module).__name__}; "
                    f"write `{path}[...] = value` to update it for each example"
                )

    def _parts(self, tree: object, axis: int, name: str) -> object:
        def part(leaf: object) -> object:
            if isinstance(leaf, np.ndarray):
                raise TypeError(
                    f"vmap: {name} holds a NumPy array; make a tensor of it with `ht.asarray`"
                )
            return self._part(leaf, axis, name) if isinstance(leaf, Tensor) else leaf

        parts = with_leaves(tree, part)
        modules = (leaf for leaf in flatten(parts, (Module,))[0] if isinstance(leaf, Module))
        self._members += ((module, _tensors_by_path(module)) for module in modules)
        return parts

    def _part(self, whole: Tensor, axis: int, name: str) -> Tensor:
        source = MappedAxis(name, Shape(whole.shape), Size.of(axis))
        source.example()
        key = id(whole), axis % whole.ndim
        if key not in self.mapped:
            leaf = build.placeholder(build.replaced(whole.shape, key[1]), whole.dtype)
            self.mapped[key] = _Input(whole, key[1], Tensor(leaf), leaf, source)
        return self.mapped[key].part


def _tensors_by_path(module: Module) -> dict[str, object]:
    return {entry.path: entry.value for entry in walk(module) if isinstance(entry.value, Tensor)}
