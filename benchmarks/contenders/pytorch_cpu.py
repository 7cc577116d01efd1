"""PyTorch's eager mode on the CPU."""

import torch
from torch.nn import functional

from benchmarks.contenders import Prepared

OPERATIONS = {
    "matmul": torch.matmul,
    "matvec": torch.matmul,
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
    "add_relu": lambda a, b: (a + b).relu(),
    "attention": lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=True),
}


def describe():
    return f"PyTorch {torch.__version__} on {torch.get_num_threads()} CPU threads"


def prepare(workload):
    operands = [torch.from_numpy(array) for array in workload.operands()]
    return Prepared(lambda: OPERATIONS[workload.operation](*operands), torch.Tensor.numpy)
