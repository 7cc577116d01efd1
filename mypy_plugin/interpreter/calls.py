"""Calls of functions, methods and classes that are known by their summaries."""

from collections.abc import Mapping
from dataclasses import replace

from mypy import nodes

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import MISTAKES, ShapeError
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.declared import CallableOf, Parameter, Plain, Signature
from ..domain.joining import join_all
from ..domain.rewriting import Rewriter, renewed, tensors_in, without_arguments
from ..domain.summaries import Access, FunctionSummary, Requirement, filled_with
from ..domain.values import (
    Instance,
    Method,
    Reference,
    Run,
    Series,
    Table,
    Typed,
    Value,
    new_identity,
    present,
)
from ..syntax.configs import is_config
from ..syntax.writes import BUILDERS
from .effects import apply_effects, call_unknown, effects_of, release
from .frame import Arguments, Frame
from .inheritance import may_compute_otherwise
from .matching import Matcher, refine
from .objects import as_base, matcher_for
from .operations import apply_rule, rule_of


def call_function(frame: Frame, name: str, arguments: Arguments) -> Value:
    summary = frame.symbols.function(name)
    if (rule := rule_of(name)) and (result := apply_rule(frame, rule, arguments)) is not OPAQUE:
        return result
    if summary is None:
        return call_unknown(frame, arguments)
    return _call_summary(frame, summary, name, names.short(name), arguments)


def call_method(frame: Frame, method: Method, owner: str, arguments: Arguments) -> Value:
    name, receiver = f"{owner}.{method.name}", method.receiver
    if isinstance(receiver, TensorType) and (
        rule := rule_of(f"{names.TENSOR}.{method.name}", True)
    ):
        result = apply_rule(frame, rule, arguments.after(receiver))
        if result is not OPAQUE:
            return result
    summary = frame.symbols.function(name)
    if summary is None:
        return call_unknown(frame, arguments)
    if isinstance(receiver, Reference):
        if summary.access is Access.METHOD:
            first, *rest = arguments.positional or [OPAQUE]
            if not isinstance(first, Instance | TensorType):
                return call_unknown(frame, arguments)
            unbound = replace(arguments, positional=tuple(rest))
            return call_method(frame, replace(method, receiver=first), owner, unbound)
        receiver = Instance(receiver.name)
    view = as_base(frame, receiver, owner) if isinstance(receiver, Instance) else OPAQUE
    title = f"{names.short(owner)}.{method.name}".removesuffix(".__call__")
    if summary.result is not OPAQUE and may_compute_otherwise(
        frame, receiver, name, summary.access
    ):
        summary = replace(summary, result=OPAQUE)
    result = _call_summary(frame, summary, name, title, arguments, receiver, view)
    if isinstance(view, Instance) and owner.startswith(names.LAYERS):
        if rule := rule_of(name, is_method=True):
            ruled = apply_rule(frame, rule, arguments.after(view))
            result = refine(ruled, result)
        result = _with_input_dtype(result, arguments)
    return result


def call_typed(frame: Frame, callee: Typed, arguments: Arguments) -> Value:
    signature = callee.signature
    if isinstance(signature, CallableOf):
        kinds = enumerate(signature.parameters or (), start=1)
        parameters = tuple(Parameter(str(i), nodes.ARG_POS, declared) for i, declared in kinds)
        signature = Signature(parameters, signature.result)
    bound = bind(signature, arguments, {}) or {}
    matcher = matcher_for(frame, signature, bound, OPAQUE, OPAQUE)
    tied = {name: size for name, size in callee.sizes.items() if isinstance(size, Size)}
    matcher.bindings.sizes = {**tied, **matcher.bindings.sizes}
    check_arguments(matcher, signature, bound, callee.name)
    release(matcher, signature, bound)
    if callee.definition and callee.definition in frame.file.index.scopes:
        captured = {path[0]: value for path, value in frame.state.variables.items() if not path[1:]}
        apply_effects(frame, effects_of(frame.file, callee.definition, captured), captured | bound)
    return matcher.describe(signature.result)


def construct(frame: Frame, class_name: str, arguments: Arguments) -> Instance:
    summary = frame.symbols.class_summary(class_name)
    bound = bind(summary.signature, arguments, summary.constructor.defaults) if summary else None
    if summary is None or bound is None:
        call_unknown(frame, arguments)
        return Instance(class_name)
    frame.called.update(f"{class_name}.{name}" for name in BUILDERS)
    signature, info = summary.signature, frame.symbols.info(class_name)
    matcher = matcher_for(frame, signature, bound, OPAQUE, OPAQUE)
    is_record = info is not None and is_config(info)
    if class_name != names.SEQUENTIAL:  # Its layers are checked as a chain.
        noun = "field" if is_record else "argument"
        check_arguments(matcher, signature, bound, names.short(class_name), noun)
    _require(frame, summary.constructor.requirements, filled_with(bound))
    known = {
        parameter.name: refine(matcher.describe(parameter.whole), bound[parameter.name])
        for parameter in signature.parameters
        if parameter.name in bound and not (is_record and parameter.name in summary.rebound)
    }
    if not class_name.startswith(names.LIBRARY):
        # Its checks of integers are among the requirements. It may keep a list, and add to it.
        with_tensors = {name: value for name, value in bound.items() if any(tensors_in(value))}
        release(matcher, signature, with_tensors)
        if with_tensors or summary.constructor.effects.assigns:
            receiver = Instance(class_name, known)
            apply_effects(frame, summary.constructor.effects, {"self": receiver, **bound})
    changing = frame.assigned_by_calls | frame.file.writes.top_level.other_attributes
    instance = without_arguments(Instance(class_name, known), changing)
    assert isinstance(instance, Instance)
    return instance


