"""Where a subclass may make what is known of its base untrue."""

from mypy import nodes

from hesper_typed.shapes.values import OPAQUE

from ..domain.summaries import Access, Constant, FunctionSummary
from ..domain.values import Instance, Value
from ..syntax.statements import functions_in
from ..syntax.writes import BUILDERS
from .frame import Frame


def overrides_sizes(frame: Frame, class_name: str, base_name: str) -> bool:
    """Whether a class replaces a constant of its base, or a method that gives sizes or layers."""
    info, base = frame.symbols.info(class_name), frame.symbols.info(base_name)
    if info is None or base is None:
        return False
    members = (name for owner in info.mro if owner not in base.mro for name in owner.names)
    for name in members:
        if name not in BUILDERS and (owner := base.get_containing_type_info(name)):
            summary = frame.symbols.summary(f"{owner.fullname}.{name}")
            is_sized = isinstance(summary, FunctionSummary) and summary.result is not OPAQUE
            if is_sized or isinstance(summary, Constant):
                return True
    return False


def may_compute_otherwise(frame: Frame, receiver: Value, method: str, access: Access) -> bool:
    """Whether a method may give this receiver something else than it gives its own class."""
    owner, _, name = method.rpartition(".")
    if not isinstance(receiver, Instance):
        return False
    if receiver.class_name != owner and (
        access is Access.CLASS_METHOD or overrides_sizes(frame, receiver.class_name, owner)
    ):
        return True
    return is_replaced_below(frame, receiver, name)


def is_replaced_below(frame: Frame, instance: Instance, name: str) -> bool:
    """An object known only by an annotation may be of a subclass. Those of this file are seen."""
    base = instance.class_name
    if instance.arguments or base not in frame.file.index.subclasses:
        return False
    subclasses = (subclass.info.fullname for subclass in frame.file.index.subclasses[base])
    return is_redefined(frame, base, name) or any(
        overrides_sizes(frame, subclass, base) for subclass in subclasses
    )


def is_redefined(frame: Frame, class_name: str, name: str) -> bool:
    """Whether a subclass in this file defines or assigns a member."""
    return any(
        name in subclass.info.names or name in _assigned_in(frame, subclass)
        for subclass in frame.file.index.subclasses.get(class_name, ())
    )


def _assigned_in(frame: Frame, definition: nodes.ClassDef) -> set[str]:
    methods = (method for member in definition.defs.body for method in functions_in(member))
    writes = frame.file.writes.by_function
    return {
        name for method in methods if method in writes for name in writes[method].own_attributes
    }
