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
NAMESPACES: Final = (
    "",
    ".random",
    ".linalg",
    ".nn",
    ".nn.init",
    ".optim",
    ".distributed",
    ".shader",
    ".gpu",
    ".models",
)
HEADER: Final = """\
# API reference

These names, arguments and flags are public, and later releases keep them working. Every other name
and module is private, as is the constructor of a class that is shown without one.

`make reference` generates this page, and a test fails if it is out of date. For arguments and
examples, see each name's docstring, or the site that `make docs` builds.
"""
OTHER_TYPES: Final = "Their values are used as shown. Their names are not for importing."
# Special methods that say nothing of how a class is used.
PLUMBING: Final = {
    f"__{name}__" for name in ("del", "init", "init_subclass", "new", "post_init", "repr", "slots")
}


class Reference:
    """The public definitions, and then the others that their signatures lead to."""

    def __init__(self) -> None:
        self.package = griffe.load(PACKAGE, search_paths=[ROOT], resolve_aliases=True)
        self.namespaces = {PACKAGE + path: self.exports(path) for path in NAMESPACES}
        # Each public name, by the path of its definition.
        self.public = {
            item.path: f"{namespace}.{name}"
            for namespace, names in self.namespaces.items()
            for name, item in names.items()
        }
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
        yield f"{OTHER_TYPES}\n"
        for item in self.other_types():
            yield from self.entry(item.name, item)
        yield "\n## The `hesper` command\n"
        yield from (line for name in COMMANDS for line in command(name))

    def other_types(self) -> list[Any]:
        """The private types that public signatures mention, directly or through one another."""
        pending = [item for names in self.namespaces.values() for item in names.values()]
        seen: set[str] = set()
        while pending:
            for item in pending:
                seen.add(item.path)
                list(self.entry(item.name, item))  # Rendering a signature notes its types.
            pending = [item for path, item in self.mentioned.items() if path not in seen]
        return sorted(self.mentioned.values(), key=key)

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

    def constructor(self, item: Any) -> Any:
        """The method through which users make an instance of a class, or None if they do not."""
        candidates = (item.all_members.get(name) for name in ("__new__", "__init__"))
        # One with no annotations is hidden from mypy, and from users.
        found = next((each for each in candidates if each and each.returns), None)
        return found if found and item.path in self.public and not is_private(found) else None

    def public_base(self, item: Any) -> Any:
        return next((base for base in item.mro() if base.path in self.public), None)

    def own_members(self, item: Any) -> dict[str, Any]:
        """A class's public members, without those that it inherits from a public base."""
        base = self.public_base(item)
        listed = {base.path, *(above.path for above in base.mro())} if base else set()
        owners = [owner for owner in (item, *item.mro()) if owner.path not in listed]
        members = {name: member for owner in owners[::-1] for name, member in owner.members.items()}
        return {name: member for name, member in members.items() if is_shown(member)}

    def class_entry(self, name: str, item: Any) -> Iterator[str]:
        heading = f"class **`{name}`**"
        if constructor := self.constructor(item):
            heading += f"`{self.signature(constructor, has_result=False)}`"
        if base := self.public_base(item):
            heading += f", extends `{base.name}`"
        yield from bullet([heading], item)
        yield from (f"  {line}" for line in self.members(self.own_members(item)))
        # A protocol's overloads have no implementation, and so are not members.
        for name, forms in item.overloads.items():
            yield from (f"  {line}" for line in self.function_entry(name, forms, item))

    def members(self, members: dict[str, Any]) -> Iterator[str]:
        plain, special = [], []
        for name, member in members.items():
            if is_special(name):
                special.append(name.strip("_"))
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


def is_special(name: str) -> bool:
    """Whether this is an operator or a protocol's method. `__call__` is documented like others."""
    return name.startswith("__") and name != "__call__"


def is_shown(member: Any) -> bool:
    if member.name.startswith("__"):
        return member.name not in PLUMBING
    return not member.name.startswith("_") and not is_private(member)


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
