"""Summarises functions and classes, by interpreting them with sizes named by their paths."""

from dataclasses import replace
from typing import Final

from mypy import nodes

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.facts import Comparison
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import Declared, InstanceOf, Parameter, Plain, Signature, is_shaped, parts_of
from ..domain.joining import join, limited, values_of
from ..domain.rewriting import erased, map_children, substitution, tensors_in, without_contents
from ..domain.summaries import UNKNOWN_FUNCTION, Access, ClassSummary, FunctionSummary, Requirement
from ..domain.values import Instance, Reference, Run, Series, Table, Value
from ..syntax import analysed
from ..syntax.checks import checks_of
from ..syntax.decorators import keeps_signature
from ..syntax.statements import functions_in, may_return, statements_in
from . import functions
from .frame import Arguments, File
from .machine import Interpreter
from .parameters import arguments_by_path, instance_by_path
from .state import State, merge

MAX_DEPTH: Final = 8
# Attributes that methods assign from one another have settled after so many rounds, or are unknown.
MAX_ROUNDS: Final = 4
SELF: Final = "self"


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
        argument.variable.name: _lasting(frame.evaluate(argument.initializer))
        for argument in functions_in(statement)[-1].arguments
        if argument.initializer is not None
        and not isinstance(argument.initializer, nodes.EllipsisExpr)
    }
    return FunctionSummary(tuple(map(file.annotations.signature, overloads)), defaults, access)


def with_effects(
    file: File, statement: nodes.Statement, summary: FunctionSummary
) -> FunctionSummary:
    """Adds what a call checks and changes. The library says that in its rules and annotations."""
    function = functions_in(statement)[0]
    if (
        len(summary.overloads) > 1
        or function.name == "__init__"
        or function.fullname.startswith(names.LIBRARY)
    ):
        return summary
    signature, body = file.annotations.signature(function), function.body.body
    ends_by_raising = body and isinstance(body[-1], nodes.RaiseStmt) and not may_return(body)
    # A method that only raises is there to be overridden.
    if ends_by_raising and summary.overloads[0].result is Plain.NONE and not function.info:
        return replace(summary, overloads=(replace(signature, result=Plain.NEVER),))
    checks = checks_of(function, signature, file.symbols)
    assigns = tuple(sorted(file.writes.by_function[function].other_attributes))
    return replace(summary, checks=checks if keeps_signature(statement) else (), assigns=assigns)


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
    result = _returned(frame)
    if frame.diagnostics or any(tensors_in(result)) or (result == receiver and frame.receiver):
        return summary
    requirements = _requirements(frame, frame.title)
    return replace(summary, result=limited(result, MAX_DEPTH), requirements=requirements)


def declarations(file: File, definition: nodes.ClassDef) -> ClassSummary:
    """What a class says without its bodies: its constructor, and its attributes' annotations."""
    info = definition.info
    inherited = [file.symbols.class_summary(base.fullname) for base in reversed(info.mro[1:])]
    parents = [summary for summary in inherited if summary is not None]
    declared = {name: hint for parent in parents for name, hint in parent.declared.items()}
    declared |= file.annotations.fields(definition) | _annotated_attributes(file, definition)
    rebound = {name for parent in parents for name in parent.rebound}
    rebound |= {
        n
        for method in _rebinding(file, definition)
        for n in file.writes.by_function[method].own_attributes
    }
    if (own := file.index.functions.get(f"{info.fullname}.__init__")) and not _is_record(info):
        constructor = signature_summary(file, own)
    elif _is_record(info):
        defaults = {k: v for parent in parents for k, v in parent.constructor.defaults.items()}
        constructor = FunctionSummary(
            (_record_signature(info, declared),), defaults | _field_defaults(file, definition)
        )
    else:
        parent = file.symbols.class_summary(_parent(info).fullname)
        constructor = parent.constructor if parent else UNKNOWN_FUNCTION
    return ClassSummary(constructor, {}, {}, declared, tuple(sorted(rebound)))


