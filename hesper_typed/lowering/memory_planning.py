"""Memory planning: virtual buffers whose live ranges do not overlap share one real buffer."""

import bisect
from typing import Final

from hesper_typed.lowering.ir.plan import Plan, VirtualBuffer

# A small, long-lived result in a much larger buffer would make the next large one allocate again.
_MOST_WASTE: Final = 4


def assign_buffers(plan: Plan, largest: int) -> tuple[dict[VirtualBuffer, int], list[int]]:
    """The number of each virtual buffer, and the size of each number. The inputs come first.

    This is a linear scan with best fit. Only scratch buffers are shared. Those over `largest` are
    in segments, which the kernels of a smaller one know nothing of, so the two kinds stay apart.
    """
    # Small results that outlive many large ones, as checkpoints do, need buffers of their own size.
    scans = (_scan(plan, largest, most_waste) for most_waste in (_MOST_WASTE, 1))
    return min(scans, key=lambda scan: sum(scan[1]))


def _scan(plan: Plan, largest: int, most_waste: int) -> tuple[dict[VirtualBuffer, int], list[int]]:
    numbers: dict[VirtualBuffer, int] = {}
    sizes: list[int] = []

    def add(buffer: VirtualBuffer) -> None:
        numbers[buffer] = len(sizes)
        sizes.append(buffer.nbytes)

    reports = (check.buffer for check in plan.index_checks)
    for buffer in dict.fromkeys((*plan.inputs.values(), *plan.outputs.values(), *reports)):
        add(buffer)

    uses = [dict.fromkeys(each.buffer for each in launch.bindings) for launch in plan.launches]
    last_use = {x: step for step, used in enumerate(uses) for x in used if x not in numbers}
    free_lists: tuple[list[tuple[int, int]], ...] = ([], [])
    for step, used in enumerate(uses):
        for buffer in used:
            if buffer not in numbers:
                free = free_lists[buffer.nbytes > largest]
                fit = bisect.bisect_left(free, (buffer.nbytes, 0))
                if fit < len(free) and free[fit][0] <= buffer.nbytes * most_waste:
                    numbers[buffer] = free.pop(fit)[1]
                elif fit:
                    # Grow a smaller one. Otherwise ever larger results, as in a loop of `concat`,
                    # would share nothing.
                    numbers[buffer] = free.pop(fit - 1)[1]
                    sizes[numbers[buffer]] = buffer.nbytes
                else:
                    add(buffer)
        for buffer in used:
            if last_use.get(buffer) == step:
                free = free_lists[buffer.nbytes > largest]
                bisect.insort(free, (sizes[numbers[buffer]], numbers[buffer]))
    return numbers, sizes
