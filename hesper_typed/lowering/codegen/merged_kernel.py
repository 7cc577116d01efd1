"""Joins the WGSL of several launches into one kernel, as a linker joins object files.

Each member's `main` becomes a function, which the new entry point calls for the member's own range
of workgroups. Declarations that the members agree on are kept once, and the others are renamed.
"""

import functools
import itertools
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.lowering.ir.layout import GRANULE
from hesper_typed.lowering.ir.plan import Binding, Cost, Launch, VirtualBuffer
from hesper_typed.lowering.ir.target import Target
from hesper_typed.wgsl.lexer import TEMPLATE_END, TEMPLATE_START, Tokens, tokenize

Chain: TypeAlias = Sequence[Launch]
"""Launches on equal grids, which each invocation runs one after the other."""

_KEYWORDS: Final = frozenset({"alias", "const", "fn", "struct", "var"})
_BINDING: Final = re.compile(r"^@group\(0\) @binding\(\d+\) (var<.*?>) (\w+): (.*);$", re.MULTILINE)
_ENTRY: Final = re.compile(r"@compute\s+@workgroup_size\((\d+)u?\)\s+")
_BUILTIN: Final = re.compile(r"@builtin\((\w+)\)\s+(\w+\s*:\s*([\w<>]+))")
_WORKGROUP_VARIABLE: Final = re.compile(r"^var<workgroup> (\w+)", re.MULTILINE)


class _Declaration(NamedTuple):
    """A module-scope declaration's text, in pieces. Those at odd positions are global names."""

    pieces: tuple[str, ...]

    def renamed(self, names: Mapping[str, str]) -> str:
        return "".join(names.get(x, x) if at % 2 else x for at, x in enumerate(self.pieces))


class _Interface(NamedTuple):
    """What a kernel asks of whatever launches it."""

    workgroup_size: int
    builtins: dict[str, str]
    """The type of each built-in value that `main` takes."""
    storage: list[tuple[str, str, str]]
    """The `var<...>`, the name and the type of each storage binding."""
    workgroup_variables: frozenset[str]


def workgroup_size(launch: Launch) -> int | None:
    """The size of the launch's workgroups, or None if it cannot be a member of a merged kernel."""
    interface = _interface(launch.wgsl) if launch.is_trusted else None
    return interface.workgroup_size if interface and launch.workgroups[1:] == (1, 1) else None


def can_merge(chains: Sequence[Chain], target: Target) -> bool:
    """Whether one kernel for launches of one workgroup size would be within the limits."""
    members = [launch for chain in chains for launch in chain]
    numbers = _numbered_bindings(members)
    written = [binding.buffer for binding, _ in numbers if binding.is_writable]
    return (
        len(numbers) <= target.max_storage_buffers
        and sum(chain[0].workgroups[0] for chain in chains) <= target.max_workgroups
        # A buffer that is written may have no second binding.
        and sum(binding.buffer in written for binding, _ in numbers) == len(set(written))
        and _share_workgroup_memory(tuple(launch.wgsl for launch in members))
    )


def merge(chains: Sequence[Chain], target: Target) -> Launch:
    """One launch that runs the chains side by side."""
    members = [launch for chain in chains for launch in chain]
    numbers = _numbered_bindings(members)
    wgsl = _source(
        tuple(launch.wgsl for launch in members),
        tuple(tuple(numbers[key] for key in _typed_bindings(launch)) for launch in members),
        tuple(map(len, chains)),
        rotates=target.is_cpu,
    )
    ends = list(itertools.accumulate(chain[0].workgroups[0] for chain in chains))
    parameters = struct.pack(f"<{len(ends)}I", *ends)
    parameters += bytes(-len(parameters) % GRANULE) + b"".join(x.parameters for x in members)
    costs = [launch.cost for launch in members]
    cost = Cost(
        sum(cost.elements for cost in costs),
        sum(cost.flops for cost in costs),
        sum(cost.bytes for cost in costs),
        next((cost.accumulator for cost in costs if cost.accumulator), None),
    )
    name, bindings = "+".join(x.name for x in members), tuple(binding for binding, _ in numbers)
    return Launch(name, wgsl, parameters, bindings, (ends[-1], 1, 1), cost, is_trusted=True)


def _typed_bindings(launch: Launch) -> Iterator[tuple[Binding[VirtualBuffer], str]]:
    types = (type for _, _, type in _required_interface(launch.wgsl).storage)
    return zip(launch.bindings, types, strict=True)


def _numbered_bindings(members: Sequence[Launch]) -> dict[tuple[Binding[VirtualBuffer], str], int]:
    """Members share a binding if they see the same bytes as the same type."""
    distinct = dict.fromkeys(key for launch in members for key in _typed_bindings(launch))
    return {key: number for number, key in enumerate(distinct, 1)}


@functools.lru_cache(maxsize=1024)
def _interface(wgsl: str) -> _Interface | None:
    entry = _ENTRY.search(wgsl)
    builtins = {name: type for name, _, type in _BUILTIN.findall(wgsl)}
    if entry is None or "global_invocation_id" in builtins:
        return None
    _, *storage = _BINDING.findall(wgsl)
    variables = frozenset(_WORKGROUP_VARIABLE.findall(wgsl))
    return _Interface(int(entry[1]), builtins, storage, variables)


def _required_interface(wgsl: str) -> _Interface:
    interface = _interface(wgsl)
    assert interface is not None
    return interface


