"""Quantised GEMM operands, which are dequantised in registers as their blocks are loaded."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from hesper_typed.graph.quantized import Block
from hesper_typed.lowering.codegen.template_kernel import Job, Kernel
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.plan import LimitError
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.lowering.ops.gemm_operands import StridedOperand
from hesper_typed.lowering.ops.variants import PackedTiling


@dataclass(frozen=True)
class QuantizedOperand:
    """A matrix whose lines are rows of blocks.

    With a `matvec`, it also supplies the body of that kernel's inner loop.
    """

    words: View
    block: Block
    matvec: PackedTiling | None = None
    is_along_depth = True

    @classmethod
    def of(cls, words: View, block: Block, job: Job) -> Self:
        shape = (words.size // words.shape[-1], words.shape[-1])
        rows = words.reshape(shape)
        if rows is None or rows.strides[1] != 1:
            rows = View.contiguous(shape, words.dtype, job.copy(words).buffer)
        return cls(rows, block)

    @property
    def lines(self) -> int:
        return self.words.shape[0]

    def pieces(self, target: Target) -> Iterator[tuple[int, Self]]:
        for first, piece in StridedOperand(self.words).pieces(target):
            yield first, replace(self, words=piece.view)

    def bind(self, kernel: Kernel, name: str, depths: int, *, may_use_vectors: bool) -> str:
        constants = self.bind_rows(kernel)
        if self.matvec is None:
            return render("quantized/operand", NAME=name, DEPTHS=depths, **constants)
        return render(
            "quantized/products",
            NAME=name,
            DEPTHS=depths,
            STEP=self.matvec.step,
            INTEGERS=self.matvec.uses_integers,
            IS_ALIGNED=self.block.nbytes % 16 == 0 and self.words.is_aligned(1),
            **constants,
        )

    def bind_rows(self, kernel: Kernel) -> dict[str, Hashable]:
        """Gives `kernel` what `quantized/rows.wgsl` reads, and returns its constants."""
        if self.words.bounds[1] >= 1 << 31:  # Positions count pairs of bytes, in 32 bits.
            raise LimitError(f"a {self.block.value} tensor can take at most 8 GiB")
        loads = "words"
        if self.matvec is not None:
            loads = "blocks" if self.matvec.holds_blocks else "vectors"
        kernel.read("packed", self.words, vectors=loads != "words")
        kernel.parameters(
            packed_offset=self.words.offset,
            packed_stride=self.words.strides[0],
            packed_lines=self.lines,
        )
        return {
            "BLOCK": self.block.value,
            "ELEMENTS": self.block.elements,
            "BYTES": self.block.nbytes,
            "LOADS": loads,
        }


@dataclass(frozen=True)
class Q8Operand:
    """Contiguous rows of Q8_1, as the left operand of a matvec that uses integers."""

    words: View
    is_along_depth = True

    @property
    def lines(self) -> int:
        return self.words.shape[0]

    def pieces(self, target: Target) -> Iterator[tuple[int, Self]]:
        yield 0, self

    def bind(self, kernel: Kernel, name: str, depths: int, *, may_use_vectors: bool) -> str:
        kernel.read(name, self.words, vectors=True)
        return render("quantized/q8_1_operand")
