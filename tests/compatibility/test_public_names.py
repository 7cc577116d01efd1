"""Every name, argument and flag in the reference of release 0.1.0 still takes the calls it took."""

import argparse
import ast
import inspect
import re
from importlib import import_module, metadata
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pytest

import hesper_typed as ht

RELEASED = Path(__file__).parent / "release_0_1_0" / "reference.md"
PRESENT = Path(__file__).parents[2] / "docs" / "reference.md"
ENTRY = re.compile(r"( *)(- )?(?:class )?\*\*`([^`]+)`\*\*(?:`(\(.*?)`)?")


class Entry(NamedTuple):
    namespace: str
    name: str
    signature: str | None = None


def sections(page):
    parts = re.split(r"^## (.*)\n", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(page):
    """One for each definition, overload, member and attribute."""
    for heading, text in sections(page).items():
        if not heading.startswith("`hesper_typed"):
            continue
        namespace = heading.strip("`")
        for line in text.splitlines():
            if match := ENTRY.match(line):
                indent, is_first, name, signature = match.groups()
                if is_first and not indent:
                    owner = path = name
                elif is_first:
                    path = f"{owner}.{name}"
                yield Entry(namespace, path, signature)
            elif match := re.match(r"  - (Attributes|Special methods): (.*)", line):
                form = "{}.{}" if match[1] == "Attributes" else "{}.__{}__"
                for name in re.findall(r"`(\w+)`", match[2]):
                    yield Entry(namespace, form.format(owner, name))


def look_up(entry):
    module = ht.random if entry.namespace.endswith(".random") else import_module(entry.namespace)
    return attrgetter(entry.name)(module)


def problems(written, function):
    """The ways in which `function` refuses or changes a call that fits the signature `written`."""
    old = ast.parse(f"def f{written}: ...").body[0].args
    new = inspect.signature(function).parameters
    new = {name: parameter for name, parameter in new.items() if name not in ("self", "cls")}
    positional = [p for p in new.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    kinds = {p.kind: p for p in new.values()}
    star, stars = map(kinds.get, (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD))
    if (old.vararg and not star) or (old.kwarg and not stars):
        yield "it no longer takes any number of arguments"

    ordered = [*old.posonlyargs, *old.args]
    defaults = [None] * (len(ordered) - len(old.defaults)) + old.defaults + old.kw_defaults
    matched = set()
    for place, (argument, default) in enumerate(
        zip([*ordered, *old.kwonlyargs], defaults, strict=True)
    ):
        if argument in ordered:
            now = positional[place] if place < len(positional) else star
        else:
            now = new.get(argument.arg, stars)
        if now is None:
            yield f"{argument.arg} is gone"
            continue
        matched.add(now.name)
        if now is star or now is stars:
            continue
        has_name = now.name == argument.arg and now.kind != now.POSITIONAL_ONLY
        if argument not in old.posonlyargs and not has_name:
            yield f"{argument.arg} cannot be passed by name"
        if default and now.default != eval(ast.unparse(default), {"DType": ht.DType}):
            yield f"the default of {argument.arg} has changed"
    for name, parameter in new.items():
        if name not in matched and parameter.default is parameter.empty:
            yield from [] if parameter in (star, stars) else [f"{name} is required"]


def test_every_name_is_still_there():
    released = list(entries(RELEASED))
    assert len(released) > 1000
    listed = {entry[:2] for entry in entries(PRESENT)}
    for entry in released:
        # An attribute that `__init__` sets cannot be looked up on its class.
        if "." not in entry.name or entry[:2] not in listed:
            look_up(entry)


def test_every_signature_takes_the_calls_that_it_took():
    found = [
        f"{entry.namespace}.{entry.name}: {problem}"
        for entry in entries(RELEASED)
        if entry.signature
        for problem in problems(entry.signature, constructor(look_up(entry)))
    ]
    assert found == []


def constructor(value):
    """`Module.__new__` takes anything, and would hide a layer's `__init__`."""
    is_module = isinstance(value, type) and issubclass(value, ht.nn.Module)
    return value.__init__ if is_module else value


@pytest.mark.parametrize(
    "changed",
    [
        lambda x, /, *, axis=0, keep=False: None,
        lambda x, /, dim=0, *, keep=False: None,
        lambda x, /, axis=1, *, keep=False: None,
        lambda x, /, axis=0: None,
        lambda x, /, axis=0, *, keep=False, more: None,
    ],
)
def test_the_comparison_tells_a_break_from_an_extension(changed):
    written = "(x: Tensor, /, axis: int = 0, *, keep: bool = False) -> Tensor"
    assert not list(problems(written, lambda y, axis=0, keep=False, *, more=1: None))
    assert list(problems(written, changed))


def test_every_command_and_flag_is_still_there():
    text = sections(RELEASED)["The `hesper` command"]
    commands = re.findall(r"`hesper (\w+)`.*\n((?:  - .*\n)*)", text)
    assert len(commands) == 5
    for name, lines in commands:
        assert name in import_module("hesper_typed.cli.main").COMMANDS
        parser = argparse.ArgumentParser()
        import_module(f"hesper_typed.cli.{name}").add_arguments(parser)
        usages = [usage.split() for usage in re.findall(r"  - `([^`]+)`", lines)]
        operands = ["x" for usage in usages if not usage[0].startswith("-")]
        for flag, *values in (usage for usage in usages if usage[0].startswith("-")):
            values = [value if value.islower() else "1" for value in values]
            prompt = ["--prompt", "x"] if name == "generate" and "--prompt" not in flag else []
            assert flag in parser.format_help()
            parser.parse_args([*operands, *prompt, flag, *values])


def test_the_version_is_the_installed_one():
    assert ht.__version__ == metadata.version("hesper-typed")
