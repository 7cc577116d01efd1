"""`vmap`: traces a function on one example, and rewrites its graph for a batch of them."""

import copy
import operator
from collections import deque
from collections.abc import Callable
from typing import Any, Final, NamedTuple, Never, Protocol, SupportsIndex, TypeVar, overload

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.batching import Batcher, example, move_axis
from hesper_typed.graph.derivatives import Term
from hesper_typed.graph.gradients import Gradients
from hesper_typed.graph.node import Node, in_order
from hesper_typed.module.base import Module
from hesper_typed.module.traversal import tensors_in, walk
from hesper_typed.runtime import TracingError
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.rules.mapping import (
    MappedAxis,
    check_entries,
    count_examples,
    no_axis,
    stacked_shape,
)
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.tensor import Tensor, asarray, random
from hesper_typed.tensor.call_site import CallSite
from hesper_typed.tensor.handle import Handle, assign, inlining, node_of, own_node
from hesper_typed.tensor.operation import describe_type
from hesper_typed.transforms.grad import GradientFunction
from hesper_typed.transforms.scopes import Scope
from hesper_typed.transforms.wrappers import Transformed
from hesper_typed.tree import Structure, children, flatten, form_of, rebuild

G = TypeVar("G", bound=GradientFunction)
R = TypeVar("R", covariant=True)

_NUMBERS: Final = (int, float, np.ndarray, np.number, np.bool_)


class _MappedFunction(Protocol[R]):
    """The result has the type of one example's, but that a number becomes a tensor."""

    @overload
    def __call__(self: "_MappedFunction[float]", /, *args: object, **kwargs: object) -> Tensor: ...
    @overload
    def __call__(self, /, *args: object, **kwargs: object) -> R: ...


