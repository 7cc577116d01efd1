"""The kernels that use subgroups, at other sizes than lavapipe's usual eight."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
TESTS = [
    "test_attention_kernels.py::test_masks_with_odd_head_sizes",
    "test_limits.py::test_rows_of_every_shape_are_normalised",
    "test_products.py::test_each_matmul_variant_at_awkward_sizes[shuffled_32]",
    "test_products.py::test_each_matvec_variant_with_a_few_rows[subgroup]",
    "test_quantized_kernels.py::test_each_matvec_variant[subgroup-Q4_K]",
]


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
