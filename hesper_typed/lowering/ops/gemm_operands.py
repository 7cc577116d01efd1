"""GEMM operands. Each supplies the WGSL that loads it in blocks of lines (M or N) by depth (K)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Protocol

from hesper_typed.graph.primitives import Convolution
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.template_kernel import Job, Kernel
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.index_algebra import collapsed
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View

_BATCH_AXES: Final = ("outer", "middle", "inner")


class GemmOperand(Protocol):
    """A batch of matrices, whose lines are the result's rows or columns."""

    @property
    def lines(self) -> int: ...

    @property
    def is_along_depth(self) -> bool:
        """Whether neighbouring depths are closer in memory than neighbouring lines."""

    def pieces(self, target: Target) -> Iterator[tuple[int, "GemmOperand"]]:
        """The operand split by lines, one piece for each launch, with each piece's first line."""

    def bind(self, kernel: Kernel, name: str, depths: int, *, may_use_vectors: bool) -> str:
        """Gives `kernel` its buffers and parameters, and returns the WGSL of its loaders.

        They are called `NAME_cursor` and `NAME_block`.
        """


@dataclass(frozen=True)
class StridedOperand:
    """A view `*batch lines depth`, whose batch collapses to three axes or fewer."""

    view: View

    @staticmethod
    def of(view: View, job: Job) -> "StridedOperand":
        sizes, _ = collapsed(view.shape[:-2], view.strides[:-2])
        return StridedOperand(view if len(sizes) <= len(_BATCH_AXES) else job.copy(view))

    @property
    def lines(self) -> int:
        return self.view.shape[-2]

    @property
    def is_along_depth(self) -> bool:
        return self.lines == 1 or abs(self.view.strides[-1]) <= abs(self.view.strides[-2])

    def pieces(self, target: Target) -> Iterator[tuple[int, "StridedOperand"]]:
        """Halves it until a binding holds each piece, since choosing a page slows every load."""
        half = self.lines // 256 * 128
        if self.view.fits(target) or not half or not self.view.narrow(-2, 0, 128).fits(target):
            yield 0, self
            return
        for start, length in ((0, half), (half, self.lines - half)):
            for first, piece in StridedOperand(self.view.narrow(-2, start, length)).pieces(target):
                yield start + first, piece

    def bind(self, kernel: Kernel, name: str, depths: int, *, may_use_vectors: bool) -> str:
        view = self.view
        sizes, strides = collapsed(view.shape[:-2], view.strides[:-2])
        values = {
            "offset": view.offset,
            "lines": self.lines,
            "line_stride": view.strides[-2],
            "depth_stride": view.strides[-1],
        }
        for axis in reversed(_BATCH_AXES):
            values[f"{axis}_size"] = sizes.pop() if sizes else 1
            values[f"{axis}_stride"] = strides.pop() if strides else 0
        kernel.parameters(**{f"{name}_{field}": value for field, value in values.items()})

        vectors = may_use_vectors and self._starts_on_vectors
        kernel.read(name, view, vectors=vectors)
        layout = ("depth" if self.is_along_depth else "lines") if vectors else ""
        return render("matmul/strided_operand", NAME=name, DEPTHS=depths, VECTORS=layout)

    def aligned(self, job: Job) -> "StridedOperand":
        """The same matrices, repacked into padded rows if that allows vector loads."""
        view = self.view
        if self._starts_on_vectors or view.distinct < view.size or not view.fits(job.target):
            return self
        *batch, lines, depth = view.shape
        line_blocks, runs = -(-lines // 4), -(-depth // 4)
        copy = job.scratch((*batch, 4 * line_blocks, 4 * runs), view.dtype)
        kernel = job.kernel("align")
        kernel.parameters(runs=runs, line_blocks=line_blocks, depth=depth)
        kernel.write("aligned", copy, vectors=True)
        kernel.builder.shader.declare(self.bind(kernel, "source", 4, may_use_vectors=False))
        kernel.launch_tasks("align", copy.size // 16, SCALAR=str(computed_type(view.dtype)))
        return StridedOperand(copy.narrow(-2, 0, lines).narrow(-1, 0, depth))

    @property
    def _starts_on_vectors(self) -> bool:
        """A run need not end on one: buffers are padded, and the kernel ignores the surplus."""
        axis = -1 if self.is_along_depth else -2
        return self.view.narrow(axis, 0, 4).is_aligned(axis)


@dataclass(frozen=True)
class PatchOperand:
    """Implicit GEMM: the im2col matrix of `image` for each group, which is never stored."""

    image: View
    op: Convolution
    filter_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    is_along_depth = False

    @property
    def lines(self) -> int:
        return self.image.shape[0] * math.prod(self.output_shape)

    def pieces(self, target: Target) -> Iterator[tuple[int, "PatchOperand"]]:
        yield 0, self

    def bind(self, kernel: Kernel, name: str, depths: int, *, may_use_vectors: bool) -> str:
        _, channels, height, width = self.image.shape
        image_stride, channel_stride, y_stride, x_stride = self.image.strides
        kernel.read(name, self.image)
        kernel.parameters(
            image_offset=self.image.offset,
            image_stride=image_stride,
            group_stride=channels // self.op.groups * channel_stride,
            channel_stride=channel_stride,
            y_stride=y_stride,
            x_stride=x_stride,
            height=height,
            width=width,
            filter_height=self.filter_shape[0],
            filter_width=self.filter_shape[1],
            out_height=self.output_shape[0],
            out_width=self.output_shape[1],
            step_y=self.op.strides[0],
            step_x=self.op.strides[1],
            pad_y=self.op.padding[0][0],
            pad_x=self.op.padding[1][0],
            dilation_y=self.op.dilations[0],
            dilation_x=self.op.dilations[1],
        )
        return render("matmul/patch_operand", NAME=name, DEPTHS=depths)
