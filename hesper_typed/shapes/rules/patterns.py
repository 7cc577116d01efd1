"""`einsum` and `rearrange`, whose patterns name the axes."""

from collections.abc import Mapping

from hesper_typed.shapes.dtypes import NUMERIC
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.notation import (
    ELLIPSIS,
    Labels,
    names_in,
    parse_equation,
    parse_rearrangement,
)
from hesper_typed.shapes.promotion import common_dtypes
from hesper_typed.shapes.readers import read_size, read_spread_tensors, read_tensor, read_text
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.rules.creation import new_shape
from hesper_typed.shapes.rules.reshaping import counts_differ, quotient
from hesper_typed.shapes.shape import ANY_SHAPE, Axis, Shape, agree, broadcast
from hesper_typed.shapes.size import UNKNOWN, Size, product
from hesper_typed.shapes.values import ANY_TENSOR, Many, TensorType, Value


def _align(shape: Shape, labels: Labels, written: str) -> list[Shape]:
    """The axes that each label stands for: one, or any number for `...`."""
    count = len(labels) - (ELLIPSIS in labels)
    has_too_many = ELLIPSIS not in labels and len(shape.sizes) > count
    if has_too_many or (shape.rank is not None and shape.rank < count):
        raise ShapeError(f'"{written}" names {count} axes, but {shape} has {len(shape.sizes)}')
    if ELLIPSIS not in labels:
        return [Shape([size]) for size in shape.with_rank(count)]
    front = labels.index(ELLIPSIS)
    first, rest = shape.split_first(front)
    last = [shape[axis] for axis in range(front - count, 0)]
    middle = rest.split_last(count - front)[0]
    return [*(Shape([size]) for size in first), middle, *(Shape([size]) for size in last)]


@rule("einsum", equation=read_text, operands=read_spread_tensors)
def contracted(equation: str | None, *operands: tuple[TensorType, ...] | Many) -> TensorType:
    """A label has one size, or 1, wherever it occurs. Those not in the result are summed over."""
    tensors = operands[0] if operands else ()
    parsed = None if equation is None else parse_equation(equation)
    if isinstance(tensors, Many):
        tensors = (ANY_TENSOR,) * (len(parsed.inputs) if parsed else 1)
    if parsed is not None and len(parsed.inputs) != len(tensors):
        raise ShapeError(f"{equation!r} takes {len(parsed.inputs)} tensors, not {len(tensors)}")
    dtypes = common_dtypes(tensors, NUMERIC)
    if parsed is None:
        return TensorType(ANY_SHAPE, dtypes)
    bound = {ELLIPSIS: Shape()}
    sources: dict[str, Shape] = {}
    for labels, x in zip(parsed.inputs, tensors, strict=True):
        own: dict[str, Shape] = {}
        for label, axes in zip(labels, _align(x.shape, labels, "".join(labels)), strict=True):
            if own.setdefault(label, axes).differs_from(axes):
                raise ShapeError(f"{label} is both {own[label][0]} and {axes[0]} in {x.shape}")
            bound[label] = _joined(label, bound.get(label, axes), axes, sources.get(label), x.shape)
            sources[label] = x.shape if bound[label] == axes else sources.get(label, x.shape)
    if ELLIPSIS not in parsed.output and bound[ELLIPSIS].sizes:
        raise ShapeError(f"the result of {equation!r} needs `...` for the axes {bound[ELLIPSIS]}")
    return TensorType(Shape(axis for label in parsed.output for axis in bound[label]), dtypes)


def _joined(label: str, old: Shape, new: Shape, source: Shape | None, shape: Shape) -> Shape:
    try:
        return broadcast(old, new)
    except ShapeError:
        first, second = (axes if label == ELLIPSIS else axes[0] for axes in (old, new))
        raise ShapeError(f"{label} is {first} in {source}, but {second} in {shape}") from None


def _read_named_sizes(values: Value | Mapping[str, Value]) -> dict[str, Size]:
    assert isinstance(values, Mapping)
    return {name: read_size(value) for name, value in values.items()}


@rule("rearrange", x=read_tensor, pattern=read_text, sizes=_read_named_sizes)
def rearranged(x: TensorType, pattern: str | None, /, **sizes: Size) -> TensorType:
    """Splits each axis on the left into its names, and merges those as the right says."""
    if pattern is None:
        return x.with_shape(ANY_SHAPE)
    parsed = parse_rearrangement(pattern)
    if strangers := [name for name in sizes if name not in names_in(parsed.before)]:
        raise ShapeError(f"{pattern!r} has no axis {strangers[0]}")
    new_shape(Shape(sizes.values()))
    labels = tuple(ELLIPSIS if group == (ELLIPSIS,) else "" for group in parsed.before)
    aligned = _align(x.shape, labels, pattern.partition("->")[0].strip())
    bound: dict[str, Shape] = {}
    for group, axes in zip(parsed.before, aligned, strict=True):
        bound |= (
            {ELLIPSIS: axes} if group == (ELLIPSIS,) else _split(group, axes[0], sizes, x.shape)
        )
    result: list[Axis] = []
    for merged in parsed.after:
        is_bare = isinstance(merged, str)
        result += bound[ELLIPSIS] if is_bare else [product(bound[name].count for name in merged)]
    return x.with_shape(Shape(result))


def _split(group: Labels, size: Size, given: Mapping[str, Size], whole: Shape) -> dict[str, Shape]:
    """The sizes of the names that share one axis. All but one of them have to be given."""
    written = group[0] if len(group) == 1 else f"({' '.join(group)})"
    missing = [name for name in group if name not in given]
    known = product(given[name] for name in group if name in given)
    if len(missing) > 1:
        hint = f"give the size of all but one, as in `{missing[0]}=2`"
        raise ShapeError(f"cannot work out both {missing[0]} and {missing[1]} of {written}", hint)
    if not missing and counts_differ(known, size):
        raise ShapeError(f"{written} is {known}, but that axis of {whole} is {size}")
    rest = quotient(size, known) if missing else UNKNOWN
    if rest is None:
        raise ShapeError(
            f"cannot split the {size} of {whole} as {written}: {known} does not divide it"
        )
    if len(group) == 1:
        return {group[0]: agree(Shape([size]), Shape([given.get(group[0], size)]))}
    return {name: Shape([given.get(name, rest)]) for name in group}
