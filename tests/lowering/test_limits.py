"""Sizes at and beyond a device's limits, on the device."""

import re

import numpy as np
import pytest

from hesper_typed import runtime
from hesper_typed.graph import build
from hesper_typed.graph.primitives import Convolution, Reduction
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.plan import LimitError
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import DType
from tests.lowering.graphs import apply, array, check, layer_norm, normal, reduce, softmax

FAMILIES = pytest.mark.parametrize(
    "family",
    [{}, {"is_cpu": False}, {"is_cpu": False, "portable": True}],
    ids=["cpu", "gpu", "portable"],
)
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def indices(values, size):
    return build.check_index(array(values, "int32"), size)


@FAMILIES
def test_sums_of_millions_are_accurate(family):
    tenths = np.full(3_000_001, 0.1, np.float32)
    columns = array(tenths[:-1].reshape(-1, 3))
    check([reduce("sum", array(tenths)), reduce("sum", columns, 0)], rtol=2e-6, **family)


@pytest.mark.parametrize("scan", ["serial", "workgroup"])
def test_a_scan_of_millions_is_accurate(scan):
    tenths = array(np.full(2_000_003, 0.1))
    check([build.scan(tenths, Reduction.SUM, 0)], rtol=1e-5, variants=(("scan", scan),))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("length", [33, 256, 777])
def test_a_gpu_scans_rows_by_workgroups(dtype, length):
    rng = np.random.default_rng(0)
    terms = array(rng.integers(-3, 4, (length, 3)), dtype)
    signs = array(rng.choice([-1, 1], (3, length)), dtype)
    scans = [
        apply("add", build.scan(build.transpose(terms), Reduction.SUM, 1), signs),
        build.scan(signs, Reduction.PROD, 1),
    ]
    assert all(
        "workgroupBarrier" in lower([x], Target()).executable.launches[-1].wgsl for x in scans
    )
    check(scans, is_cpu=False)


@pytest.mark.parametrize("count", [30_000, pytest.param(2_000_000, marks=pytest.mark.full)])
def test_many_values_added_into_one_slot_are_accurate(count):
    tenths, slot = array(np.full(count, 0.1)), indices(np.zeros(count), 1)
    check([build.scatter(array([0.0]), slot, tenths, 0, adds=True)], rtol=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (4, 1), (32, 32)])
def test_long_inner_products_are_accurate(rows, columns):
    depth = 3_000_000 // rows
    left, right = array(np.full((rows, depth), 0.1)), array(np.ones((depth, columns)))
    exact = depth * float(np.float32(0.1))
    np.testing.assert_allclose(runtime.read(build.matmul(left, right)), exact, rtol=6e-6)


@FAMILIES
def test_float16_is_accumulated_in_float32(family):
    short, long = array(np.ones(4000), "float16"), array(np.full(100_000, 0.25), "float16")
    check([reduce("sum", short), reduce("sum", long)], **family)


@FAMILIES
@pytest.mark.parametrize("length", [5000, 200_001])
def test_the_first_extreme_of_a_long_row_is_found(family, length):
    x = np.zeros((3, length), np.float32)
    x[0, [3000, length - 1]] = 5, 5
    x[1, [10, 4000, 4500]] = np.inf, np.nan, np.nan
    x[2, -1] = -1
    check([reduce(name, array(x)) for name in ("argmax", "argmin", "max")], **family)


@FAMILIES
@pytest.mark.parametrize("shape", [(70_000, 3), (2, 4096), (2, 50_257), (1, 70_000), (300, 128)])
def test_rows_of_every_shape_are_normalised(family, shape):
    x, n = normal(*shape), shape[-1]
    check([softmax(x), layer_norm(x, normal(n), normal(n, seed=1))], rtol=1e-4, atol=1e-4, **family)


def test_many_passes_over_a_row_stay_within_the_limit_on_loops():
    x = array(np.random.default_rng(0).integers(-9, 9, (2, 4095)))
    for _ in range(20):
        x = apply("subtract", reduce("max", x), x)
    check([x])


