"""Between annotations and values: what one describes, and whether a value fits one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hesper_typed.shapes.binding import Annotation, Bindings, Claim, known_of
from hesper_typed.shapes.dtypes import ANY_DTYPE
from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, Slice, TensorType

from ..domain import names
from ..domain.declared import (
    CallableOf,
    ClassOf,
    Declared,
    InstanceOf,
    Plain,
    SeriesOf,
    TableOf,
    TupleOf,
    TypeVariable,
    UnionOf,
    may_be_int,
    without_none,
)
from ..domain.joining import item_of, join, join_all
from ..domain.rewriting import erased, without_sizes
from ..domain.series import exact_items, unpacked
from ..domain.values import (
    FLOAT,
    Condition,
    Instance,
    OneOf,
    Part,
    Reference,
    Run,
    Series,
    Table,
    Typed,
    Value,
    as_float,
    new_identity,
    options_of,
    present,
)
from .frame import Arguments, Frame

_PLAIN_VALUES: Mapping[Plain, Value] = {
    Plain.DTYPE: ANY_DTYPE,
    Plain.FLOAT: FLOAT,
    Plain.INT: UNKNOWN,
    Plain.NONE: None,
    Plain.SLICE: Slice(UNKNOWN, UNKNOWN, UNKNOWN),
}


@dataclass
class Matcher:
    """Holds values to annotations that share their names, and then describes others in them."""

    frame: Frame
    bindings: Bindings = field(default_factory=Bindings)
    given: Mapping[str, Value] = field(default_factory=dict)
    """The names that keep their meaning inside a `Callable[...]`."""
    receiver: Value = OPAQUE
    variables: dict[str, Value] = field(default_factory=dict)

    def check(self, *subjects: tuple[str, Declared, Value]) -> None:
        self.bindings.check([claim for row in subjects for claim in self._claims(*row)])

    def check_each(self, subject: str, declared: Declared, value: Value) -> None:
        """For a result or a variable, where a free name matches any size in each tensor anew."""
        for claim in self._claims(subject, declared, value):
            self.bindings.copy().check([claim])

    def describe(self, declared: Declared) -> Value:
        """What is known of any value of this type."""
        match declared:
            case Annotation():
                return self.bindings.resolve(declared)
            case Plain.BOOL:
                return Condition()
            case Plain.SELF:
                return self.receiver
            case Plain():
                return _PLAIN_VALUES.get(declared, OPAQUE)
            case TupleOf(items):
                return Series(tuple(map(self.describe, items)))
            case SeriesOf(item, is_mutable):
                identity = new_identity() if is_mutable else frozenset()
                return Series((Run(self.describe(item)),), identity)
            case TableOf(item, _, fields):
                entries = {name: Matcher(self.frame).describe(field) for name, field in fields}
                return Table(entries, Run(self.describe(item)), new_identity())
            case UnionOf(options):
                return join_all(map(self.describe, options))
            case CallableOf():
                return Typed(declared, self.given)
            case InstanceOf(class_name, None):
                return Instance(class_name)
            case InstanceOf(class_name, sizes) if sizes:
                shape = sizes.shape.substitute(self.bindings.sizes, {})
                known, _ = shape.split_first(shape.batch_at or len(shape.sizes))
                return Instance(
                    class_name, dict(zip(self.integers(class_name), known, strict=False))
                )
            case ClassOf(class_name):
                return Typed(CallableOf(None, InstanceOf(class_name)))
            case TypeVariable(name):
                return self.variables.get(name, OPAQUE)
        return OPAQUE

    def integers(self, class_name: str) -> list[str]:
        """The `int` parameters of a class's `__init__`."""
        summary = self.frame.symbols.class_summary(class_name)
        parameters = summary.signature.parameters if summary else ()
        return [parameter.name for parameter in parameters if may_be_int(parameter.declared)]

    def _claims(self, subject: str, declared: Declared, value: Value) -> Iterator[Claim]:
        if isinstance(declared, UnionOf):
            yield from self._union_claims(subject, declared, value)
            return
        if isinstance(declared, TypeVariable):
            earlier = self.variables.get(declared.name, erased(value))
            self.variables[declared.name] = join(earlier, erased(value))
        for option in options_of(value):
            match declared, option:
                case (Annotation(), TensorType()):
                    yield Claim(subject, declared, option)
                case (TupleOf(items), Series(parts)):
                    values = unpacked(parts, len(items), star=None)
                    for index, (item, part) in enumerate(zip(items, values, strict=True)):
                        yield from self._claims(f"item {index} of {subject}", item, part)
                case (SeriesOf(item), Series(parts)):
                    for label, part in _labelled(parts):
                        yield from self._claims(f"{label} of {subject}", item, part)
                case (TableOf(), Table()):
                    yield from self._table_claims(subject, declared, option)
                case (InstanceOf(class_name, sizes), Instance()) if sizes:
                    shape = self._sizes_of(option, class_name, len(sizes.shape.axes))
                    yield Claim(subject, Annotation(sizes, ANY_DTYPE), TensorType(shape))
                case (CallableOf(), _) if option is not None:
                    self._check_callable(subject, declared, option)

    def _union_claims(self, subject: str, declared: UnionOf, value: Value) -> list[Claim]:
        """A value that fits several options binds nothing."""
        if not isinstance(options := without_none(declared), UnionOf):
            return list(self._claims(subject, options, value))
        readings = [list(self._claims(subject, option, value)) for option in options.options]
        readings = [claims for claims in readings if claims]
        possible = [claims for claims in readings if self._may_hold(claims)] or readings[:1]
        return possible[0] if len(possible) == 1 else []

    def _may_hold(self, claims: list[Claim]) -> bool:
        try:
            self.bindings.copy().check(claims)
        except MISTAKES:
            return False
        return True

    def _table_claims(self, subject: str, declared: TableOf, table: Table) -> Iterator[Claim]:
        fields = ((name, field) for name, field in declared.fields if name in table.entries)
        Matcher(self.frame).check(
            *(
                (f'field "{name}" of {subject}', field, table.entries[name])
                for name, field in fields
            )
        )
        for key, item in table.entries.items():
            yield from self._claims(f"item {key!r} of {subject}", declared.item, item)
        if table.others:
            yield from self._claims(f"an item of {subject}", declared.item, table.others.item)

    def _sizes_of(self, instance: Instance, class_name: str, count: int) -> Shape:
        view = (
            instance
            if instance.class_name == class_name
            else self.frame.attribute(instance, class_name)
        )
        arguments = view.arguments if isinstance(view, Instance) else {}
        sizes = [arguments.get(name) for name in self.integers(class_name)] + [UNKNOWN] * count
        return Shape(size if isinstance(size, Size) else UNKNOWN for size in sizes[:count])

    def _check_callable(self, subject: str, declared: CallableOf, function: Value) -> None:
        """For rank and dtype only, since its names are bound afresh at each call."""
        if declared.parameters is None or (
            isinstance(function, Reference) and not self.frame.symbols.function(function.name)
        ):
            return
        arguments = tuple(Matcher(self.frame).describe(item) for item in declared.parameters)
        try:
            result = self.frame.call(function, Arguments(tuple(map(without_sizes, arguments))))
        except MISTAKES as mistake:
            raise type(mistake)(
                f"{subject} cannot be called as its annotation says: {mistake}"
            ) from None
        Matcher(self.frame).check_each(
            f"the result of {subject}", declared.result, without_sizes(result)
        )