@functools.lru_cache(maxsize=1024)
def _share_workgroup_memory(sources: tuple[str, ...]) -> bool:
    """Whether the merged kernel would need no more workgroup memory than one of its members."""
    used = {_required_interface(wgsl).workgroup_variables for wgsl in sources} - {frozenset()}
    return not used or (len(used) == 1 and used.pop().isdisjoint(_private_names(sources)))


@functools.lru_cache(maxsize=256)
def _declarations(wgsl: str) -> dict[str, _Declaration]:
    """By name, with `main` as a plain function, and without the bindings."""
    bound = [name for _, name, _ in _BINDING.findall(wgsl)]
    text = _BUILTIN.sub(r"\2", _ENTRY.sub("", _BINDING.sub("", wgsl)))
    tokens = tokenize(text)
    spans = dict(_spans(tokens))
    names = {*spans, *bound}
    found = {}
    for name, span in spans.items():
        is_struct, words = tokens.texts[span.start] == "struct", tokens.texts
        cuts = [tokens.starts[span.start]]
        for at in span:
            is_member = words[at - 1] == "." or (is_struct and words[at + 1] == ":")
            if words[at] in names and not is_member:
                cuts += tokens.starts[at], tokens.ends[at]
        cuts.append(tokens.ends[span[-1]])
        found[name] = _Declaration(tuple(text[a:b] for a, b in itertools.pairwise(cuts)))
    return found


def _spans(tokens: Tokens) -> Iterator[tuple[str, range]]:
    """The name and the tokens of each module-scope declaration."""
    words, start, depth = tokens.texts, 0, 0
    for at, word in enumerate(words):
        depth += (word == "{") - (word == "}")
        if not depth and word in ("}", ";"):
            if words[start] in _KEYWORDS:
                has_space = words[start + 1] == TEMPLATE_START
                name = words[(words.index(TEMPLATE_END, start) if has_space else start) + 1]
                yield name, range(start, at + 1)
            start = at + 1


def _private_names(sources: Sequence[str]) -> set[str]:
    """The names that each member needs a copy of: they differ, or they lead to its own buffers."""
    private = {"main", "Parameters", "p"}
    private.update(name for x in sources for _, name, _ in _required_interface(x).storage)
    declared = {item for wgsl in sources for item in _declarations(wgsl).items()}
    names = sorted(name for name, _ in declared)
    private.update(name for name, other in itertools.pairwise(names) if name == other)
    while users := {
        name
        for name, declaration in declared
        if name not in private and not private.isdisjoint(declaration.pieces[1::2])
    }:
        private |= users
    return private


@functools.lru_cache(maxsize=256)
def _source(
    sources: tuple[str, ...],
    numbers: tuple[tuple[int, ...], ...],
    lengths: tuple[int, ...],
    *,
    rotates: bool,
) -> str:
    """`numbers` has each member's new binding numbers, and `lengths` the length of each chain."""
    private, interfaces = _private_names(sources), list(map(_required_interface, sources))
    fields = [f"end_{chain}: u32" for chain in range(len(lengths))]
    bindings: dict[int, str] = {}
    declarations: list[str] = []
    for member, (wgsl, interface) in enumerate(zip(sources, interfaces, strict=True)):
        names = {name: f"{name}_m{member}" for name in private} | {"p": f"p.m{member}"}
        fields.append(f"@align({GRANULE}) m{member}: {names['Parameters']}")
        for number, (variable, name, type) in zip(numbers[member], interface.storage, strict=True):
            names[name] = f"data_{number}"
            bindings[number] = f"@group(0) @binding({number}) {variable} data_{number}: {type};"
        declarations += (x.renamed(names) for x in _declarations(wgsl).values())
    return "\n".join(
        (
            "struct Parameters {",
            *(f"    {field}," for field in fields),
            "}",
            "@group(0) @binding(0) var<uniform> p: Parameters;",
            *bindings.values(),
            "",
            *dict.fromkeys(declarations),
            "",
            *_entry_point(interfaces, lengths, rotates),
            "",
        )
    )


def _entry_point(
    members: Sequence[_Interface], lengths: Sequence[int], rotates: bool
) -> Iterator[str]:
    """A chain's workgroups are numbered from its start, or with `rotates` modulo their count.

    Either gives each number once. Under Mesa 22, the first makes matvecs 3 to 25 times slower.
    """
    builtins = {name: type for member in members for name, type in member.builtins.items()}
    builtins["workgroup_id"] = "vec3u"
    builtins.pop("num_workgroups", None)
    yield f"@compute @workgroup_size({members[0].workgroup_size})"
    yield "fn main("
    yield from (f"    @builtin({name}) {name}: {type}," for name, type in builtins.items())
    yield ") {"
    numbered = enumerate(members)
    for chain, length in enumerate(lengths):
        number, count = "workgroup_id.x", (end := f"p.end_{chain}")
        if chain:
            count = f"({end} - p.end_{chain - 1})"
            number += f" % {count}" if rotates else f" - p.end_{chain - 1}"
        own = {
            "workgroup_id": f"vec3({number}, 0u, 0u)",
            "num_workgroups": f"vec3({count}, 1u, 1u)",
        }
        if len(lengths) > 1:
            yield f"    {'} else ' if chain else ''}if workgroup_id.x < {end} {{"
        indent = "    " * min(len(lengths), 2)
        for step, (position, member) in enumerate(itertools.islice(numbered, length)):
            if step and member.workgroup_variables:
                yield f"{indent}workgroupBarrier();"
            arguments = ", ".join(own.get(name, name) for name in member.builtins)
            yield f"{indent}main_m{position}({arguments});"
    if len(lengths) > 1:
        yield "    }"
    yield "}"
