"""A second run over the code that calls what lost track of a shape.

It goes into the called functions of the same file, and builds their objects afresh, with the
literal sizes, ranks and dtypes of each call. Names play no part, since a bare `Tensor` promises
nothing about them: what fails here, fails whenever the call is made.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from mypy import nodes

from hesper_typed.shapes.binding import Annotation
from hesper_typed.shapes.size import Size, owner_of

from .domain import names
from .domain.declared import Declared, InstanceOf, Plain, parts_of
from .domain.values import Instance, Value
from .interpreter.follower import Course, Follower
from .interpreter.frame import Diagnostic, Frame

# How many bodies may be run, and how many more for each function of the file. It bounds the time.
VISITS: Final = 100
VISITS_PER_FUNCTION: Final = 4


def mistakes_in_calls(frames: Sequence[Frame]) -> Iterator[Diagnostic]:
    """`frames` have checked the top level and each function. A mistake is reported once."""
    by_name = {frame.function.fullname: frame for frame in frames if frame.function}
    called = {name for frame in frames for name in frame.called if name in by_name}
    scripts = {name for name, frame in by_name.items() if _is_script(frame)}
    inner = called - scripts
    vague = _with_callers({name for name in inner if _has_lost_track(by_name[name])}, by_name)
    wrong = _with_callers({name for name, frame in by_name.items() if _is_wrong(frame)}, by_name)
    course = Course(vague - scripts, VISITS + VISITS_PER_FUNCTION * len(frames))
    reported: set[nodes.Context] = set()
    for frame in frames:
        is_start = frame.function is None or frame.function.fullname not in inner
        is_right_so_far = not (_is_wrong(frame) or frame.called & wrong)
        if is_start and is_right_so_far and frame.called & course.functions:
            mistakes = Follower.start(replace(frame.file, globals={}), frame.function, course)
            for found in mistakes[:1]:
                if (place := found.cause or found.node) not in reported:
                    reported.add(place)
                    yield found


def _is_script(frame: Frame) -> bool:
    """One such as `main` takes and gives nothing, so it is a start even where it is called."""
    is_given_nothing = frame.function is not None and not frame.function.arguments
    return is_given_nothing and all(value is None for value, _ in frame.returns)


def _with_callers(found: set[str], frames: dict[str, Frame]) -> set[str]:
    while more := {name for name, frame in frames.items() if frame.called & found} - found:
        found |= more
    return found


def _is_wrong(frame: Frame) -> bool:
    return any(diagnostic.code in ("shape", "dtype") for diagnostic in frame.diagnostics)


def _has_lost_track(frame: Frame) -> bool:
    """Through its annotations or its layers. What depends on the data stays unknown anyway."""
    signature = frame.signature
    written = (signature.result, *(parameter.declared for parameter in signature.parameters))
    outcomes = (*(value for value, _ in frame.returns), *frame.stores.values())
    return (
        _lacks_annotations(frame)
        or any(map(_is_bare, written))
        or any(isinstance(value, Size) and not value.is_known for value in outcomes)
        or any(map(_is_vague, frame.observed.values()))
    )


def _lacks_annotations(frame: Frame) -> bool:
    arguments = frame.function.arguments[bool(frame.receiver) :] if frame.function else []
    is_returning = any(value is not None for value, _ in frame.returns) or not frame.is_checking
    return any(argument.type_annotation is None for argument in arguments) or (
        frame.signature.result is Plain.ANY and is_returning
    )


def _is_bare(declared: Declared) -> bool:
    if isinstance(declared, Annotation):
        return not declared.pattern.shape.is_known
    return declared == InstanceOf(names.MODULE) or any(map(_is_bare, parts_of(declared)))


def _is_vague(value: Value) -> bool:
    """A layer of unknown width, or of one such as `cfg.d`, which matches any name or literal."""
    if not (isinstance(value, Instance) and value.class_name.startswith(names.LAYERS)):
        return False
    sizes = (size for size in value.arguments.values() if isinstance(size, Size))
    return any(not size.is_known or any(map(owner_of, size.names)) for size in sizes)