def test_a_copy_may_need_more_workgroups_than_one_dimension_has():
    check([apply("add", array(np.arange(4_194_241), "int32"), 1)], portable=True)


@pytest.mark.parametrize(
    ("batch", "target"),
    [(70_001, {}), (23, {"is_cpu": False, "max_workgroups": 5})],
    ids=["cpu", "gpu"],
)
def test_a_batch_may_outnumber_the_workgroups_of_one_dimension(batch, target):
    x, rows = normal(batch, 1, 3, 4), normal(batch, 33)
    results = [
        build.matmul(x, build.transpose(x)),
        build.attention(x, x, x, None, scale=0.5, causal=True),
        build.convolution(x, normal(2, 1, 2, 2), Convolution((1, 1), ((0, 0), (0, 0)), (1, 1), 1)),
        build.scan(rows, Reduction.SUM, 1),
        build.argsort(rows),
    ]
    check(results, rtol=1e-4, atol=1e-4, **target)


def test_many_tensors_are_joined_with_few_bindings():
    parts = [normal(2, 3, seed=seed) for seed in range(32)]
    total = parts[0]
    for part in parts[1:]:
        total = apply("add", total, part)
    check([build.concat(parts, 1), total], portable=True, **CLOSE)


def test_thousands_of_chained_operations_run():
    x = array([0, 1, 2], "int32")
    for step in range(4000):
        x = apply("add", x, step)
    check([x])


def test_reshapes_that_no_strides_describe_do_not_blow_up():
    x = array(np.arange(210).reshape(6, 5, 7), "int32")
    for _ in range(60):
        x = build.reshape(build.permute(x, (2, 0, 1)), (6, 5, 7))
    check([x])


def test_a_count_past_32_bits_is_refused():
    x = build.broadcast(build.placeholder((1,), DType.float32), (70_000, 70_000))
    with pytest.raises(LimitError, match="32 bits"):
        lower([reduce("sum", x, 0, 1)], Target())


@pytest.mark.parametrize("elements", ["scalar", "vector"])
@pytest.mark.parametrize("portable", [False, True])
def test_every_float16_value_survives_a_copy(elements, portable):
    halves = array(
        np.arange(1 << 16).astype(np.uint16).view(np.float16).reshape(256, 256), "float16"
    )
    check([build.transpose(halves)], portable=portable, variants=(("elements", elements),))