def with_attributes(file: File, definition: nodes.ClassDef, summary: ClassSummary) -> ClassSummary:
    """Adds what building an object leaves in it. Those that methods assign are not settled yet."""
    info = definition.info
    frame, arguments = _build(file, definition, summary)
    end = merge(state for _, state in frame.returns) if frame.returns else State()
    built = {
        path[1]: value
        for path, value in end.variables.items()
        if path[0] == end.building and len(path) == 2
    }
    is_module = info.has_base(names.MODULE)
    is_fixed = info.is_named_tuple or info.metadata.get("dataclass", {}).get("frozen", False)
    own = {
        n
        for method in _rebinding(file, definition)
        for n in file.writes.by_function[method].own_attributes
    }
    mutated = file.writes.top_level.mutated_within
    attributes, copied = {}, {}
    for name, value in built.items():
        parameter = next((key for key, argument in arguments.items() if argument is value), None)
        if name in file.writes.top_level.other_attributes or (
            name in summary.rebound and name not in own and name in frame.stores
        ):
            value = erased(value)
        elif f".{name}" in mutated:
            value = without_contents(value)
        elif any(tensors_in(value)) and _is_record(info) and not (is_fixed or is_module):
            value = substitution({})(value)
        elif (
            parameter and name not in summary.rebound and not (is_module and any(tensors_in(value)))
        ):
            copied[name] = parameter
        attributes[name] = _lasting(_castable(value) if is_module else value)
    requirements = _requirements(frame, info.name)
    constructor = replace(summary.constructor, requirements=requirements)
    return replace(summary, constructor=constructor, attributes=attributes, copied=copied)


def with_later_stores(
    file: File, definition: nodes.ClassDef, summary: ClassSummary, rounds: int
) -> ClassSummary:
    """Joins in what the methods assign, given the summary so far."""
    attributes, info = dict(summary.attributes), definition.info
    for method in _rebinding(file, definition):
        frame = Interpreter.inside(file, method)
        receiver = instance_by_path(frame, info.fullname)
        functions.enter(frame, {}, receiver)
        frame.run(method.body.body)
        for name in frame.writes.own_attributes & frame.stores.keys():
            value = frame.stores[name]
            value = without_contents(_castable(value) if info.has_base(names.MODULE) else value)
            joined = limited(join(attributes.get(name, value), value), MAX_DEPTH)
            attributes[name] = (
                joined if rounds < MAX_ROUNDS or joined == attributes.get(name) else OPAQUE
            )
    return replace(summary, attributes=attributes)


def class_constants(file: File, definition: nodes.ClassDef) -> dict[str, Value]:
    frame = Interpreter.inside_class(file, definition)
    return {
        target.name: without_contents(frame.evaluate(statement.rvalue))
        for statement in definition.defs.body
        if isinstance(statement, nodes.AssignmentStmt) and not statement.is_alias_def
        if isinstance(target := statement.lvalues[0], nodes.NameExpr) and target.name.isupper()
    }


def _build(
    file: File, definition: nodes.ClassDef, summary: ClassSummary
) -> tuple[Interpreter, dict[str, Value]]:
    info, signature = definition.info, summary.constructor.overloads[0]
    name = "__post_init__" if _is_record(info) else "__init__"
    owner = info.get_containing_type_info(name) if _is_record(info) else info
    statement = file.index.functions.get(f"{owner.fullname}.{name}") if owner else None
    function = functions_in(statement)[-1] if statement else None
    frame = (
        Interpreter.inside(file, function)
        if function
        else Interpreter.inside_class(file, definition)
    )
    frame.state.building = frame.receiver = frame.receiver or SELF
    arguments = arguments_by_path(frame, signature)
    receiver = Instance(info.fullname, arguments)
    functions.enter(frame, {} if _is_record(info) else arguments, receiver)
    if _is_record(info):
        # A `__post_init__` from another file may have changed any field.
        is_hidden = owner is not None and function is None
        for field, value in arguments.items():
            frame.state.assign((frame.receiver, field), erased(value) if is_hidden else value)
        for base in info.mro[1:-1]:
            frame.state.assign((frame.receiver, base.fullname), Instance(base.fullname, arguments))
    elif function is None:
        frame.inherit(Instance(_parent(info).fullname, arguments))
        frame.requirements += summary.constructor.requirements
    frame.run(function.body.body if function else [])
    return frame, arguments


