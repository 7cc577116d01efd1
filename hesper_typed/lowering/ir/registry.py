"""The registries of rewrite rules and of hand-tuned kernels, by primitive.

The modules of `lowering.ops` fill them as they are imported, and the passes read them.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeAlias

from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Primitive
from hesper_typed.lowering.ir.target import Target

Rewrite: TypeAlias = Callable[[Node, Target], Node | None]
Depth: TypeAlias = Callable[[Node], int]
Lowering: TypeAlias = Callable[[Any], None]
"""Its argument is a `codegen.template_kernel.Job`, a type that the IR does not depend on."""


class Registration(NamedTuple):
    """A primitive's hand-tuned kernel, with what the passes must know of it. See `lowers`."""

    lower: Lowering
    has_epilogue: bool
    updates_first: bool


REWRITES: Final[defaultdict[type[Primitive], list[Rewrite]]] = defaultdict(list)
LOWERINGS: Final[dict[type[Primitive], Registration]] = {}
_DEPTHS: Final[dict[type[Primitive], Depth]] = {}


def rewrites(primitive: type[Primitive]) -> Callable[[Rewrite], Rewrite]:
    """Registers a rewrite rule, which returns an equivalent node, or None if it does not apply.

    Rules are tried in the order of registration, the first that applies wins, and its new nodes
    are rewritten in turn. A rule sees no empty node, and its operands are already rewritten.
    """

    def register(rewrite: Rewrite) -> Rewrite:
        REWRITES[primitive].append(rewrite)
        return rewrite

    return register


def lowers(
    primitive: type[Primitive], *, has_epilogue: bool = True, updates_first: bool = False
) -> Callable[[Lowering], Lowering]:
    """Registers the function that generates a primitive's launches.

    The launches are cached, so they may depend only on the primitive, shapes, dtypes, the
    operands' views and the target.

    Args:
        primitive: The type of primitive.
        has_epilogue: Whether the kernel stores through `Kernel.result`, so that elementwise
            consumers can be fused into it. Otherwise it writes `Job.output`.
        updates_first: Whether `Job.output` starts out holding the first operand.
    """

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS[primitive] = Registration(lowering, has_epilogue, updates_first)
        return lowering

    return register


def multiplies(*primitives: type[Primitive]) -> Callable[[Depth], Depth]:
    """Marks primitives as products, and registers the function behind `product_depth`."""

    def register(depth: Depth) -> Depth:
        _DEPTHS.update(dict.fromkeys(primitives, depth))
        return depth

    return register


def product_depth(node: Node) -> int | None:
    """The terms in each of the node's sums, or None if it is not a product."""
    depth = _DEPTHS.get(type(node.op))
    return depth(node) if depth else None
