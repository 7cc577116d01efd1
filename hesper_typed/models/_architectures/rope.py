"""Rotary position embeddings (RoPE), and their scalings for longer contexts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from jaxtyping import Float, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed.models._core.config import Options

_SCALINGS: Final = ("default", "linear", "llama3", "yarn", "dynamic", "longrope", "proportional")


class Rotation:
    """Applies half-split RoPE: rotates each pair `i`, `i + e//2` by its position's angle."""

    def __init__(self, angles: Float32[Tensor, "rows t pairs"], gain: float) -> None:
        """`rows` is the size of the batch, or 1 if its texts share their positions."""
        self._cos = ht.cos(angles)[:, None, :, None, :] * gain
        self._sin = ht.sin(angles)[:, None, :, None, :] * ht.asarray([[-gain], [gain]])

    def __call__(self, x: Float[Tensor, "b heads t e"]) -> Float[Tensor, "b heads t e"]:
        b, heads, t, e = x.shape
        halves = x.reshape(b, heads, t, 2, e // 2).astype(ht.float32)
        turned = halves * self._cos + ht.flip(halves, axis=3) * self._sin
        return turned.reshape(b, heads, t, e).astype(x.dtype)


@dataclass(frozen=True)
class Rotary:
    """The radians per position of each pair of coordinates, for texts of up to `context` tokens.

    They are kept as numbers, so that `astype` on a model leaves them exact.
    """

    frequencies: tuple[float, ...]
    context: int
    gain: float = 1.0

    def at(self, positions: Int[Tensor, "#b t"], lengths: Int[Tensor, "#b"]) -> Rotation:
        frequencies = self._frequencies(lengths.astype(ht.float32)[:, None])
        return Rotation(positions.astype(ht.float32)[:, :, None] * frequencies[:, None], self.gain)

    def _frequencies(self, length: Float32[Tensor, "b 1"]) -> Float32[Tensor, "#b pairs"]:
        return ht.asarray(self.frequencies, dtype=ht.float32)[None]


@dataclass(frozen=True, kw_only=True)
class DynamicRotary(Rotary):
    """Dynamic NTK scaling: beyond the trained length, the base grows with the text."""

    trained: int
    factor: float

    def _frequencies(self, length: Float32[Tensor, "b 1"]) -> Float32[Tensor, "#b pairs"]:
        pairs = len(self.frequencies)
        growth = ht.maximum(length / self.trained - 1, 0.0) * self.factor + 1
        exponents = ht.arange(pairs).astype(ht.float32) / max(pairs - 1, 1)
        return super()._frequencies(length) / growth**exponents


@dataclass(frozen=True, kw_only=True)
class LongRotary(Rotary):
    """LongRoPE: beyond the trained length, a second set of frequencies takes over."""

    trained: int
    long_frequencies: tuple[float, ...]

    def _frequencies(self, length: Float32[Tensor, "b 1"]) -> Float32[Tensor, "#b pairs"]:
        long = ht.asarray(self.long_frequencies, dtype=ht.float32)
        return ht.where(length > self.trained, long, super()._frequencies(length))


def read_rotary(options: Options, head_dim: int, context: int) -> Rotary:
    """Reads one `rope_parameters` object of a config."""
    rotary = _scaled(options, head_dim, context)
    # This is GGUF's `rope.scaling.attn_factor`, which llama.cpp applies with every scaling.
    return replace(rotary, gain=rotary.gain * options.number("extra_gain", 1))


def _scaled(options: Options, head_dim: int, context: int) -> Rotary:
    scaling = options.choice("rope_type", _SCALINGS, options.choice("type", _SCALINGS, "default"))
    if (base := options.number("rope_theta")) <= 1:
        raise options.error("rope_theta", f"must be above 1, not {base}")
    pairs = head_dim // 2
    plain = tuple(math.pow(base, -pair / pairs) for pair in range(pairs))
    if "frequency_divisors" in options:  # GGUF's form of the llama3 and proportional scalings.
        plain = _divided(plain, options.numbers("frequency_divisors", pairs))
    if scaling != "proportional":
        options.require("partial_rotary_factor", 1)
    trained = options.size("original_max_position_embeddings", context)
    match scaling:
        case "linear":
            return Rotary(_divided(plain, [options.number("factor")] * pairs), context)
        case "proportional":
            turning = int(options.number("partial_rotary_factor", 1) * pairs)
            factor = options.number("factor", 1)
            divisors = [factor if pair < turning else math.inf for pair in range(pairs)]
            return Rotary(_divided(plain, divisors), context)
        case "dynamic":
            factor = options.number("factor")
            return DynamicRotary(plain, int(context * factor), trained=context, factor=factor)
        case "llama3":
            return _llama3(options, plain, context, trained)
        case "yarn":
            return _yarn(options, plain, context, trained, base)
        case "longrope":
            return _longrope(options, plain, context, trained)
    options.require("factor", 1)
    return Rotary(plain, context)


def _llama3(options: Options, plain: Sequence[float], context: int, trained: int) -> Rotary:
    """Llama 3's scaling: divides the frequencies that turn few times within the trained length."""
    few, many = options.number("low_freq_factor"), options.number("high_freq_factor")
    slowing = [1 - _ramp(frequency * trained / math.tau, few, many) for frequency in plain]
    return Rotary(_slowed(plain, slowing, options.number("factor")), context)


def _yarn(
    options: Options, plain: Sequence[float], context: int, trained: int, base: float
) -> Rotary:
    """YaRN: as `_llama3`, but with the ramp over pair indices, and an attention factor."""
    options.ignore("finetuned|attn_factor")  # As transformers does.
    factor = options.number("factor", context / trained)

    def pair_that_turns(times: float) -> float:
        return len(plain) * math.log(trained / (times * math.tau), base)

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first = pair_that_turns(options.number("beta_fast", 32))
    last = pair_that_turns(options.number("beta_slow", 1))
    if options.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    slowing = [_ramp(pair, first, last) for pair in range(len(plain))]
    default_gain = gain(1)
    if "mscale" in options and "mscale_all_dim" in options:
        default_gain = gain(options.number("mscale")) / gain(options.number("mscale_all_dim"))
    return Rotary(
        _slowed(plain, slowing, factor),
        max(context, int(trained * factor)),
        options.number("attention_factor", default_gain),
    )


def _longrope(options: Options, plain: Sequence[float], context: int, trained: int) -> Rotary:
    factor = max(options.number("factor", context / trained), 1)
    default_gain = math.sqrt(1 + math.log(factor, max(trained, 2)))
    return LongRotary(
        _divided(plain, options.numbers("short_factor", len(plain))),
        context,
        options.number("attention_factor", default_gain),
        trained=trained,
        long_frequencies=_divided(plain, options.numbers("long_factor", len(plain))),
    )


def _ramp(value: float, start: float, stop: float) -> float:
    """0 up to `start`, 1 from `stop`, and a straight line between."""
    if start == stop:
        return float(value > start)
    return min(max((value - start) / (stop - start), 0), 1)


def _slowed(plain: Sequence[float], shares: Sequence[float], factor: float) -> tuple[float, ...]:
    return tuple(f * (1 - share + share / factor) for f, share in zip(plain, shares, strict=True))


def _divided(plain: Sequence[float], divisors: Sequence[float]) -> tuple[float, ...]:
    return tuple(f / divisor for f, divisor in zip(plain, divisors, strict=True))