def _is_record(info: nodes.TypeInfo) -> bool:
    """Whether its `__init__` is generated from its fields."""
    generated = info.names.get("__init__")
    is_dataclass = (
        "dataclass" in info.metadata and generated is not None and generated.plugin_generated
    )
    return is_dataclass or "namedtuple" in info.metadata


def _parent(info: nodes.TypeInfo) -> nodes.TypeInfo:
    """The nearest base that has the `__init__` which the class inherits."""
    owner = next(
        base for base in info.mro[1:] if "__init__" in base.names or "namedtuple" in base.metadata
    )
    return next(base for base in info.mro[1:] if owner in base.mro)


def _record_signature(info: nodes.TypeInfo, declared: dict[str, Declared]) -> Signature:
    generated = info.names["__new__" if info.is_named_tuple else "__init__"].node
    function = generated.func if isinstance(generated, nodes.Decorator) else generated
    assert isinstance(function, nodes.FuncDef)
    rows = list(zip(function.arg_names, function.arg_kinds, strict=True))[1:]
    return Signature(
        tuple(Parameter(name, kind, declared.get(name, Plain.ANY)) for name, kind in rows if name),
        Plain.NONE,
    )


def _field_defaults(file: File, definition: nodes.ClassDef) -> dict[str, Value]:
    frame = Interpreter.inside_class(file, definition)
    defaults = {}
    for statement in definition.defs.body:
        match statement:
            case nodes.AssignmentStmt(lvalues=[nodes.NameExpr(name=name)], rvalue=source):
                defaults[name] = _lasting(_field_default(frame, source))
    return defaults


def _field_default(frame: Interpreter, source: nodes.Expression) -> Value:
    if not (
        isinstance(source, nodes.CallExpr)
        and getattr(source.callee, "fullname", "") == "dataclasses.field"
    ):
        return frame.evaluate(source)
    options = dict(zip(source.arg_names, source.args, strict=True))
    if "default_factory" in options:
        with frame.reporting():
            return frame.call(frame.evaluate(options["default_factory"]), Arguments())
    return frame.evaluate(options["default"]) if "default" in options else OPAQUE


def _methods(definition: nodes.ClassDef) -> list[nodes.FuncDef]:
    return [
        function
        for statement in statements_in(definition.defs.body)
        for function in functions_in(statement)
    ]


def _rebinding(file: File, definition: nodes.ClassDef) -> list[nodes.FuncDef]:
    """The methods that assign attributes once the object is built."""
    return [
        method
        for method in _methods(definition)
        if method.name not in ("__init__", "__post_init__") and method in file.index.scopes
        if file.writes.by_function[method].own_attributes
    ]


def _annotated_attributes(file: File, definition: nodes.ClassDef) -> dict[str, Declared]:
    return {
        target.name: file.annotations.read(statement.unanalyzed_type, file.index.scopes[method])
        for method in _methods(definition)
        for statement in statements_in(method.body.body)
        if isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type
        if isinstance(target := statement.lvalues[0], nodes.MemberExpr)
        and method in file.index.scopes
    }


def _returned(frame: Interpreter) -> Value:
    """The values pass through a variable, to be joined as those of an `if` are."""
    ends = [replace(state, variables={("<result>",): value}) for value, state in frame.returns]
    return merge(ends).variables["<result>",] if ends else OPAQUE


def _requirements(frame: Interpreter, owner: str) -> tuple[Requirement, ...]:
    """What holds however the function returns, and what the objects that it builds assert."""
    passed = merge(state for _, state in frame.returns).assumed if frame.returns else ()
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


def _castable(value: Value) -> Value:
    """`astype` may change any floating tensor in a module."""
    if isinstance(value, TensorType):
        return replace(value, dtypes=value.dtypes | FLOATING) if value.dtypes & FLOATING else value
    return map_children(value, _castable)


def _lasting(value: Value) -> Value:
    """A container that is empty or holds None is there to be filled, perhaps out of our sight."""
    if isinstance(value, Series | Table) and value.identity:
        contents = value.parts if isinstance(value, Series) else values_of(value)
        if not contents or any(
            part is None or (isinstance(part, Run) and part.item is None) for part in contents
        ):
            return erased(value)
    return limited(map_children(value, _lasting), MAX_DEPTH)