# No call matches the first overload. It is the one that `functools.partial(vmap, ...)` takes.
@overload
def vmap(  # type: ignore[overload-overlap]
    function: Never, in_axes: object = 0, out_axes: object = 0
) -> _MappedFunction[Any]: ...
@overload
def vmap(function: G, in_axes: object = 0, out_axes: object = 0) -> G: ...
@overload
def vmap(
    function: Callable[..., R], in_axes: object = 0, out_axes: object = 0
) -> _MappedFunction[R]: ...
def vmap(function: Any, in_axes: object = 0, out_axes: object = 0) -> Any:
    """Makes a function of one example into one of a batch, as if it looped and stacked.

    `function` runs once, and the batch takes about as many kernels as one example. It cannot read
    the values of what differs between examples. Each example draws the random numbers that it would
    in a loop. A write in place to a mapped tensor reaches the caller's.

    Args:
        function: A function or a module.
        in_axes: The axis to map over, or `None` for what all examples share. One value stands for
            every positional argument, and a tuple has an entry for each. An entry for a container
            may be a container of entries. A mapped module has each of its tensors mapped. Tensors
            that are passed by keyword are mapped along axis 0.
        out_axes: Where the new axis goes in the result, given in the same way. `None` is for a
            result that is the same for every example.

    Raises:
        ShapeError: The mapped axes differ in size, or one is out of range.
        TracingError: `function` reads a mapped value, or writes to a tensor that is not mapped.

    Example:
        >>> def loss(w, x):
        ...     return (w @ x) ** 2
        >>> per_example = ht.vmap(ht.grad(loss), in_axes=(None, 0))
        >>> per_example(ht.ones(2), ht.asarray([[1.0, 0.0], [1.0, 2.0]])).tolist()
        [[2.0, 0.0], [6.0, 12.0]]
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function or a module, not {describe_type(type(function))}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in flatten(axes)[0]:
            if isinstance(axis, bool) or not isinstance(axis, SupportsIndex | None):
                raise TypeError(f"vmap: `{name}` must consist of integers and None, not {axis!r}")
    if children(in_axes) is not None and not isinstance(in_axes, tuple | list):
        raise TypeError("vmap: `in_axes` must be a tuple, with an entry for each argument")
    return _Mapped(function, in_axes, out_axes)


class _Mapped(Transformed):
    def __init__(self, function: Callable[..., object], in_axes: object, out_axes: object) -> None:
        super().__init__(function)
        self._in_axes, self._out_axes = in_axes, out_axes

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        inputs = _Inputs()
        axes = self._in_axes if isinstance(self._in_axes, tuple | list) else None
        if axes is not None:
            check_entries(len(axes), len(args))
        with _Example().entered() as scope, inlining():
            positional = [
                inputs.argument(value, axis, f"argument {position + 1}")
                for position, (value, axis) in enumerate(
                    zip(args, axes or [self._in_axes] * len(args), strict=True)
                )
            ]
            keywords = {key: inputs.keyword(value, key) for key, value in kwargs.items()}
            size = inputs.size()
            try:
                result = self.__wrapped__(*positional, **keywords)
            except TracingError as error:
                if error.args != TracingError().args:
                    raise
                raise _unreadable().with_traceback(error.__traceback__) from None
        scope.refuse_shared_writes()
        inputs.refuse_rebinding()
        return _finish(result, self._out_axes, inputs, scope, size)

    def recipe(self) -> tuple[object, ...]:
        return vmap, (self.__wrapped__, self._in_axes, self._out_axes)

    def __repr__(self) -> str:
        return f"vmap({self.__wrapped__!r})"


def _unreadable() -> TracingError:
    return TracingError(
        "vmap: the function is traced once for all examples, so what differs between them has a "
        "shape and a dtype but no value; return it and read it after the call, choose with "
        "`ht.where` in place of `if`, and write `x[i + ht.arange(n)]` for `x[i : i + n]`"
    )


class _Example(Scope):
    """The call for one example. Its writes to earlier tensors are held here, and never made."""

    def __init__(self) -> None:
        super().__init__()
        state = own_node(random.state)
        self.first_state = build.placeholder(state.shape, state.dtype)
        """The random state, with which each example starts at a place of its own."""
        self.last_state = self.first_state
        self.has_drawn = False
        self._writes: dict[int, tuple[Handle, Node, CallSite]] = {}

    def reading(self, x: Handle, node: Node, /) -> Node:
        if x is random.state:
            self.has_drawn = True
            return self.last_state
        written = self._writes.get(id(x))
        return super().reading(x, node) if written is None else written[1]

    def writing(self, x: Handle, old: Node, new: Node, /) -> Node:
        if self.has_made(x):
            return super().writing(x, old, new)
        if x is random.state:
            self.last_state = new
        elif new is super().reading(x, old):
            self._writes.pop(id(x), None)  # It is put back, as `grad` does with parameters.
        else:
            self._writes[id(x)] = x, new, CallSite.current()
        return old

    def refuse_shared_writes(self) -> None:
        for _, node, site in self._writes.values():
            raise TracingError(
                f"vmap: {site.filename}:{site.line} writes to a {node.dtype} {Shape(node.shape)} "
                "tensor that all examples share; pass it as a mapped argument, or write to a "
                "`.copy()` of it. For batch norm's running statistics, call `eval()` first"
            )


class _Input(NamedTuple):
    whole: Tensor
    axis: int
    part: Tensor
    """What the function gets in place of `whole`."""
    leaf: Node
    """The value that `part` starts with."""
    source: MappedAxis


class _Inputs:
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

        return _along(axes, tree, part, name, "in_axes")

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

        parts = _with_leaves(tree, part)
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


def _finish(result: object, out_axes: object, inputs: _Inputs, scope: _Example, size: int) -> Any:
    """The batch's results. It makes the batch's writes too, once nothing can fail."""
    wholes = {x.leaf: move_axis(node_of(x.whole), x.axis, 0) for x in inputs.mapped.values()}
    wholes |= _starting_states(scope, size)
    batcher, roots = Batcher(size, wholes, scope.outside, _trace_rule), []

    def stack(branch: object, axis: int | None, path: str) -> object:
        def stacked(leaf: object) -> object:
            if isinstance(leaf, _NUMBERS) and axis is not None:
                leaf = asarray(leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            roots.append(node_of(leaf))
            batched = batcher(roots[-1])
            if axis is None and batched.is_mapped:
                raise ValueError(f"vmap: {path} differs between examples, but its axis is None")
            if axis is None:
                return leaf if batched.node is roots[-1] else Tensor(batched.node)
            stacked_shape(Shape(leaf.shape), Size.of(axis), Size.of(size))
            return Tensor(move_axis(batcher.stacked(batched), 0, axis % (leaf.ndim + 1)))

        return _with_leaves(branch, stacked)

    stacked = _along(out_axes, result, stack, "the result", "out_axes")
    written = [x for x in inputs.mapped.values() if own_node(x.part) is not x.leaf]
    if len({id(x.whole) for x in written}) < len(written):
        raise TracingError("vmap: the function writes to one tensor along two different axes")
    roots += (own_node(x.part) for x in written)
    writes = [
        (x.whole, move_axis(batcher.stacked(batcher(own_node(x.part))), 0, x.axis)) for x in written
    ]
    if _stride(scope) is None and size:
        if scope.first_state in in_order([*roots, scope.last_state]):
            raise TracingError(
                "vmap: the function draws random numbers and then sets the random state, so each "
                "example depends on the one before; set the state first, or outside the function"
            )
        writes.append((random.state, example(batcher.stacked(batcher(scope.last_state)), size - 1)))
    with interrupts:
        for tensor, node in writes:
            assign(tensor, node)
    return stacked


def _stride(scope: _Example) -> Node | None:
    """How far one example advances the random state, or None if it sets the state."""
    state, stride = scope.last_state, build.constant_like(0, scope.last_state)
    while state.op == p.Elementwise(p.Function.ADD):
        state, step = state.inputs
        stride = build.elementwise(p.Function.ADD, stride, step)
    return stride if state is scope.first_state else None


def _starting_states(scope: _Example, size: int) -> dict[Node, Node]:
    """The random state that each turn of a loop would start with. The generator skips them all."""
    if not scope.has_drawn or (stride := _stride(scope)) is None:
        return {}
    first = random.advance((Term(stride) * size).node)
    turns = build.reshape(build.cast(build.iota(size), stride.dtype), (size, 1))
    turns, stride, first = (
        build.broadcast(x, (size, *first.shape)) for x in (turns, stride, first)
    )
    return {scope.first_state: (Term(first) + Term(turns) * Term(stride)).node}


def _trace_rule(rule: Callable[[], Gradients], size: int) -> tuple[Gradients, dict[Node, Node]]:
    """A custom gradient runs after the call, but it too draws and writes for one example."""
    with _Example().entered() as scope, inlining():
        parts = rule()
    scope.refuse_shared_writes()
    return parts, _starting_states(scope, size)


def _along(
    axes: Any,
    tree: object,
    change: Callable[[object, int | None, str], object],
    path: str,
    name: str,
) -> object:
    """Changes each branch of `tree` at which `axes`, a tree that stops higher up, has a leaf."""
    if (entries := children(axes)) is None:
        return change(tree, None if axes is None else operator.index(axes), path)
    branches = None if isinstance(tree, Module) else children(tree)
    if branches is not None and isinstance(axes, tuple | list) and isinstance(tree, tuple | list):
        keys = [key for key, _ in branches]
        entries = list(zip(keys, axes, strict=True)) if len(axes) == len(keys) else [(None, None)]
    if branches is None or dict(entries).keys() != dict(branches).keys():
        found = describe_type(type(tree)) + (f" of {len(branches)}" if branches is not None else "")
        raise ValueError(f"vmap: `{name}` has {axes!r} for {path}, which is {found}")
    by_key = dict(entries)
    changed = [_along(by_key[key], x, change, f"{path}[{key!r}]", name) for key, x in branches]
    return _with_branches(tree, changed)


def _with_leaves(tree: object, change: Callable[[object], object]) -> object:
    """`tree` with its leaves changed, and with a copy of each module that has its tensors changed.

    It is `tree` itself if nothing changes.
    """
    leaves, structure = flatten(tree, (Module,))
    modules = [leaf for leaf in leaves if isinstance(leaf, Module)]
    tensors = {id(x): x for x in tensors_in(modules)}
    memo = {key: change(x) for key, x in tensors.items()}
    is_same = all(memo[key] is x for key, x in tensors.items())
    changed = [
        (leaf if is_same else copy.deepcopy(leaf, memo))
        if isinstance(leaf, Module)
        else change(leaf)
        for leaf in leaves
    ]
    return tree if all(map(operator.is_, leaves, changed)) else rebuild(structure, changed)


def _with_branches(container: object, branches: list[object]) -> object:
    """A container like this one with other children, or itself if they are the same."""
    items, form = children(container), form_of(type(container))
    assert items is not None and form is not None
    if all(old is new for (_, old), new in zip(items, branches, strict=True)):
        return container
    keys = tuple(key for key, _ in items)
    maxlen = container.maxlen if isinstance(container, deque) else None
    return form.build(Structure(type(container), keys, maxlen=maxlen), branches)
