"""MkDocs hooks: generates the API pages, and follows links that lead out of docs/."""

import builtins
import posixpath
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any, Final

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from write_reference import OTHER_TYPES, PACKAGE, PAGE, ROOT, Reference, is_special, parts

# The top-level names are too many for one page. Each goes to the first page that lists the module
# or package that defines it. Every other namespace has one page.
TOPICS: Final = {
    "Tensor": ["tensor.core"],
    "Creation": ["tensor.ops.creation", "tensor.ops.quantize"],
    "Elementwise": ["tensor.ops.unary", "tensor.ops.binary"],
    "Manipulation": ["tensor.ops.reshaping", "tensor.ops.joining"],
    "Gather and scatter": ["tensor.ops.gather", "tensor.ops.scatter"],
    "Reductions and sorting": ["tensor.ops.reductions", "tensor.ops.sorting"],
    "Contractions": ["tensor.ops.contraction", "tensor.ops.einsum"],
    "Dtypes and constants": ["shapes.dtypes", "tensor.constants", "tensor.array_api"],
    "Transforms": ["transforms", "contracts", "custom_kernels"],
    "Files": ["io"],
    "Profiling": ["profiling"],
}
OTHER_TOPIC: Final = "Runtime and errors"
CODE: Final = re.compile(r"`[^`\n]*`")
CODE_OR_LINK: Final = re.compile(
    r"^(```|~{6}).*?^\1|`[^`\n]*`|\]\((?![a-z]+:)(?P<target>[^)#\s]+)", re.DOTALL | re.MULTILINE
)

generated: dict[str, str] = {}


class Corrections(griffe.Extension):
    """Mends what griffe's static reading of the package gets wrong."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Adds the public names that the package's `import *` leaves out for their underscores."""
        for name in set(import_module(PACKAGE).__all__) - set(pkg.members):
            pkg.set_member(name, griffe.Alias(name, f"{PACKAGE}._api.{name}"))

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Has `Example:` rendered as a console session, which griffe does only for the plural."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        for form in (func, *(func.overloads or ())):
            for annotation in (form.returns, *(each.annotation for each in form.parameters)):
                correct(annotation)

    def on_attribute(self, *, attr: griffe.Attribute, **_: Any) -> None:
        correct(attr.annotation)
        correct(attr.value)


def correct(annotation: Any) -> None:
    """Keeps shape strings quoted, as `parts` does, and `bool` from linking to `ht.bool`."""
    for part in parts(annotation):
        is_bare = isinstance(part, griffe.ExprName) and isinstance(part.parent, griffe.Object)
        if is_bare and hasattr(builtins, part.name):
            part.parent = None


def on_config(config: MkDocsConfig) -> None:
    """Generates the pages of the public names, and puts them first in the API section."""
    reference = Reference()
    pages: dict[str, list[str]] = {title: [] for title in (*TOPICS, OTHER_TOPIC)}
    for namespace, names in reference.namespaces.items():
        for name, item in names.items():
            title = topic(item) if namespace == PACKAGE else namespace
            pages.setdefault(title, []).extend(entry(reference, f"{namespace}.{name}", item))
    pages["Types in signatures"] = [f"{OTHER_TYPES}\n"]
    for item in reference.other_types():
        if item.docstring or not item.is_class:
            pages["Types in signatures"] += entry(reference, item.path, item)
    links = []
    for title, lines in pages.items():
        uri = f"api/{title.removeprefix(f'{PACKAGE}.').lower().replace(' ', '-')}.md"
        generated[uri] = "\n".join([f"# {title}", "", *lines])
        links.append({title: uri})
    section = next(each["API"] for each in config.nav if "API" in each)
    section[:0] = [{PACKAGE: links[: len(TOPICS) + 1]}, *links[len(TOPICS) + 1 :]]


def topic(item: Any) -> str:
    for title, modules in TOPICS.items():
        if any(item.path.startswith(f"{PACKAGE}.{module}.") for module in modules):
            return title
    return OTHER_TOPIC


def entry(reference: Reference, path: str, item: Any) -> Iterator[str]:
    """The mkdocstrings directive for one name, with the members that docs/reference.md records."""
    yield f"::: {path}"
    yield "    options:"
    yield f"      show_root_full_path: {item.path in reference.public}"
    if item.is_class:
        members = [
            name
            for name, member in reference.own_members(item).items()
            if (member.docstring or member.is_function) and not is_special(name)
        ]
        yield f"      members: {members}"
        yield f"      inherited_members: {members}"
        yield f"      merge_init_into_class: {reference.constructor(item) is not None}"
        if base := reference.public_base(item):
            yield f"\nExtends [`{base.name}`][{reference.public[base.path]}]."
    yield ""


def on_files(files: Files, config: MkDocsConfig) -> None:
    for uri, text in generated.items():
        files.append(File.generated(config, uri, content=text))
    pending = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/*.md"))]
    seen = set(pending)
    while pending:
        path = pending.pop()
        text, targets = relinked(path, as_markdown(path))
        pending += sorted(targets - seen)
        seen |= targets
        if file := files.get_file_from_path(site_uri(path)):
            file.content_string = text
        else:
            files.append(File.generated(config, site_uri(path), content=text))


def site_uri(path: str) -> str:
    """Where the site has a file or folder of the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "repository/" + re.sub(r"(^|/)\.", r"\1_", path.removesuffix(".md")) + ".md"


def relinked(path: str, text: str) -> tuple[str, set[str]]:
    """A page with its links as the site needs them, and their targets outside docs/."""
    outside = set()

    def replace(match: re.Match[str]) -> str:
        if match["target"] is None:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["target"]))
        if target.startswith(("../", "/")) or not (ROOT / target).exists():
            raise PluginError(f"{path} links to {match['target']}, which is not in the repository")
        target = "docs/index.md" if target == "docs" else target
        if not target.startswith("docs/"):
            outside.add(target)
        return "](" + posixpath.relpath(site_uri(target), posixpath.dirname(site_uri(path)) or ".")

    return CODE_OR_LINK.sub(replace, text), outside


def as_markdown(path: str) -> str:
    """A page as it is, a source file as a code block, or a folder as a list of its contents."""
    source, unsearched = ROOT / path, "---\nsearch: {exclude: true}\n---\n"
    if source.is_dir():
        names = sorted(each.name for each in source.glob("[!.]*") if each.name != "__pycache__")
        return f"{unsearched}# `{path}/`\n\n" + "".join(f"- `{name}`\n" for name in names)
    text = source.read_text(encoding="utf-8")
    if source == PAGE:
        # Python-Markdown nests lists by four spaces, and the API pages answer searches better.
        return unsearched + re.sub(r"(?m)^ +", r"\g<0>\g<0>", text)
    if source.suffix == ".md":
        # GitHub needs `|` escaped in a table's code, where Python-Markdown shows the backslash.
        return re.sub(r"(?m)^\|.*", lambda row: CODE.sub(unescaped, row[0]), text)
    return f"{unsearched}# `{path}`\n\n~~~~~~{source.suffix[1:]}\n{text}~~~~~~\n"


def unescaped(code: re.Match[str]) -> str:
    return code[0].replace(r"\|", "|")
