"""Summarises functions, by interpreting them with sizes named by their paths."""

from dataclasses import replace
from typing import Final

from mypy import nodes

from hesper_typed.shapes.facts import Comparison
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE

from ..domain import names
from ..domain.checks import Check, Step, Term
from ..domain.declared import Declared, InstanceOf, Plain, is_shaped, parts_of
from ..domain.joining import limited, values_of
from ..domain.rewriting import erased, holds_sizes, map_children, tensors_in
from ..domain.summaries import UNKNOWN_FUNCTION, Access, FunctionSummary, Requirement
from ..domain.values import Reference, Run, Series, Table, Value
from ..syntax import analysed
from ..syntax.configs import is_config
from ..syntax.decorators import keeps_signature
from ..syntax.statements import functions_in, may_return
from . import functions
from .effects import effects_of
from .frame import File
from .machine import Interpreter
from .parameters import arguments_by_path, instance_by_path
from .state import merge

MAX_DEPTH: Final = 8
_CHECK_OF_ANY_ARGUMENT: Final = Check(
    Term(Step.UNREAD, tuple(Term(Step.PARAMETER, (name,)) for name in ("args", "kwargs"))), False
)


def signature_summary(file: File, statement: nodes.Statement) -> FunctionSummary:
    """What a function's definition says without its body."""
    overloads = functions_in(statement)
    access = analysed.access_of(overloads[0])
    if not keeps_signature(statement):
        return replace(UNKNOWN_FUNCTION, access=access)
    if access is Access.PROPERTY:
        overloads = overloads[:1]
    elif isinstance(statement, nodes.OverloadedFuncDef) and statement.impl:
        overloads = overloads[:-1]
    frame = Interpreter.at_top_level(file)
    defaults = {
        argument.variable.name: lasting(frame.evaluate(argument.initializer))
        for argument in functions_in(statement)[-1].arguments
        if argument.initializer is not None
        and not isinstance(argument.initializer, nodes.EllipsisExpr)
    }
    return FunctionSummary(tuple(map(file.annotations.signature, overloads)), defaults, access)


def with_effects(
    file: File, statement: nodes.Statement, summary: FunctionSummary
) -> FunctionSummary:
    """Adds what a call checks and changes. The library says that in its rules and annotations."""
    function = functions_in(statement)[0 if summary.access is Access.PROPERTY else -1]
    if function.fullname.startswith(names.LIBRARY) or function not in file.index.scopes:
        return summary
    signature, body = file.annotations.signature(function), function.body.body
    ends_by_raising = body and isinstance(body[-1], nodes.RaiseStmt) and not may_return(body)
    # A method that only raises is there to be overridden.
    if ends_by_raising and summary.overloads[0].result is Plain.NONE and not function.info:
        return replace(summary, overloads=(replace(signature, result=Plain.NEVER),))
    effects = effects_of(file, function)
    if effects.checks and not keeps_signature(statement):
        effects = replace(effects, checks=(_CHECK_OF_ANY_ARGUMENT,))
    return replace(summary, effects=effects)


def with_result(
    file: File, statement: nodes.Statement, summary: FunctionSummary
) -> FunctionSummary:
    """Adds what a factory returns. For a tensor, the annotation is all that a caller may know."""
    function = functions_in(statement)[0]
    if (
        len(summary.overloads) > 1
        or function.is_generator
        or not _is_built(summary.overloads[0].result)
    ):
        return summary
    frame = Interpreter.inside(file, function)
    receiver: Value = OPAQUE
    if summary.access is Access.CLASS_METHOD:
        receiver = Reference(function.info.fullname)
    elif frame.receiver:
        receiver = instance_by_path(frame, function.info.fullname, "self.")
    arguments = arguments_by_path(frame, frame.signature)
    functions.enter(frame, arguments, receiver)
    frame.run(function.body.body)
    result = returned(frame)
    if frame.diagnostics or any(tensors_in(result)) or (result == receiver and frame.receiver):
        return summary
    requirements = requirements_of(frame, frame.title)
    return replace(summary, result=limited(result, MAX_DEPTH), requirements=requirements)


def helper_summary(file: File, statement: nodes.Statement) -> FunctionSummary | None:
    """For a file without tensors. None, if it would tell no more than mypy's type does."""
    plain = signature_summary(file, statement)
    summary = with_effects(file, statement, plain)
    result = plain.overloads[0].result
    if plain.access is Access.FUNCTION and is_sized(file, result):
        summary = with_result(file, statement, summary)
    is_telling = summary.effects != plain.effects or summary.overloads != plain.overloads
    return summary if is_telling or holds_sizes(summary.result) else None


def is_sized(file: File, declared: Declared) -> bool:
    if isinstance(declared, InstanceOf):
        info = file.symbols.info(declared.class_name)
        return info is not None and is_config(info)
    return declared in (Plain.INT, Plain.SELF) or any(
        is_sized(file, part) for part in parts_of(declared)
    )


def returned(frame: Interpreter) -> Value:
    """The values pass through a variable, to be joined as those of an `if` are."""
    ends = [replace(state, variables={("<result>",): value}) for value, state in frame.returns]
    return merge(ends).variables["<result>",] if ends else OPAQUE


def requirements_of(frame: Interpreter, owner: str) -> tuple[Requirement, ...]:
    """What holds however the function returns, and what the objects that it builds assert."""
    passed = frame.final_state().assumed
    own = [
        Requirement(
            owner, fact, {name: Size.named(name) for name in (*fact.left.names, *fact.right.names)}
        )
        for fact in passed
        if isinstance(fact, Comparison) and fact.left.is_known and fact.right.is_known
    ]
    return tuple({str(found.comparison): found for found in (*own, *frame.requirements)}.values())


def _is_built(declared: Declared) -> bool:
    """Whether a type holds sizes, objects or layers, whose values the annotation does not give."""
    is_object = isinstance(declared, InstanceOf) and not declared.class_name.startswith(
        ("builtins.", "numpy.", "pathlib.")
    )
    is_wanted = (
        is_object or declared in (Plain.INT, Plain.SELF) or any(map(_is_built, parts_of(declared)))
    )
    return is_wanted and not is_shaped(declared)


def lasting(value: Value) -> Value:
    """A container that is empty or holds None is there to be filled, perhaps out of our sight."""
    if isinstance(value, Series | Table) and value.identity:
        contents = value.parts if isinstance(value, Series) else values_of(value)
        if not contents or any(
            part is None or (isinstance(part, Run) and part.item is None) for part in contents
        ):
            return erased(value)
    return limited(map_children(value, lasting), MAX_DEPTH)
