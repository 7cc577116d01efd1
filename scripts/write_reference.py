"""Writes docs/reference.md from the public names, their signatures and their docstrings."""

import argparse
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Final

import griffe

from hesper_typed.cli.main import COMMANDS

ROOT: Final = Path(__file__).parent.parent
PAGE: Final = ROOT / "docs" / "reference.md"
PACKAGE: Final = "hesper_typed"
NAMESPACES: Final = ("", ".random", ".nn", ".optim", ".distributed", ".shader", ".gpu", ".models")
HEADER: Final = """\
# API reference

These names, arguments and flags are public, and later releases keep them working. Every other name
and module is private, as is the constructor of a class that is shown without one.

`make reference` generates this page, and a test fails if it is out of date.
"""
# Special methods that say nothing of how a class is used.
PLUMBING: Final = {
    f"__{name}__" for name in ("del", "init", "init_subclass", "new", "post_init", "repr", "slots")
}


class Reference:
    """The public definitions, and then the others that their signatures lead to."""

    def __init__(self) -> None:
        self.package = griffe.load(PACKAGE, search_paths=[ROOT], resolve_aliases=True)
        self.namespaces = {PACKAGE + path: self.exports(path) for path in NAMESPACES}
        self.public = {item.path for names in self.namespaces.values() for item in names.values()}
        self.mentioned: dict[str, Any] = {}

    def exports(self, path: str) -> dict[str, Any]:
        module: Any = import_module(PACKAGE)
        if path:
            module = getattr(module, path[1:], None) or import_module(PACKAGE + path)
        names = sorted(module.__all__, key=lambda name: (name.lower(), name))
        home = module.__name__ if path else f"{PACKAGE}._api"
        found = {name: self.find(f"{home}.{name}") for name in names}
        return {name: item for name, item in found.items() if not item.is_module}

    def find(self, path: str) -> Any:
        item = self.package[path.removeprefix(f"{PACKAGE}.")]
        return item.final_target if item.is_alias else item

    def lines(self) -> Iterator[str]:
        yield HEADER
        yield " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in self.namespaces)
        for namespace, names in self.namespaces.items():
            yield f"\n## `{namespace}`\n"
            for name, item in names.items():
                yield from self.entry(name, item)
        yield "\n## Other types in signatures\n"
        yield "Their values are used as shown. Their names are not for importing.\n"
        entries: dict[tuple[str, str], list[str]] = {}
        while pending := [item for item in self.mentioned.values() if key(item) not in entries]:
            entries |= {key(item): list(self.entry(item.name, item)) for item in pending}
        yield from (line for _, lines in sorted(entries.items()) for line in lines)
        yield "\n## The `hesper` command\n"
        yield from (line for name in COMMANDS for line in command(name))

    def entry(self, name: str, item: Any) -> Iterator[str]:
        if item.is_class:
            yield from self.class_entry(name, item)
        elif item.is_function:
            yield from self.function_entry(name, item.overloads or [item], item)
        else:
            yield from bullet([f"**`{name}`**{self.declaration(item)}"], item)

    def function_entry(self, name: str, forms: list[Any], item: Any) -> Iterator[str]:
        if forms:
            yield from bullet([f"**`{name}`**`{self.signature(form)}`" for form in forms], item)

    def class_entry(self, name: str, item: Any) -> Iterator[str]:
        candidates = (item.all_members.get(name) for name in ("__new__", "__init__"))
        # One with no annotations is hidden from mypy, and from users.
        constructor = next((each for each in candidates if each and each.returns), None)
        heading = f"class **`{name}`**"
        if item.path in self.public and constructor and not is_private(constructor):
            heading += f"`{self.signature(constructor, has_result=False)}`"
        ancestors = item.mro()
        if base := next((base for base in ancestors if base.path in self.public), None):
            heading += f", extends `{base.name}`"
        yield from bullet([heading], item)
        # What a public base has is listed under that base.
        listed = {base.path, *(above.path for above in base.mro())} if base else set()
        owners = [owner for owner in (item, *ancestors) if owner.path not in listed]
        members = {name: member for owner in owners[::-1] for name, member in owner.members.items()}
        yield from (f"  {line}" for line in self.members(members))
        # A protocol's overloads have no implementation, and so are not members.
        for name, forms in item.overloads.items():
            yield from (f"  {line}" for line in self.function_entry(name, forms, item))

    def members(self, members: dict[str, Any]) -> Iterator[str]:
        plain, special = [], []
        for name, member in members.items():
            if name.startswith("__") and name != "__call__":
                special += [] if name in PLUMBING else [name.strip("_")]
            elif (name.startswith("_") and name != "__call__") or is_private(member):
                continue
            elif member.is_function or member.docstring or member.annotation:
                yield from self.entry(name, member)
            else:
                plain.append(name)
        for label, names in (("Attributes", plain), ("Special methods", special)):
            if names:
                yield f"- {label}: {', '.join(f'`{name}`' for name in names)}"

    def signature(self, function: Any, *, has_result: bool = True) -> str:
        self.note(parameter.annotation for parameter in function.parameters)
        parameters = function.signature(return_type=False, name=" ").strip()
        parameters = parameters.replace("(/, ", "(").replace("(/)", "()")
        if not has_result or function.returns is None:
            return parameters
        self.note([function.returns])
        return f"{parameters} -> {function.returns}"

    def declaration(self, item: Any) -> str:
        """An attribute's type, or what an alias stands for."""
        if item.path in self.mentioned:
            self.note([item.value])
            return f"` = {item.value}`"
        self.note([item.annotation])
        return "" if str(item.annotation) in ("None", "Final") else f"`: {item.annotation}`"

    def note(self, annotations: Iterable[Any]) -> None:
        """Keeps those of our names in `annotations` that no namespace exports."""
        for part in (part for annotation in annotations for part in parts(annotation)):
            if isinstance(part, griffe.ExprName) and part.canonical_path.startswith(f"{PACKAGE}."):
                item = self.find(re.sub(r"\.(kw)?args$", "", part.canonical_path))
                is_variable = item.is_attribute and str(item.value).startswith(("TypeVar", "Param"))
                if not (item.path in self.public or item.is_module or is_variable):
                    self.mentioned[item.path] = item


