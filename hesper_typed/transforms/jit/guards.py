"""Guards: whether a call sees what a traced call saw, and which of its objects stand for which.

A guard is a short list of steps over one flat list of values, which starts as the arguments and
the roots. Each step fetches or checks all of one kind of thing at one depth, in loops that run in
C. So a call costs a few steps for each level of nesting, and no Python for each object. A guard
holds no argument, and does not mind a tensor or a module being replaced by one like it.
"""

import gc
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from operator import is_, itemgetter
from typing import Any, Final, TypeAlias

from hesper_typed.contracts.observations import INIT_SIZES
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import own_node
from hesper_typed.transforms.jit.footprint import Footprint
from hesper_typed.transforms.jit.kinds import MISSING, Role, digest, is_constant, is_same, kind_of
from hesper_typed.transforms.jit.variables import ITEM, Access, Variable

Step: TypeAlias = Callable[[list[Any]], bool]
"""Checks some values, or appends more. False if they are not as they were."""

_Filter: TypeAlias = Callable[[str, object], bool]

_flatten: Final = chain.from_iterable


@dataclass
class _Mutable:
    """The parts of a guard that could fail even on the very objects that once passed it."""

    dicts: list[int] = field(default_factory=list)
    typed: list[int] = field(default_factory=list)
    parts: list[tuple[Callable[[Any], Collection[object]], int]] = field(default_factory=list)
    variables: list[tuple[Access, int, object]] = field(default_factory=list)
    checks: list[Step] = field(default_factory=list)


class Guard:
    """The conditions under which a recording stands for a call."""

    __slots__ = ("_mutable", "_roots", "_steps")

    def __init__(self, roots: Sequence[object], steps: Sequence[Step], mutable: _Mutable) -> None:
        self._roots, self._steps, self._mutable = roots, steps, mutable

    def match(self, arguments: Sequence[object]) -> list[Any] | None:
        """This call's objects, in the traced call's positions, or None if anything differs."""
        values = [*arguments, *self._roots]
        for step in self._steps:
            if not step(values):
                return None
        return values

    def watch(self, values: list[Any]) -> Callable[[], bool]:
        """A quick test that `match` would give these very objects again. It keeps them alive.

        It may fail where `match` would not. It does not see writes to tensors.
        """
        mutable = self._mutable
        dicts = [values[at] for at in mutable.dicts]
        typed = (values[at] for at in mutable.typed)
        instances = {id(x): x for x in typed if not isinstance(x, Tensor | tuple | list | dict)}
        parts = [(read, values[at]) for read, at in mutable.parts]
        variables = [
            (access.get, values[at], key)
            for access, at, key in mutable.variables
            if key != "__dict__" or id(values[at]) not in instances
        ]
        holders = (*dicts, *instances.values())

        def contents() -> tuple[list[object], list[object]]:
            """What is to be equal, and what is to be identical."""
            items = [read(holder) for read, holder in parts]
            # One call lists each dict's values, and each instance's class and attributes.
            objects = gc.get_referents(*holders)
            objects += _flatten(items)
            objects += [get(holder, key, MISSING) for get, holder, key in variables]
            return [len(objects), *map(len, items), *map(len, dicts), *_flatten(dicts)], objects

        layout, objects = contents()

        def is_unchanged() -> bool:
            now, found = contents()
            is_same = now == layout and all(map(is_, found, objects))
            return is_same and all(check(values) for check in mutable.checks)

        return is_unchanged


