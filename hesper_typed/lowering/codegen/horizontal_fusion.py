"""Horizontal fusion: launches that do not wait for each other share one dispatch.

Products that share an operand merge, such as the projections to queries, keys and values. So does
a product with its twin whose epilogue reads its result, as in a gated feed-forward layer: each
invocation computes the same elements of both. Small generated kernels merge with their neighbours.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.merged_kernel import can_merge, merge, workgroup_size
from hesper_typed.lowering.ir.plan import Launch, VirtualBuffer
from hesper_typed.lowering.ir.registry import product_depth
from hesper_typed.lowering.ir.stages import Group, Kind, each_of
from hesper_typed.lowering.ir.target import Target

_MOST_MEMBERS: Final = 4
"""A merged kernel takes as long to compile as all of its members."""
_MOST_OPEN: Final = 4
"""How many earlier dispatches of its kind a launch tries to join, which keeps the pass linear."""
_FEWEST_REPEATS: Final = 3
"""Small kernels are compiled once more as a merged one only if so many dispatches will use it."""
_SMALL_ELEMENTS: Final = 1 << 15
_THIN_LINES: Final = 8
_MOST_GPU_OUTPUTS: Final = 1 << 20
"""A larger product fills a GPU by itself."""
_MOST_TWIN_DEPTH: Final = 8192
"""Twins run in one invocation, all of whose loops count towards Mesa 22's limit."""


class Candidate(NamedTuple):
    """What a launch may merge with."""

    operands: frozenset[VirtualBuffer] = frozenset()
    """A product's, of which it must share one. A small kernel has none."""
    tiling: Hashable = None
    """Equal for twins: products that give the same elements to the same invocations."""
    forwarded: frozenset[VirtualBuffer] = frozenset()
    """The results of a twin that it reads, and only where the same invocation stored them."""


class Candidates:
    """Classifies fusion groups, which must be given in the order in which they run."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._tilings: dict[Node, Hashable] = {}

    def of(self, group: Group, buffers: Mapping[Node, VirtualBuffer]) -> Candidate | None:
        if not group.is_tuned:
            return Candidate() if group.size < _SMALL_ELEMENTS else None
        node, operands = group.stages[0].node, group.stages[0].operands
        if (depth := product_depth(node)) is None or not self._is_small_product(node):
            return None
        shared = frozenset(buffers[source] for source, _ in operands)
        if depth > _MOST_TWIN_DEPTH:
            return Candidate(shared)
        layouts = ((x.dtype, x.shape, x.strides, x.offset % 16) for _, x in operands)
        tiling, in_order = (node.op, node.shape, *layouts), each_of(group.size)
        twins = {read for read in group.needs() if self._tilings.get(read) == tiling}
        twins -= {read for stage in group.stages for read, at in stage.reads if at != in_order}
        twins -= {stage.base for stage in group.stages}
        forwarded = frozenset(buffers[twin] for twin in twins) - shared
        for stage in group.stages:
            if stage.kind is not Kind.MOVE and not stage.is_rematerialized:
                self._tilings[stage.node] = tiling
        return Candidate(shared, tiling, forwarded)

    def _is_small_product(self, node: Node) -> bool:
        """On lavapipe, a larger product's dispatch costs nothing beside it and its compile much."""
        if node.size <= _THIN_LINES * max(node.shape[-2:]):
            return True
        return not self._target.is_cpu and node.size <= _MOST_GPU_OUTPUTS


class _Position(NamedTuple):
    """A place in the schedule. Each dispatch but a small kernel's begins a new `phase`."""

    phase: int
    serial: int


_START: Final = _Position(0, -1)


@dataclass(eq=False, slots=True)
class _Bundle:
    """The launches of one dispatch, as chains that run side by side."""

    position: _Position
    chains: list[list[Launch]]
    candidates: list[Candidate]
    """That of each chain's first launch."""


def fuse_horizontally(
    launches: Iterable[tuple[Launch, Candidate | None] | None], target: Target
) -> Iterator[Launch]:
    """The same work in fewer launches. One that merges moves up to the first of its dispatch.

    A `None` among them is a fence, above which no launch moves.
    """
    mode = target.variant("horizontal", "usual", ("never", "usual", "always"))
    scheduler = _Scheduler(target)
    for entry in launches:
        if entry is None:
            scheduler.fence()
        else:
            scheduler.add(entry[0], None if mode == "never" else entry[1])
    repeats = Counter(_form(bundle.chains) for bundle in scheduler.bundles)
    fewest = 1 if mode == "always" else _FEWEST_REPEATS
    for bundle in sorted(scheduler.bundles, key=lambda bundle: bundle.position):
        chains, count = bundle.chains, len(bundle.chains)
        if not bundle.candidates[0].operands:
            while count > 1 and repeats[_form(chains[:count])] < fewest:
                count -= 1
        yield merge(chains[:count], target) if count > 1 or len(chains[0]) > 1 else chains[0][0]
        yield from (launch for (launch,) in chains[count:])


