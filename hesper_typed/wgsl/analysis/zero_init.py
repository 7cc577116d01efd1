"""Zero-initialisation of workgroup memory, which WGSL promises and wgpu does not do."""

import math
from typing import Final

from hesper_typed.wgsl import syntax as s
from hesper_typed.wgsl.analysis.edits import Edit
from hesper_typed.wgsl.analysis.reflection import Reflection
from hesper_typed.wgsl.trampoline import Recursive, run

_CLEAR: Final = "hesper_clear_workgroup"


def zero_init_edits(module: Reflection, entry: s.Function) -> list[Edit]:
    """Appends a function that zeroes the memory, and calls it at the start of `entry`."""
    if not module.workgroup_variables:
        return []
    edits = []
    # A built-in value can be asked for only once.
    if (index := module.builtin_inputs(entry).get("local_invocation_index")) is None:
        index, first = "hesper_index", entry.parameters_span[0]
        edits.append(Edit(first, first, f"@builtin(local_invocation_index) {index}: u32, "))
    body, end = entry.body.inside, len(module.unit.source)
    function = _clearing_function(module, math.prod(module.workgroup_size(entry) or ()))
    return [*edits, Edit(body, body, f" {_CLEAR}({index});"), Edit(end, end, f"\n{function}\n")]


def _clearing_function(module: Reflection, invocations: int) -> str:
    """A function of the local index, whose work the workgroup's first `invocations` share."""
    statements = (
        run(_zeroing(module, name, type, invocations, frozenset()))
        for name, type in module.workgroup_variables
    )
    return "\n".join(
        (
            f"fn {_CLEAR}(hesper_first: u32) {{",
            f"    if hesper_first < {invocations}u {{",
            *(f"        {statement}" for statement in statements),
            "    }",
            "    workgroupBarrier();",
            "}",
        )
    )


def _zeroing(
    module: Reflection,
    place: str,
    type: s.Expression,
    invocations: int | None,
    enclosing: frozenset[s.Expression],
) -> Recursive[str]:
    """A statement that zeroes `place`. `invocations` is None where only one runs it."""
    if type in enclosing:
        return ""  # The type contains itself, which the compiler will say.
    enclosing |= {type}
    match type := module.resolve(type):
        case s.Identifier("array", [element, count]):
            i = f"hesper_i{place.count('[')}"
            first, step = ("hesper_first", invocations) if invocations else ("0u", 1)
            inner = yield _zeroing(module, f"{place}[{i}]", element, None, enclosing)
            length = module.unit.text(count)
            return f"for (var {i} = {first}; {i} < u32({length}); {i} += {step}u) {{ {inner} }}"
        case s.Identifier("atomic"):
            store = f"atomicStore(&{place}, 0);"
        case _ if members := module.members(type):
            stores = []
            for member in members:
                part = f"{place}.{member.name}"
                stores.append((yield _zeroing(module, part, member.type, invocations, enclosing)))
            return " ".join(stores)
        case _:
            store = f"{place} = {module.unit.text(type)}();"
    return f"if hesper_first == 0u {{ {store} }}" if invocations else store
