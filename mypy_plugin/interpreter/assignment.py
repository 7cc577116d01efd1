"""Assignment to names, attributes, subscripts and tuples of them."""

from typing import Final

from mypy import nodes

from hesper_typed.shapes.binding import Annotation
from hesper_typed.shapes.dtypes import ANY_DTYPE
from hesper_typed.shapes.errors import MISTAKES, ShapeError
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import Declared
from ..domain.joining import join, length_of
from ..domain.rewriting import (
    Rewriter,
    erased,
    substitution,
    tensors_in,
    under,
    without_arguments,
    without_contents,
)
from ..domain.series import as_shape, unpacked
from ..domain.values import Instance, Series, Table, Value, present
from ..syntax.statements import Path, path_of
from ..syntax.writes import BUILDERS
from . import containers
from .conditions import spell_batch
from .frame import Frame
from .matching import Matcher, refine
from .objects import declared_attribute, has_setter, is_dataclass, matcher_within

# With any other weight, tied or not, every call of the layer fails.
_WEIGHT: Final = Annotation(parse("out_features in_features"), ANY_DTYPE)
_VIEWS: Final = ("flatten", "reshape", "squeeze", "swapaxes", "transpose")
# Each unknown size of a variable at least equals itself.
_IDENTIFYING: Final = Rewriter(
    lambda size: Size.fresh() if size == UNKNOWN else size, lambda batch: Shape([batch])
)


def assign(frame: Frame, target: nodes.Expression, value: Value, is_declared: bool = True) -> None:
    """`is_declared` is false for a comprehension's variables, which hide the function's."""
    if isinstance(value, Size) or (isinstance(value, TensorType) and not value.shape.is_known):
        value = _IDENTIFYING(value)
    with frame.reporting():
        match target:
            case nodes.NameExpr(name=name):
                if is_declared and (name,) in frame.declared:
                    matcher = Matcher(frame, frame.bindings(), frame.given)
                    value = _enforce(matcher, f'variable "{name}"', frame.declared[name,], value)
                _assign_name(frame, target, value)
            case nodes.MemberExpr():
                _assign_attribute(frame, target, value)
            case nodes.IndexExpr(base=base, index=index):
                containers.store(frame, frame.evaluate(base), frame.evaluate(index), value)
                check_contents(frame, base)
                check_lasting(frame, base)
            case nodes.TupleExpr(items=targets) | nodes.ListExpr(items=targets):
                for inner, item in zip(targets, _unpack(frame, targets, value), strict=True):
                    assign(frame, inner, item, is_declared)
            case nodes.StarExpr(expr=inner):
                assign(frame, inner, value, is_declared)


def check_contents(frame: Frame, container: nodes.Expression) -> None:
    """Holds a list or dict that has just been changed to its variable's annotation."""
    path = path_of(container)
    if path in frame.declared and isinstance(
        value := frame.state.variables.get(path), Series | Table
    ):
        matcher = Matcher(frame, frame.bindings(), frame.given)
        subject = f'variable "{".".join(path)}"'
        frame.state.variables[path] = _enforce(
            matcher, subject, frame.declared[path], under(frame.state.facts, value)
        )


def check_lasting(frame: Frame, written: nodes.Expression) -> None:
    """What would be a view in NumPy is a copy here, so that a write to it changes nothing."""
    match written:
        case nodes.IndexExpr(base=source) | nodes.MemberExpr(name="T" | "mT", expr=source):
            pass
        case nodes.CallExpr(callee=nodes.MemberExpr(name=name, expr=source)) if name in _VIEWS:
            pass
        case _:
            return
    if isinstance(present(frame.latest.get(source)), TensorType):
        frame.report(
            "lost-write",
            "this assigns to a temporary copy, and leaves the tensor as it is; "
            "index the tensor itself, once, as in `x[i, j] = v`",
        )


def _enforce(matcher: Matcher, subject: str, declared: Declared, value: Value) -> Value:
    """After a mistake the value is unknown, so that it causes no second one."""
    described = matcher.describe(declared)
    with matcher.frame.reporting():
        matcher.check_each(subject, declared, value)
        return refine(described, value)
    return erased(value)


