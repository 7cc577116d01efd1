"""The length of a slice. Symbolic bounds are taken to lie inside the axis."""

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import Slice


def slice_length(size: Size, part: Slice) -> Size:
    step = Size.of(1) if part.step is None else part.step
    if step.value == 0:
        raise ShapeError("a slice's step cannot be 0")
    bounds = (part.start, part.stop, step)
    is_literal = all(bound is None or bound.value is not None for bound in bounds)
    if is_literal and not size.is_known and (part.start or part.stop):
        return UNKNOWN
    if is_literal and size.value is not None:
        first, last, stride = (None if bound is None else bound.value for bound in bounds)
        return Size.of(len(range(size.value)[first:last:stride]))
    if step.sign is None:
        return UNKNOWN
    if step.sign > 0:
        return step_count(_span(size, part.start, part.stop), step)
    # Backwards, the same positions lie between the bounds, one further on.
    if part.stop is not None and part.stop.value == -1:
        return Size.of(0)
    start = None if part.stop is None else part.stop + 1
    stop = None if part.start is None or part.start.value == -1 else part.start + 1
    return step_count(_span(size, start, stop), -step)


def step_count(span: Size, step: Size) -> Size:
    """How many of 0, `step`, 2 * `step`, ... lie below `span`."""
    if span.sign == -1:
        return Size.of(0) if span.value is not None else UNKNOWN
    if (span % step).value == 0:
        return span // step
    return (span + step - 1) // step if step.value is not None else (span - 1) // step + 1


def _span(size: Size, start: Size | None, stop: Size | None) -> Size:
    if start is not None and stop is not None and (stop - start).is_known:
        signs = {start.sign, stop.sign}
        is_literal = start.value is not None or stop.value is not None
        is_ambiguous = len(signs) > 1 and (_is_shortfall(start) or _is_shortfall(stop))
        if None in signs and not is_literal and not is_ambiguous:
            if (both := start + stop).weight >= (stop - start).weight:
                return stop - start
            # In a crop such as `margin:-margin`, the stop counts from the back.
            return size + stop - start if (both.value or 0) <= 0 and not both.names else UNKNOWN
    first = Size.of(0) if start is None else _offset(size, start)
    return (size if stop is None else _offset(size, stop)) - first


def _is_shortfall(bound: Size) -> bool:
    """Whether it is a number less some names, as `100-t` and `2-k` are."""
    return bound.sign is None and (-bound).sign == 1


def _offset(size: Size, bound: Size) -> Size:
    """Where a bound falls, counted from the front."""
    if _is_shortfall(bound):
        # `100-t` lies inside an axis of 100. On another, it may as well count from the back.
        return bound if bound.normal and bound.normal.constant == size.value else UNKNOWN
    if bound.sign is None:
        # Of `s - t` and `t - s` on an axis of size `s`, only one reading lies inside it.
        if (size - bound).sign == 1:
            return bound
        return size + bound if (size + bound).sign == 1 else UNKNOWN
    offset = size + bound if bound.sign < 0 else bound
    if size.value is not None and bound.value is None:
        return offset
    if offset.sign == -1 and (offset.value is not None or size.value is None):
        return Size.of(0)
    return size if (size - offset).sign == -1 else offset