class GuardBuilder:
    """Walks a footprint breadth first, once the traced call's changes have been undone."""

    def __init__(
        self, footprint: Footprint, arguments: Sequence[object], ignored: Collection[Variable]
    ) -> None:
        self._footprint, self._ignored = footprint, ignored
        self._roots = [root for root in footprint.roots.values() if self._can_change(root)]
        self.values: list[Any] = [*arguments, *self._roots]
        self.positions: dict[int, int] = {}
        """By `id`, where each object that is not a constant first appears among the values."""
        self._steps: list[Step] = []
        self._mutable = _Mutable()
        self._distinct: list[int] = []
        self._repeats: list[int] = []
        self._constants: list[object] = []
        self._init_sizes: set[int] = set()
        done = 0
        while done < len(self.values):
            level, done = range(done, len(self.values)), len(self.values)
            self._fetch(self._check(level))
        self._check_aliasing()

    def require_names(self, views: Sequence[Mapping[str, object]], is_relevant: _Filter) -> None:
        """These namespaces are to gain and lose no relevant name."""
        self._require(_have_names(views, is_relevant))

    def require_nodes(self, tensors: Sequence[Any]) -> None:
        """These tensors, whose values the recording has as constants, are not to be written."""
        nodes = list(map(own_node, tensors))
        if nodes:
            self._require(lambda _: list(map(own_node, tensors)) == nodes)

    def require_addresses(self, made: Iterable[object]) -> None:
        """An object whose `id` or hash is in a constant, old or `made`, is to keep its address."""
        constants = filter(is_constant, chain(self._constants, made))
        if numbers := frozenset(map(int, re.findall(r"\d{7,20}", repr(list(constants))))):
            self._steps.append(_have_addresses(self.values, self._distinct, numbers))

    def build(self) -> Guard:
        return Guard(self._roots, self._steps, self._mutable)

    def _require(self, check: Step) -> None:
        """Adds a check of more than which objects refer to which."""
        self._steps.append(check)
        self._mutable.checks.append(check)

    def _can_change(self, root: object) -> bool:
        role, read, _, _ = kind_of(type(root))
        is_fixed = is_constant(root) or (role is Role.OPAQUE and read is None)
        return not is_fixed or id(root) in self._footprint.variables

    def _check(self, level: range) -> list[int]:
        """Adds the checks of one level's values, and returns the positions to look inside."""
        values, positions = self.values, self.positions
        constants, typed, holders = [], [], []
        by_role: dict[Role, list[int]] = defaultdict(list)
        for position in level:
            value = values[position]
            if position in self._init_sizes or is_constant(value):
                constants.append(position)
                continue
            role = kind_of(type(value)).role
            if role is Role.OPAQUE:
                constants.append(position)
                if id(value) not in positions and self._can_change(value):
                    positions[id(value)] = position
                    holders.append(position)
            elif role is not Role.TUPLE and id(value) in positions:
                self._repeats.append(position)
            else:
                typed.append(position)
                by_role[role].append(position)
                if role is not Role.TUPLE:
                    positions[id(value)] = position
                    self._distinct.append(position)
        self._constants += (values[position] for position in constants)
        if not level.start:  # The roots are the same objects on every call.
            count = len(level) - len(self._roots)
            constants = [each for each in constants if each < count]
            typed = [each for each in typed if each < count or type(values[each]) is not dict]
        checks = [
            (_are_same, constants),
            (_have_types, typed),
            (_have_layouts, by_role[Role.TENSOR]),
        ]
        self._steps += (check(values, where) for check, where in checks if where)
        if buffers := by_role[Role.BUFFER]:
            self._require(_have_bytes(values, buffers))
        self._mutable.typed += typed
        holders += (each for each in buffers if id(values[each]) in self._footprint.variables)
        return holders + by_role[Role.TUPLE] + by_role[Role.OBJECT]

    def _check_aliasing(self) -> None:
        """Objects that were one are to be one, and those that were not are not to be."""
        values, positions = self.values, self.positions
        tensors = [each for each in self._distinct if isinstance(values[each], Tensor)]
        others = sorted({*self._distinct}.difference(tensors))
        if len(tensors) > 1:
            self._steps.append(_are_distinct(tensors, iter))
        if len(others) > 1:
            self._steps.append(_are_distinct(others, partial(map, id)))
        if self._repeats:
            firsts = [positions[id(values[each])] for each in self._repeats]
            self._steps.append(_are_identical(self._repeats, firsts))

    def _fetch(self, holders: list[int]) -> None:
        """Adds the steps that append the next level, and runs them."""
        values, footprint = self.values, self._footprint
        named: list[int] = []
        by_reader: dict[Callable[[Any], Collection[object]], list[int]] = defaultdict(list)
        by_access: dict[Access, list[tuple[int, object]]] = defaultdict(list)
        for position in holders:
            holder = values[position]
            read = kind_of(type(holder)).read
            variables = footprint.variables.get(id(holder), {}).values()
            is_namespace = holder is sys.modules or any(x.access is ITEM for x in variables)
            is_whole = read is not None and (id(holder) in footprint.contents or not is_namespace)
            if is_whole and type(holder) is dict and {*map(type, holder)} <= {str}:
                named.append(position)
            elif is_whole and read is not None:
                by_reader[read].append(position)
            for variable in variables:
                is_covered = variable.key == "__class__" or (is_whole and variable.access is ITEM)
                if not is_covered and variable not in self._ignored:
                    by_access[variable.access].append((position, variable.key))
        self._mutable.dicts += named
        self._mutable.parts += ((read, at) for read, where in by_reader.items() for at in where)
        for access, places in by_access.items():
            self._mutable.variables += ((access, *place) for place in places)
        keys = list(_flatten(values[position] for position in named))
        self._constants += keys
        self._init_sizes = {len(values) + i for i, key in enumerate(keys) if key == INIT_SIZES}
        steps = [_fetch_named(values, named)] if named else []
        steps += (_fetch_parts(values, where, read) for read, where in by_reader.items())
        steps += (_fetch_variables(access, places) for access, places in by_access.items())
        for step in steps:
            step(values)
        self._steps += steps


