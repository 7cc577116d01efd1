"""The baseline: WGSL written by hand for lavapipe, on storage buffers, through plain wgpu.

Each kernel is specialised to one shape and handles no edges. In its body, `g` is the global id,
`in0(row, column)` and so on load one `vec4` of an input, and `out` is an array of `vec4`.
"""

import functools

import numpy as np
import wgpu

from benchmarks.contenders import Prepared, numpy_cpu


def each(count, line):
    return "\n".join(line(i) for i in range(count))


def matmul():
    def products(i, j):
        return " + ".join(f"a{i}[{k}] * b{k * 8 + j}" for k in range(4))

    def update(i):
        sums = each(8, lambda j: f"s{i * 8 + j} += {products(i, j)};")
        return f"let a{i} = in0(r + {i}u, k); {sums}"

    body = f"""let r = g.y * 32u; let c = g.x * 8u;
        {each(256, lambda n: f"var s{n} = vec4f();")}
        for (var k = 0u; k < 256u; k++) {{
            {each(32, lambda n: f"let b{n} = in1(k * 4u + {n // 8}u, c + {n % 8}u);")}
            {each(32, update)}
        }}
        {each(256, lambda n: f"out[(r + {n // 8}u) * 256u + c + {n % 8}u] = s{n};")}"""
    return body, (8, 8), (4, 4)


def matvec():
    def sums(n):
        return ", ".join(f"dot(s{4 * n + i}, vec4f(1))" for i in range(4))

    body = f"""{each(8, lambda i: f"var s{i} = vec4f();")}
        for (var k = 0u; k < 768u; k++) {{
            let x = in1(0u, k);
            {each(8, lambda i: f"s{i} += in0(g.x * 8u + {i}u, k) * x;")}
        }}
        {each(2, lambda n: f"out[g.x * 2u + {n}u] = vec4f({sums(n)});")}"""
    return body, (16, 1), (6, 1)


def softmax():
    body = """var peaks = vec4f(-3e38); var sums = vec4f();
        for (var k = 0u; k < 256u; k++) {
            let v = in0(g.x, k); let next = max(peaks, v);
            sums = sums * exp(peaks - next) + exp(v - next); peaks = next;
        }
        let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
        let scale = 1.0 / dot(sums, exp(peaks - peak));
        for (var k = 0u; k < 256u; k++) { out[g.x * 256u + k] = exp(in0(g.x, k) - peak) * scale; }
        """
    return body, (16, 1), (64, 1)


def rms_norm():
    body = """var sum = 0.0;
        for (var k = 0u; k < 192u; k++) { let v = in0(g.x, k); sum += dot(v, v); }
        let scale = inverseSqrt(sum / 768.0 + 1e-5);
        for (var k = 0u; k < 192u; k++) { out[g.x * 192u + k] = in0(g.x, k) * scale * in1(0u, k); }
        """
    return body, (16, 1), (64, 1)


def add_relu():
    body = "let i = g.y * 1024u + g.x; out[i] = max(in0(0u, i) + in1(0u, i), vec4f());"
    return body, (256, 1), (4, 1024)


def attention():
    def update(r):
        score = " + ".join(f"q{r * 16 + d} * k{d}" for d in range(16))
        return f"""{{ let score = select(-3e38, dot({score}, vec4f(0.125)), j <= first + {r}u);
            let next = max(peak{r}, score);
            let keep = exp(peak{r} - next); let p = exp(score - next);
            peak{r} = next; sum{r} = sum{r} * keep + p;
            {each(16, lambda d: f"o{r * 16 + d} = o{r * 16 + d} * keep + p * v{d};")} }}"""

    body = f"""let head = g.y * 256u; let first = head + g.x * 8u;
        {each(128, lambda n: f"let q{n} = in0(first + {n // 16}u, {n % 16}u); var o{n} = vec4f();")}
        {each(8, lambda r: f"var peak{r} = -1e38; var sum{r} = 0.0;")}
        for (var j = head; j < first + 8u; j++) {{
            {each(16, lambda d: f"let k{d} = in1(j, {d}u); let v{d} = in2(j, {d}u);")}
            {each(8, update)}
        }}
        {each(128, lambda n: f"out[first * 16u + {n}u] = o{n} / sum{n // 16};")}"""
    return body, (8, 1), (4, 12)


# Each returns its body, its workgroup's size and its grid.
KERNELS = {
    kernel.__name__: kernel for kernel in (matmul, matvec, softmax, rms_norm, add_relu, attention)
}


@functools.cache
def device():
    return wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()


def describe():
    info = device().adapter.info
    return f"hand-written WGSL on {info['device']}, {info['description']}"


def source(shapes, body, workgroup):
    lines = ["@group(0) @binding(0) var<storage, read_write> out: array<vec4f>;"]
    for i, shape in enumerate(shapes):
        load = f"x{i}[row * {shape[-1] // 4}u + column]"
        lines.append(f"@group(0) @binding({i + 1}) var<storage, read> x{i}: array<vec4f>;")
        lines.append(f"fn in{i}(row: u32, column: u32) -> vec4f {{ return {load}; }}")
    lines.append(f"@compute @workgroup_size{workgroup}")
    lines.append(f"fn main(@builtin(global_invocation_id) g: vec3u) {{ {body} }}")
    return "\n".join(lines)


def prepare(workload):
    gpu, arrays = device(), workload.operands()
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    size = numpy_cpu.OPERATIONS[workload.operation](*arrays).nbytes
    buffers = [gpu.create_buffer(size=size, usage=usage)]
    buffers += [gpu.create_buffer_with_data(data=array, usage=usage) for array in arrays]
    body, workgroup, grid = KERNELS[workload.operation]()
    module = gpu.create_shader_module(code=source(workload.shapes, body, workgroup))
    pipeline = gpu.create_compute_pipeline(layout="auto", compute={"module": module})
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
    group = gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run():
        encoder = gpu.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(*grid)
        compute.end()
        gpu.queue.submit([encoder.finish()])
        gpu.queue.on_submitted_work_done_sync()
        return buffers[0]

    return Prepared(run, lambda out: np.frombuffer(gpu.queue.read_buffer(out), np.float32))
