"""Which files can see tensors. The others are not checked."""

from collections.abc import Iterator, Mapping

from mypy import nodes
from mypy.util import correct_relative_import

from . import summary_cache


class Imports:
    def __init__(self, modules: Mapping[str, nodes.MypyFile]) -> None:
        self._modules = modules
        self._finished: set[str] = set()
        self._without_tensors: set[str] = set()

    def begin(self, module: str) -> None:
        """The daemon meets a file again once it has changed, and its imports may have."""
        if module in self._finished:
            self._finished.remove(module)
            self._without_tensors.clear()

    def finish(self, module: str) -> None:
        self._finished.add(module)

    def reach_tensors(self, tree: nodes.MypyFile) -> bool:
        """A finished file carries the answer. Within an import cycle it has to be searched for."""
        seen, todo = {tree.fullname}, [tree]
        while todo:
            current = todo.pop()
            if summary_cache.is_marked(current):
                return True
            name = current.fullname
            if name not in self._without_tensors and name not in self._finished:
                new = {name for name in imported_by(current) if name in self._modules} - seen
                seen |= new
                todo += (self._modules[name] for name in new)
        self._without_tensors |= seen
        return False


def imported_by(tree: nodes.MypyFile) -> Iterator[str]:
    for statement in tree.imports:
        if isinstance(statement, nodes.Import):
            yield from (name for name, _ in statement.ids)
        elif isinstance(statement, nodes.ImportFrom | nodes.ImportAll):
            is_package = tree.is_package_init_file()
            module, _ = correct_relative_import(
                tree.fullname, statement.relative, statement.id, is_package
            )
            yield module
            yield from (f"{module}.{name}" for name, _ in getattr(statement, "names", ()))