def parts(expression: Any) -> Iterator[Any]:
    """All that an annotation is made of. This also undoes the parsing of `"n"` as a type."""
    if not isinstance(expression, griffe.Expr):
        return
    yield expression
    if isinstance(expression, griffe.ExprSubscript) and expression.canonical_path.startswith(
        "jaxtyping."
    ):
        array, shape = expression.slice.elements
        expression.slice.elements = [array, shape if isinstance(shape, str) else repr(str(shape))]
    for part in expression.iterate(flat=False):
        if part is not expression:
            yield from parts(part)


def is_private(member: Any) -> bool:
    """A constructor cannot take an underscore, so its docstring says it."""
    return text(member).startswith("Private")


def key(item: Any) -> tuple[str, str]:
    return item.name.lower(), item.path


def text(item: Any) -> str:
    """The docstring's first paragraph. The site has the rest."""
    return " ".join(item.docstring.value.split("\n\n")[0].split()) if item.docstring else ""


def bullet(headings: list[str], item: Any) -> Iterator[str]:
    """One list item. A backslash is Markdown's line break."""
    lines = [*headings, text(item)] if text(item) else headings
    yield from ("- " + "\\\n  ".join(lines)).splitlines()


def command(name: str) -> Iterator[str]:
    module = import_module(f"{PACKAGE}.cli.{name}")
    parser = argparse.ArgumentParser(add_help=False)
    module.add_arguments(parser)
    yield f"- **`hesper {name}`**: {module.HELP}"
    for action in parser._actions:
        value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
        value = "|".join(map(str, action.choices)) if action.choices else value
        usage = f"{', '.join(action.option_strings)} {value}".strip()
        yield f"  - `{usage}`: {(action.help or '') % vars(action)}".rstrip(": ")


def render() -> str:
    return "\n".join(Reference().lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
