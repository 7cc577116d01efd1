"""One run of the interpreter over one function, and what the other files may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, Final

from mypy import nodes

from hesper_typed.shapes.binding import Bindings
from hesper_typed.shapes.errors import MISTAKES, DTypeError
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain.declared import Declared, Plain, Signature
from ..domain.joining import join
from ..domain.rewriting import Rewriter, erased, map_children, tensors_in
from ..domain.showing import show
from ..domain.summaries import Requirement
from ..domain.values import (
    Closure,
    Identity,
    Instance,
    Part,
    Run,
    Series,
    Table,
    Value,
    new_identity,
)
from ..symbols import Symbols
from ..syntax.annotations import AnnotationReader
from ..syntax.index import Index, Scope
from ..syntax.statements import Path
from ..syntax.writes import WriteFinder, Writes
from .state import State, merge

_NO_SIGNATURE: Final = Signature((), Plain.ANY)
_EXPECTED: Final = "<expected> "


@dataclass(frozen=True)
class Diagnostic:
    """`doubt` is how many undecided conditions lie on the way to it."""

    node: nodes.Context
    code: str
    message: str
    doubt: int = 0
    cause: nodes.Context | None = None
    """Where the mistake shows, if that is inside a function that `node` calls."""

    @staticmethod
    def of(node: nodes.Context, mistake: Exception, doubt: int = 0) -> "Diagnostic":
        code = "dtype" if isinstance(mistake, DTypeError) else "shape"
        return Diagnostic(node, code, str(mistake), doubt)


@dataclass(frozen=True)
class Arguments:
    """`is_open` says that a `**mapping` may hold further keywords."""

    positional: tuple[Part, ...] = ()
    keywords: Mapping[str, Value] = field(default_factory=dict)
    is_open: bool = False

    def after(self, receiver: Value) -> "Arguments":
        return Arguments((receiver, *self.positional), self.keywords, self.is_open)

    @property
    def parts(self) -> tuple[Part, ...]:
        return (*self.positional, *self.keywords.values())

    @property
    def first(self) -> Value:
        """By position or by keyword."""
        first = next(iter(self.parts), OPAQUE)
        return OPAQUE if isinstance(first, Run | Batch) else first


@dataclass(frozen=True)
class File:
    """What the frames of one file share."""

    tree: nodes.MypyFile
    index: Index
    writes: WriteFinder
    symbols: Symbols
    annotations: AnnotationReader
    checks_untyped: bool
    globals: dict[str, Value] = field(default_factory=dict)
    """What the top level has assigned so far, as functions may rely on it."""


@dataclass
class Loop:
    ignores_failures: bool = False
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


@dataclass
class Frame(ABC):
    doubts_loops: ClassVar[bool] = False
    """Whether a loop that may make no pass counts as an undecided condition."""

    file: File
    scope: Scope
    writes: Writes
    node: nodes.Context
    """The innermost expression or statement being interpreted, where a mistake is reported."""
    function: nodes.FuncDef | None = None
    signature: Signature = _NO_SIGNATURE
    is_checking: bool = False
    """Whether it runs to find mistakes, and not to summarise."""
    receiver: str | None = None
    """The name of `self`."""
    state: State = field(default_factory=State)
    names: Bindings = field(default_factory=Bindings)
    """What the names in the function's annotations stand for."""
    given: dict[str, Value] = field(default_factory=dict)
    """Those of them that are `int` parameters, or sizes of the module."""
    declared: dict[Path, Declared] = field(default_factory=dict)
    identity: Identity = field(default_factory=new_identity)

    loops: list[Loop] = field(default_factory=list)
    interruptions: list[list[State]] = field(default_factory=list)
    """For each enclosing `try`, the states in which its body may be left."""
    doubt: int = 0
    jumps: int = 0
    repetition: int = 1
    """How many times the enclosing loops multiply the work of interpreting a statement."""
    replays: int = 0
    """How many calls have had their checks replayed for the call at hand."""
    active_lambdas: list[nodes.LambdaExpr] = field(default_factory=list)
    uncalled_lambdas: dict[nodes.LambdaExpr, Closure] = field(default_factory=dict)

    diagnostics: list[Diagnostic] = field(default_factory=list)
    observed: dict[nodes.Expression, Value] = field(default_factory=dict)
    """What each expression has been, over all passes."""
    latest: dict[nodes.Expression, Value] = field(default_factory=dict)
    inner_frames: list["Frame"] = field(default_factory=list)
    returns: list[tuple[Value, State]] = field(default_factory=list)
    stores: dict[str, Value] = field(default_factory=dict)
    """What has been assigned to each attribute of `self`."""
    called: set[str] = field(default_factory=set)
    """The full names of the functions that it has called, other than the library's."""
    requirements: list[Requirement] = field(default_factory=list)
    assigned_by_calls: set[str] = field(default_factory=set)
    """The attributes that the functions called so far assign from outside their classes."""

    @abstractmethod
    def evaluate(self, expression: nodes.Expression) -> Value:
        """Reports a mistake, and then gives `OPAQUE`."""

    @abstractmethod
    def execute(self, body: Sequence[nodes.Statement]) -> None: ...

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments) -> Value:
        """Raises one of `MISTAKES`."""

    @abstractmethod
    def construct(self, class_name: str, arguments: Arguments) -> Instance: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def define(self, statement: nodes.Statement) -> None:
        """Checks a function inside this one, and assigns it to its name."""

    @property
    def symbols(self) -> Symbols:
        return self.file.symbols

    @property
    def is_top_level(self) -> bool:
        return self.writes is self.file.writes.top_level

    @property
    def title(self) -> str:
        """The function as messages name it."""
        if self.function is None:
            return self.file.tree.name
        owner = f"{self.function.info.name}." if self.function.info else ""
        return f"{owner}{self.function.name}".removesuffix(".__call__").removesuffix(".__init__")

    def bindings(self) -> Bindings:
        """What the names in annotations stand for here, those from `expect` included."""
        facts, bindings = self.state.facts, self.names.copy()
        for path, value in self.state.variables.items():
            if path[0].startswith(_EXPECTED) and isinstance(value, Size):
                bindings.sizes[path[0].removeprefix(_EXPECTED)] = value
            elif path[0].startswith(_EXPECTED) and isinstance(value, TensorType):
                bindings.batches[path[0].removeprefix(f"{_EXPECTED}*")] = value.shape
        if facts:
            rewriter = Rewriter(facts.of_size, facts.of_batch)
            bindings.sizes = {name: facts.of_size(size) for name, size in bindings.sizes.items()}
            bindings.batches = {k: rewriter.of_shape(v) for k, v in bindings.batches.items()}
        return bindings

    def remember(self, name: str, value: Size | TensorType) -> None:
        """Binds a name, or a `*name` to a tensor's shape, for the rest of the function."""
        self.state.variables[_EXPECTED + name,] = value

    def remembered(self) -> set[Path]:
        return {path for path in self.state.variables if path[0].startswith(_EXPECTED)}

    def observe(self, expression: nodes.Expression, value: Value) -> None:
        self.latest[expression] = value
        if (earlier := self.observed.setdefault(expression, value)) is not value:
            self.observed[expression] = join(earlier, value)

    def reveal(self, value: Value) -> Value:
        if any(tensors_in(value)) or isinstance(value, Size | Series | Instance):
            self.report("note", f"Revealed shape is {show(value)}")
        return value

    def report_mistake(self, mistake: Exception) -> None:
        self.state.has_failed |= any(loop.ignores_failures for loop in self.loops)
        self.diagnostics.append(Diagnostic.of(self.node, mistake, self.doubt))

    def call_method(self, owner: Value, name: str, *arguments: Value) -> Value:
        return self.call(self.attribute(owner, name), Arguments(arguments))

    def report(self, code: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(self.node, code, message, self.doubt))

    def reporting(self) -> "_Reporting":
        """Reports a mistake, and carries on after the block."""
        return _Reporting(self)

    @contextmanager
    def withholding(self) -> Iterator[list[Diagnostic]]:
        """Hands over the block's diagnostics, which may not stand."""
        outer, self.diagnostics = self.diagnostics, []
        try:
            yield self.diagnostics
        finally:
            self.diagnostics = outer

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """For a trial run, whose values are not those that the code will see."""
        outer, self.observed = self.observed, {}
        try:
            yield
        finally:
            self.observed = outer

    @contextmanager
    def doubting(self, is_undecided: bool = True) -> Iterator[None]:
        """For code that may not run. After a jump out of it, what follows may not run either."""
        jumps = self.jumps
        self.doubt += is_undecided
        try:
            yield
        finally:
            self.doubt -= is_undecided and jumps == self.jumps

    def branch(self, state: State, block: nodes.Block | None, is_undecided: bool = True) -> State:
        """Runs a block from a state, and gives the state at its end."""
        self.state = state
        if block is not None:
            state.is_reachable &= not block.is_unreachable
            with self.doubting(is_undecided):
                self.execute(block.body)
        return self.state

    def final_state(self) -> State:
        """What holds however the function returns."""
        return merge(state for _, state in self.returns) if self.returns else State()

    def forget_object(self, changed: Value) -> None:
        """For one of which any attribute may have been assigned."""
        if not isinstance(changed, Instance):
            return
        for path, value in self.state.variables.items():
            if value == changed:
                self.state.variables[path] = erased(value)
        for name, value in self.file.globals.items():
            if value == changed:
                self.file.globals[name] = erased(value)

    def mutate(self, container: Series | Table, changed: Series | Table) -> None:
        """Changes a list or dict under all its names."""

        def updated(value: Value, is_outermost: bool = False) -> Value:
            if isinstance(value, Series | Table) and value.identity & container.identity:
                is_certain = value.identity == container.identity and len(value.identity) == 1
                is_certain |= is_outermost and value is container
                return changed if is_certain else join(value, changed)
            return map_children(value, updated)

        for path, value in self.state.variables.items():
            if (new := updated(value, is_outermost=True)) != value:
                self.state.variables[path] = new


class _Reporting:
    """A class, since a generator's context would cost more than most statements do."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, MISTAKES):
            self._frame.report_mistake(error)
        return isinstance(error, MISTAKES)
