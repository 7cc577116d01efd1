"""Finds whether all the invocations of a workgroup agree on a value, or on reaching a line.

A barrier that only some of them reach hangs or corrupts a GPU, and wgpu does not check for one.
"""

from collections.abc import Iterable


class Flow:
    """A value, or the fact of reaching a line. It varies if anything that it depends on does.

    Sources may be added until the kernel is complete, since a loop carries them backwards.
    """

    def __init__(self, sources: Iterable["Flow"] = (), varying: str | None = None) -> None:
        self.sources = list(sources)
        self.varying = varying
        """What this is, if it differs between invocations by its nature."""

    def cause_of_variation(self) -> str | None:
        """Something that varies and that this depends on, if there is one."""
        seen, pending = {self}, [self]
        while pending:
            flow = pending.pop()
            if flow.varying is not None:
                return flow.varying
            pending += [source for source in flow.sources if source not in seen]
            seen.update(flow.sources)
        return None