def _picker(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    first = positions[0]
    if list(positions) == list(range(first, first + len(positions))):
        return itemgetter(slice(first, first + len(positions)))
    return itemgetter(*positions)


def _fetch_named(traced: list[Any], positions: list[int]) -> Step:
    """The values of dicts whose keys are all strings, as those of modules are."""
    pick = _picker(positions)
    lengths, keys = list(map(len, pick(traced))), list(_flatten(pick(traced)))

    def step(values: list[Any]) -> bool:
        dicts = pick(values)
        if list(map(len, dicts)) != lengths or list(_flatten(dicts)) != keys:
            return False
        values += _flatten(map(dict.values, dicts))
        return True

    return step


def _fetch_parts(
    traced: list[Any], positions: list[int], read: Callable[[Any], Collection[object]]
) -> Step:
    pick = _picker(positions)
    lengths = list(map(len, map(read, pick(traced))))

    def step(values: list[Any]) -> bool:
        parts = list(map(read, pick(values)))
        values += _flatten(parts)
        return list(map(len, parts)) == lengths

    return step


def _fetch_variables(access: Access, places: list[tuple[int, object]]) -> Step:
    pick, keys = _picker([position for position, _ in places]), [key for _, key in places]
    get, defaults = access.get, repeat(MISSING)

    def step(values: list[Any]) -> bool:
        values += map(get, pick(values), keys, defaults)
        return True

    return step


def _are_same(traced: list[Any], positions: list[int]) -> Step:
    pick = _picker(positions)
    expected = pick(traced)

    def step(values: list[Any]) -> bool:
        found = pick(values)
        return all(map(is_, found, expected)) or all(map(is_same, found, expected))

    return step


def _have_types(traced: list[Any], positions: list[int]) -> Step:
    pick = _picker(positions)
    expected = list(map(type, pick(traced)))
    return lambda values: list(map(type, pick(values))) == expected


def _have_layouts(traced: list[Any], positions: list[int]) -> Step:
    pick = _picker(positions)
    expected = _layouts(pick(traced))
    return lambda values: _layouts(pick(values)) == expected


def _layouts(tensors: Sequence[Tensor]) -> tuple[list[Any], ...]:
    """Comprehensions read slots faster than `attrgetter` does."""
    nodes = list(map(own_node, tensors))
    packings: list[object] = [node for node in nodes if type(node.op) is Dequantize]
    if packings:
        packings = [node.op if type(node.op) is Dequantize else None for node in nodes]
    return [node.shape for node in nodes], [node.dtype for node in nodes], packings


def _have_bytes(traced: list[Any], positions: list[int]) -> Step:
    pick = _picker(positions)
    expected = list(map(digest, pick(traced)))
    return lambda values: list(map(digest, pick(values))) == expected


def _are_distinct(positions: list[int], keys: Callable[[Sequence[Any]], Iterable[object]]) -> Step:
    pick, count = _picker(positions), len(positions)
    return lambda values: len(set(keys(pick(values)))) == count


def _are_identical(positions: list[int], others: list[int]) -> Step:
    pick, pick_others = _picker(positions), _picker(others)
    return lambda values: all(map(is_, pick(values), pick_others(values)))


def _have_addresses(traced: list[Any], positions: list[int], numbers: frozenset[int]) -> Step:
    def known(values: list[Any]) -> dict[int, int]:
        return {
            position: id(value)
            for position in positions
            if id(value := values[position]) in numbers or object.__hash__(value) in numbers
        }

    expected = known(traced)
    return lambda values: known(values) == expected


def _have_names(views: Sequence[Mapping[str, object]], is_relevant: _Filter) -> Step:
    def relevant() -> list[set[str]]:
        return [{name for name, x in list(view.items()) if is_relevant(name, x)} for view in views]

    def listing() -> list[object]:
        return [*map(len, views), *_flatten(views)]

    expected, last = relevant(), listing()

    def step(values: list[Any]) -> bool:
        nonlocal last
        if (now := listing()) != last:
            if relevant() != expected:
                return False
            last = now
        return True

    return step
