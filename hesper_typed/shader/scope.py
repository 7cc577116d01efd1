"""A shader's symbol table. Device values become `let` or `var`; Python values stay in Python."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hesper_typed.shader.arrays import Elements, Shape
from hesper_typed.shader.builder import Builder
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.operators import Value, expression_of, unwrap, wrap
from hesper_typed.wgsl import expression as e


class BoundList(tuple[Any, ...]):
    """A list that is bound to a name, or an item of one. Assigning it again would alias it."""


class VariableList(BoundList):
    """A list that the shader assigns to: a `var` for each item, or a nested list."""


class MutableList(VariableList):
    """A list whose items are assigned singly, which every reference to it has to see."""


class Scope:
    """The names that a function sees. Its own are in `values`, over a copy of its globals."""

    def __init__(self, builder: Builder, tree: ast.FunctionDef, outer: Mapping[str, Any]) -> None:
        self._builder = builder
        self._stores, self._changed_in_place = _count_stores(tree)
        self.values = {name: value for name, value in outer.items() if name not in self._stores}
        self._depths: dict[str, int] = {}
        """For each constant, how many of the device's blocks were open when it was bound."""
        self._variables: set[str] = set()

    def is_local(self, name: str | None) -> bool:
        return name in self._stores

    def define(self, name: str, value: object) -> None:
        """Binds a loop's target, which hides whatever had that name."""
        self._variables.discard(name)
        self.values[name] = as_bound(self.frozen(value, name))
        self._depths[name] = self._builder.depth

    def define_parameter(self, name: str, value: object) -> None:
        if self._stores[name] > 1:
            self.assign(name, value)
        else:
            self.values[name], self._depths[name] = value, 0

    def assign(self, name: str, value: object) -> None:
        depth, old = self._builder.depth, self.values.get(name)
        self._refuse_alias(name, value)
        are_values = isinstance(value, Value) and isinstance(old, Value)
        is_retyped = are_values and type(value) is not type(old)
        if name in self._variables and not (is_retyped and depth == 0):
            self.update(old, value, name)
        elif self._depths.get(name, depth) < depth:
            raise KernelError(
                f"cannot change `{name}` under a branch or loop of the device, as it is not a "
                f"variable there; start it as one, such as `{name} = u32(0)` or `f32(0)`"
            )
        elif self._stores[name] > 1 and _is_on_device(value):
            self.values[name] = self._variable(value, name)
            self._variables.add(name)
            self._depths.pop(name, None)
        else:
            self.define(name, value)

    def update(self, old: Any, value: object, name: str) -> None:
        """Stores in a variable, or in each of a list of them."""
        if isinstance(old, Value):
            target = expression_of(old)
            stored = e.of_type(unwrap(value), target.type, f"the variable `{name}`")
            self._builder.block.assign(target, stored)
        elif isinstance(value, list | tuple) and len(value) == len(old):
            for variable, item in zip(old, self.frozen(_copied(value), name), strict=True):
                self.update(variable, item, name)
        else:
            raise KernelError(f"`{name}` is a list of {len(old)} variables, and has to stay one")

    def frozen(self, value: object, hint: str) -> Any:
        """A snapshot of `value`: the variables in it are read here, and a list becomes a tuple."""
        if isinstance(value, Value):
            return wrap(self._builder.constant(expression_of(value), hint))
        if isinstance(value, dict):
            return {key: self.frozen(item, hint) for key, item in value.items()}
        if isinstance(value, list | tuple) and not isinstance(value, MutableList):
            items = [self.frozen(item, hint) for item in value]
            return getattr(value, "_make", BoundList if isinstance(value, BoundList) else tuple)(
                items
            )
        return value

    def has_variable(self, names: Sequence[str]) -> bool:
        return not self._variables.isdisjoint(names)

    @contextmanager
    def freezing(self, names: Sequence[str]) -> Iterator[None]:
        """Temporarily rebinds the variables among `names` to their current values."""
        variables = {name: self.values[name] for name in names if name in self._variables}
        self.values.update({name: self.frozen(value, name) for name, value in variables.items()})
        yield
        self.values.update(variables)

    @contextmanager
    def block(self) -> Iterator[None]:
        """The scope of a WGSL block. On exit, it forgets the constants that were bound inside."""
        yield
        for name, depth in list(self._depths.items()):
            if depth >= self._builder.depth:
                del self._depths[name], self.values[name]

    def _variable(self, value: Any, name: str) -> Value | VariableList:
        if isinstance(value, Value):
            return wrap(self._builder.var(expression_of(value), name))
        self._refuse_alias(name, value)
        kind = MutableList if name in self._changed_in_place else VariableList
        return kind(self._variable(item, name) for item in value)

    def _refuse_alias(self, name: str, value: object) -> None:
        """Each name gets its own variables, so a write through one would not show in the other."""
        is_in_place = isinstance(value, MutableList) or name in self._changed_in_place
        if isinstance(value, BoundList) and is_in_place:
            raise KernelError(
                f"`{name}` cannot be a second name for a list of variables; "
                "index the first, or copy it with `list(...)`"
            )


def as_bound(value: Any) -> Any:
    """A frozen value, with its lists marked as bound to a name."""
    return BoundList(map(as_bound, value)) if type(value) is tuple else value


def can_freeze(value: object) -> bool:
    """Whether `Scope.frozen` finds all that `value` reads: not in an iterator or a user's class."""
    if isinstance(value, dict | list | tuple):
        return all(map(can_freeze, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Value | Elements | Shape | int | float | str | None)


def _copied(value: Any) -> object:
    return list(map(_copied, value)) if isinstance(value, list | tuple) else value


def _is_on_device(value: object) -> bool:
    if isinstance(value, list | tuple) and not hasattr(value, "_make"):
        return bool(value) and all(map(_is_on_device, value))
    return isinstance(value, Value)


def _count_stores(tree: ast.FunctionDef) -> tuple[Counter[str], set[str]]:
    """How many places assign to each name or to an item of it, and the names of the second kind."""
    stores = Counter(argument.arg for argument in ast.walk(tree.args) if type(argument) is ast.arg)
    changed_items = []
    for statement in (node for top in tree.body for node in ast.walk(top)):
        match statement:
            case ast.Assign(targets):
                pass
            case ast.AugAssign(target) | ast.AnnAssign(target) | ast.For(target):
                targets = [target]
            case _:
                continue
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                stores[node.id] += not isinstance(statement, ast.For)
            elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                changed_items.append(root_name(node))
    stores.update(name for name in changed_items if name in stores)
    return stores, set(changed_items)


def root_name(node: ast.expr) -> str:
    """The `x` of `x[i][j]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else "item"
