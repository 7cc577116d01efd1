"""This library, through its public API and `jit`."""

import hesper_typed as ht
from benchmarks.contenders import Prepared
from hesper_typed import nn


def convolution(x, weight):
    layer = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2:], padding=1, bias=False)
    layer.load_state_dict({"weight": weight})
    return layer(x)


OPERATIONS = {
    "matmul": ht.matmul,
    "matmul_float16": ht.matmul,
    "matmul_left_transposed": lambda a, b: a.T @ b,
    "matmul_right_transposed": lambda a, b: a @ b.T,
    "matvec": ht.matmul,
    "softmax": nn.softmax,
    "rms_norm": lambda x, weight: nn.rms_norm(x, weight, eps=1e-5),
    "add_relu": lambda a, b: nn.relu(a + b),
    "attention": lambda q, k, v: nn.attention(q, k, v, causal=True),
    "convolution": convolution,
}


def describe():
    device = ht.device()
    return f"{device.name} through {device.backend}"


def prepare(workload):
    dtype = ht.float16 if workload.operation.endswith("float16") else ht.float32
    operands = [ht.asarray(array, dtype=dtype) for array in workload.operands()]
    ht.eval(*operands)
    function = ht.jit(OPERATIONS[workload.operation])

    def run():
        result = function(*operands)
        ht.eval(result)
        return result

    return Prepared(run, ht.Tensor.numpy)
