"""The analyses of the files being checked, and the summaries of those that are done."""

import json
from collections.abc import Mapping
from functools import lru_cache

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.options import Options

from . import storage, trigger
from .analysis import Analysis
from .domain import codec
from .domain.summaries import Summary
from .imports import Imports
from .results import Results


class Project:
    def __init__(
        self, modules: Mapping[str, nodes.MypyFile], imports: Imports, options: Options
    ) -> None:
        self._modules = modules
        self._imports = imports
        self._options = options
        self._analyses: dict[str, Analysis] = {}

    def forget(self, module: str) -> None:
        self._analyses.pop(module, None)

    def analyse(self, checker: TypeChecker) -> Results:
        """Summarises and checks the checker's file, before mypy has looked at any of it."""
        tree = checker.tree
        has_tensors = self._imports.reach_tensors(tree)
        analysis = self._analysis(tree)
        summaries = {name: codec.encode(summary) for name, summary in analysis.summaries().items()}
        if has_tensors and not checker.can_skip_diagnostics:
            analysis.check()
        storage.store(tree, summaries, has_tensors, checker.named_type("builtins.str"))
        symbols = analysis.file.symbols
        used_modules = symbols.used_modules - {tree.fullname} if has_tensors or summaries else set()
        names = symbols.used_names if used_modules else set()
        trigger.finish(tree, [*names, *(f"{module}.{storage.SYMBOL}" for module in used_modules)])
        self.forget(tree.fullname)
        results = Results.of(analysis, used_modules, checker)
        results.report()
        return results

    def _analysis(self, tree: nodes.MypyFile) -> Analysis:
        if tree.fullname not in self._analyses:
            options = self._options.clone_for_module(tree.fullname)
            has_tensors = self._imports.reach_tensors(tree)
            self._analyses[tree.fullname] = Analysis(
                tree, self._modules, self._summary, options, has_tensors
            )
        return self._analyses[tree.fullname]

    def _summary(self, tree: nodes.MypyFile, name: str) -> Summary | None:
        if tree.fullname in self._analyses or (tree.defs and trigger.is_pending(tree)):
            return self._analysis(tree).summary(name)
        return _decoded(storage.stored_text(tree), name)


@lru_cache(maxsize=8192)
def _decoded(text: str, name: str) -> Summary | None:
    summary: Summary | None = codec.decode(_parsed(text).get(name))
    return summary


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, codec.Json]:
    entries: dict[str, codec.Json] = json.loads(text)
    return entries
