"""The manual's examples run, its mistakes are caught, and its links lead somewhere."""

import functools
import re
import runpy
from pathlib import Path

import pytest

from tests.mypy_plugin.harness import Checker, differences

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEED_A_DOWNLOAD = {"models.md"}


def blocks(page):
    return [code for skip, code in BLOCK.findall(page.read_text(encoding="utf-8")) if not skip]


def with_examples():
    for page in filter(blocks, PAGES):
        marks = [pytest.mark.full] if page.name in NEED_A_DOWNLOAD else []
        yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(with_examples()))
def test_the_examples_run(page, tmp_path, monkeypatch, capfd):
    program = tmp_path / "page.py"
    right = [code for code in blocks(page) if "# error:" not in code]
    program.write_text("\n".join(right), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(program), run_name="__main__")
    assert capfd.readouterr().err == ""


def test_mypy_says_of_each_mistake_what_the_page_says(tmp_path):
    files = []
    for page in PAGES:
        for number, code in enumerate(blocks(page)):
            if "# error:" in code:
                files.append(tmp_path / f"{page.stem.lower().replace('-', '_')}_{number}.py")
                files[-1].write_text(code, encoding="utf-8")
    findings = Checker(tmp_path / "mypy", base=tmp_path).check(files)
    assert files
    assert [problem for file in files for problem in differences(file, findings)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_records_every_public_name_and_signature():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    recorded = script["PAGE"].read_text(encoding="utf-8")
    assert script["render"]().splitlines() == recorded.splitlines(), "run `make reference`"


@functools.cache
def source_files():
    tops = ("benchmarks", "examples", "hesper_typed", "kernels", "mypy_plugin", "scripts", "tests")
    tops += ("typecheck_cases",)
    return [path for top in tops for path in (ROOT / top).rglob("*") if path.is_file()]


@functools.cache
def names_of_tests():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    return {name for source in sources for name in re.findall(r"^def (test_\w+)", source, re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_and_tests_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    named = re.findall(r"`((?:\w+/)+\w+\.(?:py|wgsl))`", text)
    folders = {path.parent.name for path in source_files()}
    ours = [name for name in named if name.partition("/")[0] in folders]
    paths = [path.as_posix() for path in source_files()]
    assert [name for name in ours if not any(x.endswith(f"/{name}") for x in paths)] == []
    assert set(re.findall(r"`(test_\w+)`", text)) <= names_of_tests()
