"""Whole encoders as workloads: their sizes, inputs and random weights, the same in every process.

`contenders/hesper_encoders.py` and `contenders/pytorch_encoders.py` have the models themselves,
whose parameters have equal names.
"""

import itertools
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Encoder:
    name: str
    batch: int
    d: int
    heads: int
    layers: int

    @property
    def hidden(self) -> int:
        return 4 * self.d


@dataclass(frozen=True, kw_only=True)
class Bert(Encoder):
    """Post-norm blocks over padded texts, and then the mean of each text's tokens."""

    length: int
    vocab: int = 30522

    def inputs(self) -> list[NDArray[Any]]:
        """The tokens, and a mask that is false for the padding, which is up to half of a text."""
        rng = np.random.default_rng(0)
        tokens = rng.integers(self.vocab, size=(self.batch, self.length), dtype=np.int32)
        lengths = np.linspace(self.length, self.length // 2, self.batch)
        return [tokens, np.arange(self.length) < lengths[:, None]]


@dataclass(frozen=True, kw_only=True)
class VisionTransformer(Encoder):
    """Pre-norm blocks over an image's patches, and then a classifier on the class token."""

    side: int = 224
    patch: int = 16
    classes: int = 1000

    @property
    def length(self) -> int:
        return (self.side // self.patch) ** 2 + 1

    def inputs(self) -> list[NDArray[Any]]:
        shape = (self.batch, 3, self.side, self.side)
        return [np.random.default_rng(0).standard_normal(shape, dtype=np.float32)]


@dataclass(frozen=True, kw_only=True)
class Prefill(Encoder):
    """Causal pre-norm blocks over a prompt, and then the logits of its last token."""

    length: int
    vocab: int = 32000

    def inputs(self) -> list[NDArray[Any]]:
        size = (self.batch, self.length)
        return [np.random.default_rng(0).integers(self.vocab, size=size, dtype=np.int32)]


@dataclass(frozen=True, kw_only=True)
class ResNet:
    """Two basic blocks at each width, with batch norm, and then a classifier."""

    name: str
    batch: int
    widths: tuple[int, ...] = (64, 128, 256, 512)
    side: int = 224
    classes: int = 1000

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The channels into and out of each block. One that widens also halves the image."""
        widths = [width for width in self.widths for _ in range(2)]
        return list(itertools.pairwise([widths[0], *widths]))

    def inputs(self) -> list[NDArray[Any]]:
        shape = (self.batch, 3, self.side, self.side)
        return [np.random.default_rng(0).standard_normal(shape, dtype=np.float32)]


ENCODERS: Final = (
    Bert(name="BERT, MiniLM-L6, 8x128", batch=8, length=128, d=384, heads=12, layers=6),
    Bert(name="BERT, MiniLM-L6, 1x16", batch=1, length=16, d=384, heads=12, layers=6),
    VisionTransformer(name="ViT-Ti/16, 2x224²", batch=2, d=192, heads=3, layers=12),
)


def random_weights(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, NDArray[np.float32]]:
    """Each depends on its name alone. They are scaled so that activations stay of order one."""
    weights = {}
    for name, shape in shapes.items():
        noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        if len(shape) > 1:
            weights[name] = noise / math.sqrt(math.prod(shape[1:]))
        else:
            weights[name] = noise / 10 + name.endswith(("weight", "running_var"))
    return weights
