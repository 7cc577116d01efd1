"""The kernels that use subgroups, at other sizes than lavapipe's usual eight, and other layouts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hesper_typed import runtime
from hesper_typed.lowering.codegen import reduction
from hesper_typed.wgsl.expression import name
from hesper_typed.wgsl.types import U32
from tests.lowering.graphs import check, normal, reduce, softmax

FOLDER = Path(__file__).parent
TESTS = [
    "test_attention.py::test_masks_with_odd_head_sizes",
    "../test_limits.py::test_rows_of_every_shape_are_normalised",
    "test_subgroup_widths.py::test_a_subgroup_need_not_be_neighbouring_invocations",
    "test_matmul.py::test_each_matmul_variant_at_awkward_sizes[shuffled_32]",
    "test_matmul.py::test_each_matvec_variant_with_a_few_rows[subgroup]",
    "test_quantized.py::test_each_matvec_variant[subgroup-Q4_K]",
]


@pytest.mark.parametrize(
    ("shuffled", "length"),
    [("local % 16u * 16u + local / 16u", 111), ("(local + 3u) % 256u", 222)],
    ids=["columns", "offset"],
)
def test_a_subgroup_need_not_be_neighbouring_invocations(monkeypatch, shuffled, length):
    """Renumbers the invocations, as a driver might. Each case has lengths that no other lowers."""
    if not runtime.target().has_subgroups:
        pytest.skip("this adapter has no subgroups")
    entry_point, titles = reduction.entry_point, []

    def renumbered(builder, *arguments):
        block, workgroup, _ = entry_point(builder, *arguments)
        titles.append(builder.name)
        return block, workgroup, block.let(name(f"({shuffled})", U32))

    monkeypatch.setattr(reduction, "entry_point", renumbered)
    x = normal(13, length)
    check([softmax(x), reduce("argmax", x)], rtol=1e-5, is_cpu=False)
    assert titles


@pytest.mark.full
@pytest.mark.parametrize("lanes", [4, 16])
def test_results_do_not_depend_on_the_subgroup_size(lanes):
    """lavapipe reads its width as it loads, so each needs a new process."""
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(str(FOLDER / test) for test in TESTS)],
        env={**os.environ, "LP_NATIVE_VECTOR_WIDTH": str(32 * lanes)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stdout + run.stderr
