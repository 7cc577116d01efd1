"""What is timed: an operation, and the shapes of its `float32` operands."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


@dataclass(frozen=True)
class Workload:
    name: str
    operation: str
    shapes: tuple[tuple[int, ...], ...]

    def operands(self) -> list[NDArray[np.float32]]:
        """The same in every process."""
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, dtype=np.float32) for shape in self.shapes]


KERNELS: Final = (
    Workload("matmul 1024³", "matmul", ((1024, 1024), (1024, 1024))),
    Workload("matvec 768x3072", "matvec", ((768, 3072), (3072,))),
    Workload("softmax 1024²", "softmax", ((1024, 1024),)),
    Workload("RMSNorm 1024x768", "rms_norm", ((1024, 768), (768,))),
    Workload("relu(a+b) 4M", "add_relu", ((1 << 22,), (1 << 22,))),
    Workload("attention 12x256x64", "attention", ((1, 12, 256, 64),) * 3),
)

MATMULS: Final = (
    KERNELS[0],
    Workload("1023³", "matmul", ((1023, 1023), (1023, 1023))),
    Workload("1025x1021x1027", "matmul", ((1025, 1021), (1021, 1027))),
    Workload("1024³, left transposed", "matmul_left_transposed", ((1024, 1024),) * 2),
    Workload("1024³, right transposed", "matmul_right_transposed", ((1024, 1024),) * 2),
    Workload("1023³, right transposed", "matmul_right_transposed", ((1023, 1023),) * 2),
    Workload("64 batches of 256³", "matmul", ((64, 256, 256),) * 2),
    Workload("1024³ in float16", "matmul_float16", ((1024, 1024),) * 2),
    Workload("3x3 convolution, 9x64x56x56", "convolution", ((9, 64, 56, 56), (64, 64, 3, 3))),
)


@dataclass(frozen=True)
class Generation:
    """Greedy decoding, timed over each `STRETCH` of a text of `LENGTH` tokens."""

    STRETCH: ClassVar[int] = 8
    LENGTH: ClassVar[int] = 128

    name: str
    model: str
    prompt: tuple[int, ...]

    def in_stretches(self, generate: Callable[[], Iterator[T]]) -> Callable[[], list[T]]:
        """A function that decodes a stretch more and returns all so far. An ended text restarts."""
        steps: list[T] = []
        texts = itertools.chain.from_iterable(iter(generate, None))

        def run() -> list[T]:
            steps.extend(itertools.islice(texts, self.STRETCH))
            return steps

        return run
