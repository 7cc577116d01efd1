"""Runs a function on placeholders, notes all that it read and changed, and undoes the changes."""

import inspect
import operator
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import CellType
from typing import Any, Final, NamedTuple

import numpy as np

from hesper_typed.graph.build import placeholder
from hesper_typed.graph.node import Node
from hesper_typed.graph.quantized import stored, with_stored
from hesper_typed.module.base import Module, watching
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import Handle, observing
from hesper_typed.transforms.jit.cache_key import Snapshot, token_of
from hesper_typed.transforms.jit.captures import (
    attribute_names,
    calls_next,
    captured_by,
    class_variables,
    methods,
)
from hesper_typed.transforms.jit.containers import Form, Global, form_of, is_users

_PLAIN: Final = (CellType, Global, list, deque, dict)
_OPERATORS: Final = ("__call__", "__getitem__", "__setitem__", "__iter__")
"""The usual methods that are called without being named."""

_is_tracing: ContextVar[bool] = ContextVar("is_tracing", default=False)
is_tracing = _is_tracing.get

dry_run: ContextVar[bool] = ContextVar("dry_run", default=False)
"""Set while tracing a call that will never run, and that must therefore open no device."""
is_dry_run = dry_run.get


class Filling(NamedTuple):
    """What a container held at one moment."""

    container: object
    form: Form
    keys: Hashable
    values: Sequence[object]

    @staticmethod
    def of(container: object) -> "Filling":
        form = form_of(type(container))
        assert form is not None
        keys, values = form.read(container)
        return Filling(container, form, keys, list(values))

    def is_same(self, other: "Filling") -> bool:
        return self.keys == other.keys and all(map(operator.is_, self.values, other.values))

    def restore(self) -> None:
        self.form.fill(self.container, self.keys, self.values)


class Traced(NamedTuple):
    """What a call would do. Nothing of it has happened yet."""

    result: object
    captured: list[object]
    """The variables, modules and tensors that it used and that `known` does not reach."""
    stand_ins: list[tuple[Handle, Node]]
    """Each earlier tensor that it read, and the placeholder for that tensor's data."""
    writes: list[tuple[Handle, Node]]
    changes: list[Filling]
    is_repeatable: bool
    """False if it did what is neither undone nor done again: see `_Tracer.is_repeatable`."""


def trace_call(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    known: Iterable[object],
) -> Traced:
    """`known` are the roots that the caller already watches: the arguments, and perhaps more."""
    tracer = _Tracer()
    tracer.take_in(known)
    tracer.capture(function)
    tracer.follow(_innermost(function), is_traced=True)
    token = _is_tracing.set(True)
    try:
        with observing(tracer), watching(tracer.touch):
            result = function(*args, **kwargs)
        tracer.capture_strays(result)
        changes = [now for _, now in tracer.changes()]
        after = [tracer.log_signature(root) for root in tracer.captured]
    finally:
        _is_tracing.reset(token)
        for before, _ in tracer.changes():
            before.restore()
    # A counter or a log that the call itself advances would otherwise force a trace on each call.
    captured = [
        root
        for root, signature in zip(tracer.captured, after, strict=True)
        if signature is None or tracer.log_signature(root) in (None, signature)
    ]
    stand_ins = list(tracer.stand_ins.values())
    return Traced(result, captured, stand_ins, tracer.writes(), changes, tracer.is_repeatable())


