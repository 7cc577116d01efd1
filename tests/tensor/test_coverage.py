"""Every public operation has a rule that mirrors it, and cases that exercise the rule."""

import inspect
import re
from pathlib import Path

import pytest

import hesper_typed.tensor as ht
from hesper_typed.shapes.rule import RULES

CASES = Path(__file__).parents[2] / "typecheck_cases"

# These give no tensor, or a named tuple of tensors whose sizes depend on the data.
FUNCTIONS_WITHOUT_A_SHAPE = {
    *("seed", "finfo", "iinfo", "isdtype", "can_cast", "result_type", "__array_namespace_info__"),
    *("unique_all", "unique_counts", "unique_inverse", "broadcast_shapes"),
}
# The plugin reads the string of `expect` itself, since its names belong to the calling function.
# `copy.deepcopy` is typed as the identity.
METHODS_WITHOUT_A_RULE = {"expect", "__deepcopy__"}

FUNCTIONS = {
    name: function
    for module in (ht, ht.random)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
    and name not in FUNCTIONS_WITHOUT_A_SHAPE
}
MEMBERS = {
    f"Tensor.{name}": member.fget if isinstance(member, property) else member
    for name, member in vars(ht.Tensor).items()
    if isinstance(member, property) or inspect.isfunction(member)
}


def test_whatever_gives_a_tensor_has_a_rule():
    members = {
        name
        for name, member in MEMBERS.items()
        if "Tensor" in member.__annotations__["return"] and not re.search(r"\._[a-z]", name)
    }
    exempt = {f"Tensor.{name}" for name in METHODS_WITHOUT_A_RULE}
    assert (FUNCTIONS.keys() | members) - RULES.keys() == exempt


@pytest.mark.parametrize("name", sorted((FUNCTIONS | MEMBERS).keys() & RULES.keys()))
def test_rule_takes_every_call_that_the_operation_does(name):
    written = list(inspect.signature((FUNCTIONS | MEMBERS)[name]).parameters.values())
    mirrored = list(RULES[name].signature.parameters.values())
    is_method = name in MEMBERS
    # A method shares its function's rule, and may leave out the last of its options.
    assert len(written) == len(mirrored) or (is_method and len(written) < len(mirrored))
    for at, (parameter, mirror) in enumerate(zip(written, mirrored, strict=False)):
        assert (parameter.default is parameter.empty) == (mirror.default is mirror.empty)
        if parameter.kind is parameter.POSITIONAL_ONLY or (is_method and at == 0):
            assert mirror.kind in (mirror.POSITIONAL_ONLY, mirror.POSITIONAL_OR_KEYWORD)
        else:
            assert (parameter.name, parameter.kind) == (mirror.name, mirror.kind)


@pytest.mark.parametrize("folder", ["must_pass", "must_fail"])
def test_every_function_has_a_case(folder):
    source = "".join(path.read_text() for path in (CASES / folder).rglob("*.py"))
    called = set(re.findall(r"\bht\.(?:random\.)?(\w+)\(", source))
    assert FUNCTIONS.keys() - called <= {"eval"}
