"""Quick tests, which spare most shaders a parse."""

import functools
from typing import Final

from hesper_typed.wgsl.lexer import tokenize

BARRIERS: Final = ("workgroupBarrier", "storageBarrier", "textureBarrier", "workgroupUniformLoad")
"""The built-in functions that every invocation of a workgroup must call together."""
_LOOPS: Final = ("for", "while", "loop")


def may_have_barriers(wgsl: str) -> bool:
    """False only if it has none."""
    return any(name in wgsl for name in BARRIERS)


@functools.lru_cache(maxsize=1024)
def has_loops(wgsl: str) -> bool:
    """Exact, since a keyword can be nothing else."""
    if not any(keyword in wgsl for keyword in _LOOPS):
        return False
    texts = tokenize(wgsl).texts
    return any(keyword in texts for keyword in _LOOPS)
