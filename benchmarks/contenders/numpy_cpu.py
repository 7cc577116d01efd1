"""NumPy, which is also the reference that every result is held to."""

import numpy as np

from benchmarks.contenders import Prepared


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(q, k, v):
    length, size = q.shape[-2:]
    return softmax(np.where(np.tri(length, dtype=bool), q @ k.mT * size**-0.5, -np.inf)) @ v


def convolution(x, weight):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    return np.einsum("bcyxij,ocij->boyx", windows, weight, optimize=True)


OPERATIONS = {
    "matmul": np.matmul,
    "matmul_float16": np.matmul,
    "matmul_left_transposed": lambda a, b: a.T @ b,
    "matmul_right_transposed": lambda a, b: a @ b.T,
    "matvec": np.matmul,
    "softmax": softmax,
    "rms_norm": lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight,
    "add_relu": lambda a, b: np.maximum(a + b, 0),
    "attention": attention,
    "convolution": convolution,
}


def describe():
    return f"NumPy {np.__version__} on the CPU"


def prepare(workload):
    operands = workload.operands()
    return Prepared(lambda: OPERATIONS[workload.operation](*operands), np.asarray)
