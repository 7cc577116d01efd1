"""Gives a model of any family the `BitLinear` layers that its `quantization_config` asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from hesper_typed import nn
from hesper_typed.graph.quantized import Block
from hesper_typed.io.stored import Array, StoredTensor
from hesper_typed.models._architectures.bitnet import SMALLEST_SCALE, BitLinear
from hesper_typed.models._core.config import Options
from hesper_typed.module.traversal import walk
from hesper_typed.runtime.reference.ggml_blocks import pack_tq2_0


@dataclass(frozen=True)
class Ternary:
    """Which layers of a model are `BitLinear`, and how a checkpoint holds them."""

    shapes: dict[str, tuple[int, ...]]
    """The shape of each layer's weight, by the layer's name."""
    is_online: bool
    """The checkpoint has the floating weights that training kept, and no scales."""
    inverts_scale: bool

    def block(self, name: str) -> Block | None:
        """How the tensor `name` is packed. Rows that are not whole blocks are not."""
        shape = self.shapes.get(name.removesuffix(".weight"))
        return Block.TQ2_0 if shape and shape[-1] % Block.TQ2_0.elements == 0 else None

    def convert(self, tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        """The checkpoint's tensors as `BitLinear` holds them. The loader reports wrong shapes."""
        converted = dict(tensors)
        for layer, shape in self.shapes.items():
            weight = tensors.get(f"{layer}.weight")
            packed_shape = (-(-shape[0] // 4), shape[1])
            if weight and weight.shape == (packed_shape if weight.dtype == np.uint8 else shape):
                convert = self._from_floating if self.is_online else self._from_ternary
                converted |= convert(layer, weight, tensors)
        return converted

    def _from_floating(
        self, layer: str, weight: StoredTensor, tensors: dict[str, StoredTensor]
    ) -> dict[str, StoredTensor]:
        if weight.dtype.kind != "f":
            raise ValueError(f"{layer}.weight is packed, but quantization_mode is 'online'")

        @cache
        def scale() -> Array:
            mean = np.abs(weight.read()).mean(dtype=np.float64)
            return np.array([max(mean, SMALLEST_SCALE)], np.float32)

        def levels() -> Array:
            return np.asarray(np.rint(weight.read() * (1 / scale())).clip(-1, 1))

        return {
            f"{layer}.weight": self._stored(layer, levels),
            f"{layer}.weight_scale": StoredTensor((1,), np.dtype(np.float32), scale),
        }

    def _from_ternary(
        self, layer: str, weight: StoredTensor, tensors: dict[str, StoredTensor]
    ) -> dict[str, StoredTensor]:
        def levels() -> Array:
            values = weight.read()
            if values.dtype == np.uint8:  # Each quarter of the rows has two bits of every byte.
                quarters = [(values >> shift & 3).view(np.int8) - 1 for shift in (0, 2, 4, 6)]
                values = np.concatenate(quarters)[: self.shapes[layer][0]]
            if not ((values == 0) | (np.abs(values) == 1)).all():
                raise ValueError(f"{layer}.weight has values other than -1, 0 and 1")
            return values

        converted = {f"{layer}.weight": self._stored(layer, levels)}
        scale, bias = tensors.get(f"{layer}.weight_scale"), tensors.get(f"{layer}.bias")
        if scale and scale.shape in ((), (1,)):
            factor = scale.read().astype(np.float32).reshape(1)
            converted[f"{layer}.weight_scale"] = StoredTensor.of(
                1 / factor if self.inverts_scale else factor
            )
            if bias and not self.inverts_scale:  # `autobitlinear` scales its bias too.
                converted[f"{layer}.bias"] = replace(bias, read=lambda: bias.read() * factor)
        return converted

    def _stored(self, layer: str, levels: Callable[[], Array]) -> StoredTensor:
        block = self.block(f"{layer}.weight")

        def read() -> Array:
            return pack_tq2_0(levels(), np.ones(1)) if block else levels().astype(np.float32)

        return StoredTensor(self.shapes[layer], np.dtype(np.float32), read, block)


def make_ternary(model: nn.Module, options: Options) -> Ternary:
    """Puts `BitLinear` in place of the `Linear`s that `quantization_config` names."""
    options.choice("quant_method", ["bitnet"])
    kind = options.choice("linear_class", ("bitlinear", "autobitlinear"), "bitlinear")
    mode = options.choice("quantization_mode", ("offline", "online"), "offline")
    if kind == "bitlinear":
        options.require("quantization_mode", "offline")
    eps = options.number("rms_norm_eps", 1e-6)
    norm_eps = eps if options.flag("use_rms_norm", False) else None
    is_excluded = _exclusions(options)
    shapes = {}
    for entry in list(walk(model)):
        if isinstance(linear := entry.value, nn.Linear) and not is_excluded(entry.path):
            rows, columns = shapes[entry.path] = linear.weight.shape
            replacement = BitLinear(columns, rows, linear.bias is not None, norm_eps)
            setattr(entry.owner, entry.name, replacement)
    return Ternary(shapes, is_online=mode == "online", inverts_scale=kind == "bitlinear")


def _exclusions(options: Options) -> Callable[[str], bool]:
    """Whether a layer stays floating: its name starts with one of the patterns, or ends with it."""
    name = "modules_to_not_convert"
    texts = options.texts(name) if name in options else ["lm_head"]
    try:
        patterns = [re.compile(rf"(?:{text})((?<=\.)|\.|$)") for text in texts]
    except re.error as error:
        raise options.error(name, f"has a bad pattern: {error}") from None

    def is_excluded(path: str) -> bool:
        path = path if path == "lm_head" else f"model.{path}"
        return path.endswith(tuple(texts)) or any(pattern.match(path) for pattern in patterns)

    return is_excluded
