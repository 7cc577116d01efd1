"""Instruments a shader to report whether the driver cut its loops short.

Mesa 22's llvmpipe allows an invocation 65,535 iterations of all its loops together, and after that
runs each loop once. So one more loop at the very end shows whether that happened.
"""

import functools
from typing import Final

from hesper_typed.wgsl.analysis.reflection import reflect

_BODY: Final = "hesper_watched"
REPORT: Final = "hesper_report"
REPORT_BYTES: Final = 16


@functools.lru_cache(maxsize=256)
def with_loop_guard(wgsl: str, entry_point: str, binding: int) -> str:
    """The module with one more binding, `REPORT`, whose word 0 becomes 1 if a loop was cut."""
    module = reflect(wgsl)
    entry = module.entry_points[entry_point]
    start, body = entry.span[0], entry.body.span[0]
    # The entry point becomes a plain function, so that its every `return` leads to the test.
    parameters = ", ".join(f"{x.name}: {module.unit.text(x.type)}" for x in entry.parameters)
    return f"""{wgsl[:start]}fn {_BODY}({parameters}) {wgsl[body:]}
@group(0) @binding({binding}) var<storage, read_write> {REPORT}: array<u32>;

{wgsl[start:body]}{{
    {_BODY}({", ".join(parameter.name for parameter in entry.parameters)});
    var hesper_passes = 0u;
    while hesper_passes < arrayLength(&{REPORT}) {{ hesper_passes++; }}
    if hesper_passes < arrayLength(&{REPORT}) {{ {REPORT}[0] = 1u; }}
}}
"""
