"""tinygrad's WEBGPU backend under TinyJit. With BEAM=2 in the environment, it tunes first."""

import os
import platform
import sys
from importlib import metadata
from pathlib import Path

import pydawn

from benchmarks.contenders import Prepared

# tinygrad reads these on import, and does not find dawn-python's library by itself on Linux.
if sys.platform == "linux":
    library = Path(pydawn.__file__).parent / "lib" / f"libwebgpu_dawn_{platform.machine()}.so"
    os.environ.setdefault("WEBGPU_PATH", str(library))
    os.environ.setdefault("WEBGPU_BACKEND", "WGPUBackendType_Vulkan")
os.environ["DEV"] = "WEBGPU"

from tinygrad import Device, Tensor, TinyJit
from tinygrad.runtime import ops_webgpu

OPERATIONS = {
    "matmul": lambda a, b: a @ b,
    "matvec": lambda w, x: w @ x,
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, weight: x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight,
    "add_relu": lambda a, b: (a + b).relu(),
    "attention": lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True),
}


def describe():
    """Repeats tinygrad's request for an adapter, and names what it returns."""
    api = ops_webgpu.webgpu
    options = api.WGPURequestAdapterOptions(
        powerPreference=api.WGPUPowerPreference_HighPerformance,
        backendType=ops_webgpu.backend_types.get(os.environ.get("WEBGPU_BACKEND", ""), 0),
    )
    info = api.WGPUAdapterInfo()
    api.wgpuAdapterGetInfo(ops_webgpu.InstanceRequestAdapter(ops_webgpu.instance, options), info)
    adapter = ", ".join(map(ops_webgpu.from_wgpu_str, (info.device, info.description)))
    return f"tinygrad {metadata.version('tinygrad')} on {adapter}"


def prepare(workload):
    operands = [Tensor(array).realize() for array in workload.operands()]
    function = TinyJit(lambda *tensors: OPERATIONS[workload.operation](*tensors).realize())

    def run():
        result = function(*operands)
        Device["WEBGPU"].synchronize()
        return result

    return Prepared(run, Tensor.numpy)
