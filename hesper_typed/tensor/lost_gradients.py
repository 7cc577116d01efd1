"""Warnings for the places where a differentiated value leaves the graph, and its gradient is lost.

While `grad` runs a function, an `Audit` notes each tensor that is handed to NumPy and each call of
a function with a custom gradient. Afterwards it looks at the finished graph, and warns of those
that cut a path from the differentiated tensors.
"""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple, Self

from hesper_typed.graph.custom import Differentiated, Rule
from hesper_typed.graph.gradients import depending_on, upstream
from hesper_typed.graph.node import Node
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor.call_site import CallSite

_audit: ContextVar["Audit | None"] = ContextVar("audit", default=None)


class Export(NamedTuple):
    """A tensor whose values `reader`, a function of another library, took as an array."""

    node: Node
    reader: str
    site: CallSite


class CustomCall(NamedTuple):
    """A call whose gradient `rule` gives, for `operands` alone. `used` is all that it computed."""

    name: str
    rule: Rule
    operands: Sequence[Node]
    used: Sequence[Node]
    site: CallSite


class Audit:
    """Collects what happens in its `with` block. Audits nest as the calls do."""

    def __init__(self) -> None:
        self.sources: frozenset[Node] = frozenset()
        """The nodes that are being differentiated, besides those of the enclosing audits."""
        self.exports: list[Export] = []
        self.calls: list[CustomCall] = []
        self.outer = _audit.get()

    def __enter__(self) -> Self:
        _audit.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        """Harmless to repeat."""
        _audit.set(self.outer)

    def report(self, loss: Node) -> None:
        """Warns of what lost a gradient here, and leaves the rest to the enclosing audit."""
        active = depending_on(self.sources, [export.node for export in self.exports])
        for node, reader, site in self.exports:
            if node in active:
                site.warn(
                    f"grad: {reader} was given a tensor that is being differentiated, and no "
                    "gradient passes through it; use an `ht` function or `ht.custom_gradient`, or "
                    "pass `x.numpy()` if the value is meant as a constant"
                )
        if self.calls:
            self._report_calls(loss)
        if self.outer is not None:
            self.outer.exports += (export for export in self.exports if export.node not in active)
            self.outer.calls += self.calls

    def report_custom_call(
        self, name: str, rule: Rule, operands: Sequence[Node], results: Sequence[Node]
    ) -> None:
        """The block was a function whose gradient is `rule`, so it may export its `operands`."""
        used = [*results, *(export.node for export in self.exports)]
        used += (node for call in self.calls for node in call.used)
        if self.outer is not None:
            self.outer.calls.append(CustomCall(name, rule, operands, used, CallSite.current()))

    def _report_calls(self, loss: Node) -> None:
        ops = (node.op for node in upstream([loss], self.sources))
        applied = {inspect.unwrap(op.rule) for op in ops if isinstance(op, Differentiated)}
        for name, rule, operands, used, site in self.calls:
            if rule not in applied:
                continue
            reached = set(upstream(used, {*operands, *self.sources})).difference(operands)
            if not reached.isdisjoint(self.sources):
                site.warn(
                    f"grad: {name} has a custom gradient, and uses a tensor that is being "
                    "differentiated but is not among its tensor arguments, so that tensor gets no "
                    "gradient from it; pass the tensor as an argument and return its gradient "
                    "from the rule, or wrap it in `ht.stop_gradient`"
                )


def note_export(node: Node, reader: str) -> None:
    if (audit := _audit.get()) is not None and node.dtype in FLOATING:
        audit.exports.append(Export(node, reader, CallSite.current()))


def excuse_exports(nodes: Sequence[Node]) -> None:
    """Takes back the latest export of each node, since its reader has no gradient to lose."""
    exports = audit.exports if (audit := _audit.get()) is not None else []
    remaining = list(nodes)
    while exports and exports[-1].node in remaining:
        remaining.remove(exports.pop().node)


def is_source(node: Node) -> bool:
    """Whether a running call of `grad` differentiates with respect to this very node."""
    audit = _audit.get()
    while audit is not None and node not in audit.sources:
        audit = audit.outer
    return audit is not None
