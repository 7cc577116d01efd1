"""Summarises classes: how an object is built, and what it then holds."""

from dataclasses import replace
from typing import Final, TypeVar

from mypy import nodes

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import Declared, Parameter, Plain, Signature
from ..domain.joining import join, limited
from ..domain.rewriting import erased, map_children, substitution, tensors_in, without_contents
from ..domain.summaries import UNKNOWN_FUNCTION, ClassSummary, Effects, FunctionSummary
from ..domain.values import Instance, Table, Value
from ..syntax.statements import functions_in, statements_in
from ..syntax.writes import BUILDERS
from . import functions
from .effects import effects_of
from .frame import Arguments, File, Frame
from .machine import Interpreter
from .parameters import arguments_by_path, instance_by_path
from .state import State
from .summarising import MAX_DEPTH, lasting, requirements_of, signature_summary, with_effects

# Attributes that methods assign from one another have settled after so many rounds, or are unknown.
MAX_ROUNDS: Final = 4

F = TypeVar("F", bound=Interpreter)


def declarations(file: File, definition: nodes.ClassDef) -> ClassSummary:
    """What a class says without its bodies: its constructor, and its attributes' annotations."""
    info = definition.info
    inherited = [file.symbols.class_summary(base.fullname) for base in reversed(info.mro[1:])]
    parents = [summary for summary in inherited if summary is not None]
    declared = {name: hint for parent in parents for name, hint in parent.declared.items()}
    declared |= file.annotations.fields(definition) | _annotated_attributes(file, definition)
    rebound = _rebound(file, definition).union(*(parent.rebound for parent in parents))
    if _is_record(info):
        defaults = {k: v for parent in parents for k, v in parent.constructor.defaults.items()}
        defaults |= _field_defaults(file, definition)
        builder = _builder(file, info)
        effects = effects_of(file, builder) if builder else Effects()
        constructor = FunctionSummary(
            (_record_signature(info, declared),), defaults, effects=effects
        )
    elif own := file.index.functions.get(f"{info.fullname}.__init__"):
        constructor = with_effects(file, own, signature_summary(file, own))
    else:
        parent = file.symbols.class_summary(_parent(info).fullname)
        constructor = parent.constructor if parent else UNKNOWN_FUNCTION
    return ClassSummary(constructor, {}, {}, declared, tuple(sorted(rebound)))


def with_attributes(file: File, definition: nodes.ClassDef, summary: ClassSummary) -> ClassSummary:
    """Adds what building an object leaves in it. Those that methods assign are not settled yet."""
    frame = builder_frame(Interpreter, file, definition)
    arguments = arguments_by_path(frame, summary.signature)
    end = build(frame, definition, summary, Instance(definition.info.fullname, arguments))
    attributes, copied = {}, {}
    for name, value in attributes_in(end).items():
        kept = kept_attribute(frame, definition, summary, name, value)
        parameter = next((key for key, argument in arguments.items() if argument is kept), None)
        if parameter and name not in summary.rebound:
            copied[name] = parameter
        attributes[name] = lasting(kept)
    requirements = requirements_of(frame, definition.info.name)
    return replace(
        summary,
        constructor=replace(summary.constructor, requirements=requirements),
        attributes=attributes,
        copied=copied,
        doubted=tuple(Size.named(k) for k, size in end.facts.sizes.items() if not size.is_known),
    )


def kept_attribute(
    frame: Frame, definition: nodes.ClassDef, summary: ClassSummary, name: str, value: Value
) -> Value:
    """What can be relied on of a value that the builder assigned. The same object, if all can."""
    info, writes = definition.info, frame.file.writes.top_level
    is_rebound_by_base = name in summary.rebound and name not in _rebound(frame.file, definition)
    if name in writes.other_attributes or (is_rebound_by_base and name in frame.stores):
        return erased(value)
    if f".{name}" in writes.mutated_within:
        value = without_contents(value)
    if info.has_base(names.MODULE):
        return _castable(value) if any(tensors_in(value)) or isinstance(value, Table) else value
    is_fixed = info.is_named_tuple or info.metadata.get("dataclass", {}).get("frozen", False)
    if any(tensors_in(value)) and _is_record(info) and not is_fixed:
        return substitution({})(value)
    return value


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


def builder_frame(kind: type[F], file: File, definition: nodes.ClassDef) -> F:
    function = _builder(file, definition.info)
    frame = kind.inside(file, function) if function else kind.inside_class(file, definition)
    frame.state.building = frame.receiver = frame.receiver or "self"
    return frame


def build(
    frame: Interpreter, definition: nodes.ClassDef, summary: ClassSummary, receiver: Instance
) -> State:
    """Runs a `builder_frame`, and gives the state in which it leaves the object."""
    info, arguments, own = definition.info, dict(receiver.arguments), frame.receiver or ""
    functions.enter(frame, {} if _is_record(info) else arguments, receiver)
    if _is_record(info):
        # A `__post_init__` from another file may have changed any field.
        is_hidden = frame.function is None and info.get("__post_init__") is not None
        for field, value in arguments.items():
            frame.state.assign((own, field), erased(value) if is_hidden else value)
        for base in info.mro[1:-1]:
            frame.state.assign((own, base.fullname), Instance(base.fullname, arguments))
    elif frame.function is None:
        frame.inherit(Instance(_parent(info).fullname, arguments))
        frame.requirements += summary.constructor.requirements
    frame.run(frame.function.body.body if frame.function else [])
    return frame.final_state()


def attributes_in(end: State) -> dict[str, Value]:
    variables = end.variables.items()
    return {path[1]: value for path, value in variables if path[:-1] == (end.building,)}


def _builder(file: File, info: nodes.TypeInfo) -> nodes.FuncDef | None:
    """Its own `__init__`, or the `__post_init__` that it has from this file."""
    name = "__post_init__" if _is_record(info) else "__init__"
    owner = info.get_containing_type_info(name) if _is_record(info) else info
    statement = file.index.functions.get(f"{owner.fullname}.{name}") if owner else None
    return functions_in(statement)[-1] if statement else None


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
                defaults[name] = lasting(_field_default(frame, source))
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
        if method.name not in BUILDERS and method in file.index.scopes
        if file.writes.by_function[method].own_attributes
    ]


def _rebound(file: File, definition: nodes.ClassDef) -> set[str]:
    writes = file.writes.by_function
    return {name for f in _rebinding(file, definition) for name in writes[f].own_attributes}


def _annotated_attributes(file: File, definition: nodes.ClassDef) -> dict[str, Declared]:
    return {
        target.name: file.annotations.read(statement.unanalyzed_type, file.index.scopes[method])
        for method in _methods(definition)
        for statement in statements_in(method.body.body)
        if isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type
        if isinstance(target := statement.lvalues[0], nodes.MemberExpr)
        and method in file.index.scopes
    }


def _castable(value: Value) -> Value:
    """`astype` may change any floating tensor in a module."""
    if isinstance(value, TensorType):
        return replace(value, dtypes=value.dtypes | FLOATING) if value.dtypes & FLOATING else value
    return map_children(value, _castable)