def test_fusing_does_not_cancel_what_would_have_been_nan():
    x, y = array([np.inf, np.nan, 1e30, 0.0, -1.0]), array([1.0, 1.0, 1.0, 1.0, 1.0])
    cancelled = [
        apply("multiply", x, build.cast(apply("less", y, 0.0), DType.float32)),
        apply("subtract", x, x),
        apply("divide", x, x),
        apply("subtract", apply("add", x, y), x),
    ]
    check(
        [*cancelled, apply("add", x, apply("negative", x)), apply("log", apply("exp", x))], **CLOSE
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bool"])
def test_vectors_are_read_from_any_start_and_to_any_end(dtype):
    x = array(np.random.default_rng(0).integers(0, 3, 40_010), dtype)
    for start in range(4):
        check([build.narrow(x, 0, start, 40_001 + start)])


def test_the_columns_of_a_wide_matrix_are_summed():
    check([reduce("sum", normal(1001, 264), 0)], rtol=1e-4, atol=1e-4)


def test_a_view_can_be_added_into():
    base = build.transpose(normal(3, 4))
    check([build.scatter(base, indices([2, 2], 4), normal(2, 3), 0, adds=True)], **CLOSE)


def test_an_overlapping_write_shifts_the_old_values():
    x = apply("add", array(np.arange(5000)), 1.0)
    runtime.evaluate([x])
    check([build.write_slice(x, (1,), (1,), build.narrow(x, 0, 0, 4999))])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint32", "bool"])
def test_three_values_of_each_dtype_are_moved_and_reduced(dtype):
    x = array([1, 0, 1], dtype)
    written = build.write_slice(x, (1,), (1,), build.narrow(x, 0, 0, 1))
    check([written, reduce("min", x), reduce("argmin", x), build.argsort(x, descending=True)])


def test_empty_and_scalar_arrays():
    empty, scalar = array(np.zeros((2, 0))), array(3.0)
    nowhere = indices(np.zeros(0), 2)
    check(
        [
            apply("exp", empty),
            reduce("sum", empty),
            reduce("prod", empty),
            build.pad(empty, [(0, 0), (1, 1)], 7),
            build.concat([empty, normal(2, 1)], 1),
            build.matmul(empty, build.transpose(empty)),
            build.gather(normal(2, 3), nowhere, 0),
            build.scatter(normal(2, 3), nowhere, normal(0, 3), 0, adds=True),
            apply("multiply", scalar, scalar),
            build.gather(normal(4), indices(-1, 4), 0),
        ]
    )


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_an_index_out_of_range_is_reported_even_where_it_is_not_used(rows):
    table = build.broadcast(normal(1, 3), (rows, 3))
    picked = build.gather(table, indices([0, 9], rows), 0)
    with pytest.raises(IndexError):
        runtime.read(build.narrow(picked, 0, 0, 1))


def test_an_index_out_of_range_is_reported_where_nothing_is_picked():
    def picked(table):
        return build.gather(table, indices([0, 9], 5), 0)

    added = build.scatter(normal(5, 0), indices([0, 9], 5), normal(2, 0), 0, adds=True)
    overwritten = build.write_slice(picked(normal(5)), (0,), (1,), normal(2))
    for result in [
        reduce("sum", picked(normal(5, 0))),
        reduce("sum", added),
        reduce("sum", build.narrow(picked(normal(5)), 0, 0, 0)),
        overwritten,
        picked(normal(5, 0)),
    ]:
        innocent = apply("exp", array(0.0))
        runtime.evaluate([result, innocent])
        assert runtime.read(innocent) == 1
        with pytest.raises(IndexError, match="index 9"):
            runtime.read(result)


@pytest.mark.parametrize("length", [33, 1000, 70_001])
def test_a_sort_is_stable(length):
    x = np.random.default_rng(0).integers(-20, 20, (2, length)).astype(np.float32)
    x[0, 5:30:5] = np.nan, -0.0, np.inf, -np.nan, -np.inf
    check([build.argsort(array(x)), build.argsort(array(x), descending=True)])


@pytest.mark.parametrize(
    ("count", "rows", "width"),
    [(3000, 7, 16), pytest.param(1_100_000, 2, 1, marks=pytest.mark.full)],
)
def test_long_runs_of_one_index_are_all_added(count, rows, width):
    rng = np.random.default_rng(0)
    where = indices(rng.integers(0, rows, count), rows)
    values = array(rng.integers(-3, 4, (count, width)))
    base = array(np.ones((rows, width)))
    check([build.scatter(base, where, values, 0, adds=adds) for adds in (True, False)])


def past_one_binding(dtype):
    rng = np.random.default_rng(0)
    table = array(rng.integers(-4, 5, (150 if dtype == "float16" else 75, 32)), dtype)
    rows = indices(rng.integers(0, 75, 6), 75)
    picked = build.gather(table, rows, 0)
    return [
        apply("add", table, apply("multiply", table, build.narrow(table, 0, 70, 1))),
        build.transpose(table),
        picked,
        apply("subtract", table, reduce("max", table)),
        reduce("sum", table, 0),
        reduce("sum", table, 0, 1),
        build.scan(table, Reduction.SUM, 0),
        build.scatter(table, rows, picked, 0, adds=True),
        build.write_slice(table, (69, 0), (1, 1), picked),
        build.matmul(picked, build.transpose(table)),
    ]


@FAMILIES
@pytest.mark.parametrize(("dtype", "elements"), [("float32", "vector"), ("float16", "scalar")])
def test_every_kernel_takes_arrays_past_one_binding(family, dtype, elements):
    variants = (("elements", elements),)
    check(past_one_binding(dtype), **family, max_binding_bytes=4096, variants=variants)


def test_an_affine_launch_is_split_so_that_nothing_is_paged():
    x = build.placeholder((50_257, 768), DType.float32)
    for y in (apply("add", x, x), softmax(x)):
        launches = lower([y], Target()).executable.launches
        assert [len(launch.bindings) for launch in launches] == [2, 2]
        assert max(part.nbytes for launch in launches for part in launch.bindings) <= 128 << 20


def test_a_table_may_have_more_pages_than_a_kernel_has_bindings():
    table = normal(1000, 20)
    ends = apply("add", build.narrow(table, 0, 0, 3), build.narrow(table, 0, 997, 3))
    picked = build.gather(table, indices([[0, 999, 203], [204, 500, -7]], 1000), 0)
    check([ends, picked], portable=True, max_binding_bytes=4096)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sorts_scatters_and_columns_may_have_more_pages_than_a_kernel_has_bindings(dtype):
    rng = np.random.default_rng(0)
    table, few = (array(rng.integers(-4, 5, (rows, 60)), dtype) for rows in (310, 5))
    many, some = indices(rng.integers(0, 5, 310), 5), indices([0, 309, 33, 34, 33], 310)
    results = [
        build.argsort(table),
        *(build.scatter(few, many, table, 0, adds=adds) for adds in (True, False)),
        build.scatter(table, some, few, 0, adds=True),
        *(reduce(name, table, 0) for name in ("sum", "max", "argmin")),
    ]
    check(results, portable=True, max_binding_bytes=4096)


def test_a_batch_may_have_more_pages_than_a_kernel_has_bindings():
    x, mask = normal(41, 2, 16, 16), apply("less", normal(41, 2, 16, 16, seed=1), 1.0)
    plain = Convolution((1, 1), ((1, 1), (1, 1)), (1, 1), 1)
    results = [
        build.matmul(x, build.transpose(x)),
        build.matmul(build.reshape(x, (1312, 16)), normal(16, 7)),
        build.attention(x, x, x, mask, scale=0.25, causal=False),
        build.convolution(x, normal(2, 2, 3, 3), plain),
        build.scan(x, Reduction.SUM, 3),
    ]
    check(results, rtol=1e-4, atol=1e-4, portable=True, max_binding_bytes=16_384)


def test_fusion_leaves_a_paged_sort_the_bindings_that_it_needs():
    x = array(np.random.default_rng(0).integers(0, 99, 2000), "int32")
    check([build.gather(x, build.argsort(x), 0)], portable=True, max_binding_bytes=4096)


def test_columns_that_are_only_broadcast_are_not_cut_for_the_sake_of_pages():
    left, right = (build.placeholder(shape, DType.float32) for shape in [(300, 1), (1, 1 << 23)])
    assert (
        len(lower([reduce("max", apply("add", left, right), 0)], Target()).executable.launches) == 1
    )


def test_a_phone_with_small_workgroups_gets_small_workgroups():
    x = normal(3, 5000)
    results = [softmax(x), apply("exp", normal(999)), build.scan(x, Reduction.SUM, 1)]
    for launch in lower(results, Target(max_workgroup_invocations=128)).executable.launches:
        assert int(re.search(r"@workgroup_size\((\d+)", launch.wgsl)[1]) <= 128
    check(results, rtol=1e-4, atol=1e-4, is_cpu=False, max_workgroup_invocations=128)


def test_what_needs_too_many_bindings_is_refused_by_name():
    rows = build.placeholder((1, 20_000), DType.float32)
    with pytest.raises(LimitError, match=r"sort needs \d+ bindings"):
        lower([build.argsort(rows)], Target(max_binding_bytes=4096))
