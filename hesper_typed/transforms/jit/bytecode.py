"""The variables that a function's bytecode names, and which of them it only counts or logs to.

A use is a `READ` unless the data flow proves that the loaded value goes nowhere but back into the
variable. So an instruction that a new Python brings can cost a retrace, and never a stale value.
"""

import dis
import enum
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Final, NamedTuple


class Use(enum.IntFlag):
    """What code does with a variable."""

    READ = enum.auto()
    """Anything but the following. An assignment counts too, since a replay has to repeat it."""
    COUNT = enum.auto()
    """`n += 1`"""
    COUNT_ITEM = enum.auto()
    """`counts[key] += 1`"""
    APPEND = enum.auto()
    """`log.append`, `log.appendleft` or `log.extend`"""
    UPDATE = enum.auto()
    """`counts.update`"""


class Names(NamedTuple):
    """What one code object names."""

    globals: dict[str, Use]
    cells: dict[str, Use]
    """These include the uses by nested functions, which share the cells."""
    attributes: dict[str, Use]
    offsets: dict[int, Use]
    """The use that the instruction at each offset makes."""
    imports: list[str]
    """A relative one has its leading dots."""
    second_arguments: dict[str, frozenset[str]]
    """For each global that is only ever called, with a literal string second, those strings."""


_SCOPES: Final = {
    **dict.fromkeys(("GLOBAL", "NAME", "FROM_DICT_OR_GLOBALS"), "globals"),
    **dict.fromkeys(("DEREF", "CLASSDEREF", "FROM_DICT_OR_DEREF"), "cells"),
    **dict.fromkeys(("ATTR", "METHOD", "SUPER_ATTR", "FROM"), "attributes"),
}
_METHODS: Final = {
    **dict.fromkeys(("append", "appendleft", "extend"), Use.APPEND),
    "update": Use.UPDATE,
}
_ADDITIONS: Final = ("+", "+=", "-", "-=")
_INCREMENT: Final = ["constant", "add"]
_ITEM_INCREMENT: Final = [
    "COPY 2",
    "COPY 2",
    "item",
    *_INCREMENT,
    "SWAP 3",
    "SWAP 2",
    "STORE_SUBSCR",
]
_FORMAT_FIELD: Final = re.compile(r"\{([\w.]+)")
"""Such as `{config.scale}`, from which `str.format` reads attributes."""
_PLAIN_LOADS: Final = ("constant", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
_JUMPS: Final = frozenset(dis.hasjrel)


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """The variables, attributes and imports of `code`, whether or not a call reaches them."""
    instructions = list(_instructions(code))
    steps = list(map(_step, instructions))
    scopes: dict[str, dict[str, Use]] = {
        scope: defaultdict(lambda: Use(0)) for scope in _SCOPES.values()
    }
    offsets: dict[int, Use] = {}
    imports = []
    for at, instruction in enumerate(instructions):
        action, _, suffix = instruction.opname.partition("_")
        if instruction.opname == "IMPORT_NAME":
            imports.append("." * instructions[at - 2].argval + instruction.argval)
        elif scope := _SCOPES.get(suffix):
            if action == "LOAD" and (store := _store_of_increment(instructions, steps, at)):
                offsets[instruction.offset] = offsets[store.offset] = Use.COUNT
            elif action == "LOAD":
                offsets[instruction.offset] = _use_of_container(instructions, steps, at)
            scopes[scope][instruction.argval] |= offsets.get(instruction.offset, Use.READ)
    for text in (constant for constant in code.co_consts if isinstance(constant, str)):
        for field in _FORMAT_FIELD.findall(text):
            scopes["attributes"].update(dict.fromkeys(field.split(".")[1:], Use.READ))
    for inner in nested_in(code):
        cells = names_in(inner).cells
        for name in cells.keys() & inner.co_freevars:
            scopes["cells"][name] |= cells[name]
    uses = {scope: dict(names) for scope, names in scopes.items()}
    literals = _second_arguments(instructions, steps)
    return Names(uses["globals"], uses["cells"], uses["attributes"], offsets, imports, literals)


def nested_in(code: CodeType) -> list[CodeType]:
    """The code of the functions that `code` defines."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Without the prefixes of long arguments, unless a jump lands on one."""
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG" or instruction.is_jump_target:
            yield instruction


def _step(instruction: dis.Instruction) -> str:
    """The instruction in words that are the same in each version of Python."""
    name = instruction.opname
    if instruction.is_jump_target or instruction.opcode in _JUMPS:
        return "branch"
    if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "constant"
    if name == "BINARY_OP" and instruction.argrepr in _ADDITIONS:
        return "add"
    if name == "BINARY_SUBSCR" or (name, instruction.argrepr) == ("BINARY_OP", "[]"):
        return "item"
    return f"{name} {instruction.arg}" if name in ("COPY", "SWAP") else name


def _store_of_increment(
    instructions: Sequence[dis.Instruction], steps: list[str], at: int
) -> dis.Instruction | None:
    """If the load at `at` only has a constant added and is stored where it was, that store."""
    load = instructions[at]
    if load.opname != "LOAD_ATTR":
        wanted = [*_INCREMENT, load.opname.replace("LOAD", "STORE")]
    elif steps[at - 1 : at + 1] == ["COPY 1", "LOAD_ATTR"]:
        wanted = [*_INCREMENT, "SWAP 2", "STORE_ATTR"]
    else:
        return None
    if steps[at + 1 : at + 1 + len(wanted)] != wanted:
        return None
    store = instructions[at + len(wanted)]
    return store if store.argval == load.argval else None


def _use_of_container(instructions: Sequence[dis.Instruction], steps: list[str], at: int) -> Use:
    """Follows the stack from the load at `at` to the instruction that consumes its value."""
    if steps[at + 1] in ("LOAD_ATTR", "LOAD_METHOD"):
        return _METHODS.get(instructions[at + 1].argval, Use.READ)
    above = 0
    for position in range(at + 1, len(steps)):
        if above == 1 and steps[position : position + len(_ITEM_INCREMENT)] == _ITEM_INCREMENT:
            return Use.COUNT_ITEM
        if steps[position].startswith(("branch", "COPY", "SWAP")):
            break
        above += _effect(instructions[position])
        if above < 1:
            break
    return Use.READ


def _second_arguments(
    instructions: Sequence[dis.Instruction], steps: list[str]
) -> dict[str, frozenset[str]]:
    found: dict[str, set[str | None]] = defaultdict(set)
    for at, instruction in enumerate(instructions):
        if _SCOPES.get(instruction.opname.partition("_")[2]) == "globals":
            found[instruction.argval].add(_second_argument(instructions, steps, at))
    return {name: frozenset(filter(None, each)) for name, each in found.items() if all(each)}


def _second_argument(
    instructions: Sequence[dis.Instruction], steps: list[str], at: int
) -> str | None:
    """If what is loaded at `at` is called on plain loads, and the second is a string, that."""
    if _effect(instructions[at]) != 2:  # A callee takes two places on the stack.
        return None
    arguments: list[object] = []
    for instruction, step in zip(instructions[at + 1 :], steps[at + 1 :], strict=True):
        if step in ("PRECALL", "CALL") and instruction.arg == len(arguments) >= 2:
            return arguments[1] if isinstance(arguments[1], str) else None
        if step == "LOAD_ATTR" and arguments and _effect(instruction) == 0:
            arguments[-1] = None
        elif step.startswith(_PLAIN_LOADS) and _effect(instruction) == 1:
            arguments.append(instruction.argval if step == "constant" else None)
        else:
            break
    return None


def _effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)
