"""The interpreter, put together from its parts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Self

from mypy import nodes

from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.facts import Doubt
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import InstanceOf, Parameter, Plain, Signature
from ..domain.rewriting import erased
from ..domain.series import exact_items
from ..domain.summaries import Access, filled_with
from ..domain.values import (
    Closure,
    Instance,
    Method,
    OneOf,
    Reference,
    Series,
    Table,
    Typed,
    Value,
    Wrapped,
)
from ..syntax import analysed
from ..syntax.decorators import keeps_signature
from ..syntax.statements import Path, functions_in
from ..syntax.writes import BUILDERS, Writes
from . import (  # noqa: F401  (importing the models registers them)
    calls,
    containers,
    effects,
    expressions,
    functions,
    iterable_models,
    library,
    number_models,
    objects,
    statements,
)
from .frame import Arguments, File, Frame
from .inheritance import overrides_sizes
from .modelling import MODELS, NotModelledError
from .object_models import replace_fields
from .operations import first_success
from .parameters import written_integers
from .state import State
from .strings import string_method

# Lambdas that call each other are followed this far.
MAX_LAMBDA_DEPTH: Final = 4


class Interpreter(Frame):
    @classmethod
    def at_top_level(cls, file: File) -> Self:
        return cls(file, file.index.top_level, file.writes.top_level, file.tree)

    @classmethod
    def inside(cls, file: File, function: nodes.FuncDef) -> Self:
        scope, writes = file.index.scopes[function], file.writes.by_function[function]
        frame = cls(file, scope, writes, function, function, file.annotations.signature(function))
        if function.arguments and analysed.access_of(function) is not Access.FUNCTION:
            frame.receiver = function.arguments[0].variable.name
        if function.name in BUILDERS:
            frame.state.building = frame.receiver
        return frame

    @classmethod
    def inside_class(cls, file: File, definition: nodes.ClassDef) -> Self:
        return cls(file, file.index.scopes[definition], Writes(), definition)

    def run(self, body: Sequence[nodes.Statement]) -> None:
        self.execute(body)
        if self.state.is_reachable:
            self.returns.append((None, self.state.copy()))
        self.state = State()
        while self.uncalled_lambdas:
            _, closure = self.uncalled_lambdas.popitem()
            self._call_closure(replace(closure, frame=frozenset()), Arguments(is_open=True))

    def evaluate(self, expression: nodes.Expression) -> Value:
        outer, self.node = self.node, expression
        value: Value = OPAQUE
        try:
            value = expressions.evaluate(self, expression)
        except MISTAKES as mistake:
            self.report_mistake(mistake)
        self.node = outer
        self.observe(expression, value)
        return value

    def execute(self, body: Sequence[nodes.Statement]) -> None:
        outer = self.node
        for statement in body:
            if not self.state.is_reachable:
                break
            self.node = statement
            with self.reporting():
                statements.execute(self, statement)
            for states in self.interruptions:
                states.append(self.state.copy())
        self.node = outer

    def attribute(self, owner: Value, name: str) -> Value:
        return objects.attribute(self, owner, name)

    def call(self, callee: Value, arguments: Arguments) -> Value:
        match callee:
            case Method():
                return self._call_method(callee, arguments)
            case Reference(name):
                return self._call_named(name, arguments)
            case Instance():
                return self.call(self.attribute(callee, "__call__"), arguments)
            case Typed():
                return calls.call_typed(self, callee, arguments)
            case Closure():
                return self._call_closure(callee, arguments)
            case Wrapped():
                return library.call_wrapped(self, callee, arguments)
            case OneOf(options):
                callees = [option for option in options if option is not None]
                with self.doubting(len(callees) > 1):
                    return first_success(callees, lambda option: self.call(option, arguments))
        return effects.call_unknown(self, arguments)

    def construct(self, class_name: str, arguments: Arguments) -> Instance:
        instance = calls.construct(self, class_name, arguments)
        if class_name == names.SEQUENTIAL:
            library.check_chain(self, instance)
        return instance

    def define(self, statement: nodes.Statement) -> None:
        if self.is_top_level:
            return  # Those of the top level are checked by themselves, and called by summary.
        is_plain = keeps_signature(statement) and not isinstance(statement, nodes.OverloadedFuncDef)
        for function in functions_in(statement):
            self.check_inner(function)
            known = functions.as_value(self, function) if is_plain else OPAQUE
            self.state.assign((function.name,), known)

    def check_inner(self, function: nodes.FuncDef) -> None:
        inner = Interpreter.inside(self.file, function)
        captured: dict[Path, Value] = {(k,): v for k, v in functions.capturable(self).items()}
        inner.state = State(captured, self.state.assumed, self.state.facts)
        inner.names, inner.given = self.bindings(), self.given
        inner.repetition, inner.called = self.repetition, self.called
        inner.check(OPAQUE)
        self.diagnostics += [replace(d, doubt=d.doubt + self.doubt) for d in inner.diagnostics]
        self.observed.update(inner.observed)
        self.inner_frames.append(inner)

    def check(self, receiver: Value) -> None:
        """Interprets the function for any arguments that its annotations allow."""
        assert self.function is not None
        if self.function.is_dynamic() and not self.file.checks_untyped:
            return
        self.is_checking = True
        is_module = bool(self.function.info) and self.function.info.has_base(names.MODULE)
        names_fields = is_module and self.function.name == "__init__"
        integers = written_integers(self, self.signature, names_fields=names_fields)
        functions.enter(self, integers, receiver)
        with self.reporting():
            functions.check_names(self)
        functions.check_defaults(self, self.function)
        self.run(self.function.body.body)

    def inherit(self, parent: Instance) -> None:
        """`super().__init__(...)` gives the object being built its parent's attributes."""
        summary, receiver = self.symbols.class_summary(parent.class_name), self.state.building
        if summary is None or receiver is None:
            return
        filled = filled_with(parent.arguments)
        child = self.state.variables.get((receiver,))
        is_overridden = isinstance(child, Instance) and overrides_sizes(
            self, child.class_name, parent.class_name
        )
        for name in summary.attributes:
            value = objects.summarised_attribute(self, parent, name)
            is_stale = is_overridden and name not in summary.copied
            self.state.assign((receiver, name), erased(value) if is_stale else value)
        self.state.assume(Doubt(filled.of_size(size)) for size in summary.doubted)
        self.state.assign((receiver, parent.class_name), parent)

    def _call_named(self, name: str, arguments: Arguments) -> Value:
        values = exact_items(arguments.positional)
        if values is not None and (model := MODELS.get(names.public(name))):
            try:
                return model(self, values, arguments)
            except NotModelledError:
                pass
        if (info := self.symbols.info(name)) is None:
            return calls.call_function(self, name, arguments)
        if info.is_newtype and values:
            return values[0]
        is_object = isinstance(analysed.of_class(info, ()), InstanceOf)
        if info.typeddict_type is not None or not is_object:
            return library.build_plain(self, info, arguments)
        return self.construct(name, arguments)

    def _call_method(self, method: Method, arguments: Arguments) -> Value:
        receiver, name, owner = method.receiver, method.name, method.owner
        if isinstance(receiver, Series):
            return containers.series_method(self, receiver, name, arguments)
        if isinstance(receiver, str):
            return string_method(receiver, name, arguments)
        if isinstance(receiver, Table):
            return containers.table_method(self, receiver, name, arguments)
        if isinstance(receiver, TensorType) and name == "expect":
            return library.expect(self, receiver, arguments.first)
        if name == "__setattr__" and receiver == Reference("builtins.object"):
            return self._call_named("builtins.setattr", arguments)
        if name == "__init__" and owner is not None:
            if isinstance(receiver, Reference):
                owner = receiver.name
                arguments = replace(arguments, positional=arguments.positional[1:])
            self.inherit(self.construct(owner, arguments))
            return None
        if isinstance(receiver, Instance):
            if name == "_replace":
                return replace_fields(self, [receiver], arguments)
            if owner == names.SEQUENTIAL and name == "__call__":
                return library.call_sequential(self, receiver, arguments.first)
            if owner == names.SEQUENTIAL and name == "append":
                layers = containers.layers_of(self, receiver)
                containers.series_method(self, layers, name, arguments)
                return erased(receiver)
        return calls.call_method(self, method, owner, arguments) if owner else OPAQUE

    def _call_closure(self, closure: Closure, arguments: Arguments) -> Value:
        """In the frame that made it, a lambda sees the variables as they are now."""
        node = closure.node
        self.uncalled_lambdas.pop(node, None)
        parameters = (Parameter(a.variable.name, a.kind, Plain.ANY) for a in node.arguments)
        signature = Signature(tuple(parameters), Plain.ANY)
        bound = calls.bind(signature, arguments, {})
        is_too_deep = node in self.active_lambdas or len(self.active_lambdas) >= MAX_LAMBDA_DEPTH
        if bound is None or is_too_deep:
            return OPAQUE
        outer = self.state
        variables: dict[Path, Value] = {(name,): value for name, value in closure.captured.items()}
        if closure.frame == self.identity and not self.active_lambdas:
            settled = {name for name in closure.captured if self.writes.counts[name] <= 1}
            settled -= self.writes.mutated
            live = outer.variables.items()
            variables |= {path: v for path, v in live if len(path) > 1 or path[0] not in settled}
        self.state = replace(outer, variables=variables)
        for parameter in signature.parameters:
            self.state.assign((parameter.name,), bound.get(parameter.name, OPAQUE))
        self.active_lambdas.append(node)
        result = self.evaluate(node.expr())
        self.active_lambdas.pop()
        self.state = outer
        return result
