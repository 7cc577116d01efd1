"""The seam through which the plugin unifies the sizes that meet in a rule.

At run time there is no solver, and every size is an integer. In the plugin, two sizes that have to
be equal may be taken to be so from there on, and a rule fails only where they conflict.
"""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Final, Protocol

if TYPE_CHECKING:
    from hesper_typed.shapes.shape import Shape
    from hesper_typed.shapes.size import Size


class Solver(Protocol):
    def unify(self, left: "Size", right: "Size") -> bool:
        """Takes the two to be equal. False if there is evidence that they differ."""

    def broadcast(self, left: "Size", right: "Size") -> "Size | None":
        """The size that both stretch to, or None if they conflict. Neither is a literal 1."""

    def unfold(self, shape: "Shape", trailing: int, is_whole: bool) -> "Shape":
        """Gives symbols to the last axes of an inferred `...`, which may be all that it has."""

    def resolve(self, shape: "Shape") -> "Shape":
        """The shape under the equalities so far."""

    def are_distinct(self, left: str, right: str) -> bool:
        """Whether the code promises that two names are different sizes."""


SOLVER: Final[ContextVar[Solver | None]] = ContextVar("solver", default=None)
