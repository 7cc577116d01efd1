"""The primitives. Every operation is built from these, and every executor runs them.

A primitive holds its static arguments; its operands, shape and dtype are on the `Node`. Operands
have already passed the operation's rule: none broadcasts or changes dtype unless it says so, and
axes are never negative. Results are NumPy's, for NaN, infinities and integer overflow too.
"""

from dataclasses import dataclass
from enum import StrEnum, auto


class Function(StrEnum):
    """A function of scalars. Where NumPy has one, the value is its name."""

    NEGATIVE = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    CEIL = auto()
    RINT = auto()
    TRUNC = auto()
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    LOG2 = auto()
    LOG10 = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    SIGMOID = auto()
    INVERT = auto()
    ISNAN = auto()
    ISINF = auto()
    SIGNBIT = auto()

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FLOOR_DIVIDE = auto()
    REMAINDER = auto()
    POW = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    ATAN2 = auto()
    HYPOT = auto()
    COPYSIGN = auto()
    LOGADDEXP = auto()
    NEXTAFTER = auto()
    BITWISE_AND = auto()
    BITWISE_OR = auto()
    BITWISE_XOR = auto()
    LEFT_SHIFT = auto()
    RIGHT_SHIFT = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()

    WHERE = auto()


PREDICATES = frozenset(
    {
        Function.ISNAN,
        Function.ISINF,
        Function.SIGNBIT,
        Function.EQUAL,
        Function.NOT_EQUAL,
        Function.LESS,
        Function.LESS_EQUAL,
    }
)


class Reduction(StrEnum):
    """On `bool`, `MAX` is any and `MIN` is all. The two `ARG`s give the first position."""

    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    ARGMAX = auto()
    ARGMIN = auto()


@dataclass(frozen=True, slots=True)
class Primitive:
    """The base of all primitives."""


@dataclass(frozen=True, slots=True)
class Input(Primitive):
    """The node's `value`. Without one, it is a placeholder of a trace."""


@dataclass(frozen=True, slots=True)
class Constant(Primitive):
    """One number in every position. It reaches a kernel as a parameter, never as source."""

    value: float | int | bool


@dataclass(frozen=True, slots=True)
class Iota(Primitive):
    """The `int32` vector 0, 1, 2, ..."""


@dataclass(frozen=True, slots=True)
class RandomBits(Primitive):
    """`uint32` noise from a state of four `uint32`s.

    Element `i`, in row-major order, is the first word of Threefry-2x32 (20 rounds) with the key
    `(state[0], state[1] ^ state[3])` on the counter `(i, state[2])`. If the state is `*batch 4`,
    the node's shape starts with `*batch`, and each state gives the noise at its own position.
    """


@dataclass(frozen=True, slots=True)
class Elementwise(Primitive):
    """`function` at each position of operands of one shape. The bitwise ones take `bool` too."""

    function: Function


@dataclass(frozen=True, slots=True)
class Cast(Primitive):
    """Converts to the node's dtype, as `astype` does."""


@dataclass(frozen=True, slots=True)
class Bitcast(Primitive):
    """Reads the bits of a 32-bit dtype as another."""


@dataclass(frozen=True, slots=True)
class Identity(Primitive):
    """The operand under a new node, which a gradient can be taken with respect to, or stop at."""

    stops_gradient: bool = False


@dataclass(frozen=True, slots=True)
class Reshape(Primitive):
    """The same elements, in row-major order, in the node's shape."""


@dataclass(frozen=True, slots=True)
class Permute(Primitive):
    """Axis `i` of the result is axis `axes[i]` of the operand."""

    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Expand(Primitive):
    """Repeats axes of size 1 to the node's shape, which has the operand's rank."""


@dataclass(frozen=True, slots=True)
class Slice(Primitive):
    """Position `i` of an axis is the operand's `start + i * step`. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class WriteSlice(Primitive):
    """`(base, values)`: `base` with the `Slice` that has the shape of `values` replaced by them."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Concat(Primitive):
    """Joins any number of operands, none of them empty."""

    axis: int


@dataclass(frozen=True, slots=True)
class CheckIndex(Primitive):
    """Integers as `int32` positions in `range(size)`; a negative one counts back if `wraps`.

    One out of range makes reading any result that depends on it raise `IndexError`.
    """

    size: int
    wraps: bool = True


@dataclass(frozen=True, slots=True)
class Gather(Primitive):
    """`(table, indices)`: `np.take(table, indices, axis)`, for `int32` indices in range."""

    axis: int


@dataclass(frozen=True, slots=True)
class Scatter(Primitive):
    """`(base, indices, values)`: `base` with what `Gather` would read replaced by `values`.

    `indices` is an `int32` vector in range. Of a repeated index the last wins, unless `adds`:
    then every value is added to `base`, and the result is the same on each run.
    """

    axis: int
    adds: bool


@dataclass(frozen=True, slots=True)
class Reduce(Primitive):
    """Reduces the ascending `axes` to size 1, accumulating `float16` in `float32`.

    `ARGMAX` and `ARGMIN` take one axis and give `int32`. Only `SUM` and `PROD` take empty axes.
    """

    reduction: Reduction
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Scan(Primitive):
    """The inclusive running `SUM` or `PROD` along an axis."""

    reduction: Reduction
    axis: int


@dataclass(frozen=True, slots=True)
class Argsort(Primitive):
    """The `int32` order of a stable sort of the last axis. NaN counts as the largest value."""

    descending: bool


@dataclass(frozen=True, slots=True)
class Matmul(Primitive):
    """`*batch m k` by `*batch k n`, with equal batches, accumulating `float16` in `float32`."""


@dataclass(frozen=True, slots=True)
class Attention(Primitive):
    """`(q, k, v, [mask], [bias])`: `softmax(cap(q @ k.mT * scale) + bias) @ v`. A composite.

    The shapes are `b heads t e`, `b kv_heads s e`, `b kv_heads s f`, and `b heads t s` for the
    `bool` mask and the floating bias. `cap(x)` is `softcap * tanh(x / softcap)`, if there is one.
    `causal` aligns the last query with the last key. A bias of `-inf` hides a key as the mask does,
    and a query that may see no key gives zeros.
    """

    scale: float
    causal: bool
    softcap: float | None = None


@dataclass(frozen=True, slots=True)
class Convolution(Primitive):
    """`(x, weight)`: the cross-correlation of `b c h w` with `out c//groups kh kw`. A composite.

    `padding` is the zeros before and after each of the two spatial axes.
    """

    strides: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]]
    dilations: tuple[int, int]
    groups: int
