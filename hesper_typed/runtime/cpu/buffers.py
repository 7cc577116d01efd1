"""Liveness and alias analysis: which array each kernel overwrites, and when each is freed.

A view belongs to the value that owns its memory, and that memory is live until the last use of any
of them. A kernel overwrites an operand only at that last use, and only if the operand is the whole
of the memory. An input is written only by a partial update, which can be undone cheaply.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from hesper_typed.runtime.cpu.ir import Kind, Value
from hesper_typed.runtime.cpu.program import Program, Step, Weight


def assign_buffers(
    inputs: Sequence[Value],
    code: Sequence[Value],
    outputs: Sequence[Value],
    writable: Container[Value],
) -> Program:
    """The program that runs those values of `code` which the outputs need, in that order."""
    code = _without_dead_code(code, outputs)
    last_use = {operand: time for time, value in enumerate(code) for operand in value.operands}
    last_use |= dict.fromkeys(outputs, len(code))
    live_until: dict[Value, int] = {}
    for value, time in last_use.items():
        live_until[value.owner] = max(time, live_until.get(value.owner, 0))

    constants = (value for value in last_use if value.kind is Kind.CONSTANT)
    slots = {value: slot for slot, value in enumerate((*inputs, *constants, *code))}
    in_inputs = {value: slots[value] for value in inputs}  # The owners that live in an input.
    steps, overwritten, in_place = [], [], set()
    for time, value in enumerate(code):
        kernel, target, region = value.kernel, None, None
        assert kernel is not None
        for position in () if value.is_weight else kernel.in_place:
            owner = value.operands[position].owner
            if live_until[owner] != time or not _may_overwrite(value, position):
                continue
            if owner in in_inputs:
                if kernel.region is None or (owner.kind is Kind.INPUT and owner not in writable):
                    continue
                in_inputs[value], region = in_inputs[owner], kernel.region
                if owner.kind is Kind.INPUT:
                    overwritten.append(slots[owner])
            target = position
            in_place.add(value)
            break
        steps.append(
            Step(
                kernel.call,
                tuple(slots[operand] for operand in value.operands),
                slots[value],
                None if value.kind is Kind.VIEW else (value.shape, value.dtype),
                target,
                region,
                tuple({slots[x] for x in value.operands if last_use[x] == time}),
            )
        )

    weights = [value for value in code if value.is_weight]
    allocated = [value for value in code if value not in in_inputs]
    return Program(
        slots=[value.constant for value in slots],
        steps=steps,
        outputs=[slots[value] for value in outputs],
        overwritten=overwritten,
        weights=[_weight(value, slots) for value in weights],
        peak_bytes=_peak(code, set(allocated).difference(weights), in_place, live_until),
        decoding_peak_bytes=_peak(code, set(allocated), in_place, live_until) if weights else None,
    )


def _without_dead_code(code: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    needed = set(outputs)
    for value in reversed(code):
        if value in needed:
            needed.update(value.operands)
    return [value for value in code if value in needed]


def _may_overwrite(value: Value, position: int) -> bool:
    """Whether the operand fits the result, and overlaps none that the kernel reads otherwise."""
    assert value.kernel is not None
    target = value.operands[position]
    fits = target.is_dense and (target.shape, target.dtype) == (value.shape, value.dtype)
    if not fits or target.owner.is_weight:
        return False
    return all(
        other.owner is not target.owner or (other is target and place in value.kernel.in_place)
        for place, other in enumerate(value.operands)
    )


def _weight(value: Value, slots: Mapping[Value, int]) -> Weight:
    assert value.kernel is not None
    source = slots[value.operands[0]]
    return Weight(source, slots[value], value.decoding, value.shape, value.kernel.call)


def _peak(
    code: Sequence[Value],
    counted: Container[Value],
    in_place: Container[Value],
    live_until: Mapping[Value, int],
) -> int:
    """The most bytes that the `counted` values take at once."""
    freed: defaultdict[int, int] = defaultdict(int)
    live = peak = 0
    for time, value in enumerate(code):
        if value in counted and (value.kind is Kind.RESULT or value.may_copy):
            nbytes = value.nbytes
            freed[live_until[value.owner]] += nbytes
            peak = max(peak, live if value in in_place else live + nbytes)
            live += nbytes
        live -= freed.pop(time, 0)
    return peak
