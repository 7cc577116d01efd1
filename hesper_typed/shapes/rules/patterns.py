"""`einsum` and `rearrange`, whose patterns name the axes."""

from collections.abc import Mapping

from hesper_typed.shapes.dtypes import NUMERIC
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.notation import (
    ELLIPSIS,
    Equation,
    Labels,
    Rearrangement,
    names_in,
    parse_equation,
    parse_rearrangement,
)
from hesper_typed.shapes.promotion import common_dtypes
from hesper_typed.shapes.provenance import folded
from hesper_typed.shapes.readers import read_size, read_spread_tensors, read_tensor, read_text
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.rules.creation import new_shape
from hesper_typed.shapes.rules.reshaping import counts_conflict, quotient
from hesper_typed.shapes.shape import ANY_SHAPE, Axis, Shape, agree, broadcast
from hesper_typed.shapes.size import UNKNOWN, Size, product
from hesper_typed.shapes.values import ANY_TENSOR, Many, TensorType, Value


def align(shape: Shape, labels: Labels, written: str) -> list[Shape]:
    """The axes that each label stands for: one, or any number for `...`."""
    count = len(labels) - (ELLIPSIS in labels)
    is_whole = ELLIPSIS not in labels
    shape = shape.unfolded(count if is_whole else labels[::-1].index(ELLIPSIS), is_whole=is_whole)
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
    parsed = None if equation is None else parse_equation(equation)
    return contract(operands[0] if operands else (), parsed, equation)


def contract(
    tensors: tuple[TensorType, ...] | Many, parsed: Equation | None, equation: str | None
) -> TensorType:
    """A label has one size, or 1, wherever it occurs. Those not in the result are summed over."""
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
        aligned = align(x.shape, labels, parsed.separator.join(labels))
        for label, axes in zip(labels, aligned, strict=True):
            if own.setdefault(label, axes).conflicts_with(axes):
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


def read_named_sizes(values: Value | Mapping[str, Value]) -> dict[str, Size]:
    assert isinstance(values, Mapping)
    return {name: read_size(value) for name, value in values.items()}


@rule("rearrange", x=read_tensor, pattern=read_text, sizes=read_named_sizes)
def rearranged(x: TensorType, pattern: str | None, /, **sizes: Size) -> TensorType:
    if pattern is None:
        return x.with_shape(ANY_SHAPE)
    parsed = parse_rearrangement(pattern)
    return x.with_shape(merge_axes(parsed, split_axes(x.shape, parsed, pattern, sizes)))


def split_axes(
    shape: Shape, parsed: Rearrangement, pattern: str, sizes: Mapping[str, Size]
) -> dict[str, Shape]:
    """What each name stands for, from `sizes` and from splitting each axis on the left."""
    names = names_in((*parsed.before, *parsed.after))
    if strangers := [name for name in sizes if name not in names]:
        raise ShapeError(f"{pattern!r} has no axis {strangers[0]}")
    new_shape(Shape(sizes.values()))
    sizes = {**sizes, **{name: Size.of(int(name)) for name in names if name.isdecimal()}}
    labels = tuple(ELLIPSIS if group == (ELLIPSIS,) else "" for group in parsed.before)
    aligned = align(shape, labels, pattern.partition("->")[0].strip())
    bound = {name: Shape([size]) for name, size in sizes.items()}
    for group, axes in zip(parsed.before, aligned, strict=True):
        bound |= {ELLIPSIS: axes} if group == (ELLIPSIS,) else _split(group, axes[0], sizes, shape)
    if missing := [name for name in names if name not in bound]:
        raise ShapeError(f"the new axis {missing[0]} of {pattern!r} needs a size")
    return bound


def merge_axes(parsed: Rearrangement, bound: Mapping[str, Shape]) -> Shape:
    """The shape that the right side spells."""
    result: list[Axis] = []
    for merged in parsed.after:
        if isinstance(merged, str):
            result += bound[ELLIPSIS]
        else:
            parts = [bound[name].count for name in merged]
            result.append(parts[0] if len(parts) == 1 else folded(product(parts), *parts))
    return Shape(result)


def _split(group: Labels, size: Size, given: Mapping[str, Size], whole: Shape) -> dict[str, Shape]:
    """The sizes of the names that share one axis. All but one of them have to be given."""
    written = group[0] if len(group) == 1 else f"({' '.join(group)})"
    missing = [name for name in group if name not in given]
    known = product(given[name] for name in group if name in given)
    if len(missing) > 1:
        hint = "give the size of all but one by keyword"
        raise ShapeError(f"cannot work out both {missing[0]} and {missing[1]} of {written}", hint)
    if not missing and counts_conflict(known, size):
        raise ShapeError(f"{written} is {known}, but that axis of {whole} is {size}")
    rest = quotient(size, known) if missing else UNKNOWN
    if rest is None:
        raise ShapeError(
            f"cannot split the {size} of {whole} as {written}: {known} does not divide it"
        )
    if len(group) == 1:
        return {group[0]: agree(Shape([size]), Shape([given.get(group[0], size)]))}
    return {name: Shape([given.get(name, rest)]) for name in group}