def _assign_name(frame: Frame, target: nodes.NameExpr, value: Value) -> None:
    name = target.name
    frame.state.assign((name,), value)
    frame.observe(target, value)
    if frame.is_top_level and target.kind == nodes.GDEF:
        # Names from `expect` mean nothing in a function, and it may run after any assignment.
        lasting = substitution({})(value) if frame.writes.is_stable(name) else erased(value)
        if name in frame.writes.mutated or name in frame.writes.mutated_within:
            lasting = without_contents(lasting)
        frame.file.globals[name] = join(frame.file.globals.get(name, lasting), lasting)


def _assign_attribute(frame: Frame, target: nodes.MemberExpr, value: Value) -> None:
    owner, path = present(frame.evaluate(target.expr)), path_of(target)
    subject = f'attribute "{target.name}"'
    if path in frame.declared:
        value = _enforce(
            Matcher(frame, frame.bindings(), frame.given), subject, frame.declared[path], value
        )
    elif isinstance(owner, Instance):
        declared = declared_attribute(frame, owner, target.name)
        value = _enforce(matcher_within(frame, owner, declared), subject, declared, value)
        # A condition such as `config.tied` may hold only where the sizes agree.
        if (owner.class_name, target.name) == (names.LINEAR, "weight") and not frame.doubt:
            _check_weight(frame, owner, path_of(target.expr), value)
    frame.observe(target, value)
    if has_setter(frame, owner, target.name):
        return  # It may store anything.
    if path and path[:-1] == (frame.receiver,):
        if frame.state.building and path in frame.state.variables and _has_called_own(frame):
            value = join(frame.state.variables[path], value)
        frame.stores[target.name] = join(frame.stores.get(target.name, value), value)
    elif is_dataclass(frame, owner):
        for known, held in frame.state.variables.items():
            frame.state.variables[known] = without_arguments(held, {target.name})
    if path:
        for alias in [p for p in frame.state.variables if len(p) > 1 and p[-1] == target.name]:
            if not frame.state.is_definition(alias):
                del frame.state.variables[alias]
        frame.state.assign(path, value)


def _check_weight(frame: Frame, layer: Instance, path: Path | None, weight: Value) -> None:
    """After a mistake the layer is unknown, so that it causes no second one."""
    try:
        matcher_within(frame, layer, _WEIGHT).check_each('attribute "weight"', _WEIGHT, weight)
    except MISTAKES as mistake:
        frame.report_mistake(mistake)
        if path:
            frame.state.assign(path, erased(layer))


def _has_called_own(frame: Frame) -> bool:
    """A method that an `__init__` calls sees attributes that the `__init__` may yet replace."""
    owner = frame.function.info.fullname if frame.function else ""
    methods = (name.rpartition(".") for name in frame.called)
    return any(found == owner and name not in BUILDERS for found, _, name in methods)


def _unpack(frame: Frame, targets: list[nodes.Expression], value: Value) -> list[Value]:
    star = next((i for i, item in enumerate(targets) if isinstance(item, nodes.StarExpr)), None)
    try:
        parts = containers.items(frame, value)
        _check_count(value, length_of(parts), len(targets) - (star is not None), star is not None)
    except MISTAKES as mistake:
        frame.report_mistake(mistake)
        return [OPAQUE] * len(targets)
    batches = [part for part in parts if isinstance(part, Batch) and part.name]
    if star is None and len(batches) == 1:
        # `b, t, d = x.shape` says that the batch of `*batch d` is two axes.
        frame.state.assume([spell_batch(batches[0], len(targets) - len(parts) + 1)])
        parts = containers.items(frame, under(frame.state.facts, Series(parts)))
    return unpacked(parts, len(targets), star)


def _check_count(value: Value, length: Size, count: int, is_open: bool) -> None:
    """mypy counts the items of the tuples that it knows, which a shape or a split is not."""
    if length.value is None or length.value == count or (is_open and length.value > count):
        return
    if isinstance(value, TensorType):
        raise ShapeError(f"cannot unpack the {length} rows of {value.shape} into {count} names")
    if isinstance(value, Series) and value.is_computed and (shape := as_shape(value)):
        raise ShapeError(f"cannot unpack the shape {shape} into {count} names")
    if (
        isinstance(value, Series)
        and (value.is_computed or value.identity)
        and any(tensors_in(value))
    ):
        raise ShapeError(f"cannot unpack {length} tensors into {count} names")
