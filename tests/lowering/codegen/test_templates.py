"""The template language."""

import pytest

from hesper_typed.lowering.codegen import templates


@pytest.fixture
def render(monkeypatch, request):
    def render(main, other="", **constants):
        name = request.node.name
        monkeypatch.setattr(templates, "_source", {name: main, "other": other}.__getitem__)
        return templates.render(name, **constants).split()

    return render


def test_directives_nest_and_share_constants(render):
    main = """
        #let LAST = COUNT - 1
        #for i in range(COUNT)
        #if i == 0
        first{
        #elif i < LAST
        #include other
        #else
        ${i == LAST}}
        #end
        #end
    """
    assert render(main, "a_${i}_${i * 2}", COUNT=4) == ["first{", "a_1_2", "a_2_4", "true}"]


@pytest.mark.parametrize("text", ["#if True\nx", "#define X"])
def test_a_malformed_template_is_named(render, text):
    with pytest.raises(SyntaxError, match=r"test_a_malformed.*\.wgsl"):
        render(text)
