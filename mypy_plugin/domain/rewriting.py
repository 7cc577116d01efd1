"""Functions that visit everything inside a value."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from hesper_typed.shapes.dtypes import ANY_DTYPE
from hesper_typed.shapes.facts import Comparison, Doubt, Fact, Facts, Spelling
from hesper_typed.shapes.shape import Axis, Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import ANY_TENSOR, OPAQUE, Slice, TensorType

from .values import (
    FLOAT,
    Closure,
    Condition,
    Instance,
    Method,
    OneOf,
    Part,
    Reference,
    Run,
    Series,
    Table,
    Typed,
    Value,
    Wrapped,
    new_identity,
)

K = TypeVar("K")


def map_children(value: Value, change: Callable[[Value], Value]) -> Value:
    """The value with `change` applied to each value directly inside it."""

    def each(values: Mapping[K, Value]) -> dict[K, Value]:
        return {key: change(item) for key, item in values.items()}

    def of_run(run: Run) -> Run:
        length = change(run.length)
        return Run(change(run.item), length if isinstance(length, Size) else UNKNOWN)

    def of_part(part: Part) -> Part:
        if isinstance(part, Run):
            return of_run(part)
        return part if isinstance(part, Batch) else change(part)

    match value:
        case Series(parts, identity):
            return Series(tuple(map(of_part, parts)), identity)
        case Table(entries, others, identity):
            return Table(each(entries), others and of_run(others), identity)
        case Instance(class_name, arguments):
            return Instance(class_name, each(arguments))
        case OneOf(options, presence):
            return OneOf(tuple(map(change, options)), presence)
        case Method():
            return replace(value, receiver=change(value.receiver))
        case Typed():
            return replace(value, sizes=each(value.sizes))
        case Closure():
            return replace(value, captured=each(value.captured))
        case Wrapped(wrapper, function, positional, keywords):
            arguments_before = Series(tuple(map(of_part, positional.parts)))
            return Wrapped(wrapper, change(function), arguments_before, each(keywords))
    return value


def tensors_in(value: Value) -> Iterator[TensorType]:
    """The tensors in a value and its containers."""
    if isinstance(value, TensorType):
        yield value
    elif isinstance(value, Series | OneOf):
        for part in value.parts if isinstance(value, Series) else value.options:
            if not isinstance(part, Batch):
                yield from tensors_in(part.item if isinstance(part, Run) else part)


def holds_sizes(value: Value) -> bool:
    """Whether a value tells another file more than mypy's type for it does."""
    match value:
        case Size():
            return value.is_known
        case Series(parts):
            return any(not isinstance(part, Run | Batch) and holds_sizes(part) for part in parts)
        case Table(entries):
            return any(map(holds_sizes, entries.values()))
        case Instance(_, arguments):
            return bool(arguments)
    return isinstance(value, TensorType | frozenset | Reference | Wrapped | Typed)


@dataclass(frozen=True)
class Rewriter:
    """Replaces every size and batch in a value."""

    of_size: Callable[[Size], Size]
    of_batch: Callable[[Batch], Shape]

    def __call__(self, value: Value) -> Value:
        match value:
            case Size():
                return self.of_size(value)
            case TensorType():
                return value.with_shape(self.of_shape(value.shape))
            case Slice(start, stop, step):
                return Slice(*(part and self.of_size(part) for part in (start, stop, step)))
            case Condition():
                return self.of_condition(value)
            case OneOf(options, presence):
                return OneOf(tuple(map(self, options)), self.of_condition(presence))
            case Series(parts):
                return replace(value, parts=tuple(new for p in parts for new in self._of_part(p)))
        return map_children(value, self)

    def of_shape(self, shape: Shape) -> Shape:
        axes: list[Axis] = []
        for axis in shape:
            axes += self.of_batch(axis) if isinstance(axis, Batch) else [self.of_size(axis)]
        return Shape(axes)

    def of_condition(self, condition: Condition) -> Condition:
        sides = (condition.when_true, condition.when_false)
        if not any(sides):
            return condition  # The same object, by which two names are known to be one flag.
        return Condition(*(tuple(map(self.of_fact, facts)) for facts in sides))

    def of_fact(self, fact: Fact) -> Fact:
        if isinstance(fact, Comparison):
            return Comparison(self.of_size(fact.left), fact.relation, self.of_size(fact.right))
        if isinstance(fact, Doubt):
            return Doubt(self.of_size(fact.size))
        is_kept = self.of_batch(Batch(fact.name)).axes == (Batch(fact.name),)
        return Spelling(fact.name, self.of_shape(fact.shape)) if is_kept else Doubt(UNKNOWN)

    def _of_part(self, part: Part) -> tuple[Part, ...]:
        if isinstance(part, Batch):
            return self.of_batch(part).axes
        if isinstance(part, Run):
            return (Run(self(part.item), self.of_size(part.length)),)
        return (self(part),)


def substitution(sizes: Mapping[str, Size]) -> Rewriter:
    """Replaces all names at once. One that is not in `sizes` becomes `_`."""
    return Rewriter(lambda size: size.substitute(sizes), lambda _: Shape([Batch()]))


def under(facts: Facts, value: Value) -> Value:
    """The value with the names that `facts` has solved replaced."""
    return Rewriter(facts.of_size, facts.of_batch)(value) if facts else value


def without_sizes(value: Value) -> Value:
    """Keeps ranks and dtypes only."""
    return Rewriter(lambda _: UNKNOWN, lambda _: Shape([Batch()]))(value)


def erased(value: Value) -> Value:
    """A value of the same kind, of which nothing else is known."""
    match value:
        case TensorType():
            return ANY_TENSOR
        case Size():
            return UNKNOWN
        case frozenset():
            return ANY_DTYPE
        case bool() | Condition():
            return Condition()
        case float():
            return FLOAT
        case Instance(class_name):
            return Instance(class_name)
        case Series(_, identity):
            return Series((Run(OPAQUE),), identity)
        case Table(_, _, identity):
            return Table({}, Run(OPAQUE), identity)
    return OPAQUE


def without_contents(value: Value) -> Value:
    """Forgets what the lists and dicts in a value hold, since other code may change that."""
    if isinstance(value, Series | Table) and value.identity:
        return erased(value)
    return map_children(value, without_contents)


def without_arguments(value: Value, names: Set[str]) -> Value:
    """Forgets the fields of these names in every object."""
    if not names:
        return value
    if isinstance(value, Instance):
        kept = {name: item for name, item in value.arguments.items() if name not in names}
        value = Instance(value.class_name, kept)
    return map_children(value, lambda child: without_arguments(child, names))


def renewed(value: Value) -> Value:
    """A copy, whose lists and dicts can be changed without changing those of the original."""
    if isinstance(value, Series | Table) and value.identity:
        value = replace(value, identity=new_identity())
    return map_children(value, renewed)
