"""One file's syntax tree, with its lazily computed analyses."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, Final, TypeVar

from mypy import nodes
from mypy.options import Options

from ..domain import fullnames
from ..domain.values import Value
from .annotations import AnnotationReader
from .index import Index
from .mutation import WriteFinder
from .symbols import Symbols
from .walk import imported_by

T = TypeVar("T")

_ABSENT: Final[Any] = object()


class SourceFile:
    """Each analysis is lazy and memoised, since files depend on one another."""

    def __init__(
        self,
        tree: nodes.MypyFile,
        modules: Mapping[str, nodes.MypyFile],
        open_file: Callable[[str], "SourceFile | None"],
        options: Options,
    ) -> None:
        self.tree, self.name, self.options = tree, tree.fullname, options
        self.is_library = tree.fullname.startswith(fullnames.LIBRARY)
        self.index = Index(tree)
        self.symbols: Symbols[SourceFile] = Symbols(modules, self.index.classes, open_file)
        self.annotations = AnnotationReader(tree, self.index, self.symbols, options)
        self.globals: dict[str, Value] = {}
        """The globals assigned so far, as the file's functions may assume them."""
        self.is_checked = False
        """Whether it is the file being checked, whose top level is run as a whole."""
        self._known: dict[Hashable, Any] = {}

    @cached_property
    def writes(self) -> WriteFinder:
        return WriteFinder(self.tree)

    @cached_property
    def has_other_arrays(self) -> bool:
        """Whether a parameter without an annotation may well be another library's array."""
        return any(
            name.partition(".")[0] in fullnames.OTHER_ARRAYS for name in imported_by(self.tree)
        )

    def memoised(self, key: Hashable, compute: Callable[[], T], if_recursive: object = None) -> T:
        """Memoises `compute`. A recursive request for the same key gets `if_recursive`."""
        found: T = self._known.get(key, _ABSENT)
        if found is _ABSENT:
            self._known[key] = if_recursive
            found = self._known[key] = compute()
        return found

    def checks(self, function: nodes.FuncDef) -> bool:
        """Whether it is one of the file's own functions, and mypy looks into its body."""
        is_wanted = self.options.check_untyped_defs or not function.is_dynamic()
        return is_wanted and function in self.index.scopes

    def is_silenced(self, node: nodes.Context, code: str) -> bool:
        """Whether a `# type: ignore` covers it."""
        lines = range(node.line, (node.end_line or node.line) + 1)
        comments = (self.tree.ignored_lines.get(line) for line in lines)
        return any(codes is not None and (not codes or code in codes) for codes in comments)
