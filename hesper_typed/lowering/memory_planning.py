"""Numbers a plan's buffers, so that scratch buffers whose lives do not overlap share memory."""

import bisect
from dataclasses import dataclass
from typing import Final

from hesper_typed.lowering.ir.plan import Buffer, Plan

# A small, long-lived result in a much larger buffer would make the next large one allocate again.
_MOST_WASTE: Final = 4


@dataclass(frozen=True)
class Schedule:
    places: dict[Buffer, int]
    """The inputs come first, in the plan's order, and then the places that have a size below."""
    sizes: list[int]


def schedule(plan: Plan) -> Schedule:
    places = {buffer: place for place, buffer in enumerate(plan.inputs.values())}
    sizes: list[int] = []

    def add(buffer: Buffer) -> None:
        places[buffer] = len(plan.inputs) + len(sizes)
        sizes.append(buffer.nbytes)

    for buffer in (*plan.outputs.values(), *(check.buffer for check in plan.index_checks)):
        if buffer not in places:
            add(buffer)

    uses = [dict.fromkeys(each.buffer for each in launch.bindings) for launch in plan.launches]
    last_use = {buffer: i for i, used in enumerate(uses) for buffer in used if buffer not in places}
    free: list[tuple[int, int]] = []
    for step, used in enumerate(uses):
        for buffer in used:
            if buffer not in places:
                fit = bisect.bisect_left(free, (buffer.nbytes, 0))
                if fit < len(free) and free[fit][0] <= buffer.nbytes * _MOST_WASTE:
                    places[buffer] = free.pop(fit)[1]
                elif fit:
                    # Or results that keep growing, as in a loop of `concat`, would share nothing.
                    places[buffer] = free.pop(fit - 1)[1]
                    sizes[places[buffer] - len(plan.inputs)] = buffer.nbytes
                else:
                    add(buffer)
        for buffer in used:
            if last_use.get(buffer) == step:
                bisect.insort(free, (sizes[places[buffer] - len(plan.inputs)], places[buffer]))
    return Schedule(places, sizes)
