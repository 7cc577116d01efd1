"""Index checks in the kernels that they are fused into."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import runtime


@pytest.mark.parametrize("variant", ["serial", "workgroup", "subgroup"])
@pytest.mark.parametrize("rows", [1, 3])
def test_an_index_that_a_reduction_gives_is_checked_only_in_its_own_row(variant, rows):
    """An invocation with no row has the reduction's identity, which is out of range."""
    indices, table = np.arange(rows * 8, dtype=np.int32).reshape(rows, 8), np.arange(24.0) * 2

    def picked(size):
        places = ht.asarray(indices).max(axis=1, keepdims=True)
        return ht.take_along_axis(ht.asarray(np.tile(table[:size], (rows, 1))), places, axis=1)

    with runtime.overridden(variants=(("reduce", variant),)):
        assert picked(24).flatten().tolist() == table[indices.max(axis=1)].tolist()
        with pytest.raises(IndexError, match=f"index {indices.max()} "):
            picked(indices.max()).numpy()