def refine(described: Value, value: Value) -> Value:
    """All that is known of a value, given that it fits what an annotation describes."""
    if described is OPAQUE or value is OPAQUE:
        return value if described is OPAQUE else described
    if isinstance(described, Size):
        return value
    if isinstance(value, OneOf):
        return OneOf(tuple(refine(described, option) for option in value.options), value.presence)
    match present(described), value:
        case (TensorType(shape, dtypes), TensorType()):
            return TensorType(known_of(shape, value.shape), dtypes & value.dtypes or dtypes)
        case (Series(wanted), Series(parts, identity)):
            items = exact_items(wanted)
            if items is None:
                return Series(
                    tuple(_refine_part(item_of(wanted), part) for part in parts), identity
                )
            return Series(tuple(map(refine, items, unpacked(parts, len(items), star=None))))
        case (Table(fields, Run(item)), Table(entries, others, identity)):
            known = {key: refine(fields.get(key, item), entry) for key, entry in entries.items()}
            return Table({**fields, **known}, others and Run(refine(item, others.item)), identity)
        case (Instance(class_name, arguments), Instance()) if value.class_name == class_name:
            known = {k: v for k, v in arguments.items() if not isinstance(v, Size) or v.is_known}
            return Instance(class_name, {**value.arguments, **known})
        case (Instance(class_name), Instance()) if value.class_name == names.MODULE:
            return present(described)
        case (float(), Size()):
            return as_float(value)
    return value


def _refine_part(item: Value, part: Part) -> Part:
    if isinstance(part, Run):
        return Run(refine(item, part.item), part.length)
    return part if isinstance(part, Batch) else refine(item, part)


def _labelled(parts: tuple[Part, ...]) -> Iterator[tuple[str, Value]]:
    is_exact = exact_items(parts) is not None
    for index, part in enumerate(parts):
        yield f"item {index}" if is_exact else "an item", item_of([part])