class _Tracer:
    """Tensors from before the trace never change: their stand-ins and writes are kept here."""

    def __init__(self) -> None:
        self.captured: list[object] = []
        self.stand_ins: dict[int, tuple[Handle, Node]] = {}
        self._arrays: list[tuple[object, Hashable]] = []
        self._calls_next = False
        self._seen = Snapshot()
        self._operands: set[Hashable] = set()
        self._before: list[Filling] = []
        # A module reports which methods are used. Of other objects, any that is named may be.
        self._classes: set[type] = set()
        self._attribute_names: set[str] = set()
        # These hold their objects, so that no `id` is used twice.
        self._new: dict[int, object] = {}
        self._nodes: dict[int, tuple[Handle, Node]] = {}
        self._followed: dict[Hashable, object] = {}

    def created(self, tensor: Handle) -> None:
        self._new[id(tensor)] = tensor

    def reading(self, tensor: Handle, node: Node) -> Node:
        if id(tensor) in self._new:
            return node
        if id(tensor) not in self._nodes:
            self.capture(tensor)
            data = placeholder(stored(node).shape, stored(node).dtype)
            self.stand_ins[id(tensor)] = tensor, data
            self._nodes[id(tensor)] = tensor, with_stored(node, data)
        return self._nodes[id(tensor)][1]

    def writing(self, tensor: Handle, old: Node, new: Node) -> Node:
        if id(tensor) in self._new:
            return new
        self.capture(tensor)
        self._nodes[id(tensor)] = tensor, new
        return old

    def touch(self, module: Module, name: str) -> None:
        if id(module) not in self._seen.positions and not vars(module):
            self._new[id(module)] = module  # It is first touched by its `__init__`.
        if id(module) not in self._new:
            self.capture(module)
            self._follow_members([type(module)], [name])

    def capture(self, root: object) -> None:
        """Watches `root` from now on, if nothing that is watched reaches it."""
        key = _key_of(root)
        if key not in self._seen.positions and key not in self._followed:
            self._followed[key] = root
            # A function never changes, but the variables that it uses may.
            if isinstance(root, Tensor | tuple) or form_of(type(root)):
                self.captured.append(root)
            self.take_in([root])

    def follow(self, function: object, *, is_traced: bool = False) -> None:
        for value, is_operand in captured_by(function, is_traced=is_traced):
            self.capture(value)
            if is_operand:
                self._operands.add(_key_of(value))
        self._calls_next |= calls_next(function)
        if names := set(attribute_names(function)) - self._attribute_names:
            self._attribute_names |= names
            self._follow_members(self._classes, names)

    def log_signature(self, root: object) -> Hashable | None:
        """The signature of what may be a mere counter or log, and None for anything else."""
        snapshot = Snapshot()
        signature = snapshot.add([root])
        is_plain = all(isinstance(each, _PLAIN) for each in snapshot.objects)
        return signature if is_plain and _key_of(root) not in self._operands else None

    def take_in(self, roots: Iterable[object]) -> None:
        seen = self._seen
        object_count, other_count = len(seen.objects), len(seen.others)
        with observing(None):
            seen.add(roots)
        containers = [each for each in seen.objects[object_count:] if not isinstance(each, Tensor)]
        self._before += map(Filling.of, containers)
        self._followed |= {_key_of(each): each for each in containers if isinstance(each, Global)}
        for other in seen.others[other_count:]:
            self.follow(other)
            if isinstance(other, np.ndarray):
                self._arrays.append((other, token_of(other)))
        for kind in dict.fromkeys(map(type, containers)):
            self._follow_members([kind], _OPERATORS)
            if is_users(kind.__module__) and not issubclass(kind, Module):
                self._classes.add(kind)
                self._follow_members([kind], self._attribute_names)

    def capture_strays(self, result: object) -> None:
        """Earlier tensors that the call returned or stored, and got from where we do not look."""
        reached = Snapshot()
        reached.add([result, *(now.container for _, now in self.changes())])
        for each in reached.objects:
            if isinstance(each, Tensor) and id(each) not in self._new:
                self.capture(each)

    def changes(self) -> list[tuple[Filling, Filling]]:
        pairs = ((before, Filling.of(before.container)) for before in self._before)
        return [(before, now) for before, now in pairs if not before.is_same(now)]

    def is_repeatable(self) -> bool:
        """Not if the call wrote to a NumPy array, or may have advanced an iterator."""
        if self._calls_next and any(isinstance(each, Iterator) for each in self._seen.others):
            return False
        return all(token_of(array) == before for array, before in self._arrays)

    def writes(self) -> list[tuple[Handle, Node]]:
        """Leaves out a tensor that was put back as it was, as `grad` does with parameters."""
        return [
            (tensor, node)
            for key, (tensor, node) in self._nodes.items()
            if key not in self.stand_ins or stored(node) is not self.stand_ins[key][1]
        ]

    def _follow_members(self, kinds: Iterable[type], names: Collection[str]) -> None:
        """An instance's methods, and the values that it may read from its class."""
        plain = [name for name in names if not name.startswith("__")]
        for kind in list(kinds):
            for member in [*methods(kind, names), *class_variables(kind, plain)]:
                self.capture(member)
                if isinstance(member, Global):
                    self._operands.add(_key_of(member))


def _innermost(function: Any) -> object:
    function = inspect.unwrap(function)
    return inspect.unwrap(function.__func__) if inspect.ismethod(function) else function


def _key_of(root: object) -> Hashable:
    return (id(root.namespace), root.name) if isinstance(root, Global) else id(root)
