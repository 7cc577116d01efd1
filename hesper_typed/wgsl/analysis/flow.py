"""What a value, or the fact of reaching a line, depends on."""

from collections.abc import Iterable, Iterator


class Flow:
    """It varies between the invocations of a workgroup if any of its sources does.

    Sources may be added later, since a loop carries them backwards.
    """

    def __init__(self, *sources: "Flow", varying: str | None = None) -> None:
        self.sources = list(sources)
        self.varying = varying
        """What this is, if it differs between invocations by its nature."""

    def ancestors(self) -> Iterator["Flow"]:
        """Itself and all that it depends on, the nearest first."""
        seen, found = {self}, [self]
        for flow in found:
            yield flow
            for source in flow.sources:
                if source not in seen:
                    seen.add(source)
                    found.append(source)

    def cause_of_variation(self) -> str | None:
        return next((flow.varying for flow in self.ancestors() if flow.varying), None)


def joined(flows: Iterable[Flow]) -> Flow:
    """What depends on them all."""
    distinct = list(dict.fromkeys(flows))
    return distinct[0] if len(distinct) == 1 else Flow(*distinct)
