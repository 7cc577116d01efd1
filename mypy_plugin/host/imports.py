"""Import reachability. A file is checked only if it imports tensors, however indirectly."""

from collections.abc import Mapping

from mypy import nodes

from ..syntax.walk import imported_by
from . import summary_cache


class Imports:
    def __init__(self, modules: Mapping[str, nodes.MypyFile]) -> None:
        self._modules = modules
        self._finished: set[str] = set()
        self._without_tensors: set[str] = set()

    def begin(self, module: str) -> None:
        """Called before a file is analysed. Under the daemon, its imports may have changed."""
        if module in self._finished:
            self._finished.remove(module)
            self._without_tensors.clear()

    def finish(self, module: str) -> None:
        self._finished.add(module)

    def reach_tensors(self, tree: nodes.MypyFile) -> bool:
        """Whether the file imports tensors. Within an import cycle, this takes a search."""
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
