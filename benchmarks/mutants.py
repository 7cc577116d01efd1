"""Mutation operators: one-line edits that imitate shape and dtype mistakes.

The order in which edits are generated decides the sample, so changing it changes the figures.
"""

import ast
import random
import re
from ast import unparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

# Calls whose positional arguments are axes.
TAKES_AXES = {"swapaxes", "flatten", "squeeze", "sum", "mean", "argmax"}
# Calls in which a swap of arguments changes nothing, or is not a mistake about shapes.
NOT_SWAPPED = {"range", "zip", "isinstance", "print", "min", "max", "getattr", "swapaxes"}
TRANSPOSES = {"swapaxes", "transpose"}
TAKES_PATTERN = {"rearrange", "repeat", "reduce", "einsum"}
CONSTRUCTOR = re.compile(r"Linear|Embedding|Conv.*|.*Norm|zeros|ones|full|normal")
TAKES_SIZES = re.compile(r"[A-Z]\w+|reshape|broadcast_to|zeros|ones|full|normal|arange")
NOT_A_SIZE = re.compile(r"bias|dtype|eps|drop|shape|^(ht|nn|math|x|cfg|config|args)\b")
NOT_DOUBLED = re.compile(r"bias|shape|inf|[*]\w")


class Edit(NamedTuple):
    """New source text for one expression."""

    kind: str
    node: ast.expr
    replacement: str


class Mutant(NamedTuple):
    """One file of a program, with an edit applied."""

    kind: str
    file: str
    line: int
    source: str

    @property
    def edited_line(self) -> str:
        return self.source.splitlines()[self.line - 1].strip()


def choose_mutants(files: Mapping[str, str], cap: int, rng: random.Random) -> list[Mutant]:
    """A sample of at most `cap` distinct mutants, which takes the kinds of edit in turn."""
    by_kind: dict[str, dict[str, Mutant]] = defaultdict(dict)
    for file, source in files.items():
        for mutant in all_mutants(file, source):
            by_kind[mutant.kind][mutant.source] = mutant
    pools = [rng.sample(list(pool.values()), len(pool)) for _, pool in sorted(by_kind.items())]
    return [pool[turn] for turn in range(cap) for pool in pools if turn < len(pool)][:cap]


def all_mutants(file: str, source: str) -> Iterator[Mutant]:
    """Every edit of a one-line expression, in every function but `main`."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef) and function.name != "main":
            for edit in function_edits(function):
                if edit.node.lineno == edit.node.end_lineno:
                    yield Mutant(edit.kind, file, edit.node.lineno, apply_edit(source, edit))


def apply_edit(source: str, edit: Edit) -> str:
    lines, node = source.splitlines(keepends=True), edit.node
    old = lines[node.lineno - 1].encode()  # Columns count UTF-8 bytes.
    new = old[: node.col_offset] + edit.replacement.encode() + old[node.end_col_offset :]
    lines[node.lineno - 1] = new.decode()
    return "".join(lines)


def function_edits(function: ast.FunctionDef) -> Iterator[Edit]:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    yield from size_name_edits([node for node in nodes if isinstance(node, ast.Call)])
    for node in nodes:
        yield from operator_edits(node)
        if isinstance(node, ast.Call):
            for edits in (swap_edits, drop_edits, axis_edits, constructor_edits, pattern_edits):
                yield from edits(node)


def size_name_edits(calls: list[ast.Call]) -> Iterator[Edit]:
    """Replaces a size by another that the function has used by that line."""
    arguments = [arg for call in calls if TAKES_SIZES.fullmatch(callee(call)) for arg in call.args]
    sizes = [size for argument in arguments for size in size_names(argument)]
    for size in sizes:
        earlier = {unparse(other) for other in sizes if other.lineno <= size.lineno}
        for name in sorted(earlier - {unparse(size)}):
            yield Edit("size-name", size, name)


def size_names(node: ast.AST) -> list[ast.expr]:
    """The names that a call's argument appears to use as sizes."""
    if isinstance(node, ast.Name | ast.Attribute):
        return [] if NOT_A_SIZE.search(unparse(node).split(".")[-1]) else [node]
    if isinstance(node, ast.Tuple | ast.BinOp):
        return [size for child in ast.iter_child_nodes(node) for size in size_names(child)]
    return []


