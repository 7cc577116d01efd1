from typing import get_origin

import numpy as np
import pytest
from jaxtyping import Bool, Float, Float16, Float32, Int32, TypeCheckError, UInt32

import hesper_typed as ht
from hesper_typed import Tensor, runtime
from hesper_typed import shader as sh
from hesper_typed.shader import Input, Output, bool_, f32, i32

X = np.random.default_rng(0).normal(size=(5, 67)).astype(np.float32)


@sh.compute(workgroup=64)
def power_shader(x: Input[f32], exponent: f32, out: Output[f32]):
    i = sh.global_id().x
    out[i] = x[i] ** exponent


@ht.kernel
def power(x: Float[Tensor, "*n"], exponent: float = 3) -> Float[Tensor, "*n"]:
    return ht.launch(power_shader, x, exponent, threads=x.size, clear=False, flops=2 * x.size)


@sh.compute(workgroup=64)
def rows_shader(signs: Output[bool_], x: Input[f32], sums: Output[f32], width: Output[i32]):
    row = sh.global_id().x
    if row < x.shape[0]:
        for column in sh.range(x.shape[-1]):
            signs[row, column] = x[row, column] < 0
            sums[row] += x[row, column]
    width[0] = i32(x.shape[-1])


@ht.kernel
def rows(
    x: Float32[Tensor, "m n"],
) -> tuple[Bool[Tensor, "m n"], Float32[Tensor, "m"], Int32[Tensor, ""]]:
    return ht.launch_many(rows_shader, x, threads=max(len(x), 1))


def launched(shader, *arguments, returns=Float32[Tensor, "4"], **options):
    @ht.kernel
    def call() -> returns:
        launch = ht.launch_many if get_origin(returns) is tuple else ht.launch
        return launch(shader, *arguments, **(options or {"threads": 4}))

    return call()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: x.reshape(-1)[64:200],
        lambda x: x[::-1, ::2] + 1,
        lambda x: x[2, 3],
        lambda x: x[:0],
    ],
)
def test_any_tensor_can_be_an_input(view):
    np.testing.assert_allclose(power(view(ht.asarray(X))) + 1, view(X) ** 3 + 1, 1e-5, 1e-6)


@pytest.mark.parametrize("x", [X, X[:, :0], X[:0]])
def test_several_outputs(x):
    signs, sums, width = rows(ht.asarray(x))
    np.testing.assert_array_equal(signs, x < 0)
    np.testing.assert_allclose(sums, x.sum(1), 1e-5)
    assert width.item() == x.shape[1]


def test_numbers_and_sizes_do_not_recompile():
    ht.eval(power(ht.asarray(X)))
    before = ht.stats().compiles
    np.testing.assert_allclose(power(ht.asarray(X[0]), 2.0), X[0] ** 2, 1e-6)
    assert ht.stats().compiles == before


def test_under_jit_and_trace():
    def model(x):
        return rows(power(x + 1, 2))[1] * 2

    jitted = ht.jit(model)
    for x in (X, 2 * X):
        np.testing.assert_allclose(jitted(ht.asarray(x)), ((x + 1) ** 2).sum(1) * 2, 1e-5)
    (kernel,) = ht.trace(power, ht.TensorDesc((10,), ht.float32)).kernels
    assert (kernel.name, kernel.wgsl) == ("power_shader", power_shader.wgsl)
    assert (kernel.elements, kernel.flops, kernel.bytes) == (10, 20, 80)


def test_a_kernel_can_be_sent_to_a_worker():
    cloudpickle = pytest.importorskip("ray.cloudpickle")

    @ht.kernel
    def square(x: Float32[Tensor, "n"]) -> Float32[Tensor, "n"]:
        return ht.launch(power_shader, x, 2, threads=x.size)

    assert cloudpickle.loads(cloudpickle.dumps(square))(ht.asarray([3.0])).item() == 9


def test_custom_gradients_of_any_order():
    def rule(gradient, result, x, exponent):
        return gradient * exponent * result / x

    cube = ht.custom_gradient(rule)(power)
    x = ht.asarray(X)
    slope = ht.grad(lambda x: (2 * cube(x)).sum())
    np.testing.assert_allclose(slope(x), 6 * X**2, 1e-5)
    np.testing.assert_allclose(ht.jit(slope)(x), 6 * X**2, 1e-5)
    np.testing.assert_allclose(ht.grad(lambda x: slope(x).sum())(x), 12 * X, 1e-4)


def test_a_custom_gradient_of_several_outputs():
    @ht.custom_gradient(lambda gradients, results, x: gradients[1][:, None] * ht.ones_like(x))
    def summed(x):
        return rows(x)

    value, slope = ht.value_and_grad(lambda x: (summed(x)[1] ** 2).sum())(ht.asarray(X))
    np.testing.assert_allclose(value, (X.sum(1) ** 2).sum(), 1e-5)
    np.testing.assert_allclose(slope, np.repeat(2 * X.sum(1, keepdims=True), 67, 1), 1e-5)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (power, TypeError, "power_shader has no gradient"),
        (lambda x: rows(x)[1], TypeError, "rows_shader has no gradient"),
        (ht.custom_gradient(lambda g, y, x, e: g.T)(power), ht.ShapeError, "expected 5 67"),
        (ht.custom_gradient(lambda g, y, x, e: (g, g))(power), TypeError, "2 gradients for 1"),
    ],
)
def test_a_missing_or_wrong_gradient_is_refused(function, error, message):
    with pytest.raises(error, match=message.replace("5 67", ".?5 67")):
        ht.grad(lambda x: function(x).sum())(ht.asarray(X))


