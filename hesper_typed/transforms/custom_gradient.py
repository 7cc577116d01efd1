"""`custom_gradient`, which gives a kernel, or any function, a gradient of the user's own."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Final, TypeVar, cast

from hesper_typed.contracts.hints import signature_of
from hesper_typed.graph.custom import differentiated
from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.lost_gradients import Audit
from hesper_typed.tree import Structure, flatten, rebuild

F = TypeVar("F", bound=Callable[..., object])

_OPAQUE: Final = (deque, SimpleNamespace)
"""Rules return no gradients for the tensors in these, which hold settings and state."""


def custom_gradient(rule: Callable[..., Tensor | Sequence[Tensor | None]]) -> Callable[[F], F]:
    """A decorator that gives a function a gradient of your own, in place of the derived one.

    `grad` calls `rule` and does not look inside the function, which may therefore launch a kernel
    or use NumPy. Only the tensors among the arguments get a gradient. If the function uses another
    that is being differentiated, such as a module's weight, `grad` warns.

    Args:
        rule: Called as `rule(gradient, result, *arguments)`, where `gradient` is that of `result`,
            and both are tuples if the function returns one. It returns the gradient of each tensor
            among the arguments, in order, with `None` for one that has none. A rule that is
            written with tensors has derivatives of its own.

    Example:
        >>> @ht.custom_gradient(lambda gradient, result, x: gradient)
        ... def straight_through_round(x):
        ...     return ht.round(x)
        >>> ht.grad(lambda x: straight_through_round(x) ** 2)(ht.asarray(2.7)).item()
        6.0
    """

    def decorate(function: F) -> F:
        signature, name = signature_of(function), getattr(function, "__name__", "a function")

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> object:
            if not is_retaining():
                return function(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments, operands = _Outline.of((bound.args, bound.kwargs))
            with Audit() as audit:
                result, results = _Outline.of(function(*args, **kwargs))
            backward = functools.partial(_backward, rule, arguments, result)
            audit.report_custom_call(name, backward, operands, results)
            return result.filled(differentiated(backward, results, operands))

        return cast(F, run)

    return decorate


@dataclass(frozen=True)
class _Outline:
    """A tree with its tensors taken out, so that a graph can keep it and not their memory."""

    structure: Structure
    leaves: list[object]

    @staticmethod
    def of(value: object) -> tuple["_Outline", list[Node]]:
        leaves, structure = flatten(value, _OPAQUE)
        nodes = [node_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
        return _Outline(structure, [Tensor if isinstance(x, Tensor) else x for x in leaves]), nodes

    def filled(self, nodes: Sequence[Node]) -> Any:
        tensors = map(Tensor, nodes)
        return rebuild(self.structure, [next(tensors) if x is Tensor else x for x in self.leaves])


def _backward(
    rule: Callable[..., object],
    arguments: _Outline,
    result: _Outline,
    gradients: Sequence[Node],
    results: Sequence[Node],
    operands: Sequence[Node],
) -> list[Node | None]:
    args, kwargs = arguments.filled(operands)
    parts, _ = flatten(rule(result.filled(gradients), result.filled(results), *args, **kwargs))
    name = getattr(rule, "__name__", "the rule")
    if len(parts) != len(operands):
        raise TypeError(
            f"{name} returned {len(parts)} gradients for {len(operands)} tensors; "
            "return one for each, or None"
        )
    subjects = (f"gradient {position} from {name}" for position in range(len(parts)))
    return list(map(_checked, parts, operands, subjects))


def _checked(gradient: object, operand: Node, subject: str) -> Node | None:
    if gradient is None or operand.dtype not in FLOATING:
        return None
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{subject} is a {type(gradient).__name__}, not a tensor or None")
    if gradient.shape != operand.shape:
        raise ShapeError(f"{subject}: expected {Shape(operand.shape)}, got {Shape(gradient.shape)}")
    if gradient.dtype is not operand.dtype:
        raise DTypeError(f"{subject}: expected {operand.dtype}, got {gradient.dtype}")
    return node_of(gradient)