def bind(
    signature: Signature, arguments: Arguments, defaults: Mapping[str, Value]
) -> dict[str, Value] | None:
    """The arguments by parameter, or None if they do not fit. An unknown one is left out."""
    positional, keywords = list(arguments.positional), dict(arguments.keywords)
    bound: dict[str, Value] = {}
    is_open = arguments.is_open
    for parameter in signature.parameters:
        name, kind = parameter.name, parameter.kind
        if kind is nodes.ARG_STAR:
            bound[name], positional = Series(tuple(positional), new_identity()), []
        elif kind is nodes.ARG_STAR2:
            bound[name], keywords = Table(keywords, Run(OPAQUE) if is_open else None), {}
        elif name in keywords:
            bound[name] = keywords.pop(name)
        elif positional and kind.is_positional():
            if isinstance(first := positional[0], Run | Batch):
                positional, is_open = [Run(OPAQUE)], True
            else:
                bound[name], positional = first, positional[1:]
        elif kind.is_required() and not is_open:
            return None
        elif name in defaults and not is_open:
            bound[name] = defaults[name]
    return None if keywords or (positional and not is_open) else bound


def _call_summary(
    frame: Frame,
    summary: FunctionSummary,
    name: str,
    title: str,
    arguments: Arguments,
    receiver: Value = OPAQUE,
    view: Value = OPAQUE,
) -> Value:
    """Of several overloads, the result is what those share that the arguments may fit."""
    results: list[Value] = []
    mistakes = []
    for signature in summary.overloads:
        if (bound := bind(signature, arguments, summary.defaults)) is None:
            continue
        matcher = matcher_for(frame, signature, bound, receiver, view)
        try:
            check_arguments(matcher, signature, bound, title)
        except MISTAKES as mistake:
            mistakes.append(mistake)
            continue
        result = matcher.describe(signature.result)
        if summary.result is not OPAQUE:
            filled = filled_with({"self": view, **bound})
            _require(frame, summary.requirements, filled)
            result = refine(result, renewed(filled(summary.result)))
        if not name.startswith(("builtins.", *names.WITH_RULES)):
            frame.called.add(name)
            release(matcher, signature, bound)
            apply_effects(frame, summary.effects, {"self": receiver, **bound})
        if all(overload.result is Plain.NEVER for overload in summary.overloads):
            frame.state.is_reachable = False
        results.append(result)
    if mistakes and not results:
        raise mistakes[0]
    return join_all(results)


def check_arguments(
    matcher: Matcher,
    signature: Signature,
    bound: dict[str, Value],
    title: str,
    noun: str = "argument",
) -> None:
    def subject(name: str) -> str:
        return f"{noun} {name} of {title}" if name.isdigit() else f'{noun} "{name}" of {title}'

    parameters = (
        parameter
        for parameter in signature.parameters
        if parameter.name in bound and not isinstance(parameter.declared, Plain)
    )
    matcher.check(*((subject(p.name), p.whole, bound[p.name]) for p in parameters))


def _require(frame: Frame, requirements: tuple[Requirement, ...], filled: Rewriter) -> None:
    """Checks the asserts that the sizes decide, and passes the others on to our own callers."""
    for requirement in (requirement.rewritten(filled) for requirement in requirements):
        comparison = requirement.comparison
        if comparison.truth is False:
            values = ", ".join(f"{name} is {size}" for name, size in requirement.sizes.items())
            raise ShapeError(f"{requirement.owner} asserts {requirement.written}, but {values}")
        if comparison.truth is None and comparison.left.is_known and comparison.right.is_known:
            if frame.doubt == 0:
                frame.requirements.append(requirement)
            if comparison.relation == "==":
                frame.state.facts = frame.state.facts.assuming([comparison])


def _with_input_dtype(result: Value, arguments: Arguments) -> Value:
    """The library's layers keep a floating input's dtype, which an annotation cannot say."""
    given = present(arguments.first)
    if isinstance(result, TensorType) and isinstance(given, TensorType):
        is_kept = given.dtypes <= result.dtypes and (
            given.dtypes <= FLOATING or result.dtypes > FLOATING
        )
        return TensorType(result.shape, given.dtypes) if is_kept else result
    return result
