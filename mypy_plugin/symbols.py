"""One file's view of the program, which remembers what the file has relied on."""

from collections.abc import Callable, Mapping

from mypy import nodes

from .domain.summaries import ClassSummary, FunctionSummary, Summary
from .syntax import analysed


class Symbols:
    def __init__(
        self,
        modules: Mapping[str, nodes.MypyFile],
        local_classes: Mapping[str, nodes.ClassDef],
        summarise: Callable[[nodes.MypyFile, str], Summary | None],
    ) -> None:
        self.used_names: set[str] = set()
        self.used_modules: set[str] = set()
        self._modules = modules
        self._local_classes = local_classes
        self._summarise = summarise
        self._nodes: dict[str, nodes.SymbolNode | None] = {}
        self._homes: dict[str, nodes.MypyFile | None] = {}
        self._analysed: dict[str, FunctionSummary | None] = {}

    def node(self, name: str) -> nodes.SymbolNode | None:
        if name in self._modules:
            return self._modules[name]
        if name in self._local_classes:
            return self._local_classes[name].info
        if name not in self._nodes:
            owner, _, last = name.rpartition(".")
            self._nodes[name] = self.member(self.node(owner), last) if owner else None
        return self._nodes[name]

    def member(self, owner: nodes.SymbolNode | None, name: str) -> nodes.SymbolNode | None:
        if not isinstance(owner, nodes.MypyFile | nodes.TypeInfo):
            return None
        self.used_names.add(f"{owner.fullname}.{name}")
        symbol = owner.names.get(name)
        return symbol.node if symbol else self._modules.get(f"{owner.fullname}.{name}")

    def info(self, name: str) -> nodes.TypeInfo | None:
        node = self.node(name)
        return node if isinstance(node, nodes.TypeInfo) else None

    def is_subclass(self, name: str, base: str) -> bool:
        info = self.info(name)
        return info is not None and info.has_base(base)

    def summary(self, name: str) -> Summary | None:
        if name not in self._homes:
            self._homes[name] = self._home(name)
        home = self._homes[name]
        return None if home is None else self._summarise(home, name)

    def _home(self, name: str) -> nodes.MypyFile | None:
        while name := name.rpartition(".")[0]:
            if name in self._modules:
                self.used_modules.add(name)
                return self._modules[name]
        return None

    def class_summary(self, name: str) -> ClassSummary | None:
        summary = self.summary(name)
        return summary if isinstance(summary, ClassSummary) else None

    def function(self, name: str) -> FunctionSummary | None:
        """A function's summary, or failing that what mypy knows of it."""
        if isinstance(summary := self.summary(name), FunctionSummary):
            return summary
        if name not in self._analysed:
            node = self.node(name)
            is_function = isinstance(node, nodes.FuncBase | nodes.Decorator)
            self._analysed[name] = analysed.of_function(node) if is_function else None  # type: ignore[arg-type]
        return self._analysed[name]
