"""Makes WGSL tell when the driver has cut its loops short.

Mesa 22's llvmpipe allows an invocation 65,535 passes of all its loops together, and after that
runs each loop once. So one more loop at the very end shows whether that happened.
"""

import functools
import re
from typing import Final

from hesper_typed.wgsl.analysis.reflection import Declarations

_BODY: Final = "hesper_watched"
REPORT: Final = "hesper_report"
REPORT_BYTES: Final = 16


@functools.lru_cache(maxsize=1024)
def has_loops(wgsl: str) -> bool:
    return re.search(r"\b(for|while|loop)\b", Declarations(wgsl).code) is not None


@functools.lru_cache(maxsize=256)
def watched(wgsl: str, entry_point: str, binding: int) -> str:
    """The module with one more binding, `REPORT`. Word 0 becomes 1 if a loop was cut."""
    declarations = Declarations(wgsl)
    code, entry = declarations.code, declarations.entry_points[entry_point]
    # The entry point becomes a plain function, so that its every `return` leads to the test.
    parameters = re.sub(r"@\s*\w+\s*\([^()]*\)", "", entry.parameters)
    arguments = ", ".join(re.findall(r"(\w+)\s*:", parameters))
    return f"""{code[: entry.start]}fn {_BODY}({parameters}) {{{code[entry.body_start :]}
@group(0) @binding({binding}) var<storage, read_write> {REPORT}: array<u32>;

{entry.attributes}fn {entry.name}({entry.parameters}) {{
    {_BODY}({arguments});
    var hesper_passes = 0u;
    while hesper_passes < arrayLength(&{REPORT}) {{ hesper_passes++; }}
    if hesper_passes < arrayLength(&{REPORT}) {{ {REPORT}[0] = 1u; }}
}}
"""
