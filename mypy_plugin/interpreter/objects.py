"""Names and attributes: of modules, classes, tensors and objects."""

from collections.abc import Iterator
from functools import reduce

from mypy import nodes

from hesper_typed.shapes.binding import Bindings
from hesper_typed.shapes.dtypes import DType, exactly
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import Declared, Plain, Signature, may_be_int
from ..domain.joining import join_all
from ..domain.rewriting import erased, without_arguments, without_contents
from ..domain.summaries import Access, Constant, filled_with
from ..domain.values import HELD, Instance, Method, OneOf, Reference, Series, Table, Value, present
from ..syntax import analysed
from .frame import Arguments, Frame
from .inheritance import is_redefined, is_replaced_below
from .matching import Matcher, refine

# These are variables to mypy, but the interpreter needs to know which function they are.
_FUNCTION_VARIABLES = ("numpy.",)


def value_of(frame: Frame, node: nodes.SymbolNode | None) -> Value:
    """What a name outside the current function stands for."""
    if isinstance(node, nodes.TypeAlias):
        target = getattr(node.target, "type", None) if node.no_args else None
        return Reference(target.fullname) if isinstance(target, nodes.TypeInfo) else OPAQUE
    if node is None or isinstance(node, nodes.TypeVarLikeExpr):
        return OPAQUE
    if not isinstance(node, nodes.Var):
        return Reference(node.fullname)
    if isinstance(summary := frame.symbols.summary(node.fullname), Constant):
        return without_arguments(summary.value, frame.file.writes.top_level.other_attributes)
    declared = Matcher(frame).describe(analysed.of_type(node.type))
    if node.fullname.startswith(_FUNCTION_VARIABLES) and isinstance(declared, Instance):
        return Reference(node.fullname)
    return Size.of(node.final_value) if type(node.final_value) is int else declared


def attribute(frame: Frame, owner: Value, name: str) -> Value:
    match owner:
        case OneOf(options):
            return join_all(attribute(frame, o, name) for o in options if o is not None)
        case TensorType():
            return _class_attribute(frame, owner, names.TENSOR, name)
        case Series() | Table():
            return Method(owner, name)
        case str() if name in ("format", "join"):
            return Method(owner, name)
        case frozenset() if name == "itemsize":
            return UNKNOWN
        case Reference(fullname):
            return _distrusted(frame, _static_attribute(frame, fullname, name), name)
        case Instance():
            value = _distrusted(frame, _instance_attribute(frame, owner, name), name)
            declared = declared_attribute(frame, owner, name)
            if declared is Plain.ANY:
                return value
            return refine(matcher_within(frame, owner, declared).describe(declared), value)
    return OPAQUE


def declared_attribute(frame: Frame, owner: Instance, name: str) -> Declared:
    summary = frame.symbols.class_summary(owner.class_name)
    return summary.declared.get(name, Plain.ANY) if summary else Plain.ANY


def as_base(frame: Frame, instance: Instance, base: str) -> Instance:
    """The object with the arguments that reached the `__init__` of one of its classes."""
    if instance.class_name == base:
        return instance
    view = summarised_attribute(frame, instance, base)
    return view if isinstance(view, Instance) else Instance(base)


def is_dataclass(frame: Frame, value: Value) -> bool:
    info = frame.symbols.info(value.class_name) if isinstance(value, Instance) else None
    return info is not None and any("dataclass" in base.metadata for base in info.mro)


def has_setter(frame: Frame, owner: Value, name: str) -> bool:
    info = frame.symbols.info(owner.class_name) if isinstance(owner, Instance) else None
    member = info.get(name) if info else None
    return member is not None and isinstance(member.node, nodes.OverloadedFuncDef)


def fields_of(frame: Frame, instance: Instance) -> list[str]:
    """The parameters of its constructor."""
    summary = frame.symbols.class_summary(instance.class_name)
    parameters = summary.signature.parameters if summary else ()
    return [parameter.name for parameter in parameters]


def module_sizes(
    frame: Frame, module: Instance, wanted: tuple[str, ...]
) -> Iterator[tuple[str, Size, str]]:
    """Each name that the module's `__init__` fixes, its size, and where that comes from."""
    summary = frame.symbols.class_summary(module.class_name)
    if (
        not wanted
        or summary is None
        or not frame.symbols.is_subclass(module.class_name, names.MODULE)
    ):
        return
    for parameter in reversed(summary.signature.parameters):
        argument = present(module.arguments.get(parameter.name, OPAQUE))
        if isinstance(parameter.declared, Plain) and not isinstance(argument, Instance):
            continue
        config = refine(present(Matcher(frame).describe(parameter.declared)), argument)
        if isinstance(config, Instance) and is_dataclass(frame, config):
            for name in wanted:
                if may_be_int(declared_attribute(frame, config, name)):
                    yield from _size(name, attribute(frame, config, name), config.class_name)
    for parameter in summary.signature.parameters:
        if parameter.name in wanted and may_be_int(parameter.declared):
            argument = module.arguments.get(parameter.name, OPAQUE)
            yield from _size(parameter.name, argument, module.class_name)


