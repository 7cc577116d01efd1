"""A small problem at awkward sizes for every kernel variant, to compare with the reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn, runtime
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.quantized import Block, from_blocks
from hesper_typed.lowering.codegen import reduction_layout
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ops.variants import ATTENTION, MATMUL, MATVEC, QUANTIZED, Decode, Family
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.primitives import compute
from hesper_typed.tensor.handle import node_of

_TOLERANCE: Final = 2e-5
_INT8_TOLERANCE: Final = 3e-2
"""For a product whose activations are rounded to 8 bits."""


@dataclass(frozen=True)
class Probe:
    name: str
    problem: Callable[[], Tensor]
    variants: tuple[tuple[str, str], ...] = ()
    tolerance: float = _TOLERANCE
    """The largest error, as a share of the largest result."""

    def failures(self) -> Iterator[str]:
        result = self.problem()
        expected = _reference(node_of(result)).astype(np.float64)
        with runtime.overridden(variants=self.variants):
            actual = result.numpy()
        wrong = ~(np.abs(actual - expected) <= self.tolerance * np.abs(expected).max())
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            yield (
                f"element {index} is {actual[index]:.7g}, not {expected[index]:.7g} "
                f"({wrong.sum()} of {wrong.size} are wrong)"
            )


def probes(target: Target) -> Iterator[Probe]:
    """One for each variant that the device can run, each block type, and each other kernel."""
    yield from _of_family(MATMUL, target, lambda _: _noise(67, 133) @ _noise(133, 71))
    yield from _of_family(MATVEC, target, lambda _: _noise(1, 1031) @ _noise(37, 1031).mT)
    yield from _of_family(QUANTIZED, target, lambda _: _packed_product(Block.Q8_0, 1))
    yield from _of_family(ATTENTION, target, _attention)
    untuned = (("quantized", QUANTIZED.choose("matvec", replace(target, variants=())).name),)
    for block in Block:
        yield Probe(f"{block} matvec", partial(_packed_product, block, 1), untuned)
        yield Probe(f"{block} decoding", partial(_packed, block), tolerance=1e-6)
    yield Probe("Q4_K matmul", partial(_packed_product, Block.Q4_K, 67))
    yield Probe("subnormal scales", partial(_packed, Block.Q6_K, exponent=0), tolerance=1e-6)
    for name in reduction_layout.VARIANTS:
        if name != "subgroup" or target.has_subgroups:
            yield Probe(f"reduce={name}", lambda: nn.softmax(_noise(5, 1031)), (("reduce", name),))
    for name in ("serial", "workgroup"):
        yield Probe(f"scan={name}", lambda: ht.cumsum(_noise(3, 2053), axis=1), (("scan", name),))
    for name in ("scalar", "vector"):
        yield Probe(f"elements={name}", lambda: nn.gelu(_noise(7, 132)), (("elements", name),))
    yield Probe(
        "convolution", lambda: nn.conv2d(_noise(2, 3, 13, 11), _noise(5, 3, 3, 3), padding=1)
    )
    yield Probe("float16 matmul", _half_product, tolerance=2e-3)
    yield Probe("sort", lambda: ht.sort(_noise(3, 1031)), tolerance=0)
    yield Probe("top-k", lambda: ht.topk(_noise(2, 5003), 7)[0], tolerance=0)
    yield Probe("gather and scatter", _embedding_gradient)
    yield Probe("random bits", lambda: ht.random.uniform((1031,)))


def _of_family(
    family: Family[Any], target: Target, problem: Callable[[Any], Tensor]
) -> Iterator[Probe]:
    for variant in family.variants:
        if variant.runs_on(target):
            rounds = getattr(variant, "uses_integers", False)
            yield Probe(
                f"{family.name}={variant.name}",
                partial(problem, variant),
                ((family.name, variant.name),),
                _INT8_TOLERANCE if rounds else _TOLERANCE,
            )


def _reference(result: Node) -> Array:
    values: dict[Node, Array] = {}
    for node in in_order([result]):
        if node.value is None:
            values[node] = compute(node, [values[operand] for operand in node.inputs])
        else:
            values[node] = runtime.read(node)
    return values[result]


def _noise(*shape: int) -> Tensor:
    return ht.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def _packed(block: Block, exponent: int = 14) -> Tensor:
    """Random blocks, `37 768`. Any two bytes may be a `float16` scale, so all get that exponent."""
    data = np.random.default_rng(0).integers(0, 256, (37, 768 // block.elements * block.nbytes))
    data[:, 1::2] = data[:, 1::2] & 0x83 | exponent << 2
    return Tensor(from_blocks(data.astype(np.uint8), block))


def _packed_product(block: Block, rows: int) -> Tensor:
    return _noise(rows, 768) @ _packed(block).mT


def _attention(variant: object) -> Tensor:
    queries = 1 if isinstance(variant, Decode) else 70
    keys = _noise(2, 2, 2, 301, 64)
    return nn.attention(_noise(2, 4, queries, 64), keys[0], keys[1], causal=True)


def _half_product() -> Tensor:
    return _noise(33, 65).astype(ht.float16) @ _noise(65, 35).astype(ht.float16)


def _embedding_gradient() -> Tensor:
    rows = ht.asarray(np.random.default_rng(0).integers(0, 11, 301, np.int32))
    gradient: Tensor = ht.grad(lambda table: (table[rows] ** 2).sum())(_noise(11, 37))
    return gradient
