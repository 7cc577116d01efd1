"""Lowering, under the options in force and with the runtime's errors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from hesper_typed.graph.node import Node
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.plan import LimitError
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.linking import Lowered
from hesper_typed.runtime import options
from hesper_typed.runtime.errors import DeviceError


def lower_for(
    outputs: Sequence[Node],
    target: Target,
    on_miss: Callable[[], AbstractContextManager[object]] = nullcontext,
    *,
    fuse: bool = True,
) -> Lowered:
    try:
        return lower(outputs, target, fuse=fuse and options.current().fuse, on_miss=on_miss)
    except LimitError as error:
        raise DeviceError(str(error)) from None
