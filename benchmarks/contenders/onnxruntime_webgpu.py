"""onnxruntime's WebGPU provider, with no fallback to the CPU. Its Dawn refuses Mesa 22.

Each run also reads one element of the result, which is how to wait for it.
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")

import numpy as np
import onnx.parser
import onnxruntime as ort
import onnxruntime_ep_webgpu

from benchmarks.contenders import Prepared, numpy_cpu

ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())

# ONNX text that computes y from a, b, c and d.
OPERATIONS = {
    "matmul": "y = MatMul(a, b)",
    "matvec": "y = MatMul(a, b)",
    "softmax": "y = Softmax<axis=-1>(a)",
    "rms_norm": "y = RMSNormalization<epsilon=1e-5>(a, b)",
    "add_relu": "s = Add(a, b) y = Relu(s)",
    # Unfused, because com.microsoft.MultiHeadAttention gives a wrong answer on lavapipe.
    "attention": """t = Transpose<perm=[0, 1, 3, 2]>(b) s = MatMul(a, t)
        scale = Constant<value_float=0.125>() u = Mul(s, scale) m = Add(u, d)
        p = Softmax<axis=-1>(m) y = MatMul(p, c)""",
}


def describe():
    upload(np.zeros(1, np.float32))
    return f"onnxruntime {ort.__version__} with its WebGPU provider"


def prepare(workload):
    arrays = workload.operands()
    shape = numpy_cpu.OPERATIONS[workload.operation](*arrays).shape
    if workload.operation == "matvec":
        # A row times a matrix, which is faster here than a matrix times a column.
        arrays, shape = [arrays[1][None], arrays[0].T.copy()], (1, *shape)
    if workload.operation == "attention":
        arrays.append(np.triu(np.full((shape[-2],) * 2, -1e30, np.float32), 1))
    named = dict(zip("abcd", arrays, strict=False))
    rank = len(shape)
    inputs = ", ".join(typed(name, array.shape) for name, array in named.items())
    bounds = ", ".join(
        f"int64[{rank}] {name} = {{{','.join(digit * rank)}}}"
        for name, digit in (("lo", "0"), ("hi", "1"))
    )
    session = open_session(
        f"({inputs}) => ({typed('y', shape)}, {typed('probe', [1] * rank)}) <{bounds}>",
        f"{OPERATIONS[workload.operation]} probe = Slice(y, lo, hi)",
    )
    uploads = {name: upload(array) for name, array in named.items()}
    binding = session.io_binding()
    for name, (value, *_) in uploads.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y", "webgpu")
    binding.bind_output("probe", "cpu")

    def run():
        session.run_with_iobinding(binding)
        return uploads  # They own the inputs' memory.

    return Prepared(run, lambda _: binding.copy_outputs_to_cpu()[0])


def typed(name, shape):
    return f"float{list(shape)} {name}"


def open_session(signature, body):
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")
    return session_of(model.SerializeToString(), may_use_cpu=False)


def session_of(model, *, may_use_cpu):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not may_use_cpu)))
    devices = [d for d in ort.get_ep_devices() if d.ep_name == "WebGpuExecutionProvider"]
    if not devices:
        raise RuntimeError("it lists no WebGPU device")
    options.add_provider_for_devices(devices[:1], {})
    return ort.InferenceSession(model, options, enable_fallback=False)


def upload(array):
    """A value on the device, with the binding and session that own its memory."""
    signature = f"({typed('x', array.shape)}) => ({typed('y', array.shape)})"
    session = open_session(signature, "y = Identity(x)")
    binding = session.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_output("y", "webgpu")
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0], binding, session
