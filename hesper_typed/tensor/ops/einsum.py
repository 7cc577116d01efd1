"""`einsum` and `rearrange`, as reshapes, permutations and matrix products."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

from hesper_typed.graph import build
from hesper_typed.shapes.notation import (
    ELLIPSIS,
    Labels,
    names_in,
    parse_equation,
    parse_rearrangement,
)
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.reshaping import permute_dims


@dataclass(frozen=True, eq=False)
class _Labelled:
    """A tensor with a label for each axis."""

    x: Tensor
    labels: Labels

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """One axis for each group of labels. A label that the tensor lacks counts as size 1."""
        sizes = self.sizes
        order = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = [math.prod(sizes.get(label, 1) for label in group) for group in groups]
        return permute_dims(self.x, order).reshape(shape)

    def summed_to(self, needed: Collection[str]) -> "_Labelled":
        spare = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        return _Labelled(
            self.x.sum(spare), tuple(label for label in self.labels if label in needed)
        )


def _expand_ellipsis(labels: Labels, hidden: int) -> Labels:
    """Replaces `...` with `hidden` labels, numbered from the last axis so that they broadcast."""
    numbered = [str(number) for number in range(-hidden, 0)]
    return tuple(part for label in labels for part in (numbered if label == ELLIPSIS else [label]))


@operation
def einsum(equation: str, /, *operands: Tensor) -> Tensor:
    """Einstein summation: sums products over the labels that the result lacks.

    Operands are contracted in pairs, the cheapest pair first.

    Args:
        equation: A letter for each axis of each operand, as in `"bij,bjk->bik"`. `...` stands for
            any further axes, and a letter repeated in one operand takes the diagonal. Without `->`,
            the result has the letters that occur once, sorted.
        *operands: One tensor for each term.

    Example:
        >>> ht.einsum("bij,bjk->bik", ht.ones((5, 2, 3)), ht.ones((5, 3, 4))).shape
        (5, 2, 4)
        >>> ht.einsum("ii->i", ht.arange(4).reshape(2, 2)).tolist()
        [0, 3]
    """
    parsed = parse_equation(equation)
    pairs = list(zip(parsed.inputs, operands, strict=True))
    terms = [
        _distinct(x, _expand_ellipsis(labels, x.ndim - len(labels) + 1)) for labels, x in pairs
    ]
    hidden = [x.ndim - len(labels) + 1 for labels, x in pairs if ELLIPSIS in labels]
    output = _expand_ellipsis(parsed.output, max(hidden, default=0))
    while len(terms) > 1:
        _, left, right = min(
            ((_cost(a, b), a, b) for a, b in combinations(terms, 2)), key=lambda option: option[0]
        )
        terms = [term for term in terms if term not in (left, right)]
        needed = {*output, *(label for term in terms for label in term.labels)}
        terms.append(_contract(left, right, needed))
    return terms[0].summed_to(output).grouped(*((label,) for label in output))


def _distinct(x: Tensor, labels: Labels) -> _Labelled:
    """Takes the diagonal of axes that share a label, and drops those of size 1, which broadcast."""
    sizes = {label: size for label, size in zip(labels, x.shape, strict=True) if size != 1}
    order = [axis for label in sizes for axis, other in enumerate(labels) if other == label]
    order += [axis for axis, label in enumerate(labels) if label not in sizes]
    merged = permute_dims(x, order).reshape(
        [n ** labels.count(label) for label, n in sizes.items()]
    )
    steps = [sum(n**power for power in range(labels.count(label))) for label, n in sizes.items()]
    diagonal = build.strided_slice(
        node_of(merged), (0,) * len(steps), (*steps,), (*sizes.values(),)
    )
    return _Labelled(Tensor(diagonal), tuple(sizes))


def _cost(left: _Labelled, right: _Labelled) -> int:
    return math.prod((left.sizes | right.sizes).values())


def _contract(left: _Labelled, right: _Labelled, needed: set[str]) -> _Labelled:
    left, right = left.summed_to({*needed, *right.labels}), right.summed_to({*needed, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (left, right))
    labels = (*batch, *rows, *columns)
    if not inner:
        singles = [(label,) for label in labels]
        return _Labelled(left.grouped(*singles) * right.grouped(*singles), labels)
    singles = [(label,) for label in batch]
    product = left.grouped(*singles, rows, inner) @ right.grouped(*singles, inner, columns)
    sizes = left.sizes | right.sizes
    return _Labelled(product.reshape([sizes[label] for label in labels]), labels)


@operation
def rearrange(x: Tensor, pattern: str, /, **sizes: int) -> Tensor:
    """Splits, reorders and merges axes by name, in the notation of einops.

    Args:
        x: The tensor.
        pattern: The axes before and after `->`. Parentheses group the names that share one axis,
            and `...` stands for any further axes.
        **sizes: The sizes of names in a group that is split. One in each group may be left out.

    Example:
        >>> ht.rearrange(ht.ones((2, 5, 12)), "b t (h e) -> b h t e", h=4).shape
        (2, 4, 5, 3)
    """
    parsed = parse_rearrangement(pattern)
    hidden = x.ndim - len(parsed.before) + 1
    bare = [ELLIPSIS if group == (ELLIPSIS,) else group for group in parsed.before]
    before, after = _axes(bare, hidden), _axes(parsed.after, hidden)
    shape = []
    for group, size in zip(before, x.shape, strict=True):
        given = math.prod(sizes.get(name, 1) for name in group)
        shape += [sizes[name] if name in sizes else size // given for name in group]
    return _Labelled(x.reshape(shape), names_in(tuple(before))).grouped(*after)


def _axes(groups: Sequence[Labels | str], hidden: int) -> list[Labels]:
    axes: list[Labels] = []
    for group in groups:
        labels = _expand_ellipsis(names_in((group,)), hidden)
        axes += [(label,) for label in labels] if isinstance(group, str) else [labels]
    return axes