def _form(chains: Iterable[list[Launch]]) -> Hashable:
    return tuple(launch.wgsl for chain in chains for launch in chain)


class _Scheduler:
    """Greedy list scheduling, under the dependences and anti-dependences through buffers."""

    def __init__(self, target: Target) -> None:
        self.bundles: list[_Bundle] = []
        self._target = target
        self._open: defaultdict[Hashable, deque[_Bundle]] = defaultdict(
            lambda: deque(maxlen=_MOST_OPEN)
        )
        self._last_write: dict[VirtualBuffer, _Position] = {}
        self._last_use: dict[VirtualBuffer, _Position] = {}
        self._phase = self._earliest_phase = 0

    def add(self, launch: Launch, candidate: Candidate | None) -> None:
        position = self._place(launch, candidate)
        for binding in launch.bindings:
            self._last_use[binding.buffer] = max(
                self._last_use.get(binding.buffer, _START), position
            )
            if binding.is_writable:
                self._last_write[binding.buffer] = position

    def fence(self) -> None:
        self._open.clear()
        self._earliest_phase = self._phase = self._phase + 1

    def _place(self, launch: Launch, candidate: Candidate | None) -> _Position:
        if candidate is None or (size := workgroup_size(launch)) is None:
            self._earliest_phase = self._phase = self._phase + 1
            return self._begin(launch, Candidate(), self._phase).position
        after = max(
            (self._last_use if x.is_writable else self._last_write).get(x.buffer, _START)
            for x in launch.bindings
        )
        others = self._open[size, bool(candidate.operands)]
        for bundle in reversed(others):
            if bundle.position >= after and self._join(bundle, launch, candidate, after):
                return bundle.position
        if candidate.operands:
            phase = self._phase = self._phase + 1
        else:
            # Above the latest products, which a sibling that needs this kernel can then still join.
            phase = max(after.phase, self._earliest_phase, self._phase - _MOST_OPEN)
        others.append(self._begin(launch, candidate, phase))
        return others[-1].position

    def _begin(self, launch: Launch, candidate: Candidate, phase: int) -> _Bundle:
        self.bundles.append(_Bundle(_Position(phase, len(self.bundles)), [[launch]], [candidate]))
        return self.bundles[-1]

    def _join(
        self, bundle: _Bundle, launch: Launch, candidate: Candidate, after: _Position
    ) -> bool:
        """Adds the launch to `bundle` if it can. `after` is the last bundle that it depends on."""
        if sum(map(len, bundle.chains)) == _MOST_MEMBERS:
            return False
        if candidate.operands and all(
            candidate.operands.isdisjoint(other.operands) for other in bundle.candidates
        ):
            return False
        chains = list(bundle.chains)
        if bundle.position > after:
            chains.append([launch])
        elif (twin := _twin(bundle, launch, candidate)) is not None:
            chains[twin] = [*chains[twin], launch]
        else:
            return False
        if not can_merge(chains, self._target):
            return False
        bundle.candidates += [candidate] * (len(chains) - len(bundle.chains))
        bundle.chains = chains
        return True


def _twin(bundle: _Bundle, launch: Launch, candidate: Candidate) -> int | None:
    """The chain that the launch can follow, if all that it needs of the bundle is forwarded."""
    if not candidate.forwarded:
        return None
    conflicts = [
        (position, own.buffer)
        for position, chain in enumerate(bundle.chains)
        for member in chain
        for other in member.bindings
        for own in launch.bindings
        if own.buffer is other.buffer and (own.is_writable or other.is_writable)
    ]
    twin = conflicts[0][0]
    if any(position != twin or buffer not in candidate.forwarded for position, buffer in conflicts):
        return None
    is_twin = bundle.candidates[twin].tiling == candidate.tiling
    grids = [member.workgroups for member in bundle.chains[twin]]
    return twin if is_twin and grids == [launch.workgroups] else None