@sh.compute(workgroup=64)
def greedy_shader(out: Output[f32]):
    out[0] = sh.shared(f32, 1024, 1024)[0]


@sh.compute(workgroup=(64, 64))
def crowded_shader(out: Output[f32]):
    out[0] = 1.0


def raw(body, declarations=""):
    return sh.wgsl(
        f"@group(0) @binding(0) var<storage, read_write> out: array<f32>;\n{declarations}\n"
        f"@compute @workgroup_size(4) fn main() {{\n{body}\n}}"
    )


ONES = ht.ones((4,))
BIG = "const N = 512u; struct S { a: array<vec4f, N * N>, b: u32 } var<workgroup> s: S;"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rows(ONES), TypeCheckError, 'argument "x" of rows'),
        (lambda: power(ONES.astype(ht.float16)), ht.DTypeError, "expected float32, got float16"),
        (lambda: launched(power_shader, ONES), TypeError, r"takes \(x, exponent\)"),
        (lambda: launched(power_shader, ONES, ONES), TypeError, "expected a Python number"),
        (lambda: launched(power_shader, ONES, "2"), ht.DTypeError, "not a value of f32"),
        (lambda: launched(rows_shader, ONES), TypeError, "has 3 outputs"),
        (lambda: launched(lambda: None), TypeError, "cannot launch a function"),
        (lambda: launched(raw(""), returns=Tensor), TypeError, "needs a return annotation"),
        (lambda: launched(raw(""), returns=Float[Tensor, "k"]), ht.ShapeError, "cannot allocate"),
        (lambda: launched(raw(""), returns=Int32[Tensor, "4"]), ht.DTypeError, "is float32"),
        (lambda: launched(raw(""), threads=-1), ValueError, "at least 0"),
        (lambda: launched(raw(""), threads=1, workgroups=1), TypeError, "either"),
        (lambda: ht.launch(raw(""), threads=1), TypeError, "decorated with `ht.kernel`"),
        (lambda: launched(raw(""), workgroups=2**31), ht.DeviceError, "workgroups along one axis"),
        (lambda: launched(greedy_shader), ht.DeviceError, "4,194,304 bytes of workgroup memory"),
        (lambda: launched(raw("", BIG)), ht.DeviceError, "4,194,320 bytes of workgroup memory"),
        (lambda: launched(crowded_shader), ht.DeviceError, "4,096 invocations in a workgroup"),
        (lambda: launched(raw("out[0] = nothing;")), ht.CompileError, r"4 │ out\[0\] = nothing"),
        (lambda: sh.wgsl("fn f() {}"), sh.KernelError, "needs one `@compute` function"),
        (
            lambda: raw("", "@group(0) @binding(1) var<uniform> v: vec2f;"),
            sh.KernelError,
            "only a plain f32",
        ),
    ],
)
def test_refusals_leave_the_device_working(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert power(ONES * 2).tolist() == [8] * 4


def test_a_missing_feature_is_named():
    with runtime.overridden(has_f16=False), pytest.raises(ht.DeviceError, match="shader-f16"):
        launched(sh.wgsl("enable f16;" + raw("").wgsl))


def test_raw_wgsl_keeps_its_own_numbering_comments_and_entry_point():
    shader = sh.wgsl("""
        /* @group(0) @binding(9) var<storage> unused: array<f32>; /* nested */ */
        struct Größen { scale: f32, // A comma, and a colon: here.
                        shift: i32, }
        const WIDTH: u32 = 8u;
        @binding(7) @group(1)
        var<storage, read_write> halves: array<u32>;
        @group(0) @binding(3) var<storage, read> x: array<vec2<f32>>;
        @group(2) @binding(0) var<uniform> größen: Größen;
        @workgroup_size(WIDTH * 2, 1,) @compute
        fn pack(@builtin(global_invocation_id) id: vec3u) {
            if id.x < arrayLength(&x) {
                halves[id.x] = u32(x[id.x].y * größen.scale) + u32(-größen.shift);
            }
        }
    """)
    x = ht.arange(42, dtype=ht.float32)
    result = launched(shader, x, 2.0, -3, returns=UInt32[Tensor, "22"], threads=21)
    assert result.tolist() == [*range(5, 87, 4), 0]


def test_a_float16_output_among_several():
    @sh.compute(workgroup=8)
    def shader(whole: Output[i32], half: Output[sh.f16]):
        i = sh.global_id().x
        whole[i], half[i] = i32(i), sh.f16(i) / 2

    returns = tuple[Int32[Tensor, "3"], Float16[Tensor, "5"]]
    if runtime.target().has_f16:
        whole, half = launched(shader, returns=returns, threads=5)
        assert (whole.tolist(), half.tolist()) == ([0, 1, 2], [0, 0.5, 1, 1.5, 2])
    else:
        with pytest.raises(ht.DeviceError, match="shader-f16"):
            launched(shader, returns=returns, threads=5)