def matcher_for(
    frame: Frame, signature: Signature, arguments: dict[str, Value], receiver: Value, view: Value
) -> Matcher:
    """Binds what is known before any tensor is looked at. `view` is the receiver as the owner."""
    bindings = Bindings()
    if isinstance(view, Instance):
        for name, size, origin in module_sizes(frame, view, signature.names):
            bindings.sizes[name], bindings.origins[name] = size, origin
    for parameter in signature.parameters:
        if may_be_int(parameter.declared) and not parameter.kind.is_star():
            for name, size, _ in _size(parameter.name, arguments.get(parameter.name, OPAQUE), ""):
                bindings.sizes[name] = size
                bindings.origins.pop(name, None)
    for name in signature.names:
        if name.startswith("{"):
            root, *path = name.strip("{}").split(".")
            start = {**bindings.sizes, "self": receiver, **arguments}.get(root, OPAQUE)
            found = reduce(frame.attribute, path, start)
            bindings.sizes[name] = found if isinstance(found, Size) else UNKNOWN
    return Matcher(frame, bindings, dict(bindings.sizes), receiver)


def matcher_within(frame: Frame, owner: Instance, declared: Declared) -> Matcher:
    """For the annotation of an attribute, whose names are the module's."""
    signature = Signature((), declared)
    is_recursive = any(name.startswith("{") for name in signature.names)
    return matcher_for(frame, signature, {}, OPAQUE if is_recursive else owner, owner)


def _size(name: str, value: Value, class_name: str) -> Iterator[tuple[str, Size, str]]:
    """An optional `int` that is None leaves its name free."""
    if value is not None:
        size = value if isinstance(value, Size) else UNKNOWN
        yield name, size, f"{names.short(class_name)}.{name}"


def _distrusted(frame: Frame, value: Value, name: str) -> Value:
    """An attribute that this file, or a call, changes from outside its class may hold anything."""
    writes = frame.file.writes.top_level
    if name in writes.other_attributes or name in frame.assigned_by_calls:
        return erased(value)
    is_mutated = f".{name}" in writes.mutated or f".{name}" in writes.mutated_within
    return without_contents(value) if is_mutated else value


def _static_attribute(frame: Frame, owner: str, name: str) -> Value:
    if owner == names.DTYPE and name in DType.__members__:
        return exactly(DType[name])
    node = frame.symbols.node(owner)
    if isinstance(node, nodes.MypyFile):
        return value_of(frame, frame.symbols.member(node, name))
    base = node.get_containing_type_info(name) if isinstance(node, nodes.TypeInfo) else None
    if base is None or base.is_enum:
        return OPAQUE
    member = frame.symbols.member(base, name)
    if isinstance(member, nodes.FuncBase | nodes.Decorator):
        return Method(Reference(owner), name, base.fullname)
    return value_of(frame, member)


def _instance_attribute(frame: Frame, instance: Instance, name: str) -> Value:
    value = summarised_attribute(frame, instance, name)
    if value is not OPAQUE or "." in name:
        return erased(value) if is_replaced_below(frame, instance, name) else value
    return _class_attribute(frame, instance, instance.class_name, name)


def summarised_attribute(frame: Frame, instance: Instance, name: str) -> Value:
    summary = frame.symbols.class_summary(instance.class_name)
    if summary is None:
        return OPAQUE
    if isinstance(held := instance.arguments.get(HELD), Instance) and name in held.arguments:
        return held.arguments[name]
    if summary.copied.get(name) in instance.arguments:
        return instance.arguments[summary.copied[name]]
    return filled_with(instance.arguments)(summary.attributes.get(name, OPAQUE))


def _class_attribute(frame: Frame, receiver: Value, class_name: str, name: str) -> Value:
    info = frame.symbols.info(class_name)
    base = info and info.get_containing_type_info(name)
    frame.symbols.used_names.add(f"{class_name}.{name}")
    if not base:
        return OPAQUE
    member = frame.symbols.member(base, name)
    if isinstance(member, nodes.FuncBase | nodes.Decorator):
        method = Method(receiver, name, base.fullname)
        function = member.func if isinstance(member, nodes.Decorator) else member
        is_property = analysed.access_of(function) is Access.PROPERTY
        return frame.call(method, Arguments()) if is_property else method
    # A subclass may well replace a class variable, unless it is spelled as a constant.
    value = value_of(frame, member)
    is_constant = name.isupper() and not is_redefined(frame, class_name, name)
    return value if is_constant else erased(value)