def operator_edits(node: ast.AST) -> Iterator[Edit]:
    """Swaps the operands of `@`, drops `.T` or `.mT`, or moves a slice's bound by one."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        yield Edit("swap-args", node, f"(({unparse(node.right)}) @ ({unparse(node.left)}))")
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield Edit("drop-transpose", node, unparse(node.value))
    if isinstance(node, ast.Slice):
        for bound in filter(None, (node.lower, node.upper)):
            yield Edit("slice", bound, f"{unparse(bound)} + 1")
            yield Edit("slice", bound, f"{unparse(bound)} - 1")


def swap_edits(call: ast.Call) -> Iterator[Edit]:
    """Swaps two neighbouring arguments, unless one is a string or is starred."""
    if callee(call) in NOT_SWAPPED:
        return
    for i, (left, right) in enumerate(pairwise(call.args)):
        texts = {unparse(left), unparse(right)}
        if len(texts) == 2 and not any(text.startswith(("'", "*")) for text in texts):
            swapped = [*call.args[:i], right, left, *call.args[i + 2 :]]
            yield Edit("swap-args", call, unparse(ast.Call(call.func, swapped, call.keywords)))


def drop_edits(call: ast.Call) -> Iterator[Edit]:
    """Forgets `keepdims`, a transpose or a cast."""
    for keyword in call.keywords:
        if keyword.arg == "keepdims":
            yield Edit("drop-keepdims", keyword.value, "False")
    if isinstance(call.func, ast.Attribute):
        if call.func.attr in TRANSPOSES:
            yield Edit("drop-transpose", call, f"({unparse(call.func.value)})")
        if call.func.attr == "astype":
            yield Edit("drop-astype", call, f"({unparse(call.func.value)})")


def axis_edits(call: ast.Call) -> Iterator[Edit]:
    """Replaces a literal axis by its neighbour."""
    axes = [keyword.value for keyword in call.keywords if keyword.arg == "axis"]
    if callee(call) in TAKES_AXES:
        axes += call.args
    for axis in axes:
        if re.fullmatch(r"-?\d", unparse(axis)):
            value = int(unparse(axis))
            yield Edit("axis", axis, str(value - 1 if value else 1))


def constructor_edits(call: ast.Call) -> Iterator[Edit]:
    """Doubles a size of a layer or of a new tensor."""
    if CONSTRUCTOR.fullmatch(callee(call)) and call.args:
        first = call.args[0]
        for size in first.elts if isinstance(first, ast.Tuple) else call.args[:2]:
            if not NOT_DOUBLED.search(unparse(size)):
                yield Edit("ctor-size", size, f"2 * ({unparse(size)})")


def pattern_edits(call: ast.Call) -> Iterator[Edit]:
    """Swaps two neighbouring axes of an einops or einsum pattern."""
    if callee(call) not in TAKES_PATTERN:
        return
    for node in call.args:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "->" in node.value:
            pattern = node.value
            axis, gap = (r"\b[a-z]\w*", " ") if " " in pattern else ("[a-z]", "")
            # A lookahead, since neighbouring pairs overlap.
            for pair in re.finditer(f"(?=({axis}){gap}({axis}))", pattern):
                swapped = pattern[: pair.start()] + pair[2] + gap + pair[1] + pattern[pair.end(2) :]
                yield Edit("pattern", node, repr(swapped))


def callee(call: ast.Call) -> str:
    """The last part of the called name, such as `Linear` for `nn.Linear(3, 5)`."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""
